// Matrix products.
#include "Patterns.h"
#include "Shared.h"

namespace fusec::onnx {
namespace {

Var scaled(const Var &x, double factor) { return factor == 1 ? x : integersAsF64(x) * factor; }

Var transposedIf(bool transposes, const Var &x) {
  return transposes && x.rank() > 1 ? x.transpose(-2, -1) : x;
}

Var gemm(Site &node) {
  const Var a = transposedIf(node.flag("transA"), node[0]);
  const Var weight = transposedIf(!node.flag("transB"), node[1]);
  const double alpha = node.real("alpha", 1), beta = node.real("beta", 1);
  const Var given = node.optional(2), bias = beta == 0 ? Var() : given;
  if (alpha == 1 && (!bias || (beta == 1 && bias.shape() == Shape{weight.size(0)})))
    return call("linear", {a, weight, bias});
  const Var product = scaled(call("linear", {a, weight}), alpha);
  return (bias ? product + scaled(bias, beta) : product).to(a.type());
}

Var fusedMatMul(Site &node) {
  node.expectDefault("transBatchA", 0);
  node.expectDefault("transBatchB", 0);
  const Var product = call("matmul", {transposedIf(node.flag("transA"), node[0]),
                                      transposedIf(node.flag("transB"), node[1])});
  return scaled(product, node.real("alpha", 1));
}

/// Each row times the matrix of each group that it selects.
Var groupedMatMul(Site &node) {
  const Var groups = node[2], bias = node.optional(3);
  const Var matrices = gatherAlong(transposedIf(node.flag("transB"), node[1]), 0, groups);
  const Var product = call("matmul", {node[0].unsqueeze(1).unsqueeze(1), matrices}).select(2, 0);
  return bias ? product + gatherAlong(bias, 0, groups) : product;
}

} // namespace

void addProducts(Records &ops) {
  ops.add("MatMul",
          [](Site &node) { return recognizeAttention(call("matmul", {node[0], node[1]})); });
  ops.add("Gemm", gemm);
  ops.add("Einsum", [](Site &node) {
    return call("einsum", {node.text("equation"), node.allInputs()}).to(node[0].type());
  });
  ops.add("GroupedMatMul", groupedMatMul);
  ops.add("com.microsoft.FusedMatMul", fusedMatMul);
}

} // namespace fusec::onnx
