// The library reads matrices that are contiguous along one dimension and step evenly along the
// rest.
#include "Library.h"

#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

/// The library's fast kernels need rows that start and end at multiples of this.
constexpr int rowAlignmentBytes = 16;
/// A matrix whose elements each take part in this many terms is worth a copy with such rows.
constexpr int termsWorthAligning = 128;
/// With fewer rows, a batch of products leaves most of each tile empty.
constexpr int leastBatchedRows = 32;

class CallBuilder {
public:
  CallBuilder(const Nest &nest, const LibraryProduct &product, Planner &planner)
      : nest(nest), product(product), planner(planner), buffers(planner.buffers) {}

  Variant build() && {
    batchUnevenRows();
    choosePadding();
    MatrixProduct call{.type = product.type,
                       .resultType = buffers.tensors()[product.result.tensor].type,
                       .allowsTf32 = planner.options.tf32 && product.type == DType::F32,
                       .batch = dimension(product.batch),
                       .rows = dimension(product.rows),
                       .columns = dimension(product.columns),
                       .depth = dimension(product.depth)};
    call.left = factor(product.left, product.rows, product.depth, product.columns);
    call.right = factor(product.right, product.depth, product.columns, product.rows);
    bool isCopied = wantsAligning(product.result, product.rows, product.columns, product.depth);
    StridedAccess result =
        isCopied ? addAligned("padded", call.resultType, product.rows, product.columns, true)
                 : product.result;
    call.result = use(result, product.rows, product.columns);
    if (product.bias) {
      require(product.bias->guard);
      StridedAccess bias = isPadded(product.columns) ? paddedBias() : *product.bias;
      call.bias = {buffers.of(bias.tensor), bias.start};
    }
    call.scratch = buffers.libraryScratch();
    variant.steps.emplace_back(std::move(call));
    if (isCopied)
      transfer(result, product.result, nest.sinks[0].axes);
    return std::move(variant);
  }

private:
  Expr size(const AxisRun &run) const { return nest.size(toSet(run)); }

  bool isPadded(const AxisRun &run) const { return (padded & toSet(run)) != 0; }

  Expr roundedUp(const Expr &count) const {
    int grain = rowAlignmentBytes / byteSize(product.type);
    return ceilDiv(count, grain) * grain;
  }

  Expr sizeInCall(const AxisRun &run) const {
    return isPadded(run) ? roundedUp(size(run)) : size(run);
  }

  void require(const Expr &condition) {
    if (!always(condition) && std::ranges::count(variant.required, condition) == 0)
      variant.required.push_back(condition);
  }

  Expr dimension(const AxisRun &run) {
    require(gt(size(run), 0));
    require(le(sizeInCall(run), std::numeric_limits<int32_t>::max()));
    return sizeInCall(run);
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

  /// Only tensor cores mind.
  bool isMisaligned(const Expr &elements, DType type) const {
    return (isNarrowFloat(product.type) || planner.options.tf32) &&
           atHints(elements) * byteSize(type) % rowAlignmentBytes != 0;
  }

  bool isWorthAligning(const AxisRun &terms) const {
    return atHints(size(terms)) >= termsWorthAligning;
  }

  /// Whether the loads behind `value` are contiguous along `run`, rather than along `other`.
  bool runsAlong(Value value, const AxisRun &run, const AxisRun &other) const {
    std::vector<Access> loads = accessesOf(nestOf(value, {}), buffers.tensors());
    return has(toSet(run), contiguousAxis(loads, toSet(run) | toSet(other)));
  }

  /// Pads each misaligned dimension that some matrix is contiguous along.
  void choosePadding() {
    auto consider = [&](const AxisRun &run, DType type, const AxisRun &a, const AxisRun &b) {
      if (isMisaligned(size(run), type) && isWorthAligning(a) && isWorthAligning(b))
        padded |= toSet(run);
    };
    const AxisRun &rows = product.rows, &columns = product.columns, &depth = product.depth;
    bool leftIsTransposed = runsAlong(product.left, rows, depth);
    bool rightIsTransposed = !runsAlong(product.right, columns, depth);
    if (leftIsTransposed)
      consider(rows, product.type, columns, depth);
    if (!leftIsTransposed || rightIsTransposed)
      consider(depth, product.type, rows, columns);
    consider(columns,
             rightIsTransposed ? buffers.tensors()[product.result.tensor].type : product.type, rows,
             depth);
  }

  /// `other` is the dimension that the matrix lacks.
  bool wantsAligning(const StridedAccess &access, const AxisRun &down, const AxisRun &across,
                     const AxisRun &other) const {
    Expr leading = describe(access, down, across).value().first.leading;
    return isPadded(down) || isPadded(across) ||
           (isMisaligned(leading, buffers.tensors()[access.tensor].type) && isWorthAligning(other));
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
      Expr stride = elements;
      for (size_t k = run.size(); k-- > 0;) {
        access.strides[run[k]] = stride;
        stride = stride * nest.extents[run[k]];
      }
      elements = elements * sizeInCall(run);
    };
    place(inner);
    elements = roundedUp(elements);
    place(outer);
    if (isBatched)
      place(product.batch);
    access.tensor = buffers.addTemporary(
        fmt::format("{}.{}", buffers.tensors()[product.result.tensor].name, role), type, elements);
    return access;
  }

  Expr offsetOf(const StridedAccess &access) const {
    return access.start + dot(axisIndices(nest.extents), access.strides);
  }

  void run(const Nest &copy) {
    std::ranges::move(planner.plan(copy), std::back_inserter(variant.steps));
  }

  /// Stores `value` as matrices that are contiguous where its loads are.
  StridedAccess copy(Value value, AxisRun outer, AxisRun inner) {
    AxisSet axes = toSet(outer) | toSet(inner);
    if (runsAlong(value, outer, inner))
      std::swap(outer, inner);
    bool isBatched = (nest[value].axes & toSet(product.batch)) != 0;
    StridedAccess access =
        addAligned(value == product.left ? "left" : "right", product.type, outer, inner, isBatched);
    run(nestOf(value, {.axes = axes | (isBatched ? toSet(product.batch) : 0),
                       .tensor = access.tensor,
                       .offset = offsetOf(access)}));
    Expr matrices = isBatched ? size(product.batch) : 1;
    clearPadding(access.tensor, matrices, outer, inner);
    return access;
  }

  /// Of a tensor from `addAligned`.
  void clearPadding(int tensor, const Expr &matrices, const AxisRun &outer, const AxisRun &inner) {
    Expr lines = sizeInCall(outer), leading = roundedUp(size(inner));
    auto clearFrom = [&](const Expr &line, const Expr &place) {
      NestBuilder builder({matrices, lines - line, leading - place});
      Coordinates at = axisIndices(builder.peek().extents);
      builder.addSink({.value = builder.constant(Literal{product.type, 0}),
                       .axes = builder.peek().allAxes(),
                       .tensor = tensor,
                       .offset = (at[0] * lines + line + at[1]) * leading + place + at[2]});
      run(std::move(builder).finish());
    };
    if (isPadded(outer))
      clearFrom(size(outer), 0);
    if (isPadded(inner))
      clearFrom(0, size(inner));
  }

  StridedAccess paddedBias() {
    StridedAccess bias = addAligned("bias", product.type, {}, product.columns, false);
    transfer(*product.bias, bias, toSet(product.columns));
    clearPadding(bias.tensor, 1, {}, product.columns);
    return bias;
  }

  void transfer(const StridedAccess &from, const StridedAccess &to, AxisSet axes) {
    NestBuilder builder(nest.extents);
    Value value = builder.load(from.tensor, buffers.tensors()[from.tensor].type, offsetOf(from));
    builder.addSink({.value = value, .axes = axes, .tensor = to.tensor, .offset = offsetOf(to)});
    run(std::move(builder).finish());
  }

  const Nest &nest;
  LibraryProduct product;
  Planner &planner;
  Buffers &buffers;
  Variant variant{"cuBLASLt"};
  AxisSet padded = 0; ///< The dimensions that the call lengthens with zeros.
};

} // namespace

Variant callLibrary(const Nest &nest, const LibraryProduct &product, Planner &planner) {
  return CallBuilder(nest, product, planner).build();
}

} // namespace fusec
