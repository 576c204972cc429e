// Each lane of such a load would touch a line of its own. Columns need no copy: a block's tile of
// them is wide and tall.
#include "CrosswiseLoads.h"

#include "../Rewrite/Rewrite.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

/// With fewer points, the loads take less time than a launch.
constexpr int64_t leastPoints = 1 << 19;

bool isCrosswise(const NestOp &op, const NestLayout &layout) {
  const auto *load = op.as<nest::Load>();
  return load && load->guard == 1 && op.axes == layout.nest.allAxes() && inputsOf(op).empty() &&
         std::ranges::any_of(layout.major, [&](const Access &access) {
           return access.offset == load->offset &&
                  access.finestAxis(~layout.unrolled) == layout.crosswise;
         });
}

/// That of the largest access which is not crosswise.
AxisRun preferredOrder(const NestLayout &layout) {
  AxisRun order = toRun(layout.nest.allAxes());
  std::ranges::stable_sort(order, std::greater(), [&](int axis) {
    const double stride = layout.major[0].strides[axis];
    return stride == 0 ? INFINITY : stride;
  });
  return order;
}

} // namespace

std::vector<Nest> transposeCrosswiseLoads(NestLayout &layout, Buffers &buffers) {
  if (layout.crosswise < 0 || !has(layout.form.inner, layout.contiguous) ||
      !has(layout.form.outer, layout.crosswise) ||
      atHints(layout.nest.size(layout.nest.allAxes())) < leastPoints)
    return {};
  Nest nest = layout.nest;
  std::vector<Nest> copies;
  for (NestOp &op : nest.ops)
    if (isCrosswise(op, layout))
      copies.push_back(transposeLoad(nest, op, preferredOrder(layout), buffers));
  if (!copies.empty())
    layout = NestLayout(std::move(nest), buffers.tensors());
  return copies;
}

} // namespace fusec
