// Products of groups of rows, each with a matrix of its own, as in a mixture of experts.
//
// The groups' sizes are known only on the device. So each group is cut into tiles of one height,
// and one batched product runs over as many tiles as there can be.
#include "Families.h"
#include "Product.h"
#include "Selection.h"

namespace fusec {
namespace {

/// The rows that a block of a tensor-core kernel takes.
constexpr int64_t tileRows = 128;
/// A sum on tensor cores takes its terms in steps of this many.
constexpr int64_t depthStep = 16;

/// Cuts the groups that `offsets` end into `count` tiles of `min(rows, tallest)` rows. A group
/// starts a new tile, and the tiles that hold rows, the live ones, come first. Bad offsets give
/// wrong indices, which every read clamps.
class Tiles {
public:
  Tiles(const Val &offsets, const Expr &rows, const Expr &tallest, const Expr &count);

  /// The group of each tile. Those past the last live tile have its group.
  const Val &groups() const { return group; }
  /// The rows of `x` as [count, height, columns]. Those past a group's end are any rows of `x`.
  Val gather(const Val &x) const;
  /// As `gather`, but with zeros past a group's end.
  Val gatherWithZeros(const Val &x) const;
  /// Undoes `gather`. Rows of no group are zeros.
  Val ungather(const Val &tiled) const;

private:
  Val number(const Expr &size) const { return cast(trace.scalar(size), DType::I32); }
  Val positions(const Shape &shape, int axis) const {
    Grid i(trace, shape);
    return i.value(i[axis], DType::I32);
  }

  Trace &trace;
  Expr rows, height, count;
  Val end, padding; ///< For each group: its offset, and the rows that fill up its last tile.
  Val group;        ///< For each tile.
  Val source;       ///< As [count, height, 1]: the row at each place, which may lie past the last.
};

Tiles::Tiles(const Val &offsets, const Expr &rows, const Expr &tallest, const Expr &count)
    : trace(offsets.trace()), rows(rows), height(min(rows, tallest)), count(count) {
  trace.require(le(count * height, INT32_MAX), "self",
                "expected fewer than 2^31 rows, with those that fill up the groups' tiles");
  const Expr &groups = offsets.size(0);
  expect(offsets, gt(groups, 0), "at least one group");
  Grid g(trace, {groups});
  end = offsets;
  Val begin = g.readOr(offsets, {g[0] - 1}, 0);
  Val size = end - begin;
  Val tiles = pointwise(ScalarOp::Div, {size + number(tallest - 1), number(tallest)});
  padding = tiles * number(height) - size;

  // Each tile checks and scans the groups for itself, so that all this is one launch.
  Shape pairs{count, groups};
  Val isGood = le(begin, end);
  reportBadIndices(expand(isGood & le(end, number(rows)), pairs),
                   "an offset is negative, below the one before it or past the end");
  Val firstTile = scan(Combiner::Sum, expand(tiles, pairs), 1) - tiles;
  Val hasStarted = gt(size, 0) & le(firstTile, positions(pairs, 0));
  group = reduce(Combiner::Max, where(hasStarted, positions(pairs, 1), 0), {1});
  Val paddingBefore =
      reduce(Combiner::Max, where(hasStarted, firstTile * number(height) - begin, 0), {1});
  Val firstRow = positions({count}, 0) * number(height) - paddingBefore;
  Shape places{count, height, 1};
  source = broadcastInDim(firstRow, places, {0}) + positions(places, 1);
}

Val Tiles::gather(const Val &x) const {
  Grid i(trace, {count, height, x.size(1)});
  return i.read(x, {i.lookUp(source, x.size(0)), i[2]});
}

Val Tiles::gatherWithZeros(const Val &x) const {
  Grid i(trace, source.shape());
  Val last = i.read(end, {i.lookUp(broadcastInDim(group, i.shape(), {0}), end.size(0))});
  return where(lt(source, last), gather(x), cast(0, x.type()));
}

Val Tiles::ungather(const Val &tiled) const {
  Shape pairs{rows, end.size(0)};
  Val row = positions({rows, 1}, 0);
  Val place = row + sum(where(le(end, positions(pairs, 0)), padding, 0), {1}, true);
  Grid i(trace, {rows, tiled.size(2)});
  Val flat = reshape(tiled, {count * height, tiled.size(2)});
  Val found = i.read(flat, {i.lookUp(place, count * height), i[1]});
  return where(lt(row, selectAt(end, 0, end.size(0) - 1)), found, cast(0, tiled.type()));
}

/// [M, K] times [G, K, N], where `offsets` divide M.
Val productOfRowGroups(const Val &a, const Val &weights, const Val &offsets) {
  const Expr &rows = a.size(0), &groups = offsets.size(0);
  if (rows == 0 || groups == 0)
    return full(a.trace(), {rows, weights.size(2)}, 0, a.type());
  Expr count = min(rows, floorDiv(rows, tileRows) + groups);
  Tiles tiles(offsets, rows, tileRows, count);

  Grid i(a.trace(), {count, weights.size(1), weights.size(2)});
  Expr group = i.lookUp(broadcastInDim(tiles.groups(), i.shape(), {0}), weights.size(0));
  Val tiled = tiles.gather(a);
  return tiles.ungather(narrowTo(matmul(tiled, i.read(weights, {group, i[1], i[2]})), a.type()));
}

/// [M, K] times [K, N] as [G, M, N], where `offsets` divide K. Each tile gives a whole matrix to
/// add to its group's, so tiles are as long as an average group: then 2 G of them are enough.
Val productOfDepthGroups(const Val &a, const Val &b, const Val &offsets) {
  const Expr &depth = a.size(1), &groups = offsets.size(0);
  Val zeros = full(a.trace(), {groups, a.size(0), b.size(1)}, 0, DType::F32);
  if (depth == 0 || groups == 0)
    return cast(zeros, a.type());
  Expr length = max(ceilDiv(depth, groups * depthStep), 1) * depthStep;
  Tiles tiles(offsets, depth, length, min(depth, 2 * groups));

  // Both operands need the zeros, or a NaN would reach the group before its own.
  Val left = permute(tiles.gatherWithZeros(permute(a, {1, 0})), {0, 2, 1});
  Val parts = matmul(left, tiles.gatherWithZeros(b));
  Selection owners = Selection::ofSlices(zeros, 0, tiles.groups(), Bounds::Trusted);
  return narrowTo(owners.write(zeros, parts, Combiner::Sum), a.type());
}

Val groupedProduct(Trace &trace, Val a, Val b, std::optional<Val> offsets, std::optional<Val> bias,
                   std::optional<DType> asked) {
  DType type = a.type();
  expect(a, type == DType::F32 || type == DType::F16 || type == DType::BF16, "f32, f16 or bf16");
  expectRank(a, 2, 3);
  expectRank(expectTypeOf(a, b), 2, 3);
  expectAxis(b, -2, a.size(-1));
  if (bias)
    trace.fail("bias", "expected none, as PyTorch does; add the bias to the result");
  if (asked.value_or(type) != type)
    trace.fail("out_dtype", fmt::format("expected the operands' dtype, {}", toString(type)));

  if (a.rank() == 3 && b.rank() == 3) {
    if (offsets)
      trace.fail("offs", "expected none, since both operands have rank 3");
    expectAxis(b, 0, a.size(0));
    return narrowTo(matmul(a, b), type);
  }
  if (!offsets)
    trace.fail("offs", "expected offsets, since an operand has rank 2");
  expectRank(*offsets, 1, 1);
  expect(*offsets, offsets->type() == DType::I32, "the dtype i32");
  if (a.rank() == 2 && b.rank() == 2)
    return productOfDepthGroups(a, b, *offsets);
  expectAxis(*offsets, 0, (a.rank() == 3 ? a : b).size(0));
  if (a.rank() == 2)
    return productOfRowGroups(a, b, *offsets);
  Val rows = permute(b, {1, 0}), weights = permute(a, {0, 2, 1});
  return permute(productOfRowGroups(rows, weights, *offsets), {1, 0});
}

} // namespace

void addGroupedProductOps(OpTable &ops) {
  ops.add("_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, "
          "ScalarType? out_dtype=None)",
          groupedProduct);
  // PyTorch traces `_grouped_mm` only in bf16, so transformers calls this op for other dtypes.
  ops.add("transformers.grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs)",
          [](Trace &trace, Val x, Val weights, Val offsets) {
            expectRank(x, 2, 2);
            expectRank(weights, 3, 3);
            return groupedProduct(trace, x, weights, cast(expectInteger(offsets), DType::I32), {},
                                  {});
          });
}

} // namespace fusec
