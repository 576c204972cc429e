// Each lane of such a load would touch a line of its own, whereas the pointwise template transposes
// at full speed. Columns need no copy: a block's tile of them is wide and tall.
#include "CrosswiseLoads.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/NestBuilder.h"
#include "fusec/Fusion/Strided.h"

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
  const Nest &nest = layout.nest;
  const Expr points = nest.size(nest.allAxes());
  if (layout.crosswise < 0 || !has(layout.form.inner, layout.contiguous) ||
      !has(layout.form.outer, layout.crosswise) || atHints(points) < leastPoints)
    return {};
  const Expr offset = positionAlong(nest, preferredOrder(layout));
  std::vector<Nest> copies;
  NestBuilder rest(nest.extents);
  NestCopier(nest, rest, axisIndices(nest.extents))
      .copyAll([&](int number, const NestOp &op) -> std::vector<Value> {
        if (!isCrosswise(nest.ops[number], layout))
          return {};
        const int tensor =
            buffers.addTemporary(op.as<nest::Load>()->tensor, "transposed", op.types[0], points);
        NestBuilder copy(nest.extents);
        copy.origin = op.origin;
        copy.addSink({copy.add(op), nest.allAxes(), tensor, offset});
        copies.push_back(std::move(copy).finish());
        return {rest.load(tensor, op.types[0], offset)};
      });
  if (!copies.empty())
    layout = NestLayout(std::move(rest).finish(), buffers.tensors());
  return copies;
}

} // namespace fusec
