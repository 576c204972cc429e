// Resizing by nearest neighbours and by linear and cubic interpolation. Sources are integer
// expressions wherever that gives PyTorch's result, so that the back end sees which loads are
// alike.
#include "../Strides.h"
#include "Families.h"
#include "Interpolation.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <bit>
#include <cmath>

namespace fusec {
namespace {

using Factors = std::vector<std::optional<double>>;

/// Inputs for each output.
struct Ratio {
  Expr inputs, outputs;
};

/// The simplest fraction that rounds to `factor` outputs for each input.
std::optional<Ratio> ratioOf(double factor) {
  constexpr int64_t largestTerm = 4096;
  for (int64_t inputs = 1; inputs <= largestTerm; ++inputs) {
    double outputs = std::round(factor * double(inputs));
    if (outputs <= largestTerm * largestTerm && outputs / double(inputs) == factor)
      return Ratio{inputs, int64_t(outputs)};
  }
  return std::nullopt;
}

Ratio reduced(const Expr &inputs, const Expr &outputs) {
  if (inputs == 0)
    return {0, 1};
  if (std::optional<Expr> factor = exactDiv(outputs, inputs); factor && factor->isConstant())
    return {1, *factor};
  if (std::optional<Expr> factor = exactDiv(inputs, outputs); factor && factor->isConstant())
    return {*factor, 1};
  return {inputs, outputs};
}

/// One spatial axis. A factor, if given, places the samples in spite of the sizes.
struct Axis {
  Expr input, output;
  std::optional<double> factor;

  std::optional<Ratio> ratio() const { return factor ? ratioOf(*factor) : reduced(input, output); }
  /// Whether a factor leaves the size as it is. PyTorch then copies, and ignores the factor.
  Expr isCopied() const {
    return input == output || (factor > 1 && factor < 2) ? eq(input, output) : 0;
  }
};

using Axes = std::vector<Axis>;

Val copyOr(const Expr &isCopied, const Val &x, const Val &resized) {
  if (isCopied.isConstant())
    return always(isCopied) ? x : resized;
  Grid i(x.trace(), resized.shape());
  return where(x.trace().truth(isCopied), i.readPartial(x, i.coordinates()), resized);
}

/// `floor(size * factor)` as PyTorch computes it, in f64.
Expr scaledSize(Trace &trace, const Expr &size, double factor) {
  if (!(factor > 0 && factor * double(size.constant().value_or(1)) < 0x1p62))
    trace.fail("scale_factors", fmt::format("cannot scale a size by {}", factor));
  if (size.isConstant())
    return int64_t(factor * double(size.constantTerm()));
  // Whole products stay whole unless the factor falls short of its fraction by over half a unit.
  if (std::optional<Ratio> ratio = ratioOf(factor)) {
    auto outputs = double(ratio->outputs.constantTerm());
    if (std::fma(factor, double(ratio->inputs.constantTerm()), -outputs) >= -0x1p-54 * outputs)
      return floorDiv(size * ratio->outputs, ratio->inputs);
  }
  trace.fail("scale_factors", fmt::format("the size {} times {} depends on rounding; give "
                                          "output_size instead",
                                          toString(size), factor));
}

Axes spatialAxes(Trace &trace, const Shape &input, const Shape &output, const Factors &factors) {
  if (output.size() != factors.size())
    trace.fail("output_size", fmt::format("expected {} sizes", factors.size()));
  Axes axes;
  for (size_t k = 0; k < output.size(); ++k) {
    trace.require(gt(input[k + 2], 0) && gt(output[k], 0), "output_size",
                  "expected input and output sizes above 0");
    bool hasFactor = factors[k] > 0 && std::isfinite(*factors[k]);
    axes.push_back({input[k + 2], output[k], hasFactor ? factors[k] : std::nullopt});
  }
  return axes;
}

Shape resizedShape(const Shape &input, const Axes &axes) {
  Shape shape{input[0], input[1]};
  for (const Axis &axis : axes)
    shape.push_back(axis.output);
  return shape;
}

// Nearest neighbours

/// `round((position + half / 2) * scale)`, where PyTorch's scale is an f32 whose rounding decides.
struct NearestRule {
  Expr from, to; ///< The sizes that the positions and the results run over.
  std::optional<Ratio> ratio;
  std::optional<double> scale; ///< If it is not `to / from`.
  bool addsHalf = false, roundsUp = false;

  Expr exactly(const Expr &position) const {
    Expr numerator = (addsHalf ? 2 * position + 1 : position) * ratio->inputs;
    Expr denominator = (addsHalf ? 2 : 1) * ratio->outputs;
    return roundsUp ? ceilDiv(numerator, denominator) : floorDiv(numerator, denominator);
  }

  /// Whether `exactly` agrees with f32 arithmetic: for a scale that f32 holds, or by trial.
  bool isExact() const {
    constexpr int64_t mostTrials = 1 << 16;
    if (!ratio || !ratio->inputs.isConstant() || !ratio->outputs.isConstant())
      return false;
    int64_t inputs = ratio->inputs.constantTerm(), outputs = ratio->outputs.constantTerm();
    if (std::has_single_bit(uint64_t(outputs)) && (inputs == 1 || outputs == 1))
      return true;
    if (!from.isConstant() || !to.isConstant() || from.constantTerm() > mostTrials)
      return false;
    float step = scale ? float(*scale) : float(to.constantTerm()) / float(from.constantTerm());
    for (int64_t position = 0; position < from.constantTerm() + roundsUp; ++position) {
      float place = (float(position) + (addsHalf ? 0.5F : 0)) * step;
      if (min(exactly(position), to) != min(int64_t(roundsUp ? std::ceil(place) : place), to))
        return false;
    }
    return true;
  }

  Val inFloats(const Val &positions) const {
    Trace &trace = positions.trace();
    auto single = [&](const Expr &size) { return cast(trace.scalar(size), DType::F32); };
    Val step = scale ? cast(*scale, DType::F32) : single(to) / single(from);
    Val place = (cast(positions, DType::F32) + (addsHalf ? 0.5 : 0)) * step;
    return cast(roundsUp ? ceil(place) : place, DType::I64);
  }
};

/// The positions along one axis of `grid`, as a tensor that broadcasts to it.
Val positionsOn(Trace &trace, const Grid &grid, int axis) {
  Shape shape(grid.shape().size(), 1);
  shape[axis] = grid.shape()[axis];
  return iota(trace, shape, axis);
}

Val nearest(const Val &x, const Axes &axes, bool isCentred) {
  Trace &trace = x.trace();
  expect(x, isFloat(x.type()) || x.type() == DType::U8, "a float or u8 tensor");
  Grid grid(trace, resizedShape(x.shape(), axes));
  Coordinates source{grid[0], grid[1]};
  for (const Axis &axis : axes) {
    int number = int(source.size());
    NearestRule rule{axis.output, axis.input, axis.ratio(), {}, isCentred};
    if (axis.factor)
      rule.scale = 1 / *axis.factor;
    if (!rule.isExact())
      source.push_back(grid.lookUp(rule.inFloats(positionsOn(trace, grid, number)), axis.input));
    else if (always(le(axis.output * rule.ratio->inputs, axis.input * rule.ratio->outputs)))
      source.push_back(rule.exactly(grid[number]));
    else
      source.push_back(min(rule.exactly(grid[number]), axis.input - 1));
    if (axes.size() == 2)
      source.back() = select(axis.isCopied(), grid[number], source.back());
  }
  return grid.read(x, source);
}

/// Sums, for each input along one axis, the gradients of the outputs that copied it.
Val nearestBackward(const Val &gradient, int number, const Axis &axis) {
  Trace &trace = gradient.trace();
  std::optional<Ratio> forward = axis.ratio();
  NearestRule rule{axis.input, axis.output, {}, axis.factor, false, true};
  if (forward)
    rule.ratio = {forward->outputs, forward->inputs};
  bool isExact = rule.isExact();
  Expr most = forward ? ceilDiv(forward->outputs, forward->inputs)
                      : int64_t(std::min(std::ceil(*axis.factor), 0x1p62));
  Shape shape = gradient.shape();
  shape[number] = axis.input;
  shape.push_back(min(isExact ? most : most + 1, axis.output));

  Grid grid(trace, shape);
  Coordinates source(grid.coordinates().begin(), grid.coordinates().end() - 1);
  Val belongs;
  if (isExact) {
    source[number] = rule.exactly(grid[number]) + grid[-1];
    belongs = grid.holds(lt(source[number], min(rule.exactly(grid[number] + 1), axis.output)));
  } else {
    Val own = positionsOn(trace, grid, number);
    Val position = rule.inFloats(own) + positionsOn(trace, grid, gradient.rank());
    source[number] = grid.lookUp(position, axis.output);
    belongs = lt(position, minimum(rule.inFloats(own + 1), trace.scalar(axis.output)));
  }
  Val totals = sum(where(belongs, grid.readPartial(gradient, source), 0), {gradient.rank()});
  return copyOr(axis.isCopied(), gradient, totals);
}

// Interpolation

/// A sample's place along an axis: the input before it, and how far it lies towards the next.
struct Sample {
  Expr cell;
  Val fraction;
};

Sample sampleAt(Trace &trace, Grid &grid, int number, const Axis &axis, bool alignsCorners,
                DType type) {
  std::optional<Ratio> ratio =
      alignsCorners ? reduced(axis.input - 1, max(axis.output - 1, 1)) : axis.ratio();
  if (!ratio) {
    Val place = (cast(positionsOn(trace, grid, number), type) + 0.5) * (1 / *axis.factor) - 0.5;
    Val cell = floor(place);
    return {grid.lookUp(cast(cell, DType::I64) + 1, axis.input + 2) - 1, place - cell};
  }
  const Expr &position = grid[number];
  Expr numerator = alignsCorners ? position * ratio->inputs
                                 : (2 * position + 1) * ratio->inputs - ratio->outputs;
  Expr denominator = alignsCorners ? ratio->outputs : 2 * ratio->outputs;
  Expr rest = mod(numerator, denominator);
  return {floorDiv(numerator, denominator), cast(grid.value(rest, narrowestType(rest)), type) /
                                                cast(trace.scalar(denominator), type)};
}

struct Tap {
  Expr source;
  Val weight;
};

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

Val interpolate(const Val &x, const Axes &axes, bool alignsCorners, Vals (*weigh)(const Val &)) {
  Trace &trace = x.trace();
  Val wide = widen(expectFloat(x));
  Grid grid(trace, resizedShape(x.shape(), axes));
  Expr isCopied = 1;
  std::vector<std::vector<Tap>> taps;
  for (const Axis &axis : axes) {
    auto [cell, fraction] =
        sampleAt(trace, grid, int(taps.size()) + 2, axis, alignsCorners, wide.type());
    isCopied = isCopied && axis.isCopied();
    Vals weights = weigh(fraction);
    taps.emplace_back();
    Expr source = cell + 1 - std::ssize(weights) / 2;
    for (const Val &weight : weights) {
      taps.back().push_back({min(max(source, 0), axis.input - 1), weight});
      source = source + 1;
    }
  }
  return copyOr(isCopied, x, narrowTo(blend(wide, grid, {grid[0], grid[1]}, taps), x.type()));
}

// Antialiasing

/// A filter that is `width` elements wide, as a function of the distance from its centre.
struct Filter {
  int width;
  Val (*weigh)(const Val &distance);
};

Val triangle(const Val &d) { return 1 - d; }
Val smoothCubic(const Val &d) {
  Val inner = innerCubic(d, -0.5), outer = outerCubic(d, -0.5);
  return where(lt(d, 1), inner, outer);
}

/// Resizes one axis. To shrink it, the filter widens until it sees every input.
Val filtered(const Val &x, int number, const Axis &axis, bool alignsCorners, Filter filter) {
  Trace &trace = x.trace();
  std::optional<Ratio> ratio = axis.ratio();
  if (alignsCorners)
    ratio = {min(axis.output - 1, 1) * (axis.input - 1), max(axis.output - 1, 1)};
  Val scale = ratio ? trace.scalar(ratio->inputs) : 1 / *axis.factor;
  scale = ratio ? scale / trace.scalar(ratio->outputs) : scale;
  Expr taps = ratio ? ceilDiv(filter.width * ratio->inputs, ratio->outputs)
                    : int64_t(std::min(std::ceil(filter.width / *axis.factor), 0x1p62));
  Shape shape = x.shape();
  shape[number] = axis.output;
  shape.push_back(min(max(taps, filter.width), axis.input));

  Grid grid(trace, shape);
  Val stretch = maximum(scale, 1);
  Val centre = (cast(positionsOn(trace, grid, number), DType::F64) + 0.5) * scale - 0.5;
  Val source = maximum(floor(centre - stretch * (filter.width / 2)) + 1, 0);
  source = source + positionsOn(trace, grid, x.rank());
  Val distance = cast(abs(source - centre) / stretch, x.type());
  Val counts = lt(distance, filter.width / 2);
  counts = counts & lt(source, trace.scalar(axis.input));
  Val weights = where(counts, filter.weigh(distance), 0);
  Val total = sum(weights, {x.rank()});

  Coordinates at(grid.coordinates().begin(), grid.coordinates().end() - 1);
  at[number] = grid.lookUp(cast(source, DType::I64), axis.input);
  Val blended = sum(where(counts, grid.read(x, at) * weights, 0), {x.rank()}) / total;
  return where(eq(total, 0), 0, blended);
}

Val antialias(const Val &x, const Axes &axes, bool alignsCorners, Filter filter) {
  Val rows = filtered(widen(expectFloat(x)), 3, axes[1], alignsCorners, filter);
  Val resized = narrowTo(filtered(rows, 2, axes[0], alignsCorners, filter), x.type());
  return copyOr(axes[0].isCopied() && axes[1].isCopied(), x, resized);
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
    Val result = resize(x, spatialAxes(x.trace(), x.shape(), sizes, factors), flag);
    return withStrides(result, formatStrides(x.trace(), result.shape(), suggestedFormat(x)));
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
  constexpr std::array scales{"float? scales=None", "float? scales_h=None, float? scales_w=None",
                              "float? scales_d=None, float? scales_h=None, float? scales_w=None"};
  return fmt::format("{}(Tensor self, SymInt[{}] output_size, {}{})", name, count, flag,
                     scales.at(count - 1));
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

void addResampleOps(OpTable &ops) {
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
                     return antialias(x, axes, aligns, {2, triangle});
                   });
  addInterpolation(ops, "_upsample_bicubic2d_aa", 2,
                   [](const Val &x, const Axes &axes, bool aligns) {
                     return antialias(x, axes, aligns, {4, smoothCubic});
                   });

  ops.add("upsample_nearest2d_backward(Tensor grad_output, SymInt[2] output_size, "
          "SymInt[4] input_size, float? scales_h=None, float? scales_w=None)",
          Promote::Widen,
          [](Trace &trace, Val gradient, Shape output, Shape input, Factor high, Factor wide) {
            if (input.size() != 4)
              trace.fail("input_size", "expected 4 sizes");
            Axes axes = spatialAxes(trace, input, output, {high, wide});
            gradient = withShape(expectFloat(gradient), resizedShape(input, axes));
            return nearestBackward(nearestBackward(gradient, 3, axes[1]), 2, axes[0]);
          });
}

} // namespace fusec
