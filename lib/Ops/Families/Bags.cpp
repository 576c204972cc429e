// Sums, means and maxima over bags of embeddings, and their gradients.
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

namespace fusec {
namespace {

enum class Pooling : uint8_t { Sum, Mean, Max };

Pooling poolingOf(Trace &trace, int64_t mode) {
  if (mode < 0 || mode > 2)
    trace.fail("mode", fmt::format("expected 0 (sum), 1 (mean) or 2 (max), not {}", mode));
  return Pooling(mode);
}

/// Which bag each index belongs to.
struct Bags {
  Bags(const Val &indices, const Val &offsets, bool hasLastOffset, const Val &isKept)
      : count(offsets.size(0) - int(hasLastOffset)), isKept(isKept) {
    Trace &trace = indices.trace();
    expect(offsets, ge(count, 0), "at least the last offset");
    Val starts = slice(cast(offsets, DType::I64), 0, 0, count);
    numbers =
        trace.call("searchsorted", {starts, iota(trace, indices.shape(), 0)}, {{"right", true}}) -
        1;
    trace.assertThat(ge(numbers, 0) | trace.truth(eq(count, 0)), "the first offset must be 0");
  }

  /// Merges the entries of each bag, starting from `start`.
  Val merge(Combiner combiner, const Val &entries, const Val &start) const {
    Shape shape = entries.shape();
    shape[0] = count;
    Val base = full(entries.trace(), shape, start, entries.type());
    Val counts = isKept & ge(numbers, 0);
    return Selection::ofSlices(base, 0, numbers, Bounds::Trusted, counts)
        .write(base, entries, combiner);
  }

  Expr count;
  Val isKept, numbers;
};

/// For each maximum, the first index that gives it, or -1.
Val winners(const Bags &bags, const Val &rows, const Val &maxima, const Val &indices) {
  Trace &trace = rows.trace();
  Val none = trace.scalar(rows.size(0));
  Val wins = eq(rows, Selection::ofSlices(maxima, 0, bags.numbers, Bounds::Trusted).read(maxima));
  Val first = bags.merge(Combiner::Min, where(wins, iota(trace, rows.shape(), 0), none), none);
  Val index = Selection::ofSlices(indices, 0, first, Bounds::Trusted).read(indices);
  return where(lt(first, none), index, -1);
}

Vals embeddingBag(Trace &trace, Val weight, Val indices, Val offsets, Arg, int64_t mode, Arg,
                  std::optional<Val> factors, bool hasLastOffset, Expr padding) {
  const Pooling pooling = poolingOf(trace, mode);
  expectRank(expectFloat(weight), 2, 2);
  expectRank(expectIndices(indices), 1, 2);
  expectRank(expectIndices(offsets), 1, 1);
  DType indexType = resultType({indices, offsets});
  indices = reshape(cast(indices, indexType), {indices.numel()});
  Val rows = widen(Selection::ofSlices(weight, 0, indices, Bounds::Strict).read(weight));
  if (factors) {
    if (pooling != Pooling::Sum)
      trace.fail("per_sample_weights", "only the mode 0 (sum) takes weights");
    expect(*factors, factors->type() == weight.type(), "the dtype of weight");
    rows = rows * unsqueeze(withShape(*factors, indices.shape()), 1);
  }

  Bags bags(indices, offsets, hasLastOffset, ne(indices, trace.scalar(padding)));
  Val sizes = bags.merge(Combiner::Sum, fullLike(indices, 1), 0);
  Val pooled = pooling == Pooling::Max ? bags.merge(Combiner::Max, rows, -infinity)
                                       : bags.merge(Combiner::Sum, rows, 0);
  Val best = pooling == Pooling::Max ? winners(bags, rows, pooled, indices)
                                     : full(trace, {0}, 0, indexType);
  if (pooling == Pooling::Mean)
    pooled = pooled / unsqueeze(sizes, 1);
  if (pooling != Pooling::Sum)
    pooled = where(unsqueeze(gt(sizes, 0), 1), pooled, 0);
  return {narrowTo(pooled, weight.type()), cast(bags.numbers, indexType), sizes, best};
}

/// As the native op, but `padding` may count from the end.
Vals embeddingBagFromEnd(Trace &trace, Val weight, Val indices, Val offsets, Arg scales,
                         int64_t mode, Arg isSparse, std::optional<Val> factors, bool hasLastOffset,
                         std::optional<Expr> padding) {
  const Expr &count = weight.size(0);
  if (padding)
    trace.require(ge(*padding, -count) && lt(*padding, count), "padding_idx",
                  "expected a row of weight");
  return embeddingBag(trace, weight, indices, offsets, scales, mode, isSparse, factors,
                      hasLastOffset, padding ? mod(*padding, count) : -1);
}

/// Each index's bag, for a gradient with a row for each bag. It is recomputed, since PyTorch on a
/// CPU may pass an empty `offset2bag`.
Val bagNumbers(const Val &gradient, const Val &indices, const Val &offsets) {
  expectRank(gradient, 2, 2);
  expectRank(expectIndices(indices), 1, 1);
  expectRank(expectIndices(offsets), 1, 1);
  expect(offsets, ge(offsets.size(0), gradient.size(0)), "an offset for each row of the gradient");
  return Bags(indices, slice(offsets, 0, 0, gradient.size(0)), false, true).numbers;
}

Val rowsAt(const Val &x, const Val &numbers) {
  return Selection::ofSlices(x, 0, expectIndices(numbers), Bounds::Strict).read(x);
}

Val weightGradient(Trace &trace, Val gradient, Val indices, Val numbers, Val sizes, Val best,
                   Expr count, bool dividesByCount, int64_t mode, std::optional<Val> factors,
                   Expr padding) {
  expectRank(expectFloat(gradient), 2, 2);
  expectRank(indices, 1, 1);
  expectSizes(trace, {count}, "num_weights");
  const Pooling pooling = poolingOf(trace, mode);
  Val wide = widen(gradient);
  if (pooling != Pooling::Sum) {
    expectRank(sizes, 1, 1);
    sizes = unsqueeze(rowsAt(sizes, iota(trace, {gradient.size(0)}, 0)), 1);
  }
  if (pooling == Pooling::Max) {
    Val zeros = full(trace, {count, gradient.size(1)}, 0, wide.type());
    best = withShape(expectIndices(best), gradient.shape());
    Selection places = Selection::ofElements(zeros, 0, best, Bounds::Strict, gt(sizes, 0));
    return narrowTo(places.write(zeros, wide, Combiner::Sum), gradient.type());
  }
  if (pooling == Pooling::Mean)
    wide = wide / maximum(sizes, 1);
  Val rows = rowsAt(wide, withShape(numbers, indices.shape()));
  if (factors)
    rows = rows * unsqueeze(withShape(*factors, indices.shape()), 1);
  return narrowTo(
      trace.call("embedding_dense_backward", {rows, indices, count, padding, dividesByCount}),
      gradient.type());
}

Val factorGradient(Trace &trace, Val gradient, Val weight, Val indices, Val offsets, Arg,
                   int64_t mode, Expr padding) {
  if (poolingOf(trace, mode) != Pooling::Sum)
    trace.fail("mode", "only the mode 0 (sum) takes weights");
  Val rows = rowsAt(expectFloat(gradient), bagNumbers(gradient, indices, offsets));
  weight = withShape(weight, {weight.size(0), gradient.size(1)});
  Val products = sum(rows * rowsAt(weight, indices), {1});
  return narrowTo(where(eq(indices, trace.scalar(padding)), 0, products), gradient.type());
}

void addBagGradients(OpTable &ops) {
  ops.add("_embedding_bag_dense_backward(Tensor grad, Tensor indices, Tensor offset2bag, "
          "Tensor bag_size, Tensor maximum_indices, SymInt num_weights, bool scale_grad_by_freq, "
          "int mode, Tensor? per_sample_weights, int padding_idx=-1)",
          weightGradient);
  ops.add("_embedding_bag_backward(Tensor grad, Tensor indices, Tensor offsets, Tensor offset2bag, "
          "Tensor bag_size, Tensor maximum_indices, SymInt num_weights, bool scale_grad_by_freq, "
          "int mode, bool sparse, Tensor? per_sample_weights, int padding_idx=-1)",
          [](Trace &trace, Val gradient, Val indices, Val offsets, Arg, Val sizes, Val best,
             Expr count, bool dividesByCount, int64_t mode, bool isSparse,
             std::optional<Val> factors, Expr padding) {
            if (isSparse)
              trace.fail("sparse", "expected False, since fusec has no sparse tensors");
            return weightGradient(trace, gradient, indices, bagNumbers(gradient, indices, offsets),
                                  sizes, best, count, dividesByCount, mode, factors, padding);
          });
  ops.add("_embedding_bag_per_sample_weights_backward(Tensor grad, Tensor weight, Tensor indices, "
          "Tensor offsets, Tensor offset2bag, int mode, int padding_idx=-1)",
          factorGradient);
}

Val renormRows(Trace &trace, Val weight, Val indices, double limit, double p) {
  expectRank(expectFloat(weight), 2, 2);
  indices = reshape(expectIndices(indices), {indices.numel()});
  Selection used = Selection::ofSlices(weight, 0, indices, Bounds::Wrapped);
  return laidOutLike(used.write(weight, trace.call("renorm", {used.read(weight), p, 0, limit})),
                     weight);
}

} // namespace

void addBagOps(OpTable &ops) {
  auto signature = [](const char *name, const char *padding) {
    return fmt::format(
        "{}(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, "
        "int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
        "bool include_last_offset=False{}) -> (Tensor, Tensor, Tensor, Tensor)",
        name, padding);
  };
  for (const char *name : {"_embedding_bag", "_embedding_bag_forward_only"})
    ops.add(signature(name, ", int padding_idx=-1"), embeddingBag);
  ops.add({signature("embedding_bag", ""),
           signature("embedding_bag.padding_idx", ", int? padding_idx=None")},
          embeddingBagFromEnd);
  ops.add("embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type)",
          renormRows)
      .inPlace();
  addBagGradients(ops);
}

} // namespace fusec
