// Activation functions, softmax, and their gradients.
#include "Families.h"
#include "fusec/Ops/Maths.h"

#include <numbers>

namespace fusec {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

/// A number that takes the tensor's dtype, whatever its own kind.
Val numberFor(const Val &x, const Val &number) { return cast(expectReal(number), x.type()); }

void addPiecewiseLinear(OpTable &ops) {
  ops.add("relu(Tensor self)", Promote::Common,
          [](Val x) { return maximum(expectNotBool(expectReal(x)), 0); });
  ops.add("leaky_relu(Tensor self, Scalar negative_slope=0.01)", Promote::Common,
          [](Val x, Val slope) { return where(gt(expectFloat(x), 0), x, x * expectReal(slope)); });
  ops.add("prelu(Tensor self, Tensor weight)", Promote::Common, Autocast::Lower,
          [](Val x, Val weight) {
            expectRank(weight, 0, 1);
            Shape shape(expectFloat(x).rank(), 1);
            if (weight.numel() != 1) {
              expect(weight, x.rank() >= 2, "one element, since the input has no channels");
              weight = withShape(weight, {shape[1] = x.size(1)});
            }
            return where(gt(x, 0), x, x * reshape(weight, shape));
          });
  ops.add("hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1)", Promote::Common,
          [](Val x, Val low, Val high) {
            expectNotBool(expectReal(x));
            if (isUnsigned(x.type()))
              for (const Val &limit : {low, high})
                expect(limit, limit.constant().value_or(0) >= 0,
                       "no negative limit for an unsigned dtype");
            return clamp(x, numberFor(x, low), numberFor(x, high));
          });
  ops.add("hardsigmoid(Tensor self)", Promote::Common,
          [](Val x) { return clamp(expectFloat(x) + 3, 0, 6) * (1.0 / 6); });
  ops.add("hardswish(Tensor self)", Promote::Common,
          [](Val x) { return x * clamp(expectFloat(x) + 3, 0, 6) * (1.0 / 6); });
  ops.add("threshold(Tensor self, Scalar threshold, Scalar value)", Promote::Select,
          [](Val x, Val threshold, Val value) {
            expectNotBool(expectReal(x));
            return where(le(x, numberFor(x, threshold)), numberFor(x, value), x);
          });
  ops.add("threshold_backward(Tensor grad_output, Tensor self, Scalar threshold)", Promote::Select,
          [](Val grad, Val x, Val threshold) {
            expectNotBool(expectReal(x));
            return where(le(x, numberFor(x, threshold)), 0, grad);
          });
}

// (1 + tanh(u)) / 2 is sigmoid(2u), and for gelu 2u is x * (linear + cubic * x^2).
constexpr double geluLinear = 2 * sqrt2 * inv_sqrtpi;
constexpr double geluCubic = geluLinear * 0.044715;

bool usesTanh(Trace &trace, const std::string &approximate) {
  if (approximate != "none" && approximate != "tanh")
    trace.fail("approximate", fmt::format("expected 'none' or 'tanh', but got '{}'", approximate));
  return approximate == "tanh";
}

Val normalCdf(const Val &x) { return 0.5 + 0.5 * erf(x * (1 / sqrt2)); }
Val approximateNormalCdf(const Val &x) { return sigmoid(x * (geluLinear + geluCubic * (x * x))); }

Val geluSlope(const Val &x, bool isApproximate) {
  if (!isApproximate)
    return normalCdf(x) + x * (inv_sqrtpi / sqrt2) * exp(x * x * -0.5);
  // From the lower tail, where cdf - cdf^2 does not cancel.
  Val tail = approximateNormalCdf(-abs(x));
  Val cdf = where(gt(x, 0), 1 - tail, tail);
  return cdf + (tail - tail * tail) * (x * (geluLinear + 3 * geluCubic * (x * x)));
}

/// With t = 1 + exp(x), tanh(log t) is (t^2 - 1) / (t^2 + 1). That rounds to 1 long before t^2
/// overflows.
Val tanhOfSoftplus(const Val &x) {
  constexpr double saturated = 20;
  Val power = exp(minimum(x, saturated));
  Val numerator = power * (power + 2);
  return numerator / (numerator + 2);
}

void addSmooth(OpTable &ops) {
  ops.add("gelu(Tensor self, *, str approximate=\"none\")", Promote::Common,
          [](Trace &trace, Val x, std::string approximate) {
            expectFloat(x);
            return x * (usesTanh(trace, approximate) ? approximateNormalCdf(x) : normalCdf(x));
          })
      .relaxed();
  ops.add("gelu_backward(Tensor grad_output, Tensor self, *, str approximate=\"none\")",
          Promote::Common,
          [](Trace &trace, Val grad, Val x, std::string approximate) {
            return grad * geluSlope(expectFloat(x), usesTanh(trace, approximate));
          })
      .relaxed();
  ops.add("silu(Tensor self)", Promote::Common, [](Val x) { return x * sigmoid(expectInexact(x)); })
      .relaxed();
  ops.add("silu_backward(Tensor grad_output, Tensor self)", Promote::Common,
          [](Val grad, Val x) {
            Val gate = sigmoid(expectInexact(x));
            return grad * conj(gate * (1 + x * (1 - gate)));
          })
      .relaxed();
  ops.add("glu(Tensor self, int dim=-1)", Promote::Widen,
          [](Val x, int64_t dim) {
            expect(x, expectFloat(x).rank() > 0, "at least 1 axis");
            int axis = axisOf(x, dim);
            expect(x, eq(mod(x.size(axis), 2), 0), "an even size along dim");
            Expr half = floorDiv(x.size(axis), 2);
            return slice(x, axis, 0, half) * sigmoid(slice(x, axis, half, half));
          })
      .relaxed();
  ops.add("elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)", Promote::Common,
          [](Val x, Val alpha, Val scale, Val inputScale) {
            Val negative = scaled(expm1(scaled(expectFloat(x), inputScale)), alpha * scale);
            return where(gt(x, 0), scaled(x, scale), negative);
          })
      .relaxed();
  ops.add("softplus(Tensor self, Scalar beta=1, Scalar threshold=20)", Promote::Common,
          Autocast::Fp32,
          [](Val x, Val beta, Val threshold) {
            Val steep = scaled(expectFloat(x), beta);
            return where(gt(steep, threshold), x, log1p(exp(steep)) / beta);
          })
      .relaxed();
  ops.add("mish(Tensor self)", Promote::Common,
          [](Val x) { return x * tanhOfSoftplus(expectFloat(x)); })
      .relaxed();
  ops.add("log_sigmoid(Tensor self)", Promote::Common,
          [](Val x) { return minimum(expectFloat(x), 0) - log1p(exp(-abs(x))); })
      .relaxed();
  ops.add("sigmoid_backward(Tensor grad_output, Tensor output)", Promote::Common,
          [](Val grad, Val y) { return grad * conj(1 - expectInexact(y)) * conj(y); });
  ops.add("tanh_backward(Tensor grad_output, Tensor output)", Promote::Common,
          [](Val grad, Val y) { return grad * conj(1 - expectInexact(y) * y); });
}

/// Schedules recognise this maximum and sum, and may find both in one pass.
Val softmax(const Val &input, int64_t dim, DType type, bool isLog) {
  Val x = widen(expectFloat(input));
  std::vector<int> axes{axisOf(input, dim)};
  Val shifted = x - reduce(Combiner::Max, x, axes, true);
  // The fast exp is least accurate for the smallest terms. That is harmless in log_softmax, which
  // only sums them, but softmax returns each one.
  std::optional<Relaxed> relaxed;
  if (isLog)
    relaxed.emplace(x.trace());
  Val powers = exp(shifted);
  relaxed.reset();
  Val total = sum(powers, axes, true);
  return narrowTo(isLog ? shifted - log(total) : powers * reciprocal(total), type);
}

Val softmaxBackward(const Val &gradient, const Val &output, int64_t dim, DType type, bool isLog) {
  Val grad = widen(withShape(expectFloat(gradient), output.shape()));
  expect(output, output.type() == gradient.type(),
         fmt::format("the gradient's dtype, {}", toString(gradient.type())));
  Val y = widen(output);
  std::vector<int> axes{axisOf(output, dim)};
  Val result =
      isLog ? grad - exp(y) * sum(grad, axes, true) : y * (grad - sum(grad * y, axes, true));
  bool wasHalfToFloat = gradient.type() == DType::F32 && isNarrowFloat(type);
  return narrowTo(result, wasHalfToFloat ? type : gradient.type());
}

void addSoftmax(OpTable &ops, const std::string &name, bool isLog) {
  ops.add(name + ".int(Tensor self, int dim, ScalarType? dtype=None)", Promote::None,
          Autocast::Fp32SetOpt, [isLog](Val x, int64_t dim, std::optional<DType> dtype) {
            DType type = dtype.value_or(x.type());
            return softmax(cast(x, type), dim, type, isLog);
          });
  ops.add("_" + name + "(Tensor self, int dim, bool half_to_float)",
          [isLog](Val x, int64_t dim, bool halfToFloat) {
            expect(x, !halfToFloat || isNarrowFloat(x.type()), "a half dtype, for half_to_float");
            return softmax(x, dim, halfToFloat ? DType::F32 : x.type(), isLog);
          });
  ops.add("_" + name +
              "_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype)",
          [isLog](Val grad, Val output, int64_t dim, DType type) {
            return softmaxBackward(grad, output, dim, type, isLog);
          });
}

} // namespace

void addActivationOps(OpTable &ops) {
  addPiecewiseLinear(ops);
  addSmooth(ops);
  addSoftmax(ops, "softmax", false);
  addSoftmax(ops, "log_softmax", true);
}

} // namespace fusec
