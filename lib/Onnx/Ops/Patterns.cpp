// Matches on the calls that were emitted. Those that a match leaves unused are dropped later.
#include "Patterns.h"

#include "Shared.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace fusec::onnx {
namespace {

/// The argument of the call that made `x`, if that calls `op`.
const Operand *argumentOf(const Var &x, std::string_view op, size_t position) {
  const Emitted *call = x ? x.producer() : nullptr;
  return call && call->op == op && position < call->args.size() ? &call->args[position] : nullptr;
}

Var operandOf(const Var &x, std::string_view op, size_t position = 0) {
  const Operand *argument = argumentOf(x, op, position);
  return argument && argument->as<Var>() ? *argument->as<Var>() : Var();
}

std::optional<double> numberOf(const Var &x, std::string_view op, size_t position) {
  const Operand *argument = argumentOf(x, op, position);
  if (argument && argument->as<double>())
    return *argument->as<double>();
  if (argument && argument->as<Expr>() && argument->as<Expr>()->isConstant())
    return double(argument->as<Expr>()->constantTerm());
  const std::optional<Literal> literal = scalarOf(operandOf(x, op, position));
  return literal ? std::optional(literal->toFloat()) : std::nullopt;
}

/// Whether broadcasting `x` to the shape of `result` repeats nothing.
bool fills(const Var &x, const Var &result) {
  return std::ranges::equal(x.shape(), result.shape(), [](const Expr &own, const Expr &common) {
    return own != 1 || common == 1;
  });
}

/// The operands of a commutative op, of which one is a number.
struct WithNumber {
  Var other;
  double number = 0;
};

WithNumber besideNumber(const Var &x, std::string_view op) {
  for (const size_t side : {1, 0})
    if (const std::optional<double> number = numberOf(x, op, side))
      if (const Var other = operandOf(x, op, 1 - side); other && fills(other, x))
        return {other, *number};
  return {};
}

/// `x` as a tensor times a number.
WithNumber unscaled(const Var &x) {
  if (const WithNumber factors = besideNumber(x, "mul"); factors.other)
    return factors;
  const std::optional<double> divisor = numberOf(x, "div", 1);
  if (divisor && *divisor != 0 && fills(operandOf(x, "div"), x))
    return {operandOf(x, "div"), 1 / *divisor};
  return {x, 1};
}

/// Whether a constant of the model is `exact`, as far as its dtype and five digits can say.
bool isAbout(double constant, double exact, DType type) {
  const double tolerance = type == DType::BF16 ? 0x1p-8 : type == DType::F16 ? 0x1p-11 : 1e-5;
  return type == DType::F64 ? std::abs(constant / exact - 1) < 1e-14
                            : std::abs(constant / exact - 1) <= tolerance;
}

/// A product as a number times `x` to a power, and times at most one other tensor.
struct Monomial {
  double coefficient = 1;
  int power = 0;
  Var other;
  bool isValid = true;
};

void multiply(Monomial &monomial, const Var &factor, const Var &x, int depth = 3) {
  if (factor == x) {
    ++monomial.power;
  } else if (operandOf(factor, "pow") == x && numberOf(factor, "pow", 1) == 3) {
    monomial.power += 3;
  } else if (const auto [inner, number] = unscaled(factor); depth > 0 && inner != factor) {
    monomial.coefficient *= number;
    multiply(monomial, inner, x, depth - 1);
  } else if (depth > 0 && operandOf(factor, "mul", 0) && operandOf(factor, "mul", 1)) {
    multiply(monomial, operandOf(factor, "mul", 0), x, depth - 1);
    multiply(monomial, operandOf(factor, "mul", 1), x, depth - 1);
  } else {
    monomial.isValid &= !monomial.other;
    monomial.other = factor;
  }
}

bool isMonomial(const Var &product, double coefficient, const Var &x, int power, const Var &other) {
  Monomial monomial;
  multiply(monomial, product, x);
  return monomial.isValid && monomial.power == power && monomial.other == other &&
         isAbout(monomial.coefficient, coefficient, x.type());
}

/// The `x` of `erf(x / sqrt(2))`.
Var erfArgument(const Var &curve) {
  const Var inner = operandOf(curve, "erf");
  const auto [x, scale] = inner ? unscaled(inner) : WithNumber();
  return x && isAbout(scale, 1 / std::numbers::sqrt2, x.type()) ? x : Var();
}

/// The `x` of `tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))`.
Var tanhArgument(const Var &curve) {
  const Var inner = operandOf(curve, "tanh");
  const auto [sum, scale] = inner ? unscaled(inner) : WithNumber();
  if (!sum || !isAbout(scale, std::numbers::sqrt2 * std::numbers::inv_sqrtpi, sum.type()))
    return {};
  for (const size_t side : {0, 1}) {
    const Var x = operandOf(sum, "add", side), cubic = operandOf(sum, "add", 1 - side);
    if (x && cubic && isMonomial(cubic, 0.044715, x, 3, {}))
      return x;
  }
  return {};
}

/// The axis along which the reduction `op` made `result`, if there is just one and it is kept.
std::optional<int> reducedAxis(const Var &result, std::string_view op) {
  const Var x = operandOf(result, op);
  const Operand *axes = x ? argumentOf(result, op, 1) : nullptr;
  const auto *list = axes ? axes->as<Operand::List>() : nullptr;
  if (!list || list->size() != 1 || x.rank() == 0 || result.rank() != x.rank())
    return std::nullopt;
  return x.axis(list->front().as<Expr>()->constantTerm());
}

/// The tensor of which `mean` is the mean along the last axis.
Var averagedBy(const Var &mean) {
  return mean && reducedAxis(mean, "mean") == mean.rank() - 1 ? operandOf(mean, "mean") : Var();
}

/// The `x` of `x - mean(x)`.
Var centredBy(const Var &deviation) {
  const Var x = operandOf(deviation, "sub");
  return x && averagedBy(operandOf(deviation, "sub", 1)) == x ? x : Var();
}

Var squaredBy(const Var &square) {
  if (numberOf(square, "pow", 1) == 2)
    return operandOf(square, "pow");
  return operandOf(square, "mul", 0) == operandOf(square, "mul", 1) ? operandOf(square, "mul")
                                                                    : Var();
}

/// Attention's softmax runs in f32 whatever the dtype, so casts to and from that change nothing.
Var uncast(const Var &x) {
  const Var source = operandOf(x, "to");
  const bool isWidening = source && isNarrowFloat(source.type()) && x.type() == DType::F32;
  const bool isNarrowing = source && source.type() == DType::F32 && byteSize(x.type()) == 2;
  return isWidening || (isNarrowing && isFloat(x.type())) ? source : x;
}

/// PyTorch's exporters give a query that sees no key zeros by `where(isnan(p), 0, p)`.
Var unguarded(const Var &weights) {
  const Var inner = operandOf(weights, "where", 2);
  const bool isGuard = inner && operandOf(operandOf(weights, "where"), "isnan") == inner &&
                       numberOf(weights, "where", 1) == 0 && fills(inner, weights);
  return isGuard ? inner : weights;
}

struct MaskedScores {
  Var scores, mask;
};

bool isScaledProduct(const Var &x) { return x && operandOf(unscaled(uncast(x)).other, "matmul"); }

MaskedScores unmasked(const Var &x) {
  for (const size_t side : {0, 1}) {
    const Var scores = operandOf(x, "add", side), bias = operandOf(x, "add", 1 - side);
    if (!isScaledProduct(scores) || !bias || !fills(scores, x))
      continue;
    const bool hides = numberOf(bias, "where", 1) == 0 && numberOf(bias, "where", 2) == -infinity;
    return {uncast(scores), hides ? operandOf(bias, "where") : bias};
  }
  return {x, {}};
}

} // namespace

std::optional<Literal> scalarOf(const Var &x) {
  const auto elements = x && product(x.shape()) == 1 ? x.elements() : std::nullopt;
  return elements ? elements->front().literal : std::nullopt;
}

Var recognizeLinear(const Var &sum) {
  for (const size_t side : {0, 1}) {
    const Var product = operandOf(sum, "add", side), bias = operandOf(sum, "add", 1 - side);
    const Var x = operandOf(product, "matmul"), weight = operandOf(product, "matmul", 1);
    if (x && isFloat(x.type()) && weight.rank() == 2 && bias.type() == x.type() &&
        bias.shape() == Shape{weight.size(1)})
      return call("linear", {x, weight.transpose(0, 1), bias});
  }
  return sum;
}

Var recognizeGelu(const Var &product) {
  // The factor `1 + curve` lies at most two products deep.
  Vars factors{product};
  for (size_t i = 0; i < factors.size() && i < 3; ++i)
    for (const size_t side : {0, 1})
      if (const Var factor = operandOf(factors[i], "mul", side))
        factors.push_back(factor);
  for (const Var &factor : factors) {
    const auto [curve, one] = besideNumber(factor, "add");
    const Var exact = one == 1 ? erfArgument(curve) : Var();
    const Var x = exact || one != 1 ? exact : tanhArgument(curve);
    if (x && isMonomial(product, 0.5, x, 1, factor))
      return call("gelu", {x}, {{"approximate", exact ? "none" : "tanh"}});
  }
  return product;
}

Var recognizeLayerNorm(const Var &quotient) {
  const Var x = centredBy(operandOf(quotient, "div"));
  const Var radicand = operandOf(operandOf(quotient, "div", 1), "sqrt");
  const auto [variance, epsilon] = besideNumber(radicand, "add");
  if (!x || centredBy(squaredBy(averagedBy(variance))) != x)
    return quotient;
  return call("layer_norm", {x, {x.size(-1)}}, {{"eps", epsilon}});
}

Var recognizeLogSoftmax(const Var &difference) {
  const Var shifted = operandOf(difference, "sub");
  const Var x = operandOf(shifted, "sub"), peak = operandOf(shifted, "sub", 1);
  const Var total = operandOf(operandOf(difference, "sub", 1), "log");
  const std::optional<int> axis = reducedAxis(total, "sum");
  const bool matches = axis && reducedAxis(peak, "amax") == axis && operandOf(peak, "amax") == x &&
                       operandOf(operandOf(total, "sum"), "exp") == shifted;
  return matches ? logSoftmax(x, *axis) : difference;
}

Var recognizeRsqrt(const Var &reciprocal) {
  const Var x = operandOf(operandOf(reciprocal, "reciprocal"), "sqrt");
  return x ? call("rsqrt", {x}) : reciprocal;
}

Var recognizeAttention(const Var &product) {
  const Var value = operandOf(product, "matmul", 1);
  const Var weights = uncast(unguarded(uncast(operandOf(product, "matmul"))));
  const Var logits = operandOf(weights, "softmax");
  if (!logits || numberOf(weights, "softmax", 1) != logits.rank() - 1)
    return product;
  const auto [scaled, mask] = unmasked(uncast(logits));
  const auto [scores, scale] = unscaled(scaled);
  if (!operandOf(scores, "matmul"))
    return product;
  const auto [query, queryScale] = unscaled(operandOf(scores, "matmul", 0));
  const auto [key, keyScale] = unscaled(operandOf(scores, "matmul", 1));
  const DType type = value.type();
  const bool takesMask =
      !mask || mask.type() == DType::Bool || mask.type() == type || mask.type() == DType::F32;
  if (query.rank() < 3 || key.rank() != query.rank() || value.rank() != query.rank() ||
      query.type() != type || key.type() != type || !takesMask)
    return product;
  return call("scaled_dot_product_attention", {query, key.transpose(-2, -1), value, mask},
              {{"scale", scale * queryScale * keyScale}});
}

} // namespace fusec::onnx
