// The library reads matrices that are contiguous along one dimension and step evenly along the
// rest.
#include "Library.h"

#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

/// The library's fast kernels need rows that start at multiples of this.
constexpr int rowAlignmentBytes = 16;
/// A matrix whose elements each take part in this many terms is worth a copy with such rows.
constexpr int termsWorthAligning = 256;
/// With fewer rows, a batch of products leaves most of each tile empty.
constexpr int leastBatchedRows = 32;

class CallBuilder {
public:
  CallBuilder(const Nest &nest, const NestProduct &product, Planner &planner)
      : nest(nest), product(product), planner(planner), buffers(planner.buffers) {}

  Variant build() && {
    batchUnevenRows();
    MatrixProduct call{.type = product.type,
                       .resultType = buffers.tensors()[product.result.tensor].type,
                       .allowsTf32 = planner.options.tf32 && product.type == DType::F32,
                       .batch = dimension(product.batch),
                       .rows = dimension(product.rows),
                       .columns = dimension(product.columns),
                       .depth = dimension(product.depth)};
    call.left = factor(product.left, product.rows, product.depth, product.columns);
    call.right = factor(product.right, product.depth, product.columns, product.rows);
    bool isPadded = wantsAligning(product.result, product.rows, product.columns, product.depth);
    StridedAccess result =
        isPadded ? addAligned("padded", call.resultType, product.rows, product.columns, true)
                 : product.result;
    call.result = use(result, product.rows, product.columns);
    if (product.bias) {
      require(product.bias->guard);
      call.bias = {buffers.of(product.bias->tensor), product.bias->start};
    }
    call.scratch = buffers.libraryScratch();
    variant.steps.emplace_back(std::move(call));
    if (isPadded)
      copyResult(result);
    return std::move(variant);
  }

private:
  Expr size(const AxisRun &run) const { return nest.size(toSet(run)); }

  void require(const Expr &condition) {
    if (!always(condition) && std::ranges::count(variant.required, condition) == 0)
      variant.required.push_back(condition);
  }

  Expr dimension(const AxisRun &run) {
    require(gt(size(run), 0));
    require(le(size(run), std::numeric_limits<int32_t>::max()));
    return size(run);
  }

  /// The matrix without its buffer, and the conditions under which the library takes it.
  std::optional<std::pair<Matrix, Shape>> describe(const StridedAccess &access, const AxisRun &down,
                                                   const AxisRun &across) const {
    auto batchStride = access.strideAlong(product.batch, nest.extents);
    auto downStride = access.strideAlong(down, nest.extents);
    auto acrossStride = access.strideAlong(across, nest.extents);
    if (!batchStride || !downStride || !acrossStride || (*downStride != 1 && *acrossStride != 1))
      return std::nullopt;
    bool isTransposed = *acrossStride != 1;
    Expr leading = isTransposed ? *acrossStride : *downStride;
    return std::pair(Matrix{{}, access.start, leading, *batchStride, isTransposed},
                     Shape{access.guard, ge(*batchStride, 0),
                           ge(leading, size(isTransposed ? down : across)),
                           le(leading, std::numeric_limits<int32_t>::max())});
  }

  Matrix use(const StridedAccess &access, const AxisRun &down, const AxisRun &across) {
    auto [matrix, conditions] = describe(access, down, across).value();
    for (const Expr &condition : conditions)
      require(condition);
    matrix.buffer = buffers.of(access.tensor);
    return matrix;
  }

  /// The load that `value` is, if the library can read it in place at the hints.
  std::optional<StridedAccess> asMatrix(Value value, const AxisRun &down,
                                        const AxisRun &across) const {
    std::optional<StridedAccess> load = asStridedLoad(nest, value, product.type);
    auto described = load ? describe(*load, down, across) : std::nullopt;
    return described && std::ranges::all_of(described->second, atHints) ? load : std::nullopt;
  }

  /// Rows that step evenly only in parts, as overlapping patches do, may yet be a batch.
  void batchUnevenRows() {
    if (!product.batch.empty() || asMatrix(product.left, product.rows, product.depth))
      return;
    const AxisRun all = product.rows;
    for (auto cut = all.begin() + 1; cut < all.end(); ++cut) {
      AxisRun outer(all.begin(), cut), inner(cut, all.end());
      for (const auto &[batch, rows] : {std::pair(outer, inner), std::pair(inner, outer)}) {
        product.batch = batch;
        product.rows = rows;
        if (atHints(size(rows)) >= leastBatchedRows && asMatrix(product.left, rows, product.depth))
          return;
      }
    }
    product.batch = {};
    product.rows = all;
  }

  /// Only tensor cores mind. `other` is the dimension that the matrix lacks.
  bool wantsAligning(const StridedAccess &access, const AxisRun &down, const AxisRun &across,
                     const AxisRun &other) const {
    Expr rowBytes = describe(access, down, across).value().first.leading *
                    byteSize(buffers.tensors()[access.tensor].type);
    return (isNarrowFloat(product.type) || planner.options.tf32) &&
           atHints(rowBytes) % rowAlignmentBytes != 0 && atHints(size(other)) >= termsWorthAligning;
  }

  Matrix factor(Value value, const AxisRun &down, const AxisRun &across, const AxisRun &other) {
    std::optional<StridedAccess> load = asMatrix(value, down, across);
    bool fits = load && !wantsAligning(*load, down, across, other);
    return use(fits ? *load : copy(value, down, across), down, across);
  }

  /// The nest that gives `value`, in the product's type, to `sink`.
  Nest nestOf(Value value, Sink sink) const {
    NestBuilder builder(nest.extents);
    NestCopier copier(nest, builder, axisIndices(nest.extents));
    copier.copyOps();
    sink.value = builder.compute(ScalarOp::Convert, product.type, {copier(value)});
    builder.addSink(std::move(sink));
    return std::move(builder).finish();
  }

  /// A new tensor of matrices that are contiguous along `inner`, with aligned rows.
  StridedAccess addAligned(std::string_view role, DType type, const AxisRun &outer,
                           const AxisRun &inner, bool isBatched) {
    StridedAccess access{.strides = Shape(nest.extents.size())};
    Expr elements = 1;
    auto place = [&](const AxisRun &run) {
      for (size_t k = run.size(); k-- > 0;) {
        access.strides[run[k]] = elements;
        elements = elements * nest.extents[run[k]];
      }
    };
    place(inner);
    int grain = rowAlignmentBytes / byteSize(type);
    elements = ceilDiv(elements, grain) * grain;
    place(outer);
    if (isBatched)
      place(product.batch);
    access.tensor = buffers.addTemporary(
        fmt::format("{}.{}", buffers.tensors()[product.result.tensor].name, role), type, elements);
    return access;
  }

  Expr offsetOf(const StridedAccess &access) const {
    return dot(axisIndices(nest.extents), access.strides);
  }

  void run(const Nest &copy) {
    std::ranges::move(planner.plan(copy), std::back_inserter(variant.steps));
  }

  /// Stores `value` as matrices that are contiguous where its loads are.
  StridedAccess copy(Value value, AxisRun outer, AxisRun inner) {
    AxisSet axes = toSet(outer) | toSet(inner);
    int contiguous = contiguousAxis(accessesOf(nestOf(value, {}), buffers.tensors()), axes);
    if (has(toSet(outer), contiguous))
      std::swap(outer, inner);
    bool isBatched = (nest[value].axes & toSet(product.batch)) != 0;
    StridedAccess access =
        addAligned(value == product.left ? "left" : "right", product.type, outer, inner, isBatched);
    run(nestOf(value, {.axes = axes | (isBatched ? toSet(product.batch) : 0),
                       .tensor = access.tensor,
                       .offset = offsetOf(access)}));
    return access;
  }

  void copyResult(const StridedAccess &padded) {
    NestBuilder builder(nest.extents);
    Sink sink = nest.sinks[0];
    sink.value = builder.load(padded.tensor, nest.type(sink.value), offsetOf(padded));
    builder.addSink(std::move(sink));
    run(std::move(builder).finish());
  }

  const Nest &nest;
  NestProduct product;
  Planner &planner;
  Buffers &buffers;
  Variant variant{"cuBLASLt"};
};

} // namespace

Expr isLarge(const Nest &nest, const NestProduct &product, const Options &options) {
  return gt(nest.size(toSet(product.rows)), options.fewRows) &&
         gt(nest.size(toSet(product.columns)), options.fewRows);
}

bool mayBeSmall(const Nest &nest, const NestProduct &product, const Options &options) {
  return std::ranges::any_of(std::array{product.rows, product.columns}, [&](const AxisRun &run) {
    Expr count = 1;
    for (int axis : run)
      count = count * max(nest.extents[axis], 1);
    return count.range().min <= options.fewRows;
  });
}

Variant callLibrary(const Nest &nest, const NestProduct &product, Planner &planner) {
  Variant variant = CallBuilder(nest, product, planner).build();
  variant.preferred = isLarge(nest, product, planner.options);
  return variant;
}

} // namespace fusec
