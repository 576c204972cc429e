// The functions of CUDA's library that C's lacks, in f64.
#pragma once

namespace fusec {

double inverseErf(double y);
/// `exp(x^2) * erfc(x)`
double scaledErfc(double x);
/// The inverse of the standard normal distribution function.
double normalQuantile(double p);
/// The modified Bessel function of the first kind, of order 0 or 1.
double besselI(int order, double x);

} // namespace fusec
