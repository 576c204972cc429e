// Attention: a softmax between two products.
#include "Families.h"
#include "Product.h"

namespace fusec {
namespace {

struct Attention {
  Val query, key, value;
  std::optional<Val> mask;
  Val dropout;
  /// If causal, query `i` sees the keys up to `i + diagonal`.
  std::optional<Expr> diagonal;
  std::optional<Val> scale;
  bool groupsHeads = false;
};

/// The product of `x` and `shared`, each of whose heads serves a group of the heads of `x`.
Val productOverHeads(const Val &x, const Val &shared, bool groupsHeads, DType type) {
  if (!groupsHeads || x.size(-3) == shared.size(-3))
    return narrowTo(matmul(x, shared), type);
  const Expr &heads = x.size(-3), &groups = shared.size(-3);
  expect(shared, gt(groups, 0) && eq(mod(heads, groups), 0), "heads that divide the query's");
  Shape split = x.shape();
  split.end()[-3] = floorDiv(heads, groups);
  split.insert(split.end() - 3, groups);
  Val grouped = reshape(x, split);
  Val result = narrowTo(matmul(grouped, unsqueeze(shared, shared.rank() - 2)), type);
  Shape joined = result.shape();
  joined.erase(joined.end() - 4);
  joined.end()[-3] = heads;
  return reshape(result, joined);
}

Val maskedScores(const Attention &attention) {
  const auto &[query, key, value, mask, dropout, diagonal, scale, groupsHeads] = attention;
  Trace &trace = query.trace();
  DType type = opmathType(query.type());
  Val scores =
      productOverHeads(query, moveAxis(key, key.rank() - 1, key.rank() - 2), groupsHeads, type);
  scores = scores * (scale ? *scale : 1 / sqrt(trace.scalar(max(query.size(-1), 1))));
  if (diagonal) {
    Grid i(trace, scores.shape());
    scores = where(i.holds(le(i[-1], i[-2] + *diagonal)), scores, -infinity);
  }
  if (!mask)
    return scores;
  if (mask->type() == DType::Bool)
    return where(*mask, scores, -infinity);
  expect(*mask, mask->type() == query.type() || mask->type() == DType::F32,
         "bool, f32 or the query's dtype");
  return scores + cast(*mask, type);
}

/// The result, and the log of each row's sum of exponentials. A row that sees no key gives zeros,
/// and `blindLog`.
Vals attend(const Attention &attention, double blindLog = 0) {
  const Val &query = expectFloat(attention.query);
  for (const Val &x : {query, attention.key, attention.value})
    expectRank(expectTypeOf(query, x), attention.groupsHeads ? 3 : 2,
               std::numeric_limits<int>::max());
  expectAxis(attention.key, -1, query.size(-1));
  expectAxis(attention.value, -2, attention.key.size(-2));

  Val scores = maskedScores(attention);
  int last = scores.rank() - 1;
  Val peak = reduce(Combiner::Max, scores, {last}, true);
  Val weights = exp(scores - peak);
  Val total = sum(weights, {last}, true);
  Val isBlind = eq(peak, -infinity);
  weights = where(isBlind, 0, weights / total);
  if (attention.dropout.constant() != 0)
    weights = query.trace().call("dropout", {weights, attention.dropout, true});
  Val result = productOverHeads(narrowTo(weights, query.type()), attention.value,
                                attention.groupsHeads, query.type());
  return {result.rank() == query.rank() ? laidOutLike(result, query) : result,
          selectAt(where(isBlind, blindLog, peak + log(total)), last, 0)};
}

std::optional<Expr> causalIf(bool isCausal, const Expr &diagonal = 0) {
  return isCausal ? std::optional(diagonal) : std::nullopt;
}

void expectHeads(const Vals &operands) {
  for (const Val &x : operands)
    expectRank(x, 4, 4);
}

} // namespace

void addAttentionOps(OpTable &ops) {
  using Optional = std::optional<Val>;
  ops.add("scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, "
          "bool enable_gqa=False)",
          Promote::None, Autocast::Lower,
          [](Val q, Val k, Val v, Optional mask, Val dropout, bool isCausal, Optional scale,
             bool groupsHeads) {
            return attend({q, k, v, mask, dropout, causalIf(isCausal), scale, groupsHeads})[0];
          });
  ops.add("_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, "
          "float dropout_p=0., bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) "
          "-> (Tensor output, Tensor logsumexp)",
          [](Val q, Val k, Val v, Val dropout, bool isCausal, Optional mask, Optional scale) {
            expectHeads({q, k, v});
            return attend({q, k, v, mask, dropout, causalIf(isCausal), scale, true});
          });
  ops.add("_scaled_dot_product_flash_attention(Tensor query, Tensor key, Tensor value, "
          "float dropout_p=0., bool is_causal=False, bool return_debug_mask=False, *, "
          "float? scale=None) -> (Tensor output, Tensor logsumexp, Tensor cum_seq_q, "
          "Tensor cum_seq_k, SymInt max_q, SymInt max_k, Tensor rng_state, Tensor unused, "
          "Tensor debug_attn_mask)",
          Promote::None, Autocast::Lower,
          [](Trace &trace, Val q, Val k, Val v, Val dropout, bool isCausal, bool wantsDebugMask,
             Optional scale) {
            expectHeads({q, k, v});
            if (wantsDebugMask)
              trace.fail("return_debug_mask", "the debug mask is not supported");
            // Unlike the others, this op aligns the last query with the last key.
            auto diagonal = causalIf(isCausal, k.size(2) - q.size(2));
            return chain({attend({q, k, v, {}, dropout, diagonal, scale, true}, infinity),
                          {Val(), Val(), trace.scalar(q.size(2)), trace.scalar(k.size(2)),
                           full(trace, {2}, 0, DType::I64), full(trace, {}, 0, DType::I64),
                           full(trace, {0}, 0, q.type())}});
          });
}

} // namespace fusec
