// Comparisons, tests of elements, and bitwise and logical operations.
#include "Families.h"
#include "Overloads.h"
#include "Words.h"
#include "fusec/Ops/Maths.h"

namespace fusec {
namespace {

using BinaryFunction = Val (*)(const Val &, const Val &);
using NamedFunctions = std::initializer_list<std::pair<std::string, BinaryFunction>>;

void addComparisons(OpTable &ops) {
  for (const auto &[name, function] : NamedFunctions{{"eq", eq}, {"ne", ne}})
    ops.add(tensorOrScalar(name) + binary("prims." + name), Promote::Compare, function);
  for (const auto &[name, function] :
       NamedFunctions{{"lt", lt}, {"le", le}, {"gt", gt}, {"ge", ge}})
    ops.add(tensorOrScalar(name) + binary("prims." + name), Promote::Compare,
            [compare = function](Val a, Val b) { return compare(expectReal(a), b); });
}

Val signBit(const Val &x) {
  if (!isFloat(expectReal(x).type()) || x.type() == DType::F8E8M0)
    return lt(x, 0);
  // Converting a NaN may lose its sign.
  return lt(bitcast(x, signedWordOf(x.type())), 0);
}

void addTests(OpTable &ops) {
  ops.add(unaryWithPrim("isfinite"), Promote::Compare, isFinite);
  ops.add(unary("isinf"), Promote::Compare, isInfinite);
  ops.add(unary("isnan"), Promote::Compare, isNan);
  ops.add(unary("isposinf"), Promote::Compare, [](Val x) { return eq(expectReal(x), infinity); });
  ops.add(unary("isneginf"), Promote::Compare, [](Val x) { return eq(expectReal(x), -infinity); });
  ops.add(unary("isreal"), Promote::Compare, [](Val x) { return eq(imag(x), 0); });
  ops.add(unaryWithPrim("signbit"), Promote::Select, signBit);
}

void addBitwise(OpTable &ops) {
  ops.add(unaryWithPrim("bitwise_not"), Promote::Common, [](Val x) { return ~expectBits(x); });
  ops.add(unary("logical_not"), Promote::Compare, [](Val x) { return ~toBool(x); });
  for (const auto &[name, function] :
       NamedFunctions{{"and", (operator&)}, {"or", (operator|)}, {"xor", (operator^)}}) {
    ops.add(scalarOnEitherSide("bitwise_" + name) + binary("prims.bitwise_" + name),
            Promote::Common, [op = function](Val a, Val b) { return op(expectBits(a), b); });
    ops.add(binary("logical_" + name), Promote::Compare,
            [op = function](Val a, Val b) { return op(toBool(a), toBool(b)); });
  }
  ops.add(scalarOnEitherSide("bitwise_left_shift", "Tensor_Scalar") + binary("prims.shift_left"),
          Promote::Common, [](Val x, Val count) { return expectInteger(x) << count; });
  ops.add(scalarOnEitherSide("bitwise_right_shift", "Tensor_Scalar") +
              binary("prims.shift_right_arithmetic"),
          Promote::Common, [](Val x, Val count) { return expectInteger(x) >> count; });
  ops.add(binary("prims.shift_right_logical"), Promote::Common, [](Val x, Val count) {
    return pointwise(ScalarOp::ShrUnsigned, {expectInteger(x), count});
  });
}

} // namespace

void addLogicOps(OpTable &ops) {
  addComparisons(ops);
  addTests(ops);
  addBitwise(ops);
}

} // namespace fusec
