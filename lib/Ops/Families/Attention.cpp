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

/// The heads of queries, in groups that each share a head of the keys or the values.
class HeadGroups {
public:
  HeadGroups(const Attention &attention, const Val &shared) : shared(shared) {
    if (!attention.groupsHeads || attention.query.size(-3) == shared.size(-3))
      return;
    heads = attention.query.size(-3);
    const Expr &groups = shared.size(-3);
    expect(shared, gt(groups, 0) && eq(mod(*heads, groups), 0), "heads that divide the query's");
  }

  Val split(const Val &x) const {
    if (!heads)
      return x;
    Shape shape = x.shape();
    shape.end()[-3] = floorDiv(*heads, shared.size(-3));
    shape.insert(shape.end() - 3, shared.size(-3));
    return reshape(x, shape);
  }

  Val timesShared(const Val &grouped) const {
    return matmul(grouped, heads ? unsqueeze(shared, shared.rank() - 2) : shared);
  }

  Val join(const Val &grouped) const {
    if (!heads)
      return grouped;
    Shape shape = grouped.shape();
    shape.erase(shape.end() - 4);
    shape.end()[-3] = *heads;
    return reshape(grouped, shape);
  }

private:
  Val shared;
  std::optional<Expr> heads; ///< Unless each group is one head.
};

Val maskedScores(const Attention &attention) {
  const auto &[query, key, value, mask, dropout, diagonal, scale, groupsHeads] = attention;
  Trace &trace = query.trace();
  DType type = opmathType(query.type());
  HeadGroups keys(attention, moveAxis(key, key.rank() - 1, key.rank() - 2));
  Val scores = keys.join(inSlabs(keys.timesShared(keys.split(query))));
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
  HeadGroups values(attention, attention.value);
  weights = inSlabs(values.split(narrowTo(weights, query.type())));
  Val result = values.join(narrowTo(values.timesShared(weights), query.type()));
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
