// Sorts and order statistics. NaN is the largest value, and ties keep their order.
#include "Families.h"
#include "Selection.h"
#include "Words.h"
#include "fusec/Ops/Maths.h"

#include <bit>

namespace fusec {
namespace {

/// Whether `RankedElement` can hold an element of the type, and get it back from its key.
bool isPackable(DType type) {
  return byteSize(type) <= 4 && type != DType::U16 && type != DType::U32 && type != DType::F8E8M0;
}

/// Whether a top-k is best done as a reduction whose every thread keeps `count` elements in
/// registers. Otherwise it is a slice of a sort, which `pushSlices` turns into a partial sort.
bool fitsRegisters(const Val &x, int axis, int64_t count) {
  const Expr &extent = x.size(axis);
  Shape rows = x.shape();
  rows[axis] = 1;
  const bool isShort = always(le(extent, 8192)) || atHints(extent) < 1024;
  // A partial sort spends some microseconds of a block on each row.
  const bool hasManyRows = atHints(product(rows)) > 1024;
  const int64_t most = isShort ? 32 : (hasManyRows ? 8 : 1);
  return count > 0 && count <= most && isPackable(x.type()) &&
         !always(gt(extent, int64_t{1} << 31));
}

/// Integers of at least 32 bits, in the order of the values. Both zeros have the same key.
Val orderKeys(const Val &x) {
  DType type = byteSize(expectReal(x).type()) > 4 ? DType::I64 : DType::I32;
  if (x.type() == DType::U32)
    return bitcast(x, type) ^ INT32_MIN;
  if (x.type() == DType::F8E8M0)
    return cast(bitcast(x, DType::U8), type);
  if (!isFloat(x.type()))
    return cast(x, type);
  DType word = signedWordOf(x.type());
  int64_t highest = Literal::highest(word).toInt();
  Val bits = cast(bitcast(x, word), type);
  return where(isNan(x), highest, where(lt(bits, 0), -(bits & highest), bits));
}

Val sortOrder(const Val &x, int axis, bool descends) {
  Val keys = moveAxis(orderKeys(x), axis, x.rank() - 1);
  return moveAxis(argSort(descends ? ~keys : keys), x.rank() - 1, axis);
}

/// An element and its position as one integer that grows with its rank. From the top: the key, the
/// complement of the position, and the sign, which the key of a zero lacks.
class RankedElement {
public:
  RankedElement(DType type, const Expr &extent, bool prefersLarge)
      : type(type), prefersLarge(prefersLarge) {
    if (byteSize(type) <= 2 && always(le(extent, 1 << 15))) {
      packedType = DType::I32;
      keyShift = 16;
    } else if (always(le(extent, 1 << 19))) {
      // Keys below 2^52 are ordered faster.
      keyShift = 20;
      bias = int64_t{1} << 51;
    }
  }

  int64_t capacity() const { return int64_t{1} << (keyShift - 1); }

  Val pack(const Val &x, int axis) const {
    Grid i(x.trace(), x.shape());
    Val keys = orderKeys(x);
    Val low = cast(i.value(capacity() - 1 - i[axis], DType::I32), packedType) << 1;
    if (isFloat(type))
      low = low | cast(lt(bitcast(x, signedWordOf(type)), 0), packedType);
    Val packed =
        cast(prefersLarge ? keys : ~keys, packedType) * (int64_t{1} << keyShift) + (low + bias);
    return bias == 0 ? packed : packed & (2 * bias - 1);
  }

  Val position(const Val &packed) const {
    return cast(~packed >> 1 & (capacity() - 1), DType::I64);
  }

  Val value(const Val &packed) const {
    Val keys = cast((prefersLarge ? packed - bias : ~(packed - bias)) >> keyShift, DType::I32);
    if (!isFloat(type))
      return cast(keys, type);
    Val sign = cast(packed, DType::I32) << (8 * byteSize(type) - 1);
    return bitcast(cast(abs(keys) | sign, signedWordOf(type)), type);
  }

private:
  DType type;
  bool prefersLarge;
  DType packedType = DType::I64;
  int keyShift = 32;
  int64_t bias = 0;
};

Vals topInRegisters(const Val &x, int axis, int64_t count, bool prefersLarge) {
  RankedElement element(x.type(), x.size(axis), prefersLarge);
  expect(x, le(x.size(axis), element.capacity()), "at most 2^31 elements along the axis");
  Vals best = largest(element.pack(x, axis), axis, int(std::bit_ceil(uint64_t(count))));
  best.resize(count);
  for (Val &packed : best)
    packed = unsqueeze(packed, axis);
  Val packed = cat(best, axis);
  return {element.value(packed), element.position(packed)};
}

Vals valuesAndPositions(const Val &x, int axis, const Val &positions) {
  return {takeAlong(x, axis, positions), positions};
}

/// The results for `self`, from those for `atLeastVector(self)`.
Vals reshapedFor(const Val &self, int axis, bool keepsAxis, Vals results) {
  if (self.rank() == 0 || !keepsAxis)
    for (Val &result : results)
      result = selectAt(result, axis, 0);
  return results;
}

Vals sort(const Val &self, int64_t dim, bool descends) {
  int axis = axisOf(self, dim);
  Val x = atLeastVector(self);
  Vals results =
      reshapedFor(self, axis, true, valuesAndPositions(x, axis, sortOrder(x, axis, descends)));
  for (Val &result : results)
    result = laidOutLike(result, self);
  return results;
}

Vals topK(Trace &trace, Val self, Expr k, int64_t dim, bool prefersLarge) {
  int axis = axisOf(self, dim);
  Val x = atLeastVector(expectNotBool(self));
  const Expr &extent = x.size(axis);
  trace.require(ge(k, 0) && le(k, extent), "k",
                fmt::format("expected k from 0 to {}, not {}", toString(extent), toString(k)));
  if (self.rank() == 0)
    k = 1;
  int64_t count = k.constant().value_or(0);
  return reshapedFor(
      self, axis, true,
      fitsRegisters(x, axis, count)
          ? topInRegisters(x, axis, count, prefersLarge)
          : valuesAndPositions(x, axis, slice(sortOrder(x, axis, prefersLarge), axis, 0, k)));
}

Vals kthValue(Trace &trace, Val self, Expr k, int64_t dim, bool keepDim) {
  int axis = axisOf(self, dim);
  Val x = atLeastVector(expectNotBool(self));
  trace.require(
      ge(k, 1) && le(k, x.size(axis)), "k",
      fmt::format("expected k from 1 to {}, not {}", toString(x.size(axis)), toString(k)));
  Val position = slice(sortOrder(x, axis, false), axis, k - 1, 1);
  return reshapedFor(self, axis, keepDim, valuesAndPositions(x, axis, position));
}

/// The position of the first NaN, or else of the lower middle element; any for an empty axis.
Val medianPosition(const Val &x, int axis) {
  Shape shape = expectNotBool(x).shape();
  shape[axis] = 1;
  Grid i(x.trace(), shape);
  Coordinates middle = i.coordinates();
  middle[axis] = floorDiv(x.size(axis) - 1, 2);
  Val position = i.readOr(sortOrder(x, axis, false), middle, 0);
  if (!isFloat(x.type()))
    return position;
  Vals greatest = reduce(Combiner::ArgMax, {x, positionsAlong(x, axis)}, {axis}, true);
  return where(isNan(greatest[0]), greatest[1], position);
}

/// The position of the lower middle one of the elements that are not NaN, which sort first.
Val nanMedianPosition(const Val &x, int axis) {
  if (!isFloat(x.type()) || isAlwaysEmpty(x))
    return medianPosition(x, axis);
  Val count = sum(cast(~isNan(x), DType::I64), {axis}, true);
  return takeAlong(sortOrder(x, axis, false), axis, (maximum(count, 1) - 1) >> 1);
}

using MedianFinder = Val (*)(const Val &x, int axis);

Vals medianAlong(const Val &self, int64_t dim, bool keepDim, MedianFinder find) {
  int axis = axisOf(self, dim);
  Val x = atLeastVector(self);
  expect(x, gt(x.size(axis), 0), "elements along the axis");
  return reshapedFor(self, axis, keepDim, valuesAndPositions(x, axis, find(x, axis)));
}

Val median(const Val &self, MedianFinder find) {
  Val x = reshape(self, {self.numel()});
  Val middle = selectAt(takeAlong(x, 0, find(x, 0)), 0, 0);
  return where(x.trace().truth(gt(x.numel(), 0)), middle, cast(notANumber, x.type()));
}

/// The least of the most frequent values, and the last place that holds it.
Vals mode(Val self, int64_t dim, bool keepDim) {
  int axis = axisOf(self, dim);
  Val x = atLeastVector(self);
  expect(x, gt(x.size(axis), 0), "elements along the axis");
  Val order = sortOrder(x, axis, false);
  Val sorted = takeAlong(x, axis, order);
  Grid i(x.trace(), x.shape());
  Coordinates before = i.coordinates();
  before[axis] = max(i[axis] - 1, 0);
  Val positions = positionsAlong(x, axis);
  Val runStarts =
      scan(Combiner::Max, where(ne(sorted, i.read(sorted, before)), positions, 0), axis);
  Val longest = reduce(Combiner::ArgMax, {positions - runStarts, positions}, {axis}, true)[1];
  return reshapedFor(self, axis, keepDim,
                     valuesAndPositions(x, axis, takeAlong(order, axis, longest)));
}

} // namespace

void addSortOps(OpTable &ops) {
  const std::string both = " -> (Tensor values, Tensor indices)";
  ops.add("sort(Tensor self, int dim=-1, bool descending=False)" + both,
          [](Val x, int64_t dim, bool descends) { return sort(x, dim, descends); });
  ops.add("sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False)" + both,
          [](Val x, Arg, int64_t dim, bool descends) { return sort(x, dim, descends); });
  ops.add("argsort(Tensor self, int dim=-1, bool descending=False)",
          [](Val x, int64_t dim, bool descends) { return sort(x, dim, descends)[1]; });
  ops.add("argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False)",
          [](Val x, Arg, int64_t dim, bool descends) { return sort(x, dim, descends)[1]; });
  ops.add("topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True)" + both,
          topK);
  ops.add("kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False)" + both, kthValue);
  ops.add("mode(Tensor self, int dim=-1, bool keepdim=False)" + both, mode);
  for (const std::string name : {"median", "nanmedian"}) {
    const MedianFinder find = name == "median" ? medianPosition : nanMedianPosition;
    ops.add(name + "(Tensor self)", [find](Val x) { return median(x, find); });
    ops.add(
        fmt::format("{}.dim(Tensor self, int dim, bool keepdim=False){}", name, both),
        [find](Val x, int64_t dim, bool keepDim) { return medianAlong(x, dim, keepDim, find); });
  }
}

} // namespace fusec
