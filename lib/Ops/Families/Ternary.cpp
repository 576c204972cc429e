// Elementwise ops of three operands, and those that choose between values.
#include "Families.h"
#include "fusec/Ops/Maths.h"

#include <algorithm>

namespace fusec {
namespace {

/// Only a 0-d weight may have another dtype.
void expectOneType(const Vals &operands) {
  for (size_t i = 1; i < operands.size(); ++i)
    expect(operands[i],
           operands[i].type() == operands[0].type() || (i == 2 && operands[i].rank() == 0),
           "the dtype of self");
}

void addArithmetic(OpTable &ops) {
  ops.add("addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)",
          Promote::Common, Autocast::Promote,
          [](Val x, Val a, Val b, Val value) { return expectNotBool(x) + scaled(a * b, value); });
  ops.add("addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)",
          Promote::Common, Autocast::Promote,
          [](Val x, Val a, Val b, Val value) { return x + scaled(expectInexact(a) / b, value); });
  ops.add({"fma(Tensor a, Tensor b, Tensor c)", "prims.fma(Tensor a, Tensor b, Tensor c)"},
          Promote::Common,
          [](Val a, Val b, Val c) { return isFloat(a.type()) ? fma(a, b, c) : a * b + c; });

  ops.add({"lerp.Scalar(Tensor self, Tensor end, Scalar weight)",
           "lerp.Tensor(Tensor self, Tensor end, Tensor weight)"},
          Promote::Common,
          [](Val start, Val end, Val weight) {
            if (!isComplex(expectInexact(start).type()))
              expectReal(weight);
            // Going from the nearer end makes the weights 0 and 1 exact.
            weight = cast(weight, start.type());
            Val isNearStart = lt(abs(weight), 0.5);
            return where(isNearStart, start, end) +
                   where(isNearStart, weight, weight - 1) * (end - start);
          })
      .checking(expectOneType);

  ops.add({"clamp(Tensor self, Scalar? min=None, Scalar? max=None)",
           "clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None)"},
          Promote::Common,
          [](Trace &trace, Val x, std::optional<Val> low, std::optional<Val> high) {
            if (!low && !high)
              trace.fail("min", "expected at least one of min and max");
            if (low && high)
              expectNotBool(x);
            expectReal(x);
            if (low)
              x = maximum(x, *low);
            return high ? minimum(x, *high) : x;
          })
      .promoting({"self", "min", "max"});
}

void addChoices(OpTable &ops) {
  auto choose = [](Val condition, Val a, Val b) {
    DType type = condition.type();
    expect(condition, type == DType::Bool || type == DType::U8, "a bool tensor");
    return where(toBool(condition), a, b);
  };
  ops.add({"where.self(Tensor condition, Tensor self, Tensor other)",
           "where.ScalarOther(Tensor condition, Tensor self, Scalar other)",
           "where.ScalarSelf(Tensor condition, Scalar self, Tensor other)",
           "where.Scalar(Tensor condition, Scalar self, Scalar other)"},
          Promote::Select, choose)
      .promoting({"self", "other"});
  ops.add("prims.where(Tensor pred, Tensor a, Tensor b)", Promote::Select, choose)
      .promoting({"a", "b"});

  ops.add({"masked_fill.Scalar(Tensor self, Tensor mask, Scalar value)",
           "masked_fill.Tensor(Tensor self, Tensor mask, Tensor value)"},
          Promote::Select,
          [](Val x, Val mask, Val value) {
            expectBool(mask);
            expectRank(value, 0, 0);
            if (!isComplex(x.type()))
              expectReal(value);
            return where(mask, cast(value, x.type()), x);
          })
      .promoting({"self"});

  for (bool isUpper : {false, true})
    ops.add(fmt::format("tri{}(Tensor self, SymInt diagonal=0)", isUpper ? 'u' : 'l'),
            [isUpper](Val x, Expr diagonal) {
              expect(x, x.rank() >= 2, "at least 2 axes");
              // Beyond any tensor, a diagonal means the same and could only overflow.
              constexpr int64_t farthest = int64_t{1} << 48;
              if (diagonal.isConstant())
                diagonal = std::clamp(diagonal.constantTerm(), -farthest, farthest);
              Grid i(x.trace(), x.shape());
              Expr offset = i[-1] - i[-2];
              return where(i.holds(isUpper ? ge(offset, diagonal) : le(offset, diagonal)), x,
                           false);
            })
        .inPlace();
}

} // namespace

void addTernaryOps(OpTable &ops) {
  addArithmetic(ops);
  addChoices(ops);
}

} // namespace fusec
