// Once 1 is added to erf, only its absolute error counts, so one fit does where erf needs two.
#include "NormalCdf.h"

#include "Rebuilder.h"

#include <array>

namespace fusec {
namespace {

using enum ScalarOp;

/// log2(erfc(x) / 2), highest power first. Its power of two is good to an absolute 2^-22, and also
/// to a relative 2^-11 plus 2^-27, which is what f16 can tell of the tail.
constexpr std::array logTail{0.00020196397, -0.0039253747, 0.031297352, -0.14996313,
                             -0.9180947,    -1.6279308,    -1.0};
/// The tail is 0 from here on, though the polynomial turns up again.
constexpr double tailEnd = 12;

/// The other operand of `node`, if it applies `op` to one half and to that.
Value besideHalf(const Rebuilder &graph, const Node &node, ScalarOp op) {
  const auto *pointwise = node.as<prim::Pointwise>();
  for (size_t side = 0; pointwise && pointwise->op == op && side < 2; ++side)
    if (graph.known(node.operands[side]) == Literal::ofFloat(DType::F32, 0.5))
      return node.operands[1 - side];
  return {};
}

} // namespace

void shortenNormalCdfs(Graph &graph) {
  Rebuilder::rebuild(graph, [](Rebuilder &rebuilt, int, Node node) {
    const Value halved = besideHalf(rebuilt, node, Add);
    const Value inner = halved ? besideHalf(rebuilt, rebuilt[halved], Mul) : Value();
    const Node *erf = inner ? rebuilt.match(inner, Erf) : nullptr;
    if (!erf || erf->as<prim::Pointwise>()->accuracy == Accuracy::Full)
      return rebuilt.add(std::move(node));

    const Value x = erf->operands[0];
    auto number = [&](double value) {
      return rebuilt.constant(Literal::ofFloat(DType::F32, value), node.origin);
    };
    auto apply = [&](ScalarOp op, std::vector<Value> operands) {
      return rebuilt.add({prim::Pointwise{op, op == Exp2 ? Accuracy::Fast : Accuracy::Full},
                          std::move(operands),
                          node.shape,
                          {isComparison(op) ? DType::Bool : DType::F32},
                          node.origin});
    };
    const Value magnitude = apply(Min, {apply(Abs, {x}), number(tailEnd)});
    Value sum = number(logTail[0]);
    for (double coefficient : std::span(logTail).subspan(1))
      sum = apply(Fma, {sum, magnitude, number(coefficient)});
    const Value tail = apply(Exp2, {sum});
    return apply(Select, {apply(Lt, {x, number(0)}), tail, apply(Sub, {number(1), tail})});
  });
}

} // namespace fusec
