// What a GPU architecture offers to schedules.
#pragma once

#include "fusec/Expr/Expr.h"

namespace fusec {

struct Target {
  int sm = 90;

  bool hasAsyncCopy() const { return sm >= 80; }
  bool hasFragments() const { return sm >= 80; }
  bool hasClusters() const { return sm >= 90; }
  bool hasFastDoubles() const { return sm == 80 || sm == 90 || sm == 100; }
  bool hasDependentLaunch() const { return sm >= 90; }
  /// The most shared memory that one block may ask for.
  int sharedBytesPerBlock() const {
    if (sm < 80)
      return 64 * 1024;
    if (sm == 80 || sm == 87)
      return 163 * 1024;
    return sm >= 90 && sm < 120 ? 227 * 1024 : 99 * 1024;
  }
  /// What every device offers that can load this target's code, be it from the PTX.
  int portableSharedBytes() const { return sm < 80 ? 64 * 1024 : 99 * 1024; }
  int portableClusterSize() const { return hasClusters() ? 8 : 1; }
};

/// The device's count of multiprocessors, which a launch plan may use like any other symbol.
constexpr const char *smCountName = "$sms";
inline Expr smCount() { return Expr::symbol({smCountName, {1, 1024}, 1, 132}); }

} // namespace fusec
