// Distances, similarities and the norms of matrices, all made of vector norms.
#include "../Refusals.h"
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <cmath>

namespace fusec {
namespace {

using Dims = std::vector<int64_t>;

/// In the opmath type.
Val norm(const Val &x, double order, const std::vector<int> &axes, bool keepDim = false) {
  return x.trace().call("linalg_vector_norm", {widen(x), order, axes, keepDim});
}

/// Between the vectors along the last axis.
Val distance(const Val &a, const Val &b, double p) {
  if (!(p >= 0))
    a.trace().fail("p", fmt::format("expected p to be at least 0, not {}", p));
  Val difference = expectFloat(a) - b;
  int last = difference.rank() - 1;
  if (p == infinity) // Unlike a norm, this takes empty vectors.
    return narrowTo(maximum(reduce(Combiner::Max, abs(difference), {last}), 0), a.type());
  return narrowTo(norm(difference, p, {last}), a.type());
}

Val crossDistances(Trace &trace, Val a, Val b, double p, std::optional<int64_t> mode) {
  if (mode && (*mode < 0 || *mode > 2))
    trace.fail("compute_mode", fmt::format("expected 0, 1 or 2, not {}", *mode));
  expect(a, a.rank() >= 2, "at least 2 axes");
  expect(b, b.rank() >= 2 && b.type() == a.type(), "at least 2 axes, and the dtype of x1");
  Shape shape = b.shape();
  shape.back() = a.size(-1);
  Val rows = unsqueeze(a, a.rank() - 1);
  return distance(rows, unsqueeze(withShape(b, shape), b.rank() - 2), p);
}

Val pairDistances(Trace &trace, Val x, double p) {
  expectRank(x, 2, 2);
  Val last = trace.scalar(x.size(0) - 1);
  Grid pair(trace, {floorDiv(x.size(0) * (x.size(0) - 1), 2)});
  // From the end, the rows of the triangle hold 1, 2, 3... pairs.
  Val fromEnd = pair.value(pair.shape()[0] - 1 - pair[0]);
  Val row = cast((sqrt(cast(8 * fromEnd + 1, DType::F64)) - 1) * 0.5, DType::I64);
  Val column = fromEnd - (row * (row + 1) >> 1);
  Val first = Selection::ofSlices(x, 0, last - row - 1, Bounds::Trusted).read(x);
  return distance(first, Selection::ofSlices(x, 0, last - column, Bounds::Trusted).read(x), p);
}

Val cosineSimilarity(Trace &trace, Val a, Val b, int64_t dim, double eps) {
  DType type = resultType({a, b});
  expect(a, isFloat(type), "a float dtype");
  if (!(eps >= 0))
    trace.fail("eps", fmt::format("expected eps to be at least 0, not {}", eps));
  Shape shape = broadcastShape({a, b});
  a = widen(expand(cast(a, type), shape));
  b = widen(expand(cast(b, type), shape));
  int axis = axisOf(a, dim);
  Val cosine = sum(a * b, {axis});
  for (const Val &x : {a, b})
    cosine = cosine / maximum(norm(x, 2, {axis}), eps);
  return narrowTo(cosine, type);
}

void addDistances(OpTable &ops) {
  constexpr auto none = Promote::None;
  ops.add("cdist(Tensor x1, Tensor x2, float p=2, int? compute_mode=None)", none, Autocast::Fp32,
          crossDistances);
  ops.add("_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode)", crossDistances);
  ops.add("pdist(Tensor self, float p=2)", none, Autocast::Fp32, pairDistances);
  ops.add("_pdist_forward(Tensor self, float p=2)", pairDistances);
  ops.add("cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08)", none,
          Autocast::Fp32, cosineSimilarity);
  ops.add("dist(Tensor self, Tensor other, Scalar p=2)", none, Autocast::Fp32,
          [](Val a, Val b, double p) {
            Val difference = expectNotBool(a) - expectNotBool(b);
            return narrowTo(norm(difference, p, {}), realType(resultType({a, b})));
          });
}

/// The axes of the rows and of the columns.
std::vector<int> matrixAxes(const Val &x, const Dims &dims) {
  expect(x, expectInexact(x).rank() >= 2, "at least 2 axes");
  if (dims.size() != 2)
    x.trace().fail("dim", "expected two axes");
  return axesOf(x, dims);
}

/// The largest or least sum of magnitudes, in a column for the orders ±1 and in a row for ±inf.
Val inducedNorm(Trace &trace, Val x, double order, Dims dims, bool keepDim,
                std::optional<DType> type) {
  std::vector<int> axes = matrixAxes(x, dims);
  if (std::abs(order) == 2)
    trace.fail("ord", fmt::format("this order {}", needsSolver));
  if (std::abs(order) != 1 && !std::isinf(order))
    trace.fail("ord", fmt::format("expected 1, -1, inf or -inf, not {}", order));
  Val sums =
      trace.call("linalg_vector_norm", {x, 1, axes[std::isinf(order)], true}, {{"dtype", type}});
  if (order < 0)
    return trace.call("amin", {sums, axes, keepDim});
  return narrowTo(maximum(reduce(Combiner::Max, sums, axes, keepDim), 0), sums.type());
}

Val namedNorm(Trace &trace, Val x, std::string order, Dims dims, bool keepDim,
              std::optional<DType> type) {
  std::vector<int> axes = matrixAxes(x, dims);
  if (order == "nuc")
    trace.fail("ord", fmt::format("this order {}", needsSolver));
  if (order != "fro")
    trace.fail("ord", fmt::format("expected 'fro' or a number, not '{}'", order));
  return trace.call("linalg_vector_norm", {x, 2, axes, keepDim}, {{"dtype", type}});
}

Val renorm(Trace &trace, Val x, double p, int64_t dim, double limit) {
  if (!(p > 0))
    trace.fail("p", fmt::format("expected p to be positive, not {}", p));
  if (!(limit >= 0))
    trace.fail("maxnorm", fmt::format("expected a norm of at least 0, not {}", limit));
  expect(x, x.rank() >= 2, "at least 2 axes");
  std::vector<int> axes = allAxes(x);
  std::erase(axes, axisOf(x, dim));
  Val length = norm(x, p, axes, true);
  Val factor = limit / (length + 1e-7);
  return laidOutLike(narrowTo(x * where(gt(length, limit), factor, 1), x.type()), x);
}

void addMatrixNorms(OpTable &ops) {
  constexpr auto none = Promote::None;
  const std::string rest = ", int[] dim=[-2, -1], bool keepdim=False, *, ScalarType? dtype=None)";
  ops.add("linalg_matrix_norm(Tensor self, Scalar ord" + rest, none, Autocast::Fp32SetOpt,
          inducedNorm);
  ops.add("linalg_matrix_norm.str_ord(Tensor self, str ord=\"fro\"" + rest, none,
          Autocast::Fp32SetOpt, namedNorm);
  ops.add("frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False)", none, Autocast::Fp32,
          [](Trace &trace, Val x, Dims dims, bool keepDim) {
            if (dims.size() > 2)
              trace.fail("dim", "expected at most two axes");
            return trace.call("linalg_vector_norm", {x, 2, dims, keepDim});
          });
  ops.add("renorm(Tensor self, Scalar p, int dim, Scalar maxnorm)", none, Autocast::Fp32, renorm)
      .inPlace();
}

} // namespace

void addDistanceOps(OpTable &ops) {
  addDistances(ops);
  addMatrixNorms(ops);
}

} // namespace fusec
