// Roots and transcendentals of complex numbers.
#pragma once

#include "fusec/Ops/Val.h"

namespace fusec {

Val complexElementary(ScalarOp op, const Val &z);
/// The result has the type of `base`.
Val complexPow(const Val &base, const Val &exponent);

} // namespace fusec
