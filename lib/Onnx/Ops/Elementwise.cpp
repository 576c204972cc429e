// Arithmetic, logic and activations.
#include "Patterns.h"
#include "Shared.h"

#include <utility>

namespace fusec::onnx {
namespace {

constexpr std::pair<const char *, const char *> sameOps[] = {
    {"Abs", "abs"},
    {"Acos", "acos"},
    {"Acosh", "acosh"},
    {"And", "logical_and"},
    {"Asin", "asin"},
    {"Asinh", "asinh"},
    {"Atan", "atan"},
    {"Atanh", "atanh"},
    {"BitwiseAnd", "bitwise_and"},
    {"BitwiseNot", "bitwise_not"},
    {"BitwiseOr", "bitwise_or"},
    {"BitwiseXor", "bitwise_xor"},
    {"Ceil", "ceil"},
    {"Cos", "cos"},
    {"Cosh", "cosh"},
    {"Equal", "eq"},
    {"Exp", "exp"},
    {"Expm1", "expm1"},
    {"Floor", "floor"},
    {"Greater", "gt"},
    {"GreaterOrEqual", "ge"},
    {"HardSwish", "hardswish"},
    {"IsNaN", "isnan"},
    {"Less", "lt"},
    {"LessOrEqual", "le"},
    {"Log", "log"},
    {"Log1p", "log1p"},
    {"Mish", "mish"},
    {"Neg", "neg"},
    {"Not", "logical_not"},
    {"Or", "logical_or"},
    {"Relu", "relu"},
    {"Round", "round"},
    {"Sigmoid", "sigmoid"},
    {"Sin", "sin"},
    {"Sinh", "sinh"},
    {"Softplus", "softplus"},
    {"Sqrt", "sqrt"},
    {"Tan", "tan"},
    {"Tanh", "tanh"},
    {"Xor", "logical_xor"},
    {"com.microsoft.Gelu", "gelu"},
};

Var foldInputs(Site &node, const char *op) {
  Var total;
  for (const Var &x : node.allInputs())
    total = total ? call(op, {total, x}) : x;
  return total;
}

Var power(Site &node) {
  const Var exponent = node[1];
  const Var x = isFloat(exponent.type()) ? integersAsF64(node[0]) : node[0];
  if (const std::optional<Literal> known = scalarOf(exponent); known && exponent.rank() <= x.rank())
    return call("pow", {x, *known}).to(node[0].type());
  return call("pow", {x, exponent}).to(node[0].type());
}

Var clip(Site &node) {
  const Var x = node[0];
  if (node.opset < 11) {
    constexpr double largest = std::numeric_limits<float>::max();
    return call("clamp", {x, node.real("min", -largest), node.real("max", largest)});
  }
  const Var low = node.optional(1), high = node.optional(2);
  return low || high ? call("clamp.Tensor", {x, low, high}) : x;
}

Var isInfinite(Site &node) {
  const bool above = node.flag("detect_positive", true), below = node.flag("detect_negative", true);
  const Var x = node[0];
  if (!above && !below)
    return node.emit.full(x.shape(), false, DType::Bool);
  return call(above && below ? "isinf" : above ? "isposinf" : "isneginf", {x});
}

Var gelu(Site &node) {
  return call("gelu", {node[0]}, {{"approximate", node.choice("approximate", {"none", "tanh"})}});
}

Var swish(const Var &x, double alpha) {
  return alpha == 1 ? call("silu", {x}) : x * call("sigmoid", {x * alpha});
}

Var withBias(Site &node) { return node.optional(1) ? node[0] + node[1] : node[0]; }

void addArithmetic(Records &ops) {
  ops.add("Add", [](Site &node) { return recognizeLinear(node[0] + node[1]); });
  ops.add("Sub", [](Site &node) { return recognizeLogSoftmax(node[0] - node[1]); });
  ops.add("Mul", [](Site &node) { return recognizeGelu(node[0] * node[1]); });
  ops.add("Div", [](Site &node) {
    if (isInteger(node[0].type()))
      return call("div", {node[0], node[1]}, {{"rounding_mode", "trunc"}});
    return recognizeLayerNorm(node[0] / node[1]);
  });
  ops.add("Mod", [](Site &node) {
    const Var a = node[0], b = node[1];
    if (node.flag("fmod"))
      return call("fmod", {a, b});
    const Var rest = call("remainder", {a, b});
    return isFloat(a.type()) ? call("copysign", {rest, b}) : rest;
  });
  ops.add("Pow", power);
  ops.add("Reciprocal", [](Site &node) { return recognizeRsqrt(call("reciprocal", {node[0]})); });
  ops.add("Erf", [](Site &node) { return call("erf", {node[0]}).to(node[0].type()); });
  ops.add("Sign", [](Site &node) {
    const Var x = node[0];
    return call("where", {call("isnan", {x}), x, call("sign", {x})});
  });
  ops.add("Sum", [](Site &node) { return foldInputs(node, "add"); });
  ops.add("Mean", [](Site &node) { return foldInputs(node, "add") / int64_t(node.inputCount()); });
  ops.add("Max", [](Site &node) { return foldInputs(node, "maximum"); });
  ops.add("Min", [](Site &node) { return foldInputs(node, "minimum"); });
  ops.add("Clip", clip);
  ops.add("IsInf", isInfinite);
  ops.add("Where", [](Site &node) { return call("where", {node[0], node[1], node[2]}); });
  ops.add("BitShift", [](Site &node) {
    const bool isLeft = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
    return call(isLeft ? "bitwise_left_shift" : "bitwise_right_shift", {node[0], node[1]});
  });
}

void addActivations(Records &ops) {
  ops.add("Elu", [](Site &node) { return call("elu", {node[0], node.real("alpha", 1)}); });
  ops.add("Selu", [](Site &node) {
    return call("elu", {node[0], node.real("alpha", 1.6732631921768188),
                        node.real("gamma", 1.0507010221481323)});
  });
  ops.add("Celu", [](Site &node) {
    const double alpha = node.real("alpha", 1);
    return call("elu", {node[0], alpha, 1, 1 / alpha});
  });
  ops.add("LeakyRelu",
          [](Site &node) { return call("leaky_relu", {node[0], node.real("alpha", 0.01F)}); });
  ops.add("PRelu", [](Site &node) {
    return call("where", {call("lt", {node[0], 0}), node[0] * node[1], node[0]});
  });
  ops.add("ThresholdedRelu", [](Site &node) {
    return call("where", {call("gt", {node[0], node.real("alpha", 1)}), node[0], 0});
  });
  ops.add("HardSigmoid", [](Site &node) {
    return call("clamp", {node[0] * node.real("alpha", 0.2F) + node.real("beta", 0.5), 0, 1});
  });
  ops.add("Softsign", [](Site &node) { return node[0] / (call("abs", {node[0]}) + 1); });
  ops.add("Shrink", [](Site &node) {
    const Var x = integersAsF64(node[0]), shrunk = x - call("sign", {x}) * node.real("bias", 0);
    const Var isLarge = call("gt", {call("abs", {x}), node.real("lambd", 0.5)});
    return call("where", {isLarge, shrunk, 0}).to(node[0].type());
  });
  ops.add("Gelu", gelu);
  ops.add("GeGLU", [](Site &node) { return gelu(node) * node[1]; });
  ops.add("Swish", [](Site &node) { return swish(node[0], node.real("alpha", 1)); });
  ops.add("SwiGLU", [](Site &node) { return swish(node[0], node.real("alpha", 1)) * node[1]; });
  ops.add("com.microsoft.BiasGelu", [](Site &node) { return call("gelu", {withBias(node)}); });
  ops.add("com.microsoft.FastGelu",
          [](Site &node) { return call("gelu", {withBias(node)}, {{"approximate", "tanh"}}); });
  ops.add("com.microsoft.QuickGelu",
          [](Site &node) { return swish(node[0], node.real("alpha", 1.702F)); });
}

} // namespace

void addElementwise(Records &ops) {
  for (const auto &[name, op] : sameOps)
    ops.addSameAs(name, op);
  addArithmetic(ops);
  addActivations(ops);
}

} // namespace fusec::onnx
