// The gradient of attention is up to five products around one matrix of scores. They are joined
// into one nest. One kernel then sums along the keys, for the queries' gradient, and another along
// the queries. Each recomputes the scores, so neither needs atomic additions.
#include "Masks.h"
#include "ScoreAxes.h"

#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>

namespace fusec {
namespace {

using enum ScalarOp;

/// One of the nests.
struct Member {
  ScoreAxes view;
  Value sum;          ///< Of its product, if it has one.
  bool mixes = false; ///< The scores are a factor of that, not its result.
  AxisSet head = 0;   ///< The axes that the scores lack.

  const Nest &nest() const { return *view.nest; }
};

std::optional<Member> asMember(const Nest &nest, const std::set<int> &own, const Expr &keys) {
  std::set<Expr> offsets;
  bool isPlain = true;
  forEachAccess(nest, [&](int tensor, const Expr &offset, const Expr &guard) {
    if (own.contains(tensor)) {
      offsets.insert(offset);
      isPlain &= always(guard);
    }
  });
  if (!isPlain || offsets.size() != 1)
    return std::nullopt;
  const AxisSet axes = axesOf(*offsets.begin(), nest.ops);
  const std::optional<ScoreAxes> view = scoreAxes(nest, *offsets.begin(), axes, keys);
  if (!view)
    return std::nullopt;
  const auto kept = std::ranges::count_if(
      nest.sinks, [&](const Sink &sink) { return own.contains(sink.tensor); });
  const Member member{*view, lastSum(nest, 1), kept == 0, nest.allAxes() & ~axes};
  const bool fits = member.sum
                        ? member.head != 0 && (member.mixes || nest.combinedAxes() == member.head)
                        : member.head == 0 && nest.combinedAxes() == 0 && !member.mixes;
  return fits && (member.mixes || kept == std::ssize(nest.sinks)) ? std::optional(member)
                                                                  : std::nullopt;
}

/// Whether any of the members takes an exponential of the product of `scoring`.
bool feedsExponential(const Member &scoring, std::span<const Member> members) {
  return std::ranges::any_of(members, [&](const Member &member) {
    const Value score =
        &member == &scoring ? scoring.sum : soleLoad(member.nest(), scoring.nest().sinks[0].tensor);
    const std::vector<bool> needsScore = dependingOn(member.nest(), {&score.node, score ? 1U : 0U});
    for (int number = 0; number < std::ssize(needsScore); ++number)
      if (needsScore[number] && !operandsOf(member.nest(), {number}, Exp).empty())
        return true;
    return false;
  });
}

class GradientJoiner {
public:
  GradientJoiner(const Shape &extents, DType type) : builder(extents), nest(builder.peek()) {
    whole.nest.extents = extents;
    whole.type = type;
    whole.keyAxis = whole.unitAxis() + 1;
  }

  /// These two each add a nest, or give false.
  bool addScores(const Member &member, bool isFirst) {
    const NestCopier copy = copyOps(member, isFirst ? whole.depthAxis() : whole.columnAxis());
    for (const Sink &sink : member.nest().sinks)
      stored[sink.tensor] = copy(sink.value);
    if (!member.sum)
      return true;
    Value &row = isFirst ? whole.query : gradient.secondQuery;
    Value &key = isFirst ? whole.key : whole.value;
    if (row)
      return false;
    (isFirst ? whole.product : gradient.secondProduct) = copy(member.sum);
    for (Value factor : factorsOf(copy(member.sum)))
      (has(nest[factor].axes, whole.keyAxis) ? key : row) = factor;
    return row && key;
  }

  /// The factor beside the scores tells which head the result has.
  bool addSum(const Member &member) {
    for (int head : {whole.depthAxis(), whole.columnAxis()}) {
      if (nest.extents[head] != member.nest().size(member.head))
        continue;
      const NestCopier copy = copyOps(member, head);
      const std::vector<Value> factors = factorsOf(copy(member.sum));
      const auto other =
          std::ranges::find_if(factors, [&](Value factor) { return has(nest[factor].axes, head); });
      if (other == factors.end())
        return false;
      if (head == whole.columnAxis() && !gradient.secondQuery)
        gradient.secondQuery = *other;
      if (*other != whole.key && *other != whole.query && *other != gradient.secondQuery)
        continue;
      Result &result = results.emplace_back();
      result.sum = {factors[other == factors.begin() ? 1 : 0], copy(member.sum),
                    head == whole.depthAxis()};
      result.isTransposed = *other != whole.key;
      for (const Sink &sink : member.nest().sinks)
        result.sinks.push_back(copy(sink));
      return true;
    }
    return false;
  }

  std::vector<Attention> finish() && {
    if (!whole.product || !gradient.secondQuery || !findPower())
      return {};
    separateMasks(whole, builder);
    whole.nest = nest;
    // Only the values' gradient is wanted, which does not read them.
    if (!whole.value)
      whole.value = whole.key;
    divideRows(whole);
    std::vector<Attention> kernels;
    // A thread's registers hold the sums of two heads only up to this size.
    constexpr int mostColumns = 256;
    const bool holdsBoth =
        whole.paddedSize(whole.depthAxis()) + whole.paddedSize(whole.columnAxis()) <= mostColumns;
    for (const Result &result : results) {
      const AxisSet over = result.isTransposed ? toSet(whole.queries) : only(whole.keyAxis);
      if (nest[result.sum.sum].combinedAxes() != over || !vanishesWithPower(result.sum.weight) ||
          (!result.isTransposed && !gradient.secondProduct))
        return {};
      auto kernel = std::ranges::find_if(kernels, [&](const Attention &other) {
        return holdsBoth && result.isTransposed && other.gradient.value().isTransposed;
      });
      if (kernel == kernels.end())
        kernel = kernels.insert(kernel, kernelFor(result.isTransposed));
      add(result, *kernel);
    }
    for (Attention &kernel : kernels)
      kernel.nest.ops = nest.ops;
    return kernels;
  }

private:
  struct Result {
    Gradient::Sum sum;
    bool isTransposed = false;
    std::vector<Sink> sinks;
  };

  NestCopier copyOps(const Member &member, int head) {
    NestCopier copy(member.nest(), builder, member.view.joinedAxes(whole, head));
    copy.copyOps([&](int, const NestOp &op) {
      const auto *load = op.as<nest::Load>();
      return load && stored.contains(load->tensor) ? std::vector{stored.at(load->tensor)}
                                                   : std::vector<Value>();
    });
    return copy;
  }

  /// In the type that the op has them in.
  std::vector<Value> factorsOf(Value sum) {
    const std::span<const Value> wide = operandsOf(nest, nest[sum].operands[0], Mul);
    std::vector<Value> factors(wide.begin(), wide.end());
    for (Value &factor : factors)
      factor = builder.compute(Convert, whole.type, {beforeWidening(nest, factor, whole.type)});
    return factors;
  }

  bool needs(Value value, Value source) const {
    return dependingOn(nest, {&source.node, 1})[value.node];
  }

  bool findPower() {
    const std::vector<Value> powers = opsWhere(nest, [&](const NestOp &op) {
      const Value value{static_cast<int>(&op - nest.ops.data())};
      return !operandsOf(nest, value, Exp).empty() && needs(value, whole.product) &&
             has(op.axes, whole.keyAxis);
    });
    if (powers.empty())
      return false;
    gradient.power = powers[0];
    const NestOp exponent = nest[nest[gradient.power].operands[0]];
    const auto *compute = exponent.as<nest::Compute>();
    if (compute && compute->op == Sub) {
      whole.input = exponent.operands[0];
      gradient.logTotal = exponent.operands[1];
    } else if (compute && compute->op == Fma) {
      whole.input = builder.compute(Mul, DType::F32, {exponent.operands[0], exponent.operands[1]});
      gradient.logTotal = builder.compute(Neg, DType::F32, {exponent.operands[2]});
    }
    return gradient.logTotal && !needs(gradient.logTotal, whole.product) &&
           !has(nest[gradient.logTotal].axes, whole.keyAxis);
  }

  /// Whether a hidden key adds nothing, and the first product is needed only for the power.
  bool vanishesWithPower(Value weight) const {
    if (weight == gradient.power)
      return true;
    const auto *compute = nest[weight].as<nest::Compute>();
    std::vector<Value> scores = nest[weight].operands;
    std::erase_if(scores, [&](Value operand) { return !needs(operand, whole.product); });
    return compute && (compute->op == Mul || isCast(compute->op)) && scores.size() == 1 &&
           vanishesWithPower(scores[0]);
  }

  Attention kernelFor(bool isTransposed) {
    Attention kernel = whole;
    Gradient &own = kernel.gradient.emplace(gradient);
    own.secondProduct = {};
    own.isTransposed = isTransposed;
    if (isTransposed) {
      std::swap(kernel.query, kernel.key);
      std::swap(own.secondQuery, kernel.value);
      kernel.keyAxis = whole.queries[0];
      kernel.groups.assign(whole.queries.begin() + 1, whole.queries.end());
      kernel.queries = {whole.keyAxis};
      separateMasks(kernel, builder);
    }
    return kernel;
  }

  void add(const Result &result, Attention &kernel) const {
    Gradient &own = kernel.gradient.value();
    own.sums.push_back(result.sum);
    if (gradient.secondProduct && needs(result.sum.weight, gradient.secondProduct))
      own.secondProduct = gradient.secondProduct;
    std::ranges::copy(result.sinks, std::back_inserter(kernel.nest.sinks));
  }

  NestBuilder builder;
  const Nest &nest;
  Attention whole;
  Gradient gradient;
  std::map<int, Value> stored; ///< By tensor.
  std::vector<Result> results;
};

} // namespace

std::vector<Attention> asAttentionGradients(std::span<const Nest> nests, const std::set<int> &own,
                                            const Planner &planner) {
  const std::vector<NestTensor> &tensors = planner.buffers.tensors();
  const auto weights = std::ranges::find_if(own, [&](int tensor) {
    return tensors[tensor].inSlabs &&
           (tensors[tensor].type == DType::F16 || tensors[tensor].type == DType::BF16);
  });
  if (weights == own.end() || tensors[*weights].shape.empty())
    return {};
  const Expr &keys = tensors[*weights].shape.back();
  std::vector<Member> members;
  std::vector<ScoreAxes> views;
  for (const Nest &nest : nests) {
    const std::optional<Member> member = asMember(nest, own, keys);
    if (!member || !onlyStores(nest, tensors))
      return {};
    members.push_back(*member);
    views.push_back(member->view);
  }
  auto isFirst = [&](const Member &member) {
    return member.sum && !member.mixes && feedsExponential(member, members);
  };
  const auto first = std::ranges::find_if(members, isFirst);
  // The values' head is that of the second product or, without one, of the values' gradient.
  const auto second = std::ranges::find_if(
      members, [&](const Member &member) { return member.sum && !isFirst(member); });
  if (first == members.end() || second == members.end())
    return {};
  const auto scoring = std::ranges::find_if(second, members.end(), [&](const Member &member) {
    return member.sum && !member.mixes && !isFirst(member);
  });
  const Member &wide = scoring == members.end() ? *second : *scoring;
  const std::optional<Shape> extents =
      joinedExtents(views, keys, first->nest().size(first->head), wide.nest().size(wide.head));
  if (!extents)
    return {};

  GradientJoiner joiner(*extents, tensors[*weights].type);
  for (const Member &member : members)
    if (!member.mixes && !joiner.addScores(member, &member == &*first))
      return {};
  for (const Member &member : members)
    if (member.mixes && !joiner.addSum(member))
      return {};
  return std::move(joiner).finish();
}

} // namespace fusec
