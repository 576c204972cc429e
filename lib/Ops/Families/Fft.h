// The fast Fourier transform, for lengths that are known at compile time.
#pragma once

#include "fusec/Ops/Trace.h"

namespace fusec {

/// A discrete Fourier transform along one axis.
struct Dft {
  int64_t length;
  bool isInverse = false; ///< Whether the exponent is positive.
  double scale = 1;
  int64_t kept = length; ///< How many of the results are wanted, from the first on.
  bool keepsRealPart = false;
};

/// `x` is f32, f64 or complex, and has `dft.length` elements along `axis`.
Val fft(const Val &x, int axis, const Dft &dft);

} // namespace fusec
