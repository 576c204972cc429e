// The negative log likelihood and the cross entropy.
#include "Loss.h"
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

namespace fusec {
namespace {

int classAxis(const Val &scores) {
  expect(scores, expectFloat(scores).rank() > 0, "an axis of classes");
  return scores.rank() == 1 ? 0 : 1;
}

/// One weight for each class, in the shape of `scores`.
Val classWeights(const Val &weight, const Val &scores) {
  int axis = classAxis(scores);
  return broadcastInDim(withShape(expectFloat(weight), {scores.size(axis)}), scores.shape(),
                        {axis});
}

/// Each sample's class and weight. They keep the class axis, with a size of 1. The weights are
/// wider than the scores, since a sum over the samples costs little and its terms can cancel.
struct Targets {
  Targets(const Val &scores, Val target, const std::optional<Val> &weight, const Expr &ignored)
      : axis(classAxis(scores)) {
    expect(target, target.type() == DType::I64 || target.type() == DType::U8, "i64 or u8 classes");
    if (scores.rank() == 1 && target.rank() == 1)
      target = selectAt(withShape(target, {1}), 0, 0);
    Shape samples = scores.shape();
    samples.erase(samples.begin() + axis);
    classes = unsqueeze(cast(withShape(target, samples), DType::I64), axis);
    counts = ne(classes, scores.trace().scalar(ignored));
    places = Selection::ofElements(scores, axis, classes, Bounds::Strict, counts);
    weights = cast(counts, isNarrowFloat(scores.type()) ? DType::F32 : DType::F64);
    if (weight)
      weights = where(counts, cast(places->read(classWeights(*weight, scores)), weights.type()), 0);
  }

  /// Drops the ignored samples' losses, and reduces the rest.
  Val reduced(const Val &losses, Reduction reduction) const {
    Val kept = where(counts, cast(losses, weights.type()), 0);
    if (reduction == Reduction::None)
      return selectAt(kept, axis, 0);
    Val total = sum(kept, allAxes(kept));
    return reduction == Reduction::Sum ? total : total / totalWeight();
  }
  Val totalWeight() const { return sum(weights, allAxes(weights)); }

  int axis;
  Val classes, counts, weights;
  std::optional<Selection> places;
};

void expectWeightType(const std::optional<Val> &weight, const Val &scores) {
  if (weight)
    expect(*weight, weight->type() == scores.type(), "the dtype of self");
}

Vals nllLoss(const Val &scores, const Val &target, const std::optional<Val> &weight, int64_t code,
             const Expr &ignored) {
  Trace &trace = scores.trace();
  Reduction reduction = reductionOf(trace, code);
  expectWeightType(weight, scores);
  Targets targets(scores, target, weight, ignored);
  Val losses = -targets.places->read(scores);
  Val loss = targets.reduced(weight ? losses * targets.weights : losses, reduction);
  Val total = reduction == Reduction::None && scores.rank() > 1 ? 0 : targets.totalWeight();
  return {narrowTo(loss, scores.type()), narrowTo(total, scores.type())};
}

Val nllLossBackward(Trace &trace, Val gradient, Val scores, Val target, std::optional<Val> weight,
                    int64_t code, Expr ignored, Val totalWeight) {
  Reduction reduction = reductionOf(trace, code);
  expectRank(scores, 1, 2);
  expectWeightType(weight, scores);
  Targets targets(scores, target, weight, ignored);
  auto single = [](const Val &x) { return reshape(withShape(atLeastVector(x), {1}), {}); };
  gradient = reduction == Reduction::None && scores.rank() == 2
                 ? unsqueeze(withShape(gradient, {scores.size(0)}), 1)
                 : single(gradient);
  if (reduction == Reduction::Mean)
    gradient = gradient / single(totalWeight);
  Val slope = cast(-(targets.weights * gradient), opmathType(scores.type()));
  Val isTarget = targets.counts & eq(targets.classes, iota(trace, scores.shape(), targets.axis));
  return narrowTo(where(isTarget, slope, 0), scores.type());
}

Val softCrossEntropy(const Val &logs, Val target, const std::optional<Val> &weight,
                     Reduction reduction, double smoothing) {
  Trace &trace = logs.trace();
  int axis = classAxis(logs);
  target = withShape(target, logs.shape());
  DType type = resultType({logs, target, weight.value_or(logs)});
  Val classCount = trace.scalar(logs.size(axis));
  if (smoothing > 0)
    target = target * (1 - smoothing) + smoothing / classCount;
  Val terms = logs * target;
  if (weight)
    terms = terms * classWeights(*weight, logs);
  std::vector<int> axes = reduction == Reduction::None ? std::vector{axis} : allAxes(logs);
  Val total = trace.call("sum", {narrowTo(terms, type), axes});
  if (reduction != Reduction::Mean)
    return narrowTo(-total, total.type());
  return narrowTo(-total / (trace.scalar(logs.numel()) / classCount), total.type());
}

Val crossEntropy(Trace &trace, Val scores, Val target, std::optional<Val> weight, int64_t code,
                 Expr ignored, double smoothing) {
  Reduction reduction = reductionOf(trace, code);
  if (!(smoothing <= 1))
    trace.fail("label_smoothing", fmt::format("expected at most 1, not {}", smoothing));
  int axis = classAxis(scores);
  Val logs = trace.call("log_softmax", {scores, axis, scores.type()});
  if (isFloat(target.type())) {
    trace.require(lt(ignored, 0), "ignore_index", "probabilities have no class to ignore");
    return softCrossEntropy(logs, target, weight, reduction, smoothing);
  }
  Val loss = trace.call("nll_loss_nd", {logs, target, weight, code, ignored});
  if (smoothing <= 0)
    return loss;
  Val spread = -sum(weight ? logs * classWeights(*weight, logs) : logs, {axis}, true);
  spread = Targets(logs, target, weight, ignored).reduced(spread, reduction);
  return narrowTo(loss * (1 - smoothing) + spread * (smoothing / trace.scalar(logs.size(axis))),
                  loss.type());
}

} // namespace

void addLossOps(OpTable &ops) {
  const std::string parameters = "(Tensor self, Tensor target, Tensor? weight=None, "
                                 "int reduction=1, SymInt ignore_index=-100";
  auto addLoss = [&](const std::string &name, int leastAxes, int mostAxes, bool hasForward) {
    auto withTotal = [=](Val x, Val target, std::optional<Val> weight, int64_t code, Expr ignored) {
      expectRank(x, leastAxes, mostAxes);
      return nllLoss(x, target, weight, code, ignored);
    };
    ops.add(name + parameters + ")", Promote::None, Autocast::Fp32,
            [=](Val x, Val target, std::optional<Val> weight, int64_t code, Expr ignored) {
              return withTotal(x, target, weight, code, ignored)[0];
            });
    if (hasForward)
      ops.add(name + "_forward(Tensor self, Tensor target, Tensor? weight, int reduction, "
                     "SymInt ignore_index) -> (Tensor output, Tensor total_weight)",
              withTotal);
  };
  addLoss("nll_loss", 1, 2, true);
  addLoss("nll_loss2d", 4, 4, true);
  addLoss("nll_loss_nd", 1, INT32_MAX, false);
  ops.add("nll_loss_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? weight, "
          "int reduction, SymInt ignore_index, Tensor total_weight)",
          nllLossBackward);
  ops.add("cross_entropy_loss" + parameters + ", float label_smoothing=0.0)", Promote::None,
          Autocast::Parts, crossEntropy);
}

} // namespace fusec
