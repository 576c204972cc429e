// The short instruction sequences that relaxed and fast accuracy allow.
#pragma once

#include "../Builder.h"
#include "fusec/Support/ScalarOp.h"

namespace fusec::codegen {

/// For f32 operands. Null where nothing is cheaper than full accuracy.
Value *approximate(Builder &builder, ScalarOp op, Accuracy accuracy, ValueList operands);

} // namespace fusec::codegen
