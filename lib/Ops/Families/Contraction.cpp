// Products of matrices, vectors and tensors.
#include "Families.h"
#include "Product.h"

#include <algorithm>

namespace fusec {
namespace {

Val productOfRanks(const Val &a, int rankOfA, const Val &b, int rankOfB) {
  expectRank(a, rankOfA, rankOfA);
  expectRank(b, rankOfB, rankOfB);
  if (rankOfA == 3)
    expectAxis(b, 0, a.size(0));
  return matmul(a, b);
}

/// The dtype of a product of `x`, which the `.dtype` overloads may widen.
DType productType(const Val &x, std::optional<DType> asked) {
  if (asked && asked != x.type() && asked != opmathType(x.type()))
    x.trace().fail("out_dtype", "expected the operands' dtype, or f32 for f16 and bf16");
  return asked.value_or(x.type());
}

/// `beta * x + alpha * total`. A factor of 0 drops its term, NaNs and all.
Val accumulate(const Val &x, const Val &total, const Val &beta, const Val &alpha, DType type) {
  Val start = widen(expand(x, total.shape()));
  auto term = [](const Val &value, const Val &factor) {
    Val product = scaled(value, factor);
    return factor.constant().value_or(0) != 0
               ? product
               : where(eq(factor, 0), cast(0, product.type()), product);
  };
  Val result = term(total, alpha);
  return narrowTo(beta.constant() == 0 ? result : result + term(start, beta), type);
}

/// Multiplies matrices in the order that takes the fewest operations at the hints.
Val multiplyChain(const Vals &matrices) {
  struct Span {
    double cost = 0;
    size_t split = 0;
  };
  size_t count = matrices.size();
  auto edge = [&](size_t k) {
    return double(atHints(k < count ? matrices[k].size(0) : matrices.back().size(1)));
  };
  std::vector best(count, std::vector<Span>(count));
  for (size_t length = 1; length < count; ++length) {
    for (size_t first = 0, last = length; last < count; ++first, ++last) {
      for (size_t split = first; split < last; ++split) {
        double cost = best[first][split].cost + best[split + 1][last].cost +
                      edge(first) * edge(split + 1) * edge(last + 1);
        if (split == first || cost <= best[first][last].cost)
          best[first][last] = {cost, split};
      }
    }
  }
  auto multiply = [&](auto &self, size_t first, size_t last) -> Val {
    if (first == last)
      return matrices[first];
    Val left = self(self, first, best[first][last].split);
    return narrowTo(matmul(left, self(self, best[first][last].split + 1, last)), left.type());
  };
  return multiply(multiply, 0, count - 1);
}

Val chainMatmul(Trace &trace, Vals matrices) {
  if (matrices.empty())
    trace.fail("matrices", "expected at least one matrix");
  for (const Val &matrix : matrices)
    expectRank(matrix, 2, 2);
  return multiplyChain(matrices);
}

Val multiDot(Trace &trace, Vals tensors) {
  if (tensors.size() < 2)
    trace.fail("tensors", "expected at least two tensors");
  bool isRow = tensors.front().rank() == 1, isColumn = tensors.back().rank() == 1;
  if (isRow)
    tensors.front() = unsqueeze(tensors.front(), 0);
  if (isColumn)
    tensors.back() = unsqueeze(tensors.back(), 1);
  Val result = chainMatmul(trace, tensors);
  result = isColumn ? selectAt(result, 1, 0) : result;
  return isRow ? selectAt(result, 0, 0) : result;
}

Val tensordot(Val a, Val b, std::vector<int64_t> dimsOfA, std::vector<int64_t> dimsOfB) {
  if (dimsOfA.size() != dimsOfB.size())
    a.trace().fail("dims_other", "expected as many axes as in 'dims_self'");
  for (const Val &x : {a, b})
    expect(expectNotBool(x), dimsOfA.empty() || x.rank() > 0, "a rank of at least 1");
  std::vector<int> axesOfA = axesOf(a, dimsOfA, "dims_self");
  std::vector<int> axesOfB = axesOf(b, dimsOfB, "dims_other");
  Labels first = labelRange(0, a.rank()), second = labelRange(a.rank(), b.rank());
  for (size_t k = 0; k < axesOfA.size(); ++k)
    second[axesOfB[k]] = axesOfA[k];
  Labels kept = chain({first, second});
  std::erase_if(kept, [&](int label) { return std::ranges::count(axesOfA, label) > 0; });
  return contract({a, first}, {b, second}, kept, a.type());
}

Val bilinear(Val x, Val y, Val weight, std::optional<Val> bias) {
  expectRank(weight, 3, 3);
  expect(x, x.rank() > 0, "a rank of at least 1");
  expectAxis(x, -1, weight.size(1));
  Shape leading(x.shape().begin(), x.shape().end() - 1);
  y = withShape(expectTypeOf(x, y), chain({leading, {weight.size(2)}}));
  constexpr int out = -1, left = -2, right = -3;
  Labels batch = labelRange(0, x.rank() - 1), halfway = chain({batch, {out, right}});
  Val half = contract({x, chain({batch, {left}})}, {weight, {out, left, right}}, halfway);
  Val total = contract({half, halfway}, {widen(y), chain({batch, {right}})}, chain({batch, {out}}));
  if (bias)
    total = total + withShape(expectTypeOf(x, *bias), {weight.size(0)});
  return narrowTo(total, x.type());
}

Val cross(Val a, Val b, int64_t dim) {
  expectRank(expectTypeOf(expectNotBool(a), b), a.rank(), a.rank());
  expect(a, a.rank() > 0, "a rank of at least 1");
  int axis = axisOf(a, dim);
  expectAxis(a, axis, 3);
  expectAxis(b, axis, 3);
  auto rolled = [axis](const Val &x, int shift) {
    Grid i(x.trace(), x.shape());
    Coordinates source = i.coordinates();
    source[axis] = mod(source[axis] + shift, 3);
    return i.read(x, source);
  };
  Vals parts{rolled(a, 1), rolled(b, 2), rolled(a, 2), rolled(b, 1)};
  Val forward = parts[0] * parts[1];
  return narrowTo(forward - parts[2] * parts[3], a.type());
}

void addPlainProducts(OpTable &ops) {
  ops.add("matmul(Tensor self, Tensor other)", Promote::None, Autocast::Lower,
          [](Val a, Val b) { return narrowTo(matmul(a, b), a.type()); });
  ops.add("linear(Tensor input, Tensor weight, Tensor? bias=None)", Promote::None, Autocast::Lower,
          [](Val x, Val weight, std::optional<Val> bias) {
            return narrowTo(linear(x, weight, bias), x.type());
          });
  for (auto [name, rank] : {std::pair("mm", 2), std::pair("bmm", 3)}) {
    ops.add(fmt::format("{}(Tensor self, Tensor mat2)", name), Promote::None, Autocast::Lower,
            [n = rank](Val a, Val b) { return narrowTo(productOfRanks(a, n, b, n), a.type()); });
    ops.add(fmt::format("{}.dtype(Tensor self, Tensor mat2, ScalarType out_dtype)", name),
            [n = rank](Val a, Val b, DType type) {
              return narrowTo(productOfRanks(a, n, b, n), productType(a, type));
            });
  }
  ops.add("mv(Tensor self, Tensor vec)", Promote::None, Autocast::Lower,
          [](Val a, Val b) { return narrowTo(productOfRanks(a, 2, b, 1), a.type()); });
  ops.add("dot(Tensor self, Tensor tensor)", Promote::None, Autocast::Promote,
          [](Val a, Val b) { return narrowTo(productOfRanks(a, 1, b, 1), a.type()); });
  ops.add("vdot(Tensor self, Tensor other)", Promote::None, Autocast::Promote,
          [](Val a, Val b) { return narrowTo(productOfRanks(conj(a), 1, b, 1), a.type()); });
  ops.add("linalg_vecdot(Tensor x, Tensor y, *, int dim=-1)", Promote::None, Autocast::Lower,
          [](Val x, Val y, int64_t dim) {
            Val terms = conj(expectInexact(x)) * expectTypeOf(x, y);
            return narrowTo(sum(terms, {axisOf(terms, dim)}), x.type());
          });
  ops.add("chain_matmul(Tensor[] matrices)", Promote::None, Autocast::Lower, chainMatmul);
  ops.add("linalg_multi_dot(Tensor[] tensors)", Promote::None, Autocast::Lower, multiDot);
  ops.add("tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other)", Promote::None,
          Autocast::Promote, tensordot);
  ops.add("bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None)", Promote::None,
          Autocast::Promote, bilinear);
  ops.add("linalg_cross(Tensor self, Tensor other, *, int dim=-1)", cross);
  ops.add("cross(Tensor self, Tensor other, int? dim=None)", Promote::None, Autocast::Promote,
          [](Val a, Val b, std::optional<int64_t> dim) {
            int64_t first = std::ranges::find(a.shape(), Expr(3)) - a.shape().begin();
            expect(a, dim || first < a.rank(), "an axis of 3");
            return cross(a, b, dim.value_or(first));
          });
}

void addAccumulatingProducts(OpTable &ops) {
  struct Form {
    const char *name, *operands;
    int firstRank, secondRank;
  };
  constexpr const char *factors = "*, Scalar beta=1, Scalar alpha=1";
  for (Form form : {Form{"addmm", "Tensor mat1, Tensor mat2", 2, 2},
                    Form{"addmv", "Tensor mat, Tensor vec", 2, 1},
                    Form{"baddbmm", "Tensor batch1, Tensor batch2", 3, 3}}) {
    auto body = [form](Val x, Val a, Val b, DType type, Val beta, Val alpha) {
      if (x.type() != type)
        expectTypeOf(a, x);
      Val total = productOfRanks(a, form.firstRank, b, form.secondRank);
      return accumulate(x, total, beta, alpha, productType(a, type));
    };
    ops.add(fmt::format("{}(Tensor self, {}, {})", form.name, form.operands, factors),
            Promote::None, Autocast::Lower,
            [body](Val x, Val a, Val b, Val beta, Val alpha) {
              return body(x, a, b, a.type(), beta, alpha);
            })
        .inPlace();
    if (form.secondRank > 1)
      ops.add(fmt::format("{}.dtype(Tensor self, {}, ScalarType out_dtype, {})", form.name,
                          form.operands, factors),
              body);
  }
  ops.add(fmt::format("addbmm(Tensor self, Tensor batch1, Tensor batch2, {})", factors),
          Promote::None, Autocast::Lower,
          [](Val x, Val a, Val b, Val beta, Val alpha) {
            expectRank(expectNotBool(a), 3, 3);
            expectRank(b, 3, 3);
            expectAxis(b, 0, a.size(0));
            expectAxis(b, 1, a.size(2));
            Val total = contract({a, {0, 1, 2}}, {b, {0, 2, 3}}, {1, 3});
            return accumulate(expectTypeOf(a, x), total, beta, alpha, a.type());
          })
      .inPlace();
  ops.add(fmt::format("addr(Tensor self, Tensor vec1, Tensor vec2, {})", factors), Promote::None,
          Autocast::Lower,
          [](Val x, Val a, Val b, Val beta, Val alpha) {
            expectRank(a, 1, 1);
            expectRank(b, 1, 1);
            DType type = resultType({x, a, b});
            Val column = unsqueeze(cast(a, type), 1);
            Val outer = scaled(column * cast(b, type), alpha);
            return accumulate(cast(x, type), outer, beta, 1, type);
          })
      .inPlace();
}

} // namespace

void addContractionOps(OpTable &ops) {
  addPlainProducts(ops);
  addAccumulatingProducts(ops);
}

} // namespace fusec
