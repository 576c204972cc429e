// Attention whose mask comes from the offsets of packed sequences, or from functions of the
// graph's.
#include "Attention.h"
#include "Families.h"

#include <numbers>

namespace fusec {
namespace {

using Optional = std::optional<Val>;

/// Sequences that follow each other along one axis of queries, and one of keys.
struct Packing {
  Val queryStarts, keyStarts, keyEnds; ///< i64. The first has the end of the last sequence too.
  Expr before = -1, after = -1;        ///< How far a query sees, or -1 for no limit.

  /// [queries, keys]. A sequence's last query is aligned with its last key.
  Val mask(const Expr &queries, const Expr &keys) const {
    Trace &trace = queryStarts.trace();
    const Expr count = keyEnds.size(0);
    const Val query = iota(trace, {queries, 1}, 0), key = iota(trace, {keys}, 0);
    const Val queryEnds = slice(queryStarts, 0, 1, count);
    const Val sequence = sum(cast(le(queryEnds, query), DType::I64), {1}, true);
    auto ofSequence = [&](const Val &values) {
      Grid i(trace, {queries, 1});
      return i.read(values, {i.lookUp(sequence, count)});
    };
    const Val end = ofSequence(keyEnds), diagonal = query + end - ofSequence(queryEnds);
    Val low = ofSequence(keyStarts), high = where(lt(sequence, trace.scalar(count)), end, 0);
    low = where(trace.truth(ge(before, 0)), maximum(low, diagonal - trace.scalar(before)), low);
    high =
        where(trace.truth(ge(after, 0)), minimum(high, diagonal + trace.scalar(after + 1)), high);
    return ge(key, low) & lt(key, high);
  }
};

Packing packingOf(const Val &queryOffsets, const Val &keyOffsets, bool isCausal,
                  const std::optional<Shape> &window) {
  expectRank(expectInteger(queryOffsets), 1, 1);
  expect(queryOffsets, gt(queryOffsets.size(0), 1), "the offsets of at least one sequence");
  const Expr count = queryOffsets.size(0) - 1;
  const Val offsets = cast(withShape(expectInteger(keyOffsets), {count + 1}), DType::I64);
  Packing packing{cast(queryOffsets, DType::I64), slice(offsets, 0, 0, count),
                  slice(offsets, 0, 1, count)};
  if (window && window->size() != 2)
    queryOffsets.trace().fail("window_size", "expected two sizes");
  if (window)
    std::tie(packing.before, packing.after) = std::pair(window->front(), window->back());
  if (isCausal)
    packing.after = 0;
  return packing;
}

/// From [tokens, heads, head] to a batch of one, and back.
Val asBatch(const Val &x) {
  expectRank(x, 3, 3);
  return unsqueeze(moveAxis(x, 0, 1), 0);
}
Val asTokens(const Val &x, const Val &model) {
  return laidOutLike(moveAxis(selectAt(x, 0, 0), 0, 1), model);
}

Vals attendPacked(Trace &trace, Val q, Val k, Val v, Val queryOffsets, Optional keyOffsets, Expr,
                  Expr, bool isCausal, Optional scale, std::optional<Shape> window, bool,
                  Optional usedKeys, Optional table, std::optional<Expr>) {
  if (usedKeys || table)
    trace.fail(usedKeys ? "seqused_k" : "block_table",
               "not supported; for a cache, index its pages and pass a mask to "
               "scaled_dot_product_attention");
  const Val query = asBatch(q), key = asBatch(k);
  const Val mask = packingOf(queryOffsets, keyOffsets.value_or(queryOffsets), isCausal, window)
                       .mask(q.size(0), k.size(0));
  const Attended attended = attend({query, key, asBatch(v), mask, {}, {}, scale, true}, infinity);
  return {asTokens(attended.result, q), selectAt(attended.logTotal, 0, 0),
          full(trace, {2}, 0, DType::I64)};
}

Vals differentiatePacked(Val grad, Val q, Val k, Val v, Val out, Val logTotal, Val queryOffsets,
                         Val keyOffsets, Expr, Expr, bool isCausal, Val, Optional scale,
                         std::optional<Shape> window) {
  const Val query = asBatch(q), key = asBatch(k);
  const Val mask = packingOf(queryOffsets, keyOffsets, isCausal, window).mask(q.size(0), k.size(0));
  const AttentionGradients grads =
      differentiate({query, key, asBatch(v), mask, {}, {}, scale, true},
                    {asBatch(out), unsqueeze(logTotal, 0)}, asBatch(grad));
  return {asTokens(grads.query, q), asTokens(grads.key, k), asTokens(grads.value, v)};
}

/// The subgraphs run once, on tensors that broadcast to the scores.
Vals attendFlexibly(Trace &trace, Val q, Val k, Val v, std::optional<std::string> scoreMod,
                    std::optional<std::string> maskMod, Optional scale, Vals scoreInputs,
                    Vals maskInputs) {
  for (const Val &x : {q, k, v})
    expectRank(x, 4, 4);
  const Shape scores{q.size(0), q.size(1), q.size(2), k.size(2)};
  Vals indices;
  for (int axis = 0; axis < std::ssize(scores); ++axis) {
    Shape shape(scores.size(), 1);
    shape[axis] = scores[axis];
    indices.push_back(iota(trace, shape, axis));
  }
  auto run = [&](const char *parameter, const std::string &name, const Vals &operands) {
    const Vals results = trace.runSubgraph(parameter, name, operands);
    if (results.size() != 1)
      trace.fail(parameter, "expected a subgraph with one output");
    return expand(results[0], scores);
  };
  AttentionOperands operands{.query = q, .key = k, .value = v, .scale = scale, .groupsHeads = true};
  if (maskMod)
    operands.mask = toBool(run("mask_mod", *maskMod, chain({indices, maskInputs})));
  if (scoreMod)
    operands.changeScores = [&](const Val &score) {
      return cast(run("score_mod", *scoreMod, chain({{score}, indices, scoreInputs})),
                  score.type());
    };
  const Attended attended = attend(operands, -infinity);
  return {attended.result, attended.logTotal * std::numbers::log2e,
          attended.peak * std::numbers::log2e};
}

} // namespace

void addFlexibleAttentionOps(OpTable &ops) {
  ops.add("torch_attn._varlen_attn(Tensor query, Tensor key, Tensor value, Tensor cu_seq_q, "
          "Tensor? cu_seq_k, SymInt max_q, SymInt max_k, bool is_causal=False, float? scale=None, "
          "SymInt[]? window_size=None, bool enable_gqa=False, Tensor? seqused_k=None, "
          "Tensor? block_table=None, SymInt? num_splits=None) -> (Tensor, Tensor, Tensor)",
          attendPacked);
  ops.add("torch_attn._varlen_attn_backward(Tensor grad_out, Tensor query, Tensor key, "
          "Tensor value, Tensor out, Tensor lse, Tensor cu_seq_q, Tensor cu_seq_k, SymInt max_q, "
          "SymInt max_k, bool is_causal, Tensor rng_state, float? scale=None, "
          "SymInt[]? window_size=None) -> (Tensor, Tensor, Tensor)",
          differentiatePacked);
  ops.add("flex_attention(Tensor query, Tensor key, Tensor value, str? score_mod=None, "
          "str? mask_mod=None, float? scale=None, Tensor[] score_mod_inputs=[], "
          "Tensor[] mask_mod_inputs=[]) -> (Tensor, Tensor, Tensor)",
          Promote::None, Autocast::Parts, attendFlexibly);
}

} // namespace fusec
