// Series and integrals in f64, from which the special functions are made.
#pragma once

#include "fusec/Ops/Maths.h"
#include "fusec/Ops/Tensors.h"

#include <functional>

namespace fusec {

/// `function` of a real value, computed in f64 and rounded once.
template <typename F> Val inDouble(F function, const Val &x) {
  return cast(function(cast(expectReal(x), DType::F64)), x.type());
}
template <typename F> Val inDouble(F function, const Val &x, const Val &y) {
  Val first = cast(expectReal(x), DType::F64);
  return cast(function(first, cast(y, DType::F64)), x.type());
}

/// `c[0] + c[1] x + c[2] x^2 + ...`
Val polynomial(const Val &x, const std::vector<double> &c);
/// The first `count` coefficients of the series that starts at 1, and in which coefficient `k` is
/// the one before it times `ratio(k)`.
std::vector<double> coefficients(int count, const std::function<double(double k)> &ratio);

/// `x` with a last axis of 1, across which the terms of a sum or an integral run.
inline Val acrossTerms(const Val &x) { return unsqueeze(x, x.rank()); }
/// The sum of `term(k)` for `k` from 0 to below `count`.
Val sumOfTerms(Trace &trace, int count, const std::function<Val(const Val &k)> &term);
/// The integral over all positive `t`, of a smooth function that decays at least as `exp(-t / 2)`.
/// It may have a weak pole at 0.
Val integral(Trace &trace, const std::function<Val(const Val &t)> &integrand);

} // namespace fusec
