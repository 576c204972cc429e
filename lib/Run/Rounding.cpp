// What sets the wide and the perturbed runs apart from the eager one.
#include "Rounding.h"

#include "fusec/Graph/Product.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusec::reference {
namespace {

/// The units in the last place by which CUDA's version of a function may err.
int libraryError(ScalarOp op) {
  if (op <= ScalarOp::Sqrt)
    return 0;
  switch (op) {
  case ScalarOp::Tan:
  case ScalarOp::Pow:
  case ScalarOp::Erfc:
  case ScalarOp::Erfcx:
  case ScalarOp::Lgamma: return 4;
  case ScalarOp::NormalQuantile:
  case ScalarOp::BesselJ0:
  case ScalarOp::BesselJ1:
  case ScalarOp::BesselY0:
  case ScalarOp::BesselY1:
  case ScalarOp::BesselI0:
  case ScalarOp::BesselI1: return 8;
  default: return 2;
  }
}

/// The relative error that the operation may have at these operands, beyond its rounding.
double allowedError(ScalarOp op, bool isRelaxed, std::span<const Literal> operands) {
  const bool isSingle = operands[0].type == DType::F32;
  const double unit = isSingle ? 0x1p-23 : 0x1p-52;
  const double a = operands.front().toFloat(), b = operands.back().toFloat();
  // A product that fuses into an addition does not round, which matters only if it is inexact.
  if (op == ScalarOp::Mul)
    return std::fma(a, b, isSingle ? -static_cast<float>(a * b) : -(a * b)) != 0 ? unit : 0;
  if (!isRelaxed || !isSingle || (op < ScalarOp::Reciprocal && op != ScalarOp::Div))
    return libraryError(op) * unit;
  bool isExponential = op == ScalarOp::Exp || op == ScalarOp::Exp2 || op == ScalarOp::Sigmoid;
  return isExponential ? 0x1p-22 * (2 + std::min(std::fabs(a), 128.0)) : 0x1p-20;
}

} // namespace

Literal Rounding::hold(Literal value) const { return convert(value, held(value.type)); }

Literal Rounding::apply(prim::Pointwise operation, DType from, DType to,
                        std::span<Literal> operands) {
  if (isWide())
    return applyWide(operation.op, from, to, operands);
  Literal result = evaluate(operation.op, to, operands);
  return isPerturbed() && isFloat(to) && !isCast(operation.op)
             ? perturb(operation, operands, result)
             : result;
}

Literal Rounding::applyWide(ScalarOp op, DType from, DType to, std::span<Literal> operands) const {
  const bool widens = isFloat(from) && isFloat(to) && (from == to || byteSize(from) < byteSize(to));
  if (op == ScalarOp::Narrow || (op == ScalarOp::Convert && widens))
    return operands[0];
  // These mean nothing apart from their own type's bits.
  if (op == ScalarOp::Bitcast || op == ScalarOp::NextAfter) {
    for (Literal &operand : operands)
      operand = convert(operand, from);
    return hold(evaluate(op, to, operands));
  }
  return hold(evaluate(op, op == ScalarOp::Convert ? to : held(to), operands));
}

Literal Rounding::perturb(prim::Pointwise operation, std::span<const Literal> operands,
                          Literal result) {
  bool isRelaxed = arithmetic.options.fastMath || operation.accuracy != Accuracy::Full;
  double bound = allowedError(operation.op, isRelaxed, operands);
  double value = result.toFloat();
  if (bound == 0 || !std::isfinite(value))
    return result;
  double error = std::uniform_real_distribution<double>(-bound, bound)(random);
  return Literal::ofFloat(result.type, std::fma(value, error, value));
}

bool Rounding::roundsFactors(const Graph &graph, const Node &node) const {
  if (!isPerturbed() || !arithmetic.options.tf32)
    return false;
  const std::optional<GraphProduct> product = findProduct(graph, node, arithmetic.options);
  return product && product->factorType == DType::F32;
}

Tensor Rounding::withRoundedFactors(Tensor terms) {
  constexpr double bound = 0x1p-10; // Half a unit for each factor.
  std::uniform_real_distribution<double> error(-bound, bound);
  for (int64_t i = 0, count = terms.count(); i < count; ++i)
    terms.set(i, Literal::ofFloat(terms.type, terms.get(i).toFloat() * (1 + error(random))));
  return terms;
}

std::vector<int64_t> Rounding::order(int64_t count) {
  std::vector<int64_t> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  if (isPerturbed())
    std::shuffle(positions.begin(), positions.end(), random);
  return positions;
}

int64_t Rounding::runLength(int64_t usual, int64_t spread) {
  return usual + (isPerturbed() ? std::uniform_int_distribution<int64_t>(0, spread)(random) : 0);
}

} // namespace fusec::reference
