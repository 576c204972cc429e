// The losses that compare a prediction with a target element by element, or by margins.
#include "Families.h"
#include "Loss.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <numbers>

namespace fusec {
namespace {

using OptionalVal = std::optional<Val>;

/// The type of a sum over the samples. It is wider than theirs, as its terms can cancel.
DType accumulatorFor(DType type) { return isNarrowFloat(type) ? DType::F32 : DType::F64; }

Val reduced(const Val &losses, int64_t code, DType type) {
  Reduction reduction = reductionOf(losses.trace(), code);
  auto finish = [&](const Val &x) { return narrowTo(cast(x, opmathType(type)), type); };
  if (reduction == Reduction::None)
    return finish(losses);
  if (!isFloat(type))
    return losses.trace().call(reduction == Reduction::Sum ? "sum" : "mean", {losses});
  Val terms = cast(losses, accumulatorFor(type));
  return finish((reduction == Reduction::Sum ? sum : mean)(terms, allAxes(terms), false));
}

/// The operands' common type, which must be a float.
DType floatType(const Vals &operands) {
  DType type = resultType(operands);
  for (const Val &x : operands)
    expect(expectReal(x), isFloat(type), "a float dtype");
  return type;
}

/// Their common type, or the default dtype for integers.
DType inexactType(const Vals &operands) {
  DType type = resultType(operands);
  return isInexact(type) ? type : operands[0].trace().defaultType;
}

/// Quadratic within `width` of zero, and with the slope `width` beyond.
Val huber(const Val &error, const Val &width) {
  Val size = abs(error);
  Val linear = (size - 0.5 * width) * width;
  Val quadratic = 0.5 * size * size;
  return where(lt(size, width), quadratic, linear);
}

Val smoothL1(Trace &trace, Val x, Val target, int64_t code, double beta) {
  if (!(beta >= 0))
    trace.fail("beta", fmt::format("expected beta to be at least 0, not {}", beta));
  DType type = floatType({x, target});
  Val size = abs(x - target);
  Val linear = size - 0.5 * beta, quadratic = 0.5 * size * size / beta;
  return reduced(where(lt(size, beta), quadratic, linear), code, type);
}

Val binaryCrossEntropy(Val x, Val target, OptionalVal weight, OptionalVal positiveWeight,
                       int64_t code) {
  DType type = expectFloat(target).type();
  expectFloat(x);
  // The losses for the targets 0 and 1 are both positive, so nothing cancels.
  Val rounding = log1p(exp(-abs(x)));
  Val ifPositive = (maximum(-x, 0) + rounding) * target;
  if (positiveWeight)
    ifPositive = ifPositive * expand(*positiveWeight, ifPositive.shape());
  Val ifNegative = maximum(x, 0) + rounding;
  Val losses = ifNegative * (1 - target) + ifPositive;
  return reduced(weight ? losses * expand(*weight, losses.shape()) : losses, code, type);
}

Val divergence(Trace &trace, Val x, Val target, int64_t code, bool isLogTarget) {
  DType type = resultType({expectFloat(x), expectFloat(target)});
  if (isLogTarget) {
    Val probability = exp(target);
    return reduced(probability * (target - x), code, type);
  }
  Val entropy = trace.call("xlogy", {widen(target), widen(target)});
  return reduced(entropy - target * x, code, type);
}

Val poisson(Val x, Val target, bool isLog, bool isFull, Val eps, int64_t code) {
  DType type = inexactType({isLog ? cast(x, inexactType({x})) : x, expectReal(target)});
  x = widen(cast(expectReal(x), type));
  target = widen(cast(target, type));
  Val rate = isLog ? exp(x) : x;
  Val losses = rate - target * (isLog ? x : log(x + eps));
  if (isFull) {
    Val stirling = target * log(target) - target;
    stirling = stirling + 0.5 * log(2 * std::numbers::pi * target);
    losses = losses + where(le(target, 1), 0, stirling);
  }
  return reduced(losses, code, type);
}

void addElementLosses(OpTable &ops) {
  auto add = [&](const char *signature, auto body) {
    ops.add(signature, Promote::None, Autocast::Fp32, body);
  };
  add("l1_loss(Tensor self, Tensor target, int reduction=1)", [](Val x, Val target, int64_t code) {
    return reduced(abs(expectNotBool(x) - expectNotBool(target)), code,
                   realType(resultType({x, target})));
  });
  add("mse_loss(Tensor self, Tensor target, int reduction=1)", [](Val x, Val target, int64_t code) {
    DType type = floatType({x, target});
    return reduced(squaredMagnitude(x - target), code, type);
  });
  add("huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1.0)",
      [](Trace &trace, Val x, Val target, int64_t code, double delta) {
        if (!(delta > 0))
          trace.fail("delta", fmt::format("expected delta to be positive, not {}", delta));
        DType type = floatType({x, target});
        return reduced(huber(x - target, delta), code, type);
      });
  add("smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.0)", smoothL1);
  add("soft_margin_loss(Tensor self, Tensor target, int reduction=1)",
      [](Val x, Val target, int64_t code) {
        Val margins = expectFloat(x) * expand(expectReal(target), x.shape());
        return reduced(log1p(exp(-margins)), code, x.type());
      });
  add("binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, "
      "Tensor? pos_weight=None, int reduction=1)",
      binaryCrossEntropy);
  add("kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False)", divergence);
  add("poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, "
      "int reduction)",
      poisson);
}

void expectOneRank(const Vals &operands) {
  for (const Val &x : operands)
    expectRank(x, operands[0].rank(), operands[0].rank());
}

Val marginRanking(Val a, Val b, Val target, Val margin, int64_t code) {
  expectOneRank({a, b, target});
  DType type = inexactType({expectNotBool(a), expectNotBool(b), target});
  return reduced(maximum(margin - widen(cast((a - b) * target, opmathType(type))), 0), code, type);
}

Val hingeEmbedding(Val x, Val target, Val margin, int64_t code) {
  DType type = inexactType({expectReal(x)});
  x = widen(cast(x, type));
  Val apart = maximum(margin - x, 0);
  apart = where(ne(target, 1), apart, 0);
  return reduced(apart + where(ne(target, -1), x, 0), code, type);
}

Val cosineEmbedding(Val a, Val b, Val target, Val margin, int64_t code) {
  expectRank(target, 0, 1);
  int axis = target.rank();
  expectRank(expectReal(a), axis + 1, axis + 1);
  expectOneRank({a, expectReal(b)});
  DType type = inexactType({a, b});
  auto dot = [&](const Val &x, const Val &y) {
    Val wide = cast(x, accumulatorFor(type));
    return sum(wide * y, {axis});
  };
  Val squares = dot(a, a) + 1e-12;
  Val lengths = sqrt(squares * (dot(b, b) + 1e-12));
  Val cosine = dot(a, b) / lengths;
  Val alike = 1 - cosine, unlike = maximum(cosine - margin, 0);
  unlike = where(eq(target, -1), unlike, 0);
  return reduced(where(eq(target, 1), alike, unlike), code, type);
}

Val triplet(Trace &trace, Val anchor, Val positive, Val negative, Val margin, double p, Val eps,
            bool swaps, int64_t code) {
  expectOneRank({anchor, positive, negative});
  DType type = inexactType({anchor, positive, negative});
  DType wide = promoteTypes(type, accumulatorFor(type));
  auto distance = [&](const Val &x, const Val &y) {
    return trace.call("linalg_vector_norm", {cast(expectNotBool(x), wide) - y + eps, p, -1});
  };
  Val near = distance(anchor, positive), far = distance(anchor, negative);
  if (swaps)
    far = minimum(far, distance(positive, negative));
  return reduced(maximum(margin + near - far, 0), code, realType(type));
}

/// Scores as a matrix, with a row for each sample.
Val asRows(const Val &scores) {
  expectRank(expectFloat(scores), 0, 2);
  Val rows = scores.rank() == 2 ? scores : reshape(scores, {1, scores.numel()});
  expect(scores, gt(rows.size(1), 0), "at least one class");
  return cast(rows, accumulatorFor(scores.type()));
}

Val multiMargin(Trace &trace, Val scores, Val target, double p, Val margin, OptionalVal weight,
                int64_t code) {
  if (p != 1 && p != 2)
    trace.fail("p", fmt::format("expected p to be 1 or 2, not {}", p));
  Val x = asRows(scores);
  expectRank(expectLongIndices(target), 0, 1);
  Val classes = unsqueeze(withShape(atLeastVector(target), {x.size(0)}), 1);
  Selection own = Selection::ofElements(x, 1, classes, Bounds::Strict);
  Val terms = pow(maximum(margin - own.read(x) + x, 0), p);
  if (weight)
    terms = terms * own.read(expand(withShape(expectFloat(*weight), {x.size(1)}), x.shape()));
  Val losses = mean(where(eq(iota(trace, x.shape(), 1), classes), 0, terms), {1});
  return reduced(target.rank() ? losses : selectAt(losses, 0, 0), code, scores.type());
}

/// A sample's classes are the entries of its target before the first negative one.
Vals multilabelMargin(Trace &trace, Val scores, Val target, int64_t code) {
  Val x = asRows(scores);
  expectLongIndices(target);
  Val classes = reshape(scores.rank() == 2 ? withShape(target, x.shape())
                                           : withShape(atLeastVector(target), {x.size(1)}),
                        x.shape());
  Val isListed = scan(Combiner::Min, ge(classes, 0), 1);
  Val own = Selection::ofElements(x, 1, classes, Bounds::Strict, isListed).read(x);
  Val listed = unsqueeze(where(isListed, classes, -1), 2);
  Val isTarget = reduce(Combiner::Max, eq(listed, iota(trace, {x.size(1)}, 0)), {1});
  Val terms = 1 - unsqueeze(own, 2);
  terms = maximum(terms + unsqueeze(x, 1), 0);
  Val counts = unsqueeze(isListed, 2);
  counts = counts & unsqueeze(~isTarget, 1);
  Val losses = mean(sum(where(counts, terms, 0), {1}), {1});
  return {reduced(scores.rank() == 2 ? losses : selectAt(losses, 0, 0), code, scores.type()),
          reshape(cast(isTarget, scores.type()), target.shape())};
}

void addMarginLosses(OpTable &ops) {
  auto add = [&](const char *signature, auto body) {
    ops.add(signature, Promote::None, Autocast::Fp32, body);
  };
  add("margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, "
      "int reduction=1)",
      marginRanking);
  add("hinge_embedding_loss(Tensor self, Tensor target, float margin=1.0, int reduction=1)",
      hingeEmbedding);
  add("cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, "
      "int reduction=1)",
      cosineEmbedding);
  add("triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, "
      "float p=2.0, float eps=1e-06, bool swap=False, int reduction=1)",
      triplet);
  add("multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, "
      "Tensor? weight=None, int reduction=1)",
      multiMargin);
  add("multilabel_margin_loss(Tensor self, Tensor target, int reduction=1)",
      [](Trace &trace, Val x, Val target, int64_t code) {
        return multilabelMargin(trace, x, target, code)[0];
      });
  ops.add("multilabel_margin_loss_forward(Tensor self, Tensor target, int reduction) -> "
          "(Tensor output, Tensor is_target)",
          multilabelMargin);
}

} // namespace

void addCriterionOps(OpTable &ops) {
  addElementLosses(ops);
  addMarginLosses(ops);
}

} // namespace fusec
