// Which of a nest's reductions and sinks each walk over a row does.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// What is done in one walk over some axes.
struct RowPass {
  std::vector<int> reductions;
  std::vector<const Sink *> sinks;
  /// Each takes its terms in the first pass that knows them, and so frees their registers.
  std::vector<int> sideReductions;

  bool isEmpty() const { return reductions.empty() && sinks.empty() && sideReductions.empty(); }
  /// The ops that it needs directly.
  std::vector<int> roots(const Nest &nest) const;
};

struct RowPasses {
  RowPasses(const Nest &nest, const std::vector<NestTensor> &tensors, AxisSet sideAxes);

  AxisSet rowAxes = 0;
  std::vector<RowPass> alongRow;
  RowPass perRow; ///< Sinks that lack the row's axes.
  RowPass side;   ///< The reductions across rows, and the sinks that follow them.
};

/// For each op, how many reductions over `axes` must finish, one after another, before it.
std::vector<int> phasesOf(const Nest &nest, AxisSet axes);

} // namespace fusec
