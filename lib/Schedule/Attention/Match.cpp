// Recognizes attention however the graph spelled it, with any pointwise work on the scores.
#include "Masks.h"

#include "../Rewrite/Rewrite.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/NestBuilder.h"
#include "fusec/Fusion/Product.h"

#include <algorithm>
#include <array>
#include <bit>

namespace fusec {
namespace {

using enum ScalarOp;

/// A warp's share of the queries and of the results must fit in its registers.
constexpr int largestHead = 256;

std::vector<Value> opsWhere(const Nest &nest, const std::function<bool(const NestOp &)> &holds) {
  std::vector<Value> found;
  for (int number = 0; number < std::ssize(nest.ops); ++number)
    if (holds(nest.ops[number]))
      found.push_back({number});
  return found;
}

/// The nest's last reduction, if it is one of `count` and a sum in f32 along one axis.
Value lastSum(const Nest &nest, size_t count) {
  auto found = opsWhere(nest, [](const NestOp &op) { return op.combinedAxes() != 0; });
  const auto *reduce = found.size() == count ? nest[found.back()].as<nest::Reduce>() : nullptr;
  bool fits = reduce && reduce->combiner == Combiner::Sum && std::has_single_bit(reduce->over) &&
              nest.type(found.back()) == DType::F32;
  return fits ? found.back() : Value();
}

Value soleLoad(const Nest &nest, int tensor) {
  auto found = opsWhere(nest, [&](const NestOp &op) {
    return op.as<nest::Load>() && op.as<nest::Load>()->tensor == tensor;
  });
  return found.size() == 1 && always(nest[found[0]].as<nest::Load>()->guard) ? found[0] : Value();
}

int axisOf(AxisSet single) { return std::countr_zero(single); }

/// How one of the three nests runs over the contiguous matrix of scores.
struct ScoreAxes {
  const Nest *nest = nullptr;
  std::vector<int> run; ///< The keys' axis, and then those of the rows, innermost first.
};

std::optional<ScoreAxes> scoreAxes(const Nest &nest, const Expr &offset, AxisSet axes) {
  Shape strides = linearStrides(offset, nest.extents.size());
  if (offset != dot(axisIndices(nest.extents), strides))
    return std::nullopt;
  ScoreAxes found{&nest};
  for (Expr stride = 1; axes != 0; stride = stride * nest.extents[found.run.back()]) {
    auto axis = std::ranges::find(strides, stride) - strides.begin();
    if (axis == std::ssize(strides) || !has(axes, axis))
      return std::nullopt;
    axes &= ~only(axis);
    found.run.push_back(static_cast<int>(axis));
  }
  return found.run.size() > 1 ? std::optional(found) : std::nullopt;
}

/// The coarsest extents, outermost first, that each nest's row axes are runs of.
std::optional<Shape> commonRows(std::span<const ScoreAxes> views) {
  std::vector<Shape> left;
  for (const auto &[nest, run] : views) {
    Shape &extents = left.emplace_back();
    for (size_t k = run.size(); k-- > 1;)
      extents.push_back(nest->extents[run[k]]);
  }
  Shape common;
  while (std::ranges::none_of(left, std::ranges::empty)) {
    auto finest = std::ranges::find_if(left, [&](const Shape &own) {
      return std::ranges::all_of(
          left, [&](const Shape &other) { return exactDiv(other.back(), own.back()).has_value(); });
    });
    if (finest == left.end())
      return std::nullopt;
    common.insert(common.begin(), finest->back());
    for (Shape &extents : left) {
      extents.back() = exactDiv(extents.back(), common.front()).value();
      if (extents.back() == 1)
        extents.pop_back();
    }
  }
  return std::ranges::all_of(left, std::ranges::empty) ? std::optional(common) : std::nullopt;
}

class Joiner {
public:
  Joiner(Shape extents, DType type) : builder(std::move(extents)) {
    made.nest.extents = builder.peek().extents;
    made.type = type;
  }

  /// These three each add a nest, or give false.
  bool addScoring(const ScoreAxes &view, Value sum) {
    const Nest &nest = *view.nest;
    NestCopier copy(nest, builder, axesFor(view, made.depthAxis()));
    copy.copyOps();
    made.product = copy(sum);
    stored = copy(nest.sinks[0].value);
    auto factors = operandsOf(nest, nest[sum].operands[0], Mul);
    for (Value factor : factors)
      (varies(copy(factor), made.keyAxis()) ? made.key : made.query) =
          narrowed(copy(factor), nest[sum]);
    return made.query && made.key && varies(made.query, made.queryAxis()) &&
           !varies(made.key, made.queryAxis());
  }

  bool addSoftmax(const ScoreAxes &view, Value sum, Value load, const Sink &weights) {
    const Nest &nest = *view.nest;
    std::optional<SoftmaxParts> parts = asSoftmax(nest, nest[sum]);
    if (!parts)
      return false;
    const std::map<int, Mask> masks = findMasks(nest, parts->input);
    NestCopier copy(nest, builder, axesFor(view, -1));
    copy.copyOps([&](int number, const NestOp &) -> std::vector<Value> {
      if (number == load.node)
        return {stored};
      auto mask = masks.find(number);
      if (mask == masks.end() || !addLimits(copy(mask->second.shows)))
        return {};
      return {builder.constant(Literal::ofInt(DType::Bool, mask->second.whenShown))};
    });
    made.score = copy(parts->input);
    made.peak = copy(parts->peak);
    made.total = copy(sum);
    made.accuracy = nest[nest[sum].operands[0]].as<nest::Compute>()->accuracy;
    power = copy(nest[sum].operands[0]);
    stored = copy(weights.value);
    for (const Sink &sink : nest.sinks)
      if (&sink != &weights)
        builder.addSink(copy(sink));
    return varies(made.score, made.queryAxis());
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
    NestCopier copy(nest, builder, axesFor(view, made.columnAxis()));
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
           !varies(made.value, made.queryAxis());
  }

  std::optional<Attention> finish() && {
    made.nest = builder.peek();
    if (std::ranges::any_of(made.nest.sinks, [&](auto &s) { return has(s.axes, made.keyAxis()); }))
      return std::nullopt;
    made.limits.push_back(made.nest.extents[made.keyAxis()] - 1 - builder.axis(made.keyAxis()));
    return std::move(made);
  }

private:
  bool varies(Value value, int axis) const { return has(builder.peek()[value].axes, axis); }

  /// A nest's axis that the scores lack becomes `other`.
  Coordinates axesFor(const ScoreAxes &view, int other) const {
    const Shape &own = view.nest->extents;
    Coordinates axes(own.size(), other < 0 ? 0 : builder.axis(other));
    axes[view.run[0]] = builder.axis(made.keyAxis());
    int next = made.queryAxis();
    for (int axis : std::span(view.run).subspan(1)) {
      axes[axis] = 0;
      for (Expr stride = 1; stride != own[axis]; stride = stride * made.nest.extents[next--])
        axes[axis] = axes[axis] + stride * builder.axis(next);
    }
    return axes;
  }

  /// The factor in the product's type, if that is where it came from or what a library would take.
  Value narrowed(Value factor, const NestOp &sum) {
    auto source = operandsOf(builder.peek(), factor, Convert);
    if (!source.empty() && builder.peek().type(source[0]) == made.type)
      return source[0];
    return sum.as<nest::Reduce>()->libraryType == made.type
               ? builder.compute(Convert, made.type, {factor})
               : Value();
  }

  bool addLimits(const Expr &condition) {
    std::vector<Expr> limits = asLimits(condition, made);
    std::ranges::copy(limits, std::back_inserter(made.limits));
    return !limits.empty();
  }

  /// Does to the weighted sum what `weight` does to an exponential, if that is to scale whole rows.
  Value normalized(Value weight) {
    if (weight == power)
      return made.weighted;
    NestOp op = builder.peek()[weight];
    const auto *compute = op.as<nest::Compute>();
    auto isPerKey = [&](Value operand) { return varies(operand, made.keyAxis()); };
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
    return *scaled ? builder.add(std::move(op)) : Value();
  }

  NestBuilder builder;
  Attention made;
  Value stored; ///< What the latest nest gave to the next.
  Value power;  ///< The exponential of a score less the peak.
};

bool isHeadSize(const Expr &extent) {
  auto size = extent.constant();
  return size && *size > 0 && *size <= largestHead && *size % instr::fragmentSide == 0;
}

bool onlyStores(const Nest &nest, const std::vector<NestTensor> &tensors) {
  return std::ranges::all_of(nest.sinks, [&](const Sink &sink) {
    return sink.isStore() && !sink.scatters && tensors[sink.tensor].overwrites < 0;
  });
}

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
  auto made = scoreAxes(scoring, scores.offset, scoring.allAxes() & ~depth);
  auto changed = scoreAxes(softmax, weights->offset, softmax.allAxes());
  auto used = scoreAxes(mixing, mixing[weight].as<nest::Load>()->offset, mixing[weight].axes);
  if (!made || !changed || !used || !std::has_single_bit(columns) ||
      only(changed->run[0]) != softmax[total].combinedAxes() ||
      only(used->run[0]) != mixing[mix].combinedAxes())
    return std::nullopt;

  const Shape last{softmax.extents[changed->run[0]], scoring.extents[axisOf(depth)],
                   mixing.extents[axisOf(columns)]};
  std::optional<Shape> extents = commonRows(std::array{*made, *changed, *used});
  if (!extents || extents->size() + last.size() > maxAxes || !isHeadSize(last[1]) ||
      !isHeadSize(last[2]) || scoring.extents[made->run[0]] != last[0] ||
      mixing.extents[used->run[0]] != last[0])
    return std::nullopt;
  std::ranges::copy(last, std::back_inserter(*extents));

  Joiner joiner(*extents, held.type);
  if (!joiner.addScoring(*made, product) || !joiner.addSoftmax(*changed, total, score, *weights) ||
      !joiner.addMixing(*used, mix, weight))
    return std::nullopt;
  return std::move(joiner).finish();
}

} // namespace fusec
