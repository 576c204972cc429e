// Series and integrals in f64.
#include "Series.h"

namespace fusec {

Val polynomial(const Val &x, const std::vector<double> &c) {
  Val total = c.back();
  for (auto next = c.rbegin() + 1; next != c.rend(); ++next)
    total = fma(total, x, *next);
  return total;
}

std::vector<double> coefficients(int count, const std::function<double(double)> &ratio) {
  std::vector<double> c{1};
  for (int k = 1; k < count; ++k)
    c.push_back(c.back() * ratio(k));
  return c;
}

Val sumOfTerms(Trace &trace, int count, const std::function<Val(const Val &)> &term) {
  Val terms = term(cast(iota(trace, {count}, 0), DType::F64));
  return sum(terms, {terms.rank() - 1});
}

Val integral(Trace &trace, const std::function<Val(const Val &)> &integrand) {
  // With t = exp(v - exp(-v)), the trapezoidal rule in v converges exponentially.
  constexpr double step = 0.125, first = -3.875;
  return step * sumOfTerms(trace, 68, [&](const Val &k) {
           Val v = k * step + first;
           Val bend = exp(-v);
           Val t = exp(v - bend);
           Val slope = t * (1 + bend);
           return integrand(t) * slope;
         });
}

} // namespace fusec
