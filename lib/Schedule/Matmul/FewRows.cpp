// A thread can hold all rows only if their count is fixed, so the last row repeats to make it up.
#include "FewRows.h"

#include "../Templates/RowShape.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <array>
#include <bit>

namespace fusec {
namespace {

constexpr std::array<int64_t, 3> rowCounts{1, 4, 8};

/// The axis that only `rows` has, if the other factor has many elements of its own.
std::optional<int> ownAxis(const Nest &nest, AxisSet kept, Value rows, Value matrix, int fewRows) {
  AxisSet own = kept & nest[rows].axes & ~nest[matrix].axes;
  Expr count = nest.size(own);
  Interval columns = nest.size(kept & nest[matrix].axes & ~nest[rows].axes).range();
  if (!std::has_single_bit(own) || count.isConstant() || columns.min <= fewRows ||
      std::max(count.range().min, count.knownDivisor()) > rowCounts.back())
    return std::nullopt;
  return std::countr_zero(own);
}

Nest withRowCount(const Nest &nest, int axis, int64_t count) {
  Shape extents = nest.extents;
  extents[axis] = count;
  Coordinates axes = axisIndices(extents);
  axes[axis] = count == 1 ? 0 : min(axes[axis], nest.extents[axis] - 1);
  return withAxes(nest, extents, axes);
}

} // namespace

std::optional<int> symbolicRowAxis(const Nest &nest, const std::vector<NestTensor> &tensors,
                                   int fewRows) {
  for (const Sink &sink : nest.sinks)
    if (sink.isStore() && tensors[sink.tensor].overwrites >= 0)
      return std::nullopt;
  AxisSet combined = nest.combinedAxes();
  for (const NestOp &op : nest.ops) {
    const auto *compute =
        op.as<nest::Reduce>() ? nest[op.operands[0]].as<nest::Compute>() : nullptr;
    if (!compute || compute->op != ScalarOp::Mul)
      continue;
    const std::vector<Value> &factors = nest[op.operands[0]].operands;
    for (size_t side = 0; side < 2; ++side)
      if (auto axis = ownAxis(nest, ~combined, factors[side], factors[1 - side], fewRows))
        return axis;
  }
  return std::nullopt;
}

int64_t offerFewRows(const Nest &nest, int axis, int64_t wanted, Offers &offers) {
  const Expr &rows = nest.extents[axis];
  int64_t most = 0;
  for (int64_t count : rowCounts) {
    if (most >= std::min(wanted, rows.range().max))
      break;
    offers.add(count == 1 ? "one row" : fmt::format("up to {} rows", count),
               {gt(rows, most), le(rows, count)}, 1,
               [&] { return offers.planner.plan(withRowCount(nest, axis, count)); });
    most = count;
  }
  return most;
}

void offerBlocksOfSums(const Matmul &matmul, Offers &offers) {
  constexpr int side = 4, steps = 2, blockThreads = 128, threadsPerSm = 384;
  const Expr preferred = matmul.isBriefAsReduction(smCount());
  if (never(preferred))
    return;
  const NestLayout layout(withoutContractions(matmul.nest), offers.planner.buffers.tensors());
  const Vectors vectors = layout.vectors(toSet(matmul.k), false).front();
  const int columns = std::max(side / static_cast<int>(matmul.products.size()), 1);
  // The threads along K all repeat the epilogue, so there are just enough to fill the GPU.
  const int64_t rowBlocks = atHints(ceilDiv(matmul.size(matmul.m), side));
  const int64_t blocks =
      rowBlocks * atHints(matmul.size(matmul.batch) * ceilDiv(matmul.size(matmul.n), columns));
  const int64_t wanted = std::min(atHints(smCount()) * threadsPerSm / std::max<int64_t>(blocks, 1),
                                  atHints(matmul.size(matmul.k)) / (vectors.lanes * steps));
  const int along = std::clamp(powerOfTwoAtLeast(wanted), threadsForOneLine, blockThreads);
  const int down = std::min(blockThreads / along, powerOfTwoAtLeast(rowBlocks));
  Tiling tiling = vectors.tiling();
  tiling.dims = {{matmul.k, vectors.lanes, along, steps, 1, true},
                 {matmul.m, 1, down, side},
                 {matmul.n, 1, blockThreads / along / down, columns},
                 {matmul.batch}};
  offers.add(
      {"blocks of sums, " + vectors.label, vectors.nest, tiling, {vectors.required}, preferred});
}

} // namespace fusec
