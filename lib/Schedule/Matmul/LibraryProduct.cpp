// Reads a library call's dimensions off the strides of its nest's result.
#include "Library.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

Value beforeConversion(const Nest &nest, Value value) {
  std::span<const Value> source = operandsOf(nest, value, ScalarOp::Convert);
  return source.empty() ? value : source[0];
}

/// The longest run of `axes` that steps evenly and has the finest of them.
AxisRun finestRun(AxisSet axes, const StridedAccess &access, const Shape &extents) {
  AxisRun run = byStride(axes, access.strides);
  while (!access.strideAlong(run, extents))
    run.erase(run.begin());
  return run;
}

/// Axes of one factor that do not continue its run join the batch.
bool findDimensions(LibraryProduct &product, const Nest &nest, AxisSet depth) {
  const StridedAccess &result = product.result;
  AxisSet kept = nest.allAxes() & ~depth;
  auto runOf = [&](Value own, Value other) {
    return finestRun(kept & nest[own].axes & ~nest[other].axes, result, nest.extents);
  };
  product.rows = runOf(product.left, product.right);
  product.columns = runOf(product.right, product.left);
  if (product.rows.empty() || product.columns.empty())
    return false;
  if (result.strides[product.rows.back()] == 1) {
    std::swap(product.left, product.right);
    std::swap(product.rows, product.columns);
  }
  product.batch = byStride(kept & ~toSet(product.rows) & ~toSet(product.columns), result.strides);

  product.depth = byStride(depth, contiguousStrides(nest.extents));
  // If the factors disagree on the order of the depth, the smaller is the one to copy.
  std::array factors{product.left, product.right};
  std::ranges::stable_sort(factors, {}, [&](Value f) { return atHints(nest.size(nest[f].axes)); });
  for (Value factor : factors)
    if (auto load = asStridedLoad(nest, factor, product.type))
      if (AxisRun run = byStride(depth, load->strides); load->strideAlong(run, nest.extents))
        product.depth = run;
  return result.strides[product.columns.back()] == 1 &&
         result.strideAlong(product.batch, nest.extents);
}

/// Whether `stored` is `total`, or its sum with a bias, in a type that the library gives.
bool findEpilogue(LibraryProduct &product, const Nest &nest, Value stored, Value total) {
  if (stored == total)
    return true;
  if (nest.type(stored) != product.type)
    return false;
  Value wide = isNarrowFloat(product.type) ? beforeConversion(nest, stored) : stored;
  std::span<const Value> terms = operandsOf(nest, wide, ScalarOp::Add);
  if (std::ranges::count(terms, total) != 1)
    return wide == total;
  Value bias = terms[terms[0] == total ? 1 : 0];
  product.bias = asStridedLoad(nest, bias, product.type);
  return product.bias && nest[bias].axes == toSet(product.columns) &&
         product.bias->strideAlong(product.columns, nest.extents) == Expr(1);
}

} // namespace

std::optional<LibraryProduct> asLibraryProduct(const Nest &nest,
                                               const std::vector<NestTensor> &tensors) {
  auto combines = [](const NestOp &op) { return op.combinedAxes() != 0; };
  if (nest.sinks.size() != 1 || std::ranges::count_if(nest.ops, combines) != 1)
    return std::nullopt;
  Value total{static_cast<int>(std::ranges::find_if(nest.ops, combines) - nest.ops.begin())};
  const auto *reduce = nest[total].as<nest::Reduce>();
  const Sink &sink = nest.sinks[0];
  if (!reduce || !reduce->factorType || !sink.isStore() || sink.scatters ||
      tensors[sink.tensor].overwrites >= 0 || sink.axes != (nest.allAxes() & ~reduce->over))
    return std::nullopt;
  std::span<const Value> factors = operandsOf(nest, nest[total].operands[0], ScalarOp::Mul);
  std::optional<StridedAccess> result = asStrided(nest, sink.tensor, sink.offset);
  if (factors.empty() || !result)
    return std::nullopt;
  LibraryProduct product{
      .type = *reduce->factorType, .left = factors[0], .right = factors[1], .result = *result};
  if (!findDimensions(product, nest, reduce->over) ||
      !findEpilogue(product, nest, sink.value, total))
    return std::nullopt;
  return product;
}

} // namespace fusec
