// Graphs that are run under a forced tiling, and checked against the reference interpreter.
#pragma once

#include "Checked.h"

#include <algorithm>

namespace fusec {

struct TilingCase {
  std::string graph; ///< Its lines are parted by semicolons.
  std::string tiling;
  std::string variant; ///< Part of the label of one that must run.
  int launches = 1;
  SymbolValues sizes = {};
  int sm = 90;
};

inline void checkTiling(TilingCase each) {
  INFO(each.graph << " tiled as " << each.tiling);
  std::ranges::replace(each.graph, ';', '\n');
  RunOptions options{.mostForcedThreads = 20'000};
  options.emulator.multiprocessors = 2;
  options.flags.targets = {{each.sm}};
  options.flags.options.tiling = each.tiling;
  options.flags.options.libraries = Libraries::Never;
  const RunReport report = runChecked(each.graph, each.sizes, options);
  CHECK(report.launches == each.launches);
  CHECK(std::ranges::any_of(report.variants, [&](const std::string &label) {
    return label.find(each.variant) != std::string::npos;
  }));
}

} // namespace fusec
