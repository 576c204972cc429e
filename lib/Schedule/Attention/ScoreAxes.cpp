// Each nest has joined the rows' axes as far as its own accesses allow.
#include "ScoreAxes.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <ranges>

namespace fusec {
namespace {

/// A warp's share of the queries and of the results must fit in its registers.
constexpr int largestHead = 256;

/// As the first load that has them all lays them out.
AxisRun inMemoryOrder(const Nest &nest, AxisSet axes) {
  const std::vector<Value> loads = opsWhere(
      nest, [&](const NestOp &op) { return op.as<nest::Load>() && includes(op.axes, axes); });
  return byStride(axes, loads.empty() ? contiguousStrides(nest.extents)
                                      : linearStrides(nest[loads[0]].as<nest::Load>()->offset,
                                                      nest.extents.size()));
}

bool isHeadSize(const Expr &extent) {
  auto size = extent.constant();
  return size && *size > 0 && *size <= largestHead && *size % instr::fragmentSide == 0;
}

/// The coarsest extents, outermost first, that each nest's row axes are runs of.
std::optional<Shape> commonRows(std::span<const ScoreAxes> views) {
  std::vector<Shape> left;
  for (const ScoreAxes &view : views)
    left.push_back(extentsAlong(*view.nest, view.rows));
  Shape common;
  while (std::ranges::none_of(left, std::ranges::empty)) {
    auto finest = std::ranges::find_if(left, [&](const Shape &own) {
      return std::ranges::all_of(
          left, [&](const Shape &other) { return exactDiv(other.back(), own.back()).has_value(); });
    });
    if (finest == left.end())
      return std::nullopt;
    common.insert(common.begin(), finest->back());
    for (Shape &extents : left) {
      extents.back() = exactDiv(extents.back(), common.front()).value();
      if (extents.back() == 1)
        extents.pop_back();
    }
  }
  return std::ranges::all_of(left, std::ranges::empty) ? std::optional(common) : std::nullopt;
}

} // namespace

Coordinates ScoreAxes::joinedAxes(const Attention &attention, int other) const {
  const Shape &joined = attention.nest.extents;
  const Coordinates indices = axisIndices(joined);
  Coordinates axes(nest->extents.size());
  for (const auto &[run, axis] : {std::pair(keys, attention.keyAxis), {head, other}})
    if (!run.empty())
      placeAlong(*nest, run, indices[axis], axes);
  int next = attention.unitAxis() - 1;
  for (int axis : std::views::reverse(rows)) {
    axes[axis] = 0;
    for (Expr stride = 1; stride != nest->extents[axis]; stride = stride * joined[next--])
      axes[axis] = axes[axis] + stride * indices[next];
  }
  return axes;
}

std::optional<ScoreAxes> scoreAxes(const Nest &nest, const Expr &offset, AxisSet axes,
                                   const Expr &keys) {
  Shape strides = linearStrides(offset, nest.extents.size());
  if (offset != dot(axisIndices(nest.extents), strides))
    return std::nullopt;
  ScoreAxes found{.nest = &nest, .head = inMemoryOrder(nest, nest.allAxes() & ~axes)};
  for (Expr stride = 1; axes != 0;) {
    auto axis = std::ranges::find(strides, stride) - strides.begin();
    if (axis == std::ssize(strides) || !has(axes, axis))
      return std::nullopt;
    axes &= ~only(axis);
    AxisRun &run = nest.size(toSet(found.keys)) == keys ? found.rows : found.keys;
    run.insert(run.begin(), static_cast<int>(axis));
    stride = stride * nest.extents[axis];
  }
  return nest.size(toSet(found.keys)) == keys ? std::optional(found) : std::nullopt;
}

std::optional<Shape> joinedExtents(std::span<const ScoreAxes> views, const Expr &keys,
                                   const Expr &depth, const Expr &columns) {
  std::optional<Shape> extents = commonRows(views);
  if (!extents || !isHeadSize(depth) || !isHeadSize(columns))
    return std::nullopt;
  extents->insert(extents->end(), {1, keys, depth, columns});
  return extents->size() <= maxAxes ? extents : std::nullopt;
}

void divideRows(Attention &attention) {
  const Nest &nest = attention.nest;
  const AxisSet distinct = nest[attention.key].axes | nest[attention.value].axes;
  for (int axis = 0; axis < attention.unitAxis(); ++axis)
    (has(distinct, axis) ? attention.batch : attention.queries).push_back(axis);
  // With the positions outermost, a tile's rows have much the same bounds.
  std::ranges::reverse(attention.queries);
  std::ranges::stable_sort(attention.queries, std::greater(), [&](int axis) {
    const bool bounds = has(nest[attention.firstKey].axes | nest[attention.endKey].axes, axis);
    return std::pair(bounds, atHints(nest.extents[axis]));
  });
  if (attention.queries.empty())
    attention.queries = {attention.unitAxis()};
}

std::vector<Value> opsWhere(const Nest &nest, const std::function<bool(const NestOp &)> &holds) {
  std::vector<Value> found;
  for (int number = 0; number < std::ssize(nest.ops); ++number)
    if (holds(nest.ops[number]))
      found.push_back({number});
  return found;
}

Value lastSum(const Nest &nest, size_t count) {
  auto found = opsWhere(nest, [](const NestOp &op) { return op.combinedAxes() != 0; });
  const auto *reduce = found.size() == count ? nest[found.back()].as<nest::Reduce>() : nullptr;
  bool fits = reduce && reduce->combiner == Combiner::Sum && nest.type(found.back()) == DType::F32;
  return fits ? found.back() : Value();
}

Value soleLoad(const Nest &nest, int tensor) {
  auto found = opsWhere(nest, [&](const NestOp &op) {
    return op.as<nest::Load>() && op.as<nest::Load>()->tensor == tensor;
  });
  return found.size() == 1 && always(nest[found[0]].as<nest::Load>()->guard) ? found[0] : Value();
}

bool onlyStores(const Nest &nest, const std::vector<NestTensor> &tensors) {
  return std::ranges::all_of(nest.sinks, [&](const Sink &sink) {
    return sink.isStore() && !sink.scatters && tensors[sink.tensor].overwrites < 0;
  });
}

} // namespace fusec
