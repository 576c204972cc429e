// Recognizes attention however the graph spelled it, with any pointwise work on the scores.
#include "Masks.h"
#include "ScoreAxes.h"

#include "../Rewrite/Rewrite.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

using enum ScalarOp;

class Joiner {
public:
  /// With `isOneOp`, all factors are known to be of `type` before their roundings are skipped.
  Joiner(Shape extents, DType type, bool isOneOp) : builder(std::move(extents)), isOneOp(isOneOp) {
    made.nest.extents = builder.peek().extents;
    made.type = type;
    made.keyAxis = made.unitAxis() + 1;
  }

  /// These three each add a nest, or give false.
  bool addScoring(const ScoreAxes &view, Value sum) {
    const Nest &nest = *view.nest;
    NestCopier copy(nest, builder, view.joinedAxes(made, made.depthAxis()));
    copy.copyOps();
    made.product = copy(sum);
    stored = copy(nest.sinks[0].value);
    auto factors = operandsOf(nest, nest[sum].operands[0], Mul);
    for (Value factor : factors)
      (varies(copy(factor), made.keyAxis) ? made.key : made.query) =
          narrowed(copy(factor), nest[sum]);
    return made.query && made.key && varies(made.query, made.depthAxis()) &&
           varies(made.key, made.depthAxis());
  }

  bool addSoftmax(const ScoreAxes &view, Value sum, Value load, const Sink &weights) {
    const Nest &nest = *view.nest;
    std::optional<SoftmaxParts> parts = asSoftmax(nest, nest[sum]);
    if (!parts)
      return false;
    NestCopier copy(nest, builder, view.joinedAxes(made, -1));
    copy.copyOps([&](int number, const NestOp &) {
      return number == load.node ? std::vector{stored} : std::vector<Value>();
    });
    made.input = copy(parts->input);
    separateMasks(made, builder);
    made.peak = copy(parts->peak);
    made.total = copy(sum);
    power = copy(nest[sum].operands[0]);
    stored = copy(weights.value);
    for (const Sink &sink : nest.sinks)
      if (&sink != &weights)
        builder.addSink(copy(sink));
    return true;
  }

  bool addMixing(const ScoreAxes &view, Value sum, Value load) {
    const Nest &nest = *view.nest;
    auto factors = operandsOf(nest, nest[sum].operands[0], Mul);
    auto weight = std::ranges::find_if(factors, [&](Value factor) {
      return std::ranges::count(operandsOf(nest, factor, Convert), load) > 0;
    });
    if (weight == factors.end())
      return false;
    Value values = factors[weight == factors.begin() ? 1 : 0];
    if (dependingOn(nest, {&load.node, 1})[values.node])
      return false;

    Value result;
    NestCopier copy(nest, builder, view.joinedAxes(made, made.columnAxis()));
    copy.copyOps([&](int number, NestOp op) -> std::vector<Value> {
      if (number == load.node)
        return {builder.compute(Convert, made.type, {power})};
      if (number != sum.node)
        return {};
      made.value = narrowed(copy(values), op);
      made.weighted = builder.add(std::move(op));
      result = normalized(stored);
      return {result ? result : made.weighted};
    });
    for (const Sink &sink : nest.sinks)
      builder.addSink(copy(sink));
    return result && made.value && varies(made.value, made.columnAxis()) &&
           varies(made.value, made.keyAxis);
  }

  std::optional<Attention> finish() && {
    made.nest = builder.peek();
    if (std::ranges::any_of(made.nest.sinks, [&](auto &s) { return has(s.axes, made.keyAxis); }))
      return std::nullopt;
    divideRows(made);
    return std::move(made);
  }

private:
  bool varies(Value value, int axis) const { return has(builder.peek()[value].axes, axis); }

  /// The factor in the product's type, if that is where it came from or what a library would take.
  Value narrowed(Value factor, const NestOp &sum) {
    auto source = operandsOf(builder.peek(), factor, Convert);
    if (!source.empty() && builder.peek().type(source[0]) == made.type)
      return source[0];
    return isOneOp || sum.as<nest::Reduce>()->factorType == made.type
               ? builder.compute(Convert, made.type, {factor})
               : Value();
  }

  /// Does to the weighted sum what `weight` does to an exponential, if that is to scale whole rows.
  Value normalized(Value weight) {
    if (weight == power)
      return made.weighted;
    NestOp op = builder.peek()[weight];
    const auto *compute = op.as<nest::Compute>();
    auto isPerKey = [&](Value operand) { return varies(operand, made.keyAxis); };
    if (compute && compute->op == Mul && std::ranges::all_of(op.operands, isPerKey))
      return withoutWeightFactor(op.operands[0], op.operands[1]);
    if (!compute || std::ranges::count_if(op.operands, isPerKey) != 1)
      return {};
    auto scaled = std::ranges::find_if(op.operands, isPerKey);
    const auto place = scaled - op.operands.begin();
    if (compute->op == Convert || compute->op == Narrow)
      return op.types[0] == made.type || op.types[0] == DType::F32 ? normalized(*scaled) : Value();
    bool scales =
        compute->op == Mul || (compute->op == Div && place == 0) ||
        (compute->op == Select && place > 0 && isNumber(builder.peek(), op.operands[3 - place], 0));
    if (!scales || op.types[0] != DType::F32)
      return {};
    *scaled = normalized(*scaled);
    if (compute->op == Div) {
      op.operands[1] = builder.add(
          {nest::Compute{Reciprocal, Accuracy::Relaxed}, {op.operands[1]}, {DType::F32}});
      op.kind = nest::Compute{Mul};
    }
    return *scaled ? builder.add(std::move(op)) : Value();
  }

  Value withoutWeightFactor(Value a, Value b) {
    const std::vector<bool> isScore = dependingOn(builder.peek(), {&made.product.node, 1});
    if (made.weightFactor || isScore[a.node] == isScore[b.node] ||
        builder.peek().type(a) != DType::F32)
      return {};
    made.weightFactor = isScore[a.node] ? b : a;
    return normalized(isScore[a.node] ? a : b);
  }

  NestBuilder builder;
  bool isOneOp;
  Attention made;
  Value stored; ///< What the latest nest gave to the next.
  Value power;  ///< The exponential of a score less the peak.
};

} // namespace

std::optional<Attention> asAttention(const Nest &scoring, const Nest &softmax, const Nest &mixing,
                                     const Planner &planner) {
  const std::vector<NestTensor> &tensors = planner.buffers.tensors();
  const Value product = lastSum(scoring, 1), total = lastSum(softmax, 2), mix = lastSum(mixing, 1);
  auto weights = std::ranges::find(softmax.sinks, softmax.allAxes(), &Sink::axes);
  if (!product || !total || !mix || scoring.sinks.size() != 1 || weights == softmax.sinks.end() ||
      !onlyStores(scoring, tensors) || !onlyStores(softmax, tensors) ||
      !onlyStores(mixing, tensors))
    return std::nullopt;

  const Sink &scores = scoring.sinks[0];
  const NestTensor &held = tensors[weights->tensor];
  const Value score = soleLoad(softmax, scores.tensor), weight = soleLoad(mixing, weights->tensor);
  // The weights round before they are divided. Only an op's own may, if casts are to be exact.
  if (!score || !weight || (held.type != DType::F16 && held.type != DType::BF16) ||
      (planner.options.emulatePrecisionCasts && !held.inSlabs) ||
      softmax[score].as<nest::Load>()->offset != weights->offset)
    return std::nullopt;

  const AxisSet depth = scoring[product].combinedAxes();
  const AxisSet columns = mixing.allAxes() & ~mixing[weight].axes;
  const Expr keys = softmax.size(softmax[total].combinedAxes());
  auto made = scoreAxes(scoring, scores.offset, scoring.allAxes() & ~depth, keys);
  auto changed = scoreAxes(softmax, weights->offset, softmax.allAxes(), keys);
  auto used = scoreAxes(mixing, mixing[weight].as<nest::Load>()->offset, mixing[weight].axes, keys);
  if (!made || !changed || !used || columns == 0 ||
      toSet(changed->keys) != softmax[total].combinedAxes() ||
      toSet(used->keys) != mixing[mix].combinedAxes())
    return std::nullopt;

  const std::optional<Shape> extents = joinedExtents(std::array{*made, *changed, *used}, keys,
                                                     scoring.size(depth), mixing.size(columns));
  if (!extents)
    return std::nullopt;

  Joiner joiner(*extents, held.type, held.inSlabs && tensors[scores.tensor].inSlabs);
  if (!joiner.addScoring(*made, product) || !joiner.addSoftmax(*changed, total, score, *weights) ||
      !joiner.addMixing(*used, mix, weight))
    return std::nullopt;
  return std::move(joiner).finish();
}

} // namespace fusec
