// Sums, means and maxima over bags of embeddings.
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

namespace fusec {
namespace {

enum class Pooling : uint8_t { Sum, Mean, Max };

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
  if (mode < 0 || mode > 2)
    trace.fail("mode", fmt::format("expected 0 (sum), 1 (mean) or 2 (max), not {}", mode));
  auto pooling = Pooling(mode);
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
}

} // namespace fusec
