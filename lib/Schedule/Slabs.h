// Loops in the launch plan that make and use a large tensor one slab at a time.
#pragma once

#include "Planner.h"

namespace fusec {

/// Calls `visit(tensor, offset, guard)` on each load and store, which it may change.
template <typename NestType, typename Visit> void forEachAccess(NestType &nest, Visit visit) {
  for (auto &op : nest.ops)
    if (auto *load = std::get_if<nest::Load>(&op.kind))
      visit(load->tensor, load->offset, load->guard);
  for (auto &sink : nest.sinks)
    if (sink.isStore())
      visit(sink.tensor, sink.offset, Expr(1));
}

std::set<int> slabTensorsOf(const Nest &nest, const Buffers &buffers);

/// For all the nests that touch some tensors in slabs.
Steps planInSlabs(std::vector<Nest> nests, Planner &planner, Purpose purpose = {});

} // namespace fusec
