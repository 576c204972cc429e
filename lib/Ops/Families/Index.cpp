// Gathers: ops that read at places which a tensor names.
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

namespace fusec {
namespace {

Val gather(Val self, int64_t dim, Val index) {
  int axis = axisOf(self, dim);
  if (isAlwaysEmpty(index))
    return full(self.trace(), index.shape(), 0, self.type());
  Val x = atLeastVector(self), at = atLeastVector(expectIndices(index));
  expectWithin(at, x, axis, "self");
  return reshape(Selection::ofElements(x, axis, at, Bounds::Strict).read(x), index.shape());
}

Val indexSelect(Val self, int64_t dim, Val index) {
  int axis = axisOf(self, dim);
  expectRank(expectIndices(index), 0, 1);
  Val x = atLeastVector(self);
  Val picked = Selection::ofSlices(x, axis, atLeastVector(index), Bounds::Strict).read(x);
  if (self.rank() > 0)
    return picked;
  expect(index, eq(index.numel(), 1), "one index into a 0-d tensor");
  return selectAt(picked, 0, 0);
}

Val takeAlongDim(Trace &trace, Val x, Val indices, std::optional<int64_t> dim) {
  expectLongIndices(indices);
  if (!dim)
    return gather(reshape(x, {x.numel()}), 0, reshape(indices, {indices.numel()}));
  expectRank(indices, x.rank(), x.rank());
  int axis = axisOf(x, *dim);
  Expr extent = x.size(axis), count = indices.size(axis);
  Shape shape = broadcastShape({slice(x, axis, 0, 0), slice(indices, axis, 0, 0)});
  shape[axis] = extent;
  x = expand(x, shape);
  shape[axis] = count;
  return gather(x, axis, expand(remainder(indices, trace.scalar(extent)), shape));
}

Val oneHot(Trace &trace, Val classes, Expr count) {
  if (count == -1)
    trace.fail("num_classes", "expected num_classes, or the result's size would depend on data");
  trace.require(gt(count, 0), "num_classes", "expected at least one class");
  checkIndex(expectLongIndices(classes), count);
  return cast(eq(unsqueeze(classes, classes.rank()), iota(trace, {count}, 0)), DType::I64);
}

/// Each place where the mask holds takes the next element of `source`.
Val maskedScatter(Val x, Val mask, Val source) {
  expectBool(mask);
  expect(source, source.type() == x.type(), "the dtype of self");
  Shape shape = broadcastShape({x, mask});
  mask = expand(mask, shape);
  Val counts =
      scan(Combiner::Sum, cast(reshape(mask, {mask.numel()}), narrowestType(mask.numel())), 0);
  source = reshape(source, {source.numel()});
  Val taken =
      Selection::ofSlices(source, 0, reshape(counts, shape) - 1, Bounds::Strict, mask).read(source);
  return where(mask, taken, x);
}

} // namespace

void addIndexOps(OpTable &ops) {
  ops.add("masked_scatter(Tensor self, Tensor mask, Tensor source)", maskedScatter).inPlace();
  ops.add("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False)", gather);
  ops.add("index_select(Tensor self, int dim, Tensor index)", indexSelect);
  ops.add("take_along_dim(Tensor self, Tensor indices, int? dim=None)", takeAlongDim);
  ops.add("one_hot(Tensor self, int num_classes=-1)", oneHot);

  ops.add(
      "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
      "bool scale_grad_by_freq=False, bool sparse=False)",
      [](Val weight, Val indices) {
        expectRank(weight, 2, 2);
        return Selection::ofSlices(weight, 0, expectIndices(indices), Bounds::Strict).read(weight);
      });

  ops.add({"index.Tensor(Tensor self, Tensor?[] indices)",
           "_unsafe_index.Tensor(Tensor self, Tensor?[] indices)"},
          [](Val x, OptionalVals indices) {
            return Selection::advanced(x, expectIndices(indices), Bounds::Wrapped).read(x);
          });
  ops.add("_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill)",
          [](Val x, Val mask, OptionalVals indices, Val fill) {
            Val picked = Selection::advanced(x, expectIndices(indices), Bounds::Clamped).read(x);
            return where(mask, picked, cast(fill, x.type()));
          });
}

} // namespace fusec
