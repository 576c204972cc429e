// Graphs spell a bound with a flag, with a triangle of ones, or by comparing a range with another
// or with lengths on the device. Each ends as `key >= x` or `key < x`, where x is the same for a
// row.
#include "Masks.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

using enum ScalarOp;

/// `slope * key + rest`
struct Line {
  int64_t slope = 0;
  Value rest;
};

class MaskReader {
public:
  MaskReader(Attention &attention, NestBuilder &builder)
      : attention(attention), builder(builder), nest(builder.peek()),
        needsProduct(dependingOn(nest, {&attention.product.node, 1})) {}

  void run(Value input) {
    const Value keys = position(attention.keys());
    attention.bias = attention.shown = {};
    attention.firstKey = position(0);
    attention.endKey = keys;
    while (const Value inner = withoutOuterMask(input))
      input = inner;
    const Scaled scaled = asScaled(nest, input).value_or(Scaled{input});
    attention.score = scaled.value;
    attention.scale = scaled.factor;
    if (attention.firstKey != position(0))
      attention.firstKey = integer(Min, attention.firstKey, keys);
    if (attention.endKey != keys)
      attention.endKey = integer(Max, attention.endKey, position(0));
  }

private:
  /// A copy, since new ops move the nest's.
  std::vector<Value> operands(Value value, ScalarOp op) const {
    const std::span<const Value> found = operandsOf(nest, value, op);
    return {found.begin(), found.end()};
  }
  Value position(const Expr &expr) { return builder.add({nest::Index{expr}, {}, {DType::I64}}); }
  Value integer(ScalarOp op, Value a, Value b) { return builder.compute(op, DType::I64, {a, b}); }
  bool variesWithKey(Value value) const { return has(nest[value].axes, attention.keyAxis); }
  /// Ops that were added here only repeat parts of those that did need it.
  bool isScore(Value value) const {
    return value.node >= std::ssize(needsProduct) || needsProduct[value.node];
  }

  /// For a choice between something and -inf: takes the condition, and gives that something.
  Value withoutChoice(Value value, const std::function<bool(Value)> &suits) {
    const std::vector<Value> choice = operands(value, Select);
    for (size_t side = 1; side < choice.size(); ++side) {
      if (!isScore(choice[0]) && isNumber(nest, choice[3 - side], -INFINITY) &&
          suits(choice[side])) {
        addCondition(choice[0], side == 1);
        return choice[side];
      }
    }
    return {};
  }

  Value withoutOuterMask(Value value) {
    if (const Value chosen = withoutChoice(value, [](Value) { return true; }))
      return chosen;
    std::vector<Value> terms = operands(value, Add);
    if (const std::vector<Value> parts = operands(value, Fma); !parts.empty() && !isScore(parts[2]))
      terms = {builder.compute(Mul, DType::F32, {parts[0], parts[1]}), parts[2]};
    for (size_t side = 0; side < terms.size(); ++side) {
      Value added = terms[side];
      if (isScore(added) || !variesWithKey(added))
        continue;
      if (const std::vector<Value> narrow = operands(added, Convert); !narrow.empty())
        added = narrow[0];
      if (withoutChoice(added, [&](Value other) { return isNumber(nest, other, 0); }))
        return terms[1 - side];
      if (attention.bias)
        return {};
      attention.bias = terms[side];
      return terms[1 - side];
    }
    return {};
  }

  /// A key shows only where the bool `value` is `wanted`.
  void addCondition(Value value, bool wanted) {
    if (const std::vector<Value> negated = operands(value, Not); !negated.empty())
      return addCondition(negated[0], !wanted);
    std::vector<std::pair<Value, bool>> parts;
    for (Value operand : operands(value, wanted ? And : Or))
      parts.emplace_back(operand, wanted);
    const std::vector<Value> choice = operands(value, Select);
    for (size_t side = 1; side < choice.size(); ++side)
      if (parts.empty() && isNumber(nest, choice[3 - side], wanted ? 0 : 1))
        parts = {{choice[0], side == 1}, {choice[side], wanted}};
    for (auto [part, holds] : parts)
      addCondition(part, holds);
    if (!parts.empty() || isNumber(nest, value, wanted ? 1 : 0) || addBounds(value, wanted))
      return;
    if (!wanted)
      value = builder.compute(Not, DType::Bool, {value});
    attention.shown =
        attention.shown ? builder.compute(And, DType::Bool, {attention.shown, value}) : value;
  }

  bool addBounds(Value value, bool wanted) {
    std::vector<std::optional<Line>> lines;
    if (const auto *index = nest[value].as<nest::Index>()) {
      const Expr condition = wanted ? index->expr : !index->expr;
      const std::span<const Term> terms = condition.terms();
      if (terms.size() != 1 || terms[0].coefficient != 1 || condition.constantTerm() != 0)
        return false;
      for (const AtomRef &factor : terms[0].factors)
        lines.push_back(factor->kind == AtomKind::NonNegative ? asLine(factor->operands[0])
                                                              : std::nullopt);
    }
    for (ScalarOp op : {Lt, Le}) {
      if (const std::vector<Value> sides = operands(value, op); !sides.empty()) {
        const std::optional<Line> low = asLine(sides[wanted ? 0 : 1]);
        const std::optional<Line> high = asLine(sides[wanted ? 1 : 0]);
        lines.push_back(
            combine(Sub, combine(Sub, high, low), asLine((op == Lt) == wanted ? 1 : 0)));
      }
    }
    if (lines.empty() || !std::ranges::all_of(lines, [](const std::optional<Line> &line) {
          return line && std::abs(line->slope) == 1;
        }))
      return false;
    for (const std::optional<Line> &line : lines)
      requireNonNegative(line.value());
    return true;
  }

  void requireNonNegative(const Line &line) {
    if (line.slope > 0)
      attention.firstKey = integer(Max, attention.firstKey, integer(Sub, position(0), line.rest));
    else
      attention.endKey = integer(Min, attention.endKey, integer(Add, line.rest, position(1)));
  }

  std::optional<Line> combine(ScalarOp op, std::optional<Line> a, std::optional<Line> b) {
    if (!a || !b)
      return std::nullopt;
    return Line{op == Add ? a->slope + b->slope : a->slope - b->slope,
                integer(op, a->rest, b->rest)};
  }

  std::optional<Line> asLine(const Expr &expr) {
    const int axis = attention.keyAxis;
    const std::optional<int64_t> slope = linearStrides(expr, nest.extents.size())[axis].constant();
    const Expr rest = expr - slope.value_or(0) * builder.axis(axis);
    if (!slope || has(axesOf(rest, nest.ops), axis))
      return std::nullopt;
    return Line{*slope, position(rest)};
  }

  std::optional<Line> asLine(Value value, int depth = 3) {
    if (!isInteger(nest.type(value)) || depth < 0)
      return std::nullopt;
    const bool isWide = nest.type(value) == DType::I64;
    if (const auto *index = nest[value].as<nest::Index>(); index && isWide)
      return asLine(Expr(index->expr));
    if (!variesWithKey(value)) {
      // A length may be the largest integer, and must not wrap around.
      constexpr int64_t farthest = int64_t{1} << 58;
      const Value wide = builder.compute(Convert, DType::I64, {value});
      return Line{0, integer(Max, integer(Min, wide, position(farthest)), position(-farthest))};
    }
    for (ScalarOp op : {Add, Sub})
      if (const std::vector<Value> terms = operands(value, op); isWide && !terms.empty()) {
        const std::optional<Line> first = asLine(terms[0], depth - 1);
        return combine(op, first, asLine(terms[1], depth - 1));
      }
    return std::nullopt;
  }

  Attention &attention;
  NestBuilder &builder;
  const Nest &nest;
  const std::vector<bool> needsProduct;
};

} // namespace

std::optional<Scaled> asScaled(const Nest &nest, Value value) {
  // Products of a few such numbers stay far from the ends of f32.
  constexpr double largest = 0x1p20;
  for (ScalarOp op : {Mul, Div}) {
    const std::span<const Value> operands = operandsOf(nest, value, op);
    for (size_t side = op == Mul ? 0 : 1; side < operands.size(); ++side) {
      const auto *constant = nest[operands[side]].as<nest::Constant>();
      const double number = constant ? constant->value.toFloat() : 0;
      if (number > 1 / largest && number < largest)
        return Scaled{operands[1 - side], op == Mul ? number : 1 / number};
    }
  }
  return std::nullopt;
}

bool isCapped(const Attention &attention) {
  constexpr double highestCap = 256;
  return !operandsOf(attention.nest, attention.score, Tanh).empty() &&
         attention.scale <= highestCap;
}

bool isNumber(const Nest &nest, Value value, double number) {
  const auto *constant = nest[value].as<nest::Constant>();
  return constant && constant->value.toFloat() == number;
}

void separateMasks(Attention &attention, NestBuilder &builder) {
  MaskReader(attention, builder).run(attention.input);
}

} // namespace fusec
