// Scatters: ops that write at places which a tensor names.
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <algorithm>

namespace fusec {
namespace {

/// `updates` as a tensor for `self`. Only a number is converted.
Val updatesFor(const Val &self, const Val &updates) {
  if (!updates.isScalar())
    expect(updates, updates.type() == self.type(), fmt::format("the dtype of {}", describe(self)));
  else if (!isComplex(self.type()))
    expectReal(updates);
  return cast(updates, self.type());
}

std::optional<Combiner> sumIf(bool accumulates) {
  return accumulates ? std::optional(Combiner::Sum) : std::nullopt;
}

/// What the `scatter` ops share: the checked places, and the part of the source that goes there.
struct ElementScatter {
  ElementScatter(const Val &self, int64_t dim, const Val &index, const Val &source)
      : base(atLeastVector(self)), updates(updatesFor(self, source)) {
    int axis = axisOf(self, dim);
    if (isAlwaysEmpty(index))
      return;
    Val at = atLeastVector(expectIndices(index));
    expectWithin(at, base, axis, "self");
    if (!source.isScalar()) {
      updates = atLeastVector(updates);
      expectWithin(at, updates, {}, "src");
      Grid i(self.trace(), at.shape());
      updates = i.read(updates, i.coordinates());
    }
    places = Selection::ofElements(base, axis, at, Bounds::Strict);
  }

  Val base, updates;
  std::optional<Selection> places;
};

Val scatter(const Val &self, int64_t dim, const Val &index, const Val &source,
            std::optional<Combiner> combiner) {
  ElementScatter scatter(self, dim, index, source);
  if (!scatter.places)
    return self;
  return reshape(scatter.places->accumulate(scatter.base, scatter.updates, combiner), self.shape());
}

/// What `scatter_reduce` and `index_reduce` share.
class Reduction {
public:
  Reduction(Trace &trace, const std::string &name, bool includesSelf)
      : isMean(name == "mean"), includesSelf(includesSelf) {
    static const std::map<std::string, Combiner, std::less<>> combiners{
        {"sum", Combiner::Sum},  {"mean", Combiner::Sum}, {"prod", Combiner::Product},
        {"amax", Combiner::Max}, {"max", Combiner::Max},  {"amin", Combiner::Min},
        {"min", Combiner::Min}};
    auto found = combiners.find(name);
    if (found == combiners.end())
      trace.fail("reduce",
                 fmt::format("expected 'sum', 'prod', 'mean', 'amax' or 'amin', not '{}'", name));
    combiner = found->second;
  }

  Val apply(const Selection &places, const Val &base, const Val &updates) const {
    if (combiner == Combiner::Max || combiner == Combiner::Min)
      return merge(places, base, updates);
    return places.mergeInOpmath(base, updates, std::bind_front(&Reduction::merge, this));
  }

private:
  Val merge(const Selection &places, Val start, const Val &updates) const {
    Trace &trace = start.trace();
    if (!includesSelf) {
      DType part = realType(start.type());
      Val neutral(identity(combiner, {&part, 1})[0]);
      start = places.write(start, full(trace, {}, neutral, start.type()));
    }
    Val total = places.write(isMean ? expectNotBool(start) : start, updates, combiner);
    if (!isMean)
      return total;
    Val counts = places.write(full(trace, start.shape(), includesSelf, DType::I64),
                              full(trace, {}, 1, DType::I64), Combiner::Sum);
    counts = maximum(counts, 1);
    return cast(isInexact(total.type()) ? total / counts : floorDivide(total, counts),
                total.type());
  }

  Combiner combiner = Combiner::Sum;
  bool isMean, includesSelf;
};

Val scatterReduce(Trace &trace, Val self, int64_t dim, Val index, Val source, std::string name,
                  bool includesSelf) {
  Reduction reduction(trace, name, includesSelf);
  ElementScatter scatter(self, dim, index, source);
  if (!scatter.places)
    return self;
  return reshape(reduction.apply(*scatter.places, scatter.base, scatter.updates), self.shape());
}

/// `index` counts the elements of `self` in row-major order.
Val put(Val self, Val index, Val source, bool accumulates) {
  Val updates = updatesFor(self, source);
  expect(source, eq(source.numel(), index.numel()), "one element for each index");
  Val flat = reshape(self, {self.numel()});
  Selection places = Selection::ofSlices(flat, 0, expectLongIndices(index), Bounds::Wrapped);
  Val result = places.accumulate(flat, reshape(updates, index.shape()), sumIf(accumulates));
  return laidOutLike(reshape(result, self.shape()), self);
}

void addElementScatters(OpTable &ops) {
  ops.add({"scatter.src(Tensor self, int dim, Tensor index, Tensor src)",
           "scatter.value(Tensor self, int dim, Tensor index, Scalar value)",
           "scatter.reduce(Tensor self, int dim, Tensor index, Tensor src, *, str reduce)",
           "scatter.value_reduce(Tensor self, int dim, Tensor index, Scalar value, *, str reduce)"},
          [](Val x, int64_t dim, Val index, Val source, std::optional<std::string> reduction) {
            if (!reduction)
              return scatter(x, dim, index, source, {});
            if (reduction != "add" && reduction != "multiply")
              x.trace().fail("reduce",
                             fmt::format("expected 'add' or 'multiply', not '{}'", *reduction));
            return scatter(x, dim, index, source,
                           reduction == "add" ? Combiner::Sum : Combiner::Product);
          })
      .inPlace();
  ops.add("scatter_add(Tensor self, int dim, Tensor index, Tensor src)", Promote::None,
          Autocast::Promote,
          [](Val x, int64_t dim, Val index, Val source) {
            return scatter(x, dim, index, source, Combiner::Sum);
          })
      .inPlace();
  ops.add("scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, "
          "bool include_self=True)",
          scatterReduce)
      .inPlace();
  ops.add("put(Tensor self, Tensor index, Tensor source, bool accumulate=False)", put).inPlace();
}

Selection slicesOf(const Val &self, int64_t dim, const Val &index, Bounds bounds) {
  expectRank(index, 0, 1);
  return Selection::ofSlices(atLeastVector(self), axisOf(self, dim), atLeastVector(index), bounds);
}

Val writeSlices(const Val &self, const Selection &slices, const Val &source,
                std::optional<Combiner> combiner = {}) {
  Val updates = withShape(atLeastVector(source), slices.shape());
  return reshape(slices.accumulate(atLeastVector(self), updates, combiner), self.shape());
}

Val embeddingBackward(Trace &trace, Val gradient, Val indices, Expr rows, Expr padding,
                      bool dividesByCount) {
  trace.require(ge(rows, 0), "num_weights", "expected a size that is not negative");
  Expr width = expectFloat(gradient).size(-1);
  Val flat = cast(reshape(expectIndices(indices), {indices.numel()}), DType::I64);
  expect(gradient, eq(gradient.numel(), flat.numel() * width), "one row for each index");
  Val updates = widen(reshape(gradient, {flat.numel(), width}));
  Val isUsed = ne(flat, trace.scalar(padding));
  if (dividesByCount) {
    Val none = full(trace, {rows, 1}, 0, DType::I64);
    Selection tally = Selection::ofSlices(none, 0, flat, Bounds::Strict, isUsed);
    updates =
        updates / tally.read(tally.write(none, full(trace, {}, 1, DType::I64), Combiner::Sum));
  }
  Val zeros = full(trace, {rows, width}, 0, updates.type());
  Selection used = Selection::ofSlices(zeros, 0, flat, Bounds::Strict, isUsed);
  return narrowTo(used.write(zeros, updates, Combiner::Sum), gradient.type());
}

void addSliceScatters(OpTable &ops) {
  ops.add("index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1)",
          [](Val x, int64_t dim, Val index, Val source, Val alpha) {
            Selection slices = slicesOf(x, dim, expectIndices(index), Bounds::Strict);
            Val updates = updatesFor(x, source);
            if (alpha.constant() != 1)
              updates = updates * cast(alpha, opmathType(x.type()));
            return writeSlices(x, slices, updates, Combiner::Sum);
          })
      .inPlace();
  ops.add("index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, "
          "bool include_self=True)",
          [](Val x, int64_t dim, Val index, Val source, std::string name, bool includesSelf) {
            Reduction reduction(x.trace(), name, includesSelf);
            Selection slices = slicesOf(x, dim, expectIndices(index), Bounds::Strict);
            Val updates = withShape(atLeastVector(updatesFor(x, source)), slices.shape());
            return reshape(reduction.apply(slices, atLeastVector(x), updates), x.shape());
          })
      .inPlace();
  ops.add("index_copy(Tensor self, int dim, Tensor index, Tensor source)",
          [](Val x, int64_t dim, Val index, Val source) {
            Selection slices = slicesOf(x, dim, expectLongIndices(index), Bounds::Strict);
            return writeSlices(x, slices, updatesFor(x, source));
          })
      .inPlace();
  ops.add({"index_fill.int_Scalar(Tensor self, int dim, Tensor index, Scalar value)",
           "index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value)"},
          [](Val x, int64_t dim, Val index, Val value) {
            expectRank(isComplex(x.type()) ? value : expectReal(value), 0, 0);
            Val filled = slicesOf(x, dim, expectLongIndices(index), Bounds::Wrapped)
                             .write(atLeastVector(x), cast(value, x.type()));
            return laidOutLike(reshape(filled, x.shape()), x);
          })
      .inPlace();
  ops.add("embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, "
          "SymInt padding_idx, bool scale_grad_by_freq)",
          embeddingBackward);
}

/// `x[:, mask] = values`, which needs no scatter: each element knows which value is its own.
Val putUnderMask(const Val &x, int axis, const Val &mask, Val values, bool accumulates) {
  Trace &trace = x.trace();
  int end = axis + mask.rank(), trailing = x.rank() - end;
  expect(mask, trailing >= 0, fmt::format("a mask that fits {}", describe(x)));
  Shape masked(x.shape().begin() + axis, x.shape().begin() + end);
  Val flags = reshape(toBool(withShape(mask, masked)), {product(masked)});
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis, shape.begin() + end), flags.size(0));
  expectRank(values, 0, int(shape.size()));

  if (int own = values.rank() - trailing - 1; own >= 0 && values.size(own) != 1) {
    Val ones = cast(flags, DType::I64);
    trace.assertThat(eq(sum(ones, {0}), trace.scalar(values.size(own))),
                     "the mask does not pick one element for each value");
    Val ranks = scan(Combiner::Sum, ones, 0) - 1;
    values = Selection::ofSlices(values, own, ranks, Bounds::Trusted).read(values);
  }
  Val old = reshape(x, shape);
  values = expand(values, shape);
  if (accumulates)
    values = narrowTo(old + values, x.type());
  return reshape(where(broadcastInDim(flags, shape, {axis}), values, old), x.shape());
}

Val indexPut(Val x, OptionalVals indices, Val values, bool accumulates) {
  values = updatesFor(x, values);
  auto isGiven = [](const std::optional<Val> &index) { return index.has_value(); };
  auto first = std::ranges::find_if(indices, isGiven);
  if (std::ranges::count_if(indices, isGiven) == 1 && isMask(**first))
    return laidOutLike(putUnderMask(x, int(first - indices.begin()), **first, values, accumulates),
                       x);
  Selection places = Selection::advanced(x, expectIndices(indices), Bounds::Wrapped);
  return laidOutLike(places.accumulate(x, values, sumIf(accumulates)), x);
}

void addIndexPuts(OpTable &ops) {
  ops.add("index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)",
          Promote::None, Autocast::Promote, indexPut)
      .inPlace();
  ops.add("masked_index_put(Tensor self, Tensor mask, Tensor?[] indices, Tensor values)",
          [](Val x, Val mask, OptionalVals indices, Val values) {
            mask = Selection::alignedWithIndices(x, expectIndices(indices), expectBool(mask));
            Selection places = Selection::advanced(x, indices, Bounds::Wrapped, mask);
            return laidOutLike(places.write(x, updatesFor(x, values)), x);
          })
      .inPlace();
  ops.add("_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, "
          "Tensor values)",
          [](Val x, Val mask, OptionalVals indices, Val values) {
            if (isAlwaysEmpty(x))
              return x;
            Selection places =
                Selection::advanced(x, expectIndices(indices), Bounds::Clamped, expectBool(mask));
            return laidOutLike(places.accumulate(x, updatesFor(x, values), Combiner::Sum), x);
          });
}

} // namespace

void addScatterOps(OpTable &ops) {
  addElementScatters(ops);
  addSliceScatters(ops);
  addIndexPuts(ops);
}

} // namespace fusec
