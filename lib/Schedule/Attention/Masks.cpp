// Graphs spell a causal mask with a flag, with a triangle of ones, or by comparing two ranges.
#include "Masks.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Product.h"

#include <cmath>
#include <utility>

namespace fusec {
namespace {

using enum ScalarOp;

/// An i64 that is a sum of a few indices and numbers.
std::optional<Expr> asPosition(const Nest &nest, Value value, int depth = 3) {
  if (nest.type(value) != DType::I64 || depth < 0)
    return std::nullopt;
  if (const auto *index = nest[value].as<nest::Index>())
    return index->expr;
  if (const auto *constant = nest[value].as<nest::Constant>()) {
    const int64_t number = constant->value.toInt();
    return std::in_range<int32_t>(number) ? std::optional<Expr>(number) : std::nullopt;
  }
  for (ScalarOp op : {Add, Sub}) {
    if (auto terms = operandsOf(nest, value, op); !terms.empty()) {
      auto a = asPosition(nest, terms[0], depth - 1), b = asPosition(nest, terms[1], depth - 1);
      if (a && b)
        return op == Add ? *a + *b : *a - *b;
    }
  }
  return std::nullopt;
}

std::optional<Expr> asCondition(const Nest &nest, Value value) {
  if (const auto *index = nest[value].as<nest::Index>())
    return index->expr;
  for (ScalarOp op : {Lt, Le}) {
    if (auto sides = operandsOf(nest, value, op); !sides.empty()) {
      auto a = asPosition(nest, sides[0]), b = asPosition(nest, sides[1]);
      if (a && b)
        return op == Lt ? lt(*a, *b) : le(*a, *b);
    }
  }
  return std::nullopt;
}

} // namespace

bool isNumber(const Nest &nest, Value value, double number) {
  const auto *constant = nest[value].as<nest::Constant>();
  return constant && constant->value == Literal::ofFloat(nest.type(value), number);
}

std::map<int, Mask> findMasks(const Nest &nest, Value score) {
  // The value that each bool must have for a score to show. Users come after their operands.
  std::map<int, bool, std::greater<>> wanted;
  for (auto choice = operandsOf(nest, score, Select); !choice.empty();) {
    const bool showsIfTrue = isNumber(nest, choice[2], -INFINITY);
    if (!showsIfTrue && !isNumber(nest, choice[1], -INFINITY))
      break;
    wanted.emplace(choice[0].node, showsIfTrue);
    choice = operandsOf(nest, choice[showsIfTrue ? 1 : 2], Select);
  }
  std::map<int, Mask> masks;
  for (auto entry = wanted.begin(); entry != wanted.end(); ++entry) {
    const auto [number, holds] = *entry;
    const Value value{number};
    if (std::optional<Expr> condition = asCondition(nest, value))
      masks[number] = {holds, holds ? *condition : !*condition};
    for (Value operand : operandsOf(nest, value, Not))
      wanted.emplace(operand.node, !holds);
    for (Value operand : operandsOf(nest, value, holds ? And : Or))
      wanted.emplace(operand.node, holds);
    if (auto choice = operandsOf(nest, value, Select); !choice.empty())
      for (int side : {1, 2})
        if (isNumber(nest, choice[side], holds ? 0 : 1))
          wanted.emplace(choice[0].node, side == 2);
  }
  return masks;
}

std::vector<Expr> asLimits(const Expr &condition, const Attention &attention) {
  const Shape &extents = attention.nest.extents;
  auto terms = condition.terms();
  if (terms.size() != 1 || terms[0].coefficient != 1 || condition.constantTerm() != 0)
    return {};
  std::vector<Expr> limits;
  for (const AtomRef &factor : terms[0].factors) {
    if (factor->kind != AtomKind::NonNegative)
      return {};
    const Expr &limit = limits.emplace_back(factor->operands[0]);
    const Shape steps = linearStrides(limit, extents.size());
    const Expr &keyStep = steps[attention.keyAxis()];
    if ((keyStep != 1 && keyStep != -1) || !steps[attention.queryAxis()].isConstant() ||
        (limit - dot(axisIndices(extents), steps)).hasIndices())
      return {};
  }
  return limits;
}

} // namespace fusec
