// Resizing by nearest neighbours and by linear and cubic interpolation.
#include "../Strides.h"
#include "Families.h"
#include "Interpolation.h"
#include "Resampling.h"
#include "fusec/Ops/Maths.h"

#include <cmath>

namespace fusec::resampling {
namespace {

/// `floor(size * factor)` as PyTorch computes it, in f64.
Expr scaledSize(Trace &trace, const Expr &size, double factor) {
  if (!(factor > 0 && factor * double(size.constant().value_or(1)) < 0x1p62))
    trace.fail("scale_factors", fmt::format("cannot scale a size by {}", factor));
  if (size.isConstant())
    return int64_t(factor * double(size.constantTerm()));
  // The exact fraction gives the same size, unless the factor is so far below it that a product
  // which should be whole rounds down.
  if (std::optional<Ratio> ratio = ratioOf(factor)) {
    auto outputs = double(ratio->outputs.constantTerm());
    if (std::fma(factor, double(ratio->inputs.constantTerm()), -outputs) >= -0x1p-54 * outputs)
      return floorDiv(size * ratio->outputs, ratio->inputs);
  }
  trace.fail("scale_factors", fmt::format("the size {} times {} depends on rounding; give "
                                          "output_size instead",
                                          toString(size), factor));
}

Val nearest(const Val &x, const Axes &axes, bool isCentred) {
  Trace &trace = x.trace();
  expect(x, isFloat(x.type()) || x.type() == DType::U8, "a float or u8 tensor");
  Grid grid(trace, resizedShape(x.shape(), axes));
  Coordinates source{grid[0], grid[1]};
  for (const Axis &axis : axes) {
    int number = int(source.size());
    source.push_back(nearestSource(trace, grid, number, axis, isCentred));
    if (axes.size() == 2)
      source.back() = select(axis.isCopied(), grid[number], source.back());
  }
  return grid.read(x, source);
}

/// The weighted sum over the taps of the axes that `source` does not yet name.
Val blend(const Val &x, const Grid &grid, Coordinates source,
          std::span<const std::vector<Tap>> taps) {
  if (taps.empty())
    return grid.read(x, source);
  Val total;
  source.emplace_back();
  for (const Tap &tap : taps.front()) {
    source.back() = tap.source;
    Val term = tap.weight * blend(x, grid, source, taps.subspan(1));
    total = total.isDefined() ? total + term : term;
  }
  return total;
}

Val interpolate(const Val &x, const Axes &axes, bool alignsCorners, Weigh weigh) {
  Trace &trace = x.trace();
  Val wide = widen(expectFloat(x));
  Grid grid(trace, resizedShape(x.shape(), axes));
  std::vector<std::vector<Tap>> taps;
  for (const Axis &axis : axes) {
    int number = int(taps.size()) + 2;
    taps.push_back(tapsAt(trace, grid, number, axis, alignsCorners, weigh, wide.type()));
  }
  return copyOr(isCopied(axes), x, narrowTo(blend(wide, grid, {grid[0], grid[1]}, taps), x.type()));
}

/// Resizes one axis.
Val filtered(const Val &x, int number, const Axis &axis, bool alignsCorners, Filter filter) {
  const FilterTaps taps(x, number, axis, alignsCorners, filter);
  Grid grid(x.trace(), taps.shape);
  Coordinates at(grid.coordinates().begin(), grid.coordinates().end() - 1);
  at[number] = grid.lookUp(taps.sources, axis.input);
  Val total = sum(taps.weights, {x.rank()});
  Val blended = sum(where(taps.counts, grid.read(x, at) * taps.weights, 0), {x.rank()}) / total;
  return where(eq(total, 0), 0, blended);
}

Val antialias(const Val &x, const Axes &axes, bool alignsCorners, Filter filter) {
  Val rows = filtered(widen(expectFloat(x)), 3, axes[1], alignsCorners, filter);
  Val resized = narrowTo(filtered(rows, 2, axes[0], alignsCorners, filter), x.type());
  return copyOr(isCopied(axes), x, resized);
}

// Signatures

/// The overloads of one op. `flag` is `align_corners` for those that take it.
class Resampler {
public:
  using Resize = Val (*)(const Val &x, const Axes &axes, bool flag);

  Resampler(int count, Resize resize) : count(count), resize(resize) {}

  Val toSizes(const Val &x, const Shape &sizes, bool flag, Factors factors) const {
    expectRank(x, count + 2, count + 2);
    expect(x, gt(x.size(1), 0), "at least one channel");
    factors.resize(count);
    return withFormatOf(resize(x, spatialAxes(x.trace(), x.shape(), sizes, factors), flag), x);
  }

  Val toSizesOrByFactors(const Val &x, std::optional<Shape> sizes, bool flag,
                         const std::optional<std::vector<double>> &factors) const {
    Trace &trace = x.trace();
    if (sizes.has_value() == factors.has_value())
      trace.fail("output_size", "expected exactly one of output_size and scale_factors");
    if (sizes)
      return toSizes(x, *sizes, flag, {});
    if (std::ssize(*factors) != count)
      trace.fail("scale_factors", fmt::format("expected {} factors", count));
    expectRank(x, count + 2, count + 2);
    sizes.emplace();
    for (int k = 0; k < count; ++k)
      sizes->push_back(scaledSize(trace, x.size(k + 2), (*factors)[k]));
    return toSizes(x, *sizes, flag, {factors->begin(), factors->end()});
  }

private:
  int count;
  Resize resize;
};

std::string sizedSignature(const std::string &name, int count, const char *flag) {
  return fmt::format("{}(Tensor self, SymInt[{}] output_size, {}{})", name, count, flag,
                     scaleParameters(count));
}

std::string vectorSignature(const std::string &name, const char *flag) {
  return fmt::format("{}.vec(Tensor input, SymInt[]? output_size, {}float[]? scale_factors)", name,
                     flag);
}

using Factor = std::optional<double>;
using FactorList = std::optional<std::vector<double>>;

void addNearest(OpTable &ops, const std::string &name, int count, bool isCentred) {
  Resampler resampler(count, nearest);
  ops.add(sizedSignature(name, count, ""), Promote::None, Autocast::Fp32,
          [=](Val x, Shape sizes, Factor a, Factor b, Factor c) {
            return resampler.toSizes(x, sizes, isCentred, {a, b, c});
          });
  ops.add(vectorSignature(name, ""), Promote::None, Autocast::Fp32,
          [=](Val x, std::optional<Shape> sizes, FactorList factors) {
            return resampler.toSizesOrByFactors(x, std::move(sizes), isCentred, factors);
          });
}

void addInterpolation(OpTable &ops, const std::string &name, int count, Resampler::Resize resize) {
  Resampler resampler(count, resize);
  const char *flag = "bool align_corners, ";
  ops.add(sizedSignature(name, count, flag), Promote::None, Autocast::Fp32,
          [=](Val x, Shape sizes, bool alignsCorners, Factor a, Factor b, Factor c) {
            return resampler.toSizes(x, sizes, alignsCorners, {a, b, c});
          });
  ops.add(vectorSignature(name, flag), Promote::None, Autocast::Fp32,
          [=](Val x, std::optional<Shape> sizes, bool alignsCorners, FactorList factors) {
            return resampler.toSizesOrByFactors(x, std::move(sizes), alignsCorners, factors);
          });
}

} // namespace
} // namespace fusec::resampling

namespace fusec {

void addResampleOps(OpTable &ops) {
  using namespace resampling;
  for (int count : {1, 2, 3}) {
    addNearest(ops, fmt::format("upsample_nearest{}d", count), count, false);
    addNearest(ops, fmt::format("_upsample_nearest_exact{}d", count), count, true);
  }
  auto linear = [](const Val &x, const Axes &axes, bool alignsCorners) {
    return interpolate(x, axes, alignsCorners, linearWeights);
  };
  addInterpolation(ops, "upsample_linear1d", 1, linear);
  addInterpolation(ops, "upsample_bilinear2d", 2, linear);
  addInterpolation(ops, "upsample_trilinear3d", 3, linear);
  addInterpolation(ops, "upsample_bicubic2d", 2, [](const Val &x, const Axes &axes, bool aligns) {
    return interpolate(x, axes, aligns, cubicWeights);
  });

  addInterpolation(ops, "_upsample_bilinear2d_aa", 2,
                   [](const Val &x, const Axes &axes, bool aligns) {
                     return antialias(x, axes, aligns, triangleFilter);
                   });
  addInterpolation(ops, "_upsample_bicubic2d_aa", 2,
                   [](const Val &x, const Axes &axes, bool aligns) {
                     return antialias(x, axes, aligns, cubicFilter);
                   });
}

} // namespace fusec
