// What a GPU architecture offers to schedules.
#pragma once

#include "fusec/Expr/Expr.h"

namespace fusec {

/// The limits and rates of an architecture's largest GPU.
struct DeviceDescription {
  enum Feature : uint8_t {
    AsyncCopy = 1,
    Fragments = 2,
    Clusters = 4, ///< With mbarriers, tensor copies and dependent launch.
    Warpgroups = 8,
    FastDoubles = 16,
  };

  int sm = 0;
  int features = 0;
  int sharedBytesPerBlock = 0;
  int multiprocessors = 0;

  // For one multiprocessor and one clock cycle, while all are busy.
  int tensorMultiplies = 0; ///< Of 16-bit factors.
  int memoryBytes = 0;
};

struct Target {
  int sm = 90;

  /// That of the newest architecture in the table that is no newer than this.
  const DeviceDescription &device() const;

  bool hasAsyncCopy() const { return has(DeviceDescription::AsyncCopy); }
  bool hasFragments() const { return has(DeviceDescription::Fragments); }
  bool hasClusters() const { return has(DeviceDescription::Clusters); }
  bool hasDependentLaunch() const { return hasClusters(); }
  /// Kernels that use them run on this architecture alone.
  bool hasWarpgroups() const { return has(DeviceDescription::Warpgroups); }
  bool hasFastDoubles() const { return has(DeviceDescription::FastDoubles); }
  int sharedBytesPerBlock() const { return device().sharedBytesPerBlock; }
  /// What every device offers that can load this target's code, be it from the PTX.
  int portableSharedBytes() const;
  int portableClusterSize() const { return hasClusters() ? 8 : 1; }

private:
  bool has(DeviceDescription::Feature feature) const { return (device().features & feature) != 0; }
};

/// The device's count of multiprocessors, which a launch plan may use like any other symbol.
constexpr const char *smCountName = "$sms";
inline Expr smCount() { return Expr::symbol({smCountName, {1, 1024}, 1, 132}); }

} // namespace fusec
