// Scalar operations other than casts.
#pragma once

#include "Machine.h"

namespace fusec::codegen {

/// `type` is that of the last operand.
Value *compute(Machine &machine, ScalarOp op, Accuracy accuracy, DType type, ValueList operands);

} // namespace fusec::codegen
