// Reads strides off offsets.
#include "fusec/Fusion/Strided.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <bit>

namespace fusec {

AxisSet toSet(const AxisRun &run) {
  AxisSet set = 0;
  for (int axis : run)
    set |= only(axis);
  return set;
}

AxisRun toRun(AxisSet axes) {
  AxisRun run;
  for (; axes != 0; axes &= axes - 1)
    run.push_back(std::countr_zero(axes));
  return run;
}

AxisRun byStride(AxisSet axes, const Shape &strides) {
  AxisRun run;
  for (int axis = 0; axis < std::ssize(strides); ++axis)
    if (has(axes, axis))
      run.push_back(axis);
  // A hint of 1 would hide which axis is the outer one.
  auto typical = [](const Atom &atom) { return std::max<int64_t>(typicalValue(atom.symbol), 2); };
  std::ranges::stable_sort(run, std::greater(),
                           [&](int axis) { return evaluate(strides[axis], typical); });
  return run;
}

Shape extentsAlong(const Nest &nest, const AxisRun &run) {
  Shape extents;
  for (int axis : run)
    extents.push_back(nest.extents[axis]);
  return extents;
}

Expr positionAlong(const Nest &nest, const AxisRun &run) {
  const Coordinates indices = axisIndices(nest.extents);
  Expr position = 0;
  for (int axis : run)
    position = position * nest.extents[axis] + indices[axis];
  return position;
}

void placeAlong(const Nest &nest, const AxisRun &run, const Expr &position, Coordinates &at) {
  const Coordinates place = delinearize(position, extentsAlong(nest, run));
  for (size_t k = 0; k < run.size(); ++k)
    at[run[k]] = place[k];
}

std::optional<Expr> StridedAccess::strideAlong(const AxisRun &run, const Shape &extents) const {
  for (size_t k = 1; k < run.size(); ++k)
    if (strides[run[k - 1]] != strides[run[k]] * extents[run[k]])
      return std::nullopt;
  return run.empty() ? 0 : strides[run.back()];
}

std::optional<StridedAccess> asStrided(const Nest &nest, int tensor, const Expr &offset,
                                       const Expr &guard, AxisSet irregular) {
  Shape strides = linearStrides(offset, nest.extents.size());
  Expr start = offset - dot(axisIndices(nest.extents), strides);
  if (!includes(irregular, axesOf(start, nest.ops)) || (irregular == 0 && start.hasIndices()) ||
      guard.hasIndices())
    return std::nullopt;
  return StridedAccess{tensor, start, strides, guard};
}

std::optional<StridedAccess> asStridedLoad(const Nest &nest, Value value, DType type,
                                           AxisSet irregular) {
  value = beforeWidening(nest, value, type);
  const auto *load = nest[value].as<nest::Load>();
  if (!load || nest.type(value) != type)
    return std::nullopt;
  return asStrided(nest, load->tensor, load->offset, load->guard, irregular);
}

} // namespace fusec
