// Reductions.
#include "Families.h"
#include "fusec/Ops/Maths.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

using Dims = std::optional<std::vector<int64_t>>;
using OptionalType = std::optional<DType>;

/// What a reduction runs over.
struct Over {
  /// No dims, like None, mean all.
  Over(const Val &x, const Dims &dims, bool keepDim = false)
      : axes(dims && !dims->empty() ? axesOf(x, *dims) : allAxes(x)), keepDim(keepDim) {
    if (x.rank() == 0)
      axes.clear();
  }
  Over(const Val &x, std::optional<int64_t> dim, bool keepDim)
      : Over(x, dim ? Dims(std::vector{*dim}) : Dims(), keepDim) {}
  explicit Over(const Val &x) : Over(x, Dims()) {}

  Val reduce(Combiner combiner, const Val &x) const {
    return fusec::reduce(combiner, x, axes, keepDim);
  }
  /// A result whose reduced axes were kept, in the shape that was asked for.
  Val finish(const Val &kept) const {
    Shape shape;
    for (int axis : allAxes(kept))
      if (keepDim || std::ranges::find(axes, axis) == axes.end())
        shape.push_back(kept.size(axis));
    return reshape(kept, shape);
  }
  void expectElements(const Val &x) const {
    for (int axis : axes)
      expect(x, gt(x.size(axis), 0),
             fmt::format("elements along axis {}, since the reduction has no identity", axis));
  }

  std::vector<int> axes;
  bool keepDim;
};

/// A sum or a product.
Val accumulate(Combiner combiner, const Val &x, const Over &over, OptionalType dtype) {
  DType type = dtype.value_or(isInexact(x.type()) ? x.type() : DType::I64);
  return narrowTo(over.reduce(combiner, cast(x, type)), type);
}

Val average(const Val &x, const Over &over, OptionalType dtype) {
  if (dtype && !isInexact(*dtype))
    x.trace().fail("dtype", "expected a float or complex dtype");
  DType type = dtype ? *dtype : expectInexact(x).type();
  return narrowTo(mean(cast(x, type), over.axes, over.keepDim), type);
}

Val logSumExp(const Val &input, const Over &over) {
  DType type = isInexact(input.type()) ? input.type() : input.trace().defaultType;
  Val x = widen(cast(input, type));
  Val top = reduce(Combiner::Max, real(x), over.axes, true);
  Val total = sum(exp(x - top), over.axes, true);
  return narrowTo(over.finish(where(isInfinite(top), top, log(total) + top)), type);
}

void addSums(OpTable &ops) {
  using enum Combiner;
  constexpr auto none = Promote::None;
  ops.add("sum(Tensor self, *, ScalarType? dtype=None)", none, Autocast::Fp32SetOpt,
          [](Val x, OptionalType dtype) { return accumulate(Sum, x, Over(x), dtype); });
  ops.add("sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, "
          "ScalarType? dtype=None)",
          none, Autocast::Fp32SetOpt, [](Val x, Dims dims, bool keepDim, OptionalType dtype) {
            return accumulate(Sum, x, Over(x, dims, keepDim), dtype);
          });
  ops.add("prod(Tensor self, *, ScalarType? dtype=None)", none, Autocast::Fp32SetOpt,
          [](Val x, OptionalType dtype) { return accumulate(Product, x, Over(x), dtype); });
  ops.add("prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None)", none,
          Autocast::Fp32SetOpt, [](Val x, int64_t dim, bool keepDim, OptionalType dtype) {
            return accumulate(Product, x, Over(x, dim, keepDim), dtype);
          });
  ops.add("mean(Tensor self, *, ScalarType? dtype=None)",
          [](Val x, OptionalType dtype) { return average(x, Over(x), dtype); });
  ops.add("mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None)",
          [](Val x, Dims dims, bool keepDim, OptionalType dtype) {
            return average(x, Over(x, dims, keepDim), dtype);
          });
  ops.add("logsumexp(Tensor self, int[1] dim, bool keepdim=False)", none, Autocast::Fp32,
          [](Val x, Dims dims, bool keepDim) { return logSumExp(x, Over(x, dims, keepDim)); });
  ops.add("count_nonzero(Tensor self, int? dim=None)", [](Val x, std::optional<int64_t> dim) {
    return accumulate(Sum, toBool(x), Over(x, dim, false), {});
  });
  ops.add("count_nonzero.dim_IntList(Tensor self, int[] dim)",
          [](Val x, Dims dims) { return accumulate(Sum, toBool(x), Over(x, dims), {}); });
}

void addQuantifier(OpTable &ops, const std::string &name, Combiner combiner) {
  auto quantify = [combiner](const Val &x, const Over &over) {
    return cast(over.reduce(combiner, toBool(x)), x.type() == DType::U8 ? DType::U8 : DType::Bool);
  };
  ops.add(name + "(Tensor self)", [=](Val x) { return quantify(x, Over(x)); });
  ops.add(name + ".dim(Tensor self, int dim, bool keepdim=False)",
          [=](Val x, int64_t dim, bool keepDim) { return quantify(x, Over(x, dim, keepDim)); });
  ops.add(name + ".dims(Tensor self, int[]? dim=None, bool keepdim=False)",
          [=](Val x, Dims dims, bool keepDim) {
            Over over(x, dims, keepDim);
            if (dims && dims->empty())
              over.axes.clear();
            return quantify(x, over);
          });
}

Val extreme(Combiner combiner, const Val &x, const Over &over) {
  over.expectElements(expectReal(x));
  return narrowTo(over.reduce(combiner, x), x.type());
}

/// The extreme value, and its row-major position among the reduced axes.
Vals locateExtreme(Combiner combiner, const Val &x, const Over &over) {
  over.expectElements(expectReal(x));
  Grid i(x.trace(), x.shape());
  Expr position = 0;
  for (int axis : over.axes)
    position = position * x.size(axis) + i[axis];
  bool isShort = reducedCount(x, over.axes).range().max <= std::numeric_limits<int32_t>::max();
  Val positions = i.value(position, isShort ? DType::I32 : DType::I64);
  Vals best = reduce(combiner, Vals{x, positions}, over.axes, over.keepDim);
  return {narrowTo(best[0], x.type()), cast(best[1], DType::I64)};
}

void addExtreme(OpTable &ops, const std::string &name, Combiner plain, Combiner locating) {
  ops.add(name + "(Tensor self)", [plain](Val x) { return extreme(plain, x, Over(x)); });
  ops.add(name +
              ".dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
          [locating](Val x, int64_t dim, bool keepDim) {
            return locateExtreme(locating, x, Over(x, dim, keepDim));
          });
  ops.add("a" + name + "(Tensor self, int[1] dim=[], bool keepdim=False)",
          [plain](Val x, Dims dims, bool keepDim) {
            return extreme(plain, x, Over(x, dims, keepDim));
          });
  ops.add("arg" + name + "(Tensor self, int? dim=None, bool keepdim=False)",
          [locating](Val x, std::optional<int64_t> dim, bool keepDim) {
            return locateExtreme(locating, expectNotBool(x), Over(x, dim, keepDim))[1];
          });
  ops.add("prims.a" + name + "(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None)",
          [plain](Val x, Dims dims, OptionalType dtype) {
            return cast(extreme(plain, x, Over(x, dims)), dtype.value_or(x.type()));
          });
}

enum class Spread : uint8_t { Variance, Deviation, VarianceAndMean };

Results spread(Spread kind, const Val &x, const Over &over, const Val &correction) {
  Centered centered(widen(expectInexact(x)), over.axes);
  Val count = x.trace().scalar(reducedCount(x, over.axes));
  Val variance = over.finish(centered.sumOfSquares / maximum(count - expectReal(correction), 0));
  Val result = narrowTo(kind == Spread::Deviation ? sqrt(variance) : variance, realType(x.type()));
  if (kind != Spread::VarianceAndMean)
    return result;
  return Vals{result, narrowTo(over.finish(centered.mean), x.type())};
}

void addSpread(OpTable &ops, const std::string &name, Spread kind) {
  std::string results = kind == Spread::VarianceAndMean ? " -> (Tensor, Tensor)" : "";
  ops.add(name + "(Tensor self, bool unbiased=True)" + results,
          [kind](Val x, bool isUnbiased) { return spread(kind, x, Over(x), int(isUnbiased)); });
  ops.add(name + ".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)" + results,
          [kind](Val x, Dims dims, bool isUnbiased, bool keepDim) {
            return spread(kind, x, Over(x, dims, keepDim), int(isUnbiased));
          });
  ops.add(name +
              ".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, "
              "bool keepdim=False)" +
              results,
          [kind](Val x, Dims dims, std::optional<Val> correction, bool keepDim) {
            return spread(kind, x, Over(x, dims, keepDim), correction.value_or(1));
          });
}

Val normOfOrder(const Val &x, double order, const Over &over) {
  if (order == 0)
    return over.reduce(Combiner::Sum, cast(toBool(x), realType(x.type())));
  if (reducedCount(x, over.axes) == 1)
    return over.finish(abs(x));
  if (order < 0 || order == infinity)
    over.expectElements(x);
  if (std::isinf(order))
    return over.reduce(order > 0 ? Combiner::Max : Combiner::Min, abs(x));
  Val powers = order == 2 ? squaredMagnitude(x) : pow(abs(x), order);
  return pow(over.reduce(Combiner::Sum, powers), 1 / order);
}

Val vectorNorm(Val x, std::optional<double> order, Dims dims, bool keepDim, OptionalType dtype) {
  DType type = dtype.value_or(expectInexact(x).type());
  if (isComplex(type) != isComplex(x.type()) || promoteTypes(x.type(), type) != type)
    x.trace().fail("dtype", fmt::format("expected {} or a wider dtype of its kind, but got {}",
                                        toString(x.type()), toString(type)));
  Over over(x, dims, keepDim);
  return narrowTo(normOfOrder(widen(cast(x, type)), order.value_or(2), over), realType(type));
}

void addNorms(OpTable &ops) {
  ops.add("linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
          "ScalarType? dtype=None)",
          Promote::None, Autocast::Fp32SetOpt, vectorNorm);
  ops.add("norm.Scalar(Tensor self, Scalar p=2)", Promote::None, Autocast::Fp32Append,
          [](Val x, double order) { return vectorNorm(x, order, {}, false, {}); });
  ops.add("norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False)",
          Promote::None, Autocast::Fp32Append,
          [](Val x, std::optional<double> order, Dims dims, bool keepDim) {
            return vectorNorm(x, order, dims, keepDim, {});
          });
  ops.add("norm.ScalarOpt_dtype(Tensor self, Scalar? p, *, ScalarType dtype)",
          [](Val x, std::optional<double> order, DType type) {
            return vectorNorm(x, order, {}, false, type);
          });
  ops.add("norm.ScalarOpt_dim_dtype(Tensor self, Scalar? p, int[1] dim, bool keepdim, *, "
          "ScalarType dtype)",
          vectorNorm);
}

void addPrims(OpTable &ops) {
  ops.add("prims.sum(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None)",
          [](Val x, Dims dims, OptionalType dtype) {
            return accumulate(Combiner::Sum, x, Over(x, dims), dtype);
          });
  ops.add("prims.prod(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None)",
          [](Val x, Dims dims, OptionalType dtype) {
            return dims && dims->empty() ? x
                                         : accumulate(Combiner::Product, x, Over(x, dims), dtype);
          });
  ops.add("prims.xor_sum(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None)",
          [](Val x, Dims dims, OptionalType dtype) {
            return Over(x, dims).reduce(Combiner::Xor,
                                        expectBits(cast(x, dtype.value_or(x.type()))));
          });
  ops.add("prims.var(Tensor inp, int[]? dims, float? correction=1, *, "
          "ScalarType? output_dtype=None)",
          [](Val x, Dims dims, std::optional<Val> correction, OptionalType dtype) {
            return spread(Spread::Variance, cast(x, dtype.value_or(x.type())), Over(x, dims),
                          correction.value_or(1));
          });
}

} // namespace

void addReduceOps(OpTable &ops) {
  addSums(ops);
  addQuantifier(ops, "all", Combiner::Min);
  addQuantifier(ops, "any", Combiner::Max);
  addExtreme(ops, "max", Combiner::Max, Combiner::ArgMax);
  addExtreme(ops, "min", Combiner::Min, Combiner::ArgMin);
  ops.add("aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
          [](Val x, std::optional<int64_t> dim, bool keepDim) {
            Over over(x, dim, keepDim);
            return Vals{extreme(Combiner::Min, x, over), extreme(Combiner::Max, x, over)};
          });
  addSpread(ops, "var", Spread::Variance);
  addSpread(ops, "std", Spread::Deviation);
  addSpread(ops, "var_mean", Spread::VarianceAndMean);
  addNorms(ops);
  addPrims(ops);
}

} // namespace fusec
