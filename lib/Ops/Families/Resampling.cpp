// Sources are integer expressions wherever that gives PyTorch's result, so that the back end sees
// which loads are alike.
#include "Resampling.h"

#include "Interpolation.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace fusec::resampling {
namespace {

Ratio reduced(const Expr &inputs, const Expr &outputs) {
  if (inputs == 0)
    return {0, 1};
  if (std::optional<Expr> factor = exactDiv(outputs, inputs); factor && factor->isConstant())
    return {1, *factor};
  if (std::optional<Expr> factor = exactDiv(inputs, outputs); factor && factor->isConstant())
    return {*factor, 1};
  return {inputs, outputs};
}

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

Val triangle(const Val &d) { return 1 - d; }
Val smoothCubic(const Val &d) {
  Val inner = innerCubic(d, -0.5), outer = outerCubic(d, -0.5);
  return where(lt(d, 1), inner, outer);
}

} // namespace

std::optional<Ratio> ratioOf(double factor) {
  constexpr int64_t largestTerm = 4096;
  for (int64_t inputs = 1; inputs <= largestTerm; ++inputs) {
    double outputs = std::round(factor * double(inputs));
    if (outputs <= largestTerm * largestTerm && outputs / double(inputs) == factor)
      return Ratio{inputs, int64_t(outputs)};
  }
  return std::nullopt;
}

std::optional<Ratio> Axis::ratio() const {
  return factor ? ratioOf(*factor) : reduced(input, output);
}

Expr Axis::isCopied() const {
  return input == output || (factor > 1 && factor < 2) ? eq(input, output) : 0;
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

Expr isCopied(const Axes &axes) {
  Expr all = 1;
  for (const Axis &axis : axes)
    all = all && axis.isCopied();
  return all;
}

Val copyOr(const Expr &isCopied, const Val &x, const Val &resized) {
  if (isCopied.isConstant())
    return always(isCopied) ? x : resized;
  Grid i(x.trace(), resized.shape());
  return where(x.trace().truth(isCopied), i.readPartial(x, i.coordinates()), resized);
}

const char *scaleParameters(int count) {
  constexpr std::array scales{"float? scales=None", "float? scales_h=None, float? scales_w=None",
                              "float? scales_d=None, float? scales_h=None, float? scales_w=None"};
  return scales.at(count - 1);
}

Val positionsOn(Trace &trace, const Grid &grid, int axis) {
  Shape shape(grid.shape().size(), 1);
  shape[axis] = grid.shape()[axis];
  return iota(trace, shape, axis);
}

Expr NearestRule::exactly(const Expr &position) const {
  Expr numerator = (addsHalf ? 2 * position + 1 : position) * ratio->inputs;
  Expr denominator = (addsHalf ? 2 : 1) * ratio->outputs;
  return roundsUp ? ceilDiv(numerator, denominator) : floorDiv(numerator, denominator);
}

bool NearestRule::isExact() const {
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

Val NearestRule::inFloats(const Val &positions) const {
  Trace &trace = positions.trace();
  auto single = [&](const Expr &size) { return cast(trace.scalar(size), DType::F32); };
  Val step = scale ? cast(*scale, DType::F32) : single(to) / single(from);
  Val place = (cast(positions, DType::F32) + (addsHalf ? 0.5 : 0)) * step;
  return cast(roundsUp ? ceil(place) : place, DType::I64);
}

Expr nearestSource(Trace &trace, Grid &grid, int number, const Axis &axis, bool isCentred) {
  NearestRule rule{axis.output, axis.input, axis.ratio(), {}, isCentred};
  if (axis.factor)
    rule.scale = 1 / *axis.factor;
  if (!rule.isExact())
    return grid.lookUp(rule.inFloats(positionsOn(trace, grid, number)), axis.input);
  if (always(le(axis.output * rule.ratio->inputs, axis.input * rule.ratio->outputs)))
    return rule.exactly(grid[number]);
  return min(rule.exactly(grid[number]), axis.input - 1);
}

std::vector<Tap> tapsAt(Trace &trace, Grid &grid, int number, const Axis &axis, bool alignsCorners,
                        Weigh weigh, DType type) {
  auto [cell, fraction] = sampleAt(trace, grid, number, axis, alignsCorners, type);
  Vals weights = weigh(fraction);
  std::vector<Tap> taps;
  Expr source = cell + 1 - std::ssize(weights) / 2;
  for (const Val &weight : weights) {
    taps.push_back({min(max(source, 0), axis.input - 1), weight});
    source = source + 1;
  }
  return taps;
}

const Filter triangleFilter{2, triangle}, cubicFilter{4, smoothCubic};

FilterTaps::FilterTaps(const Val &x, int number, const Axis &axis, bool alignsCorners,
                       Filter filter)
    : shape(x.shape()) {
  Trace &trace = x.trace();
  std::optional<Ratio> ratio = axis.ratio();
  if (alignsCorners)
    ratio = {min(axis.output - 1, 1) * (axis.input - 1), max(axis.output - 1, 1)};
  Val scale = ratio ? trace.scalar(ratio->inputs) : 1 / *axis.factor;
  scale = ratio ? scale / trace.scalar(ratio->outputs) : scale;
  Expr taps = ratio ? ceilDiv(filter.width * ratio->inputs, ratio->outputs)
                    : int64_t(std::min(std::ceil(filter.width / *axis.factor), 0x1p62));
  shape[number] = axis.output;
  shape.push_back(min(max(taps, filter.width), axis.input));

  Grid grid(trace, shape);
  Val stretch = maximum(scale, 1);
  Val centre = (cast(positionsOn(trace, grid, number), DType::F64) + 0.5) * scale - 0.5;
  Val source = maximum(floor(centre - stretch * (filter.width / 2)) + 1, 0);
  source = source + positionsOn(trace, grid, x.rank());
  Val distance = cast(abs(source - centre) / stretch, x.type());
  counts = lt(distance, filter.width / 2);
  counts = counts & lt(source, trace.scalar(axis.input));
  weights = where(counts, filter.weigh(distance), 0);
  sources = cast(source, DType::I64);
}

} // namespace fusec::resampling
