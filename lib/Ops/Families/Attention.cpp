// Attention: a softmax between two products.
#include "Attention.h"

#include "Random.h"

namespace fusec {
namespace {

/// The heads of queries, in groups that each share a head of the keys or the values.
class HeadGroups {
public:
  HeadGroups(const AttentionOperands &attention, const Val &shared) : shared(shared) {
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

Val scaleOf(const AttentionOperands &attention) {
  const Val &query = attention.query;
  return attention.scale ? *attention.scale
                         : 1 / sqrt(query.trace().scalar(max(query.size(-1), 1)));
}

/// An extra axis of 1 keeps scores that are `recomputed` from being shared with the first ones.
Val maskedScores(const AttentionOperands &attention, bool recomputed = false) {
  const auto &[query, key, value, mask, dropout, diagonal, scale, groupsHeads, changeScores] =
      attention;
  Trace &trace = query.trace();
  DType type = opmathType(query.type());
  HeadGroups keys(attention, moveAxis(key, key.rank() - 1, key.rank() - 2));
  const Val grouped = keys.split(query);
  Val scores =
      keys.join(recomputed ? selectAt(inSlabs(keys.timesShared(unsqueeze(grouped, 0))), 0, 0)
                           : inSlabs(keys.timesShared(grouped)));
  scores = scores * scaleOf(attention);
  if (changeScores)
    scores = changeScores(scores);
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

/// What dropout multiplies each weight by. A weight takes 16 random bits, so one call of Philox
/// serves eight. They are chosen so that one thread holds them in a tensor core's accumulators,
/// whether the scores are transposed or not.
Val dropoutFactors(const AttentionDropout &dropout, const Val &weights) {
  const Val &p = dropout.probability;
  Grid i(weights.trace(), weights.shape());
  const Expr &query = i[-2], &key = i[-1];
  Shape shape = weights.shape();
  Coordinates place = i.coordinates();
  shape.resize(shape.size() - 2);
  place.resize(shape.size());
  shape.insert(shape.end(),
               {ceilDiv(weights.size(-2), 16), 8, ceilDiv(weights.size(-1), 16), 4, 2, 2});
  place.insert(place.end(),
               {floorDiv(query, 16), mod(query, 8), floorDiv(key, 16), floorDiv(mod(key, 8), 2),
                mod(floorDiv(query, 8), 2), mod(floorDiv(key, 8), 2)});
  const Val words = i.read(randomBits(shape, dropout.seed, dropout.offset), place);
  const Val bits = where(i.holds(eq(mod(key, 2), 0)), words & 0xffff,
                         pointwise(ScalarOp::ShrUnsigned, {words, 16}));
  const Val threshold = cast(roundEven(p * 0x10000), DType::I32);
  return where(ge(bits, threshold), cast(1.0 / (1.0 - p), weights.type()), 0);
}

void expectOperands(const AttentionOperands &attention) {
  const Val &query = expectFloat(attention.query);
  for (const Val &x : {query, attention.key, attention.value})
    expectRank(expectTypeOf(query, x), attention.groupsHeads ? 3 : 2,
               std::numeric_limits<int>::max());
  expectAxis(attention.key, -1, query.size(-1));
  expectAxis(attention.value, -2, attention.key.size(-2));
}

} // namespace

AttentionDropout AttentionDropout::draw(Trace &trace, const Val &probability) {
  const Val zero = full(trace, {}, 0, DType::I64);
  if (probability.constant() == 0)
    return {probability, zero, zero};
  expectProbability(probability);
  return {probability, randomLongs(trace, {}), zero};
}

Attended attend(const AttentionOperands &operands, double blindLog) {
  expectOperands(operands);
  const Val &query = operands.query;
  Val scores = maskedScores(operands);
  int last = scores.rank() - 1;
  Val peak = reduce(Combiner::Max, scores, {last}, true);
  Val weights = exp(scores - peak);
  Val total = sum(weights, {last}, true);
  Val isBlind = eq(peak, -infinity);
  weights = where(isBlind, 0, weights / total);
  if (operands.dropout.probability.constant() != 0)
    weights = weights * dropoutFactors(operands.dropout, weights);
  HeadGroups values(operands, operands.value);
  weights = inSlabs(values.split(narrowTo(weights, query.type())));
  Val result = values.join(narrowTo(values.timesShared(weights), query.type()));
  return {result.rank() == query.rank() ? laidOutLike(result, query) : result,
          selectAt(where(isBlind, blindLog, peak + log(total)), last, 0), selectAt(peak, last, 0)};
}

AttentionGradients differentiate(const AttentionOperands &operands, const Attended &attended,
                                 const Val &grad) {
  expectOperands(operands);
  const Val &query = operands.query, &key = operands.key, &value = operands.value;
  const DType type = query.type();
  const Shape rows{query.size(0), query.size(1), query.size(2)};
  for (int axis : {0, 1})
    expectAxis(value, axis, key.size(axis));
  expectAxis(key, 0, rows[0]);
  auto likeResult = [&](const Val &x) {
    return withShape(expectTypeOf(query, x), chain({rows, {value.size(3)}}));
  };
  const Val outer = likeResult(grad);
  const Val logTotal = unsqueeze(cast(withShape(attended.logTotal, rows), opmathType(type)), 3);
  const Val weights =
      exp(maskedScores(operands, true) - where(eq(logTotal, -infinity), 0, logTotal));

  const HeadGroups groups(operands, key);
  enum Label : uint8_t { Batch, Head, Group, Query, Key, Depth };
  const Labels queries = groups.split(query).rank() > 4 ? Labels{Batch, Head, Group, Query}
                                                        : Labels{Batch, Head, Query};
  auto perQuery = [&](const Val &x, Label last) {
    return Factor{groups.split(x), chain({queries, {last}})};
  };
  auto perKey = [&](const Val &x) { return Factor{x, {Batch, Head, Key, Depth}}; };
  auto inScores = [&](const Val &x) {
    return Factor{inSlabs(groups.split(narrowTo(x, type))), chain({queries, {Key}})};
  };

  Val kept = weights;
  Val weightGrads = groups.join(
      inSlabs(contract(perQuery(outer, Depth), perKey(value), chain({queries, {Key}}))));
  if (operands.dropout.probability.constant() != 0) {
    const Val factors = dropoutFactors(operands.dropout, weights);
    kept = weights * factors;
    weightGrads = weightGrads * factors;
  }
  // The weights times their gradients sum to the result times its gradient.
  const Val scoreGrads =
      weights * (weightGrads - sum(outer * likeResult(attended.result), {3}, true));
  const Factor scores = inScores(scoreGrads);
  const Labels keys = perKey(key).labels;
  return {groups.join(narrowTo(
              contract(scores, perKey(key), chain({queries, {Depth}})) * scaleOf(operands), type)),
          narrowTo(contract(scores, perQuery(query, Depth), keys) * scaleOf(operands), type),
          contract(inScores(kept), perQuery(outer, Depth), keys, type), scoreGrads};
}

} // namespace fusec
