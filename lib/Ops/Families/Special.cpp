// The normal distribution's functions, and the orthogonal polynomials.
#include "Families.h"
#include "Overloads.h"
#include "Series.h"

#include <numbers>

namespace fusec {
namespace {

Val erfcx(const Val &x) { return elementary(ScalarOp::Erfcx, x); }
Val normalQuantile(const Val &p) { return elementary(ScalarOp::NormalQuantile, p); }
Val normalCdf(const Val &x) { return elementary(ScalarOp::Erfc, x / -std::numbers::sqrt2) * 0.5; }

Val logNormalCdf(const Val &x) {
  Val tail = log(erfcx(x / -std::numbers::sqrt2) * 0.5);
  tail = tail - x * 0.5 * x;
  Val bulk = log1p(-normalCdf(-x));
  return where(lt(x, -1), tail, bulk);
}

/// `first` is the polynomial of degree 1, which tells the four kinds apart.
Val chebyshev(const Val &x, const Val &n, const Val &first) {
  // For |x| <= 1 no overflow ends the recurrence early, so high degrees use the closed form.
  Val isLong = gt(n, 64);
  isLong = isLong & le(abs(x), 1);
  Val stepped = pointwise(ScalarOp::Chebyshev, {x, where(isLong, 1, n), first});

  Val angle = elementary(ScalarOp::Acos, abs(x));
  Val ratio = sin(n * angle);
  ratio = ratio / sin(angle);
  ratio = where(eq(angle, 0), n, ratio);
  Val isNegative = lt(x, 0), excess = first - x;
  Val closed = where(isNegative, -excess, excess) * ratio;
  closed = closed + cos(n * angle);
  Val flips = isNegative & eq(pointwise(ScalarOp::Rem, {n, 2}), 1);
  return where(isLong, where(flips, -closed, closed), stepped);
}

using Polynomial = std::function<Val(const Val &x, const Val &n)>;

/// The degree is truncated. A negative one gives 0, and one above `highest` gives NaN.
Val ofAnyDegree(const Polynomial &function, double highest, const Val &x, const Val &degree) {
  Val n = trunc(degree);
  Val isPositive = ge(n, 1);
  isPositive = isPositive & lt(n, 0x1p63);
  Val isTooHigh = gt(n, highest);
  Val result = function(x, where(isPositive & ~isTooHigh, n, 1));
  result = where(isTooHigh, notANumber, result);
  return where(isPositive, result, cast(eq(n, 0), DType::F64));
}

void addPolynomial(
    OpTable &ops, const std::string &name, const Polynomial &function,
    double (*highest)(DType) = [](DType) { return infinity; }) {
  std::string stem = "special_" + name;
  ops.add({stem + "(Tensor x, Tensor n)", stem + ".x_scalar(Scalar x, Tensor n)",
           stem + ".n_scalar(Tensor x, Scalar n)"},
          Promote::IntToFloat,
          [=](Val x, Val n) {
            return inDouble(std::bind_front(ofAnyDegree, function, highest(x.type())), x, n);
          })
      .promoting({"x", "n"});
}

void addChebyshev(OpTable &ops, char kind, int slope, int offset) {
  auto function = [=](const Val &x, const Val &n) { return chebyshev(x, n, x * slope + offset); };
  addPolynomial(ops, fmt::format("chebyshev_polynomial_{}", kind), function);
  addPolynomial(ops, fmt::format("shifted_chebyshev_polynomial_{}", kind),
                [=](const Val &x, const Val &n) { return function(x + x - 1, n); });
}

void addPolynomials(OpTable &ops) {
  using enum ScalarOp;
  addChebyshev(ops, 't', 1, 0);
  addChebyshev(ops, 'u', 2, 0);
  addChebyshev(ops, 'v', 2, -1);
  addChebyshev(ops, 'w', 2, 1);
  for (int scale : {1, 2})
    addPolynomial(
        ops, scale == 1 ? "hermite_polynomial_he" : "hermite_polynomial_h",
        [scale](const Val &x, const Val &n) { return pointwise(Hermite, {x, n, scale}); },
        [](DType type) { return type == DType::F64 ? 512.0 : 128.0; });
  addPolynomial(ops, "laguerre_polynomial_l",
                [](const Val &x, const Val &n) { return pointwise(Laguerre, {x, n}); });
  addPolynomial(ops, "legendre_polynomial_p",
                [](const Val &x, const Val &n) { return pointwise(Legendre, {x, n}); });
}

} // namespace

void addSpecialOps(OpTable &ops) {
  auto add = [&](const Signatures &signatures, Val (*function)(const Val &)) {
    ops.add(signatures, Promote::IntToFloat, [function](Val x) { return inDouble(function, x); });
  };
  add(unary("special_erfcx") + unary("prims.erfcx"), erfcx);
  add(unary("special_ndtr"), normalCdf);
  add(unary("special_log_ndtr"), logNormalCdf);
  add(unary("special_ndtri") + unary("prims.ndtri"), normalQuantile);
  addPolynomials(ops);
}

} // namespace fusec
