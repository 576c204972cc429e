// The gradients of the resizing ops, an axis at a time.
#include "../Strides.h"
#include "Families.h"
#include "Interpolation.h"
#include "Resampling.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <algorithm>
#include <cmath>

namespace fusec::resampling {
namespace {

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
  return sum(where(belongs, grid.readPartial(gradient, source), 0), {gradient.rank()});
}

/// Adds each output's gradient, times `weights`, to the inputs at `sources` where `counts` holds.
/// Those three are [outputs, taps].
Val spread(const Val &gradient, int number, const Axis &axis, const Val &sources,
           const Val &weights, const Val &counts = true) {
  Shape shape = gradient.shape();
  shape[number] = axis.input;
  Val zeros = full(gradient.trace(), shape, 0, gradient.type());
  Selection inputs = Selection::ofSlices(zeros, number, sources, Bounds::Trusted, counts);
  Val shares = broadcastInDim(weights, inputs.shape(), {number, number + 1});
  return inputs.write(zeros, unsqueeze(gradient, number + 1) * shares, Combiner::Sum);
}

/// The values of the expression `source`, as a tensor over `outputs`.
Val tabulated(Trace &trace, const Grid &outputs, const Expr &source, const Axis &axis) {
  return outputs.read(iota(trace, {axis.input}, 0), {source});
}

Val centredBackward(const Val &gradient, int number, const Axis &axis, bool isCopiable) {
  Trace &trace = gradient.trace();
  Grid outputs(trace, {axis.output, 1});
  Expr source = nearestSource(trace, outputs, 0, axis, true);
  if (isCopiable)
    source = select(axis.isCopied(), outputs[0], source);
  Val sources = tabulated(trace, outputs, source, axis);
  return spread(gradient, number, axis, sources, full(trace, sources.shape(), 1, gradient.type()));
}

Val interpolationBackward(const Val &gradient, int number, const Axis &axis, bool alignsCorners,
                          Weigh weigh) {
  Trace &trace = gradient.trace();
  Grid outputs(trace, {axis.output, 1});
  Vals sources, weights;
  for (const Tap &tap : tapsAt(trace, outputs, 0, axis, alignsCorners, weigh, gradient.type())) {
    sources.push_back(tabulated(trace, outputs, tap.source, axis));
    weights.push_back(expand(tap.weight, outputs.shape()));
  }
  Val allSources = cat(sources, 1);
  return spread(gradient, number, axis, allSources, cat(weights, 1));
}

Val filterBackward(const Val &gradient, int number, const Axis &axis, bool alignsCorners,
                   Filter filter) {
  Val line = full(gradient.trace(), {axis.input}, 0, gradient.type());
  const FilterTaps taps(line, 0, axis, alignsCorners, filter);
  Val total = sum(taps.weights, {1}, true);
  Val weights = taps.weights / total;
  return spread(gradient, number, axis, taps.sources, weights, taps.counts & ne(total, 0));
}

/// The gradient of resizing one axis. `flag` is `align_corners` for the ops that take it.
using Step = std::function<Val(const Val &gradient, int number, const Axis &axis, bool flag)>;

Val backward(const Val &gradient, const Shape &output, const Shape &input, Factors factors,
             int count, bool flag, bool mayCopy, const Step &step) {
  Trace &trace = gradient.trace();
  if (std::ssize(input) != count + 2)
    trace.fail("input_size", fmt::format("expected {} sizes", count + 2));
  factors.resize(count);
  const Axes axes = spatialAxes(trace, input, output, factors);
  const Val wide = widen(withShape(expectFloat(gradient), resizedShape(input, axes)));
  Val total = wide;
  for (int k = count; k-- > 0;)
    total = step(total, k + 2, axes[k], flag);
  total = narrowTo(copyOr(mayCopy ? isCopied(axes) : 0, wide, total), gradient.type());
  return withFormatOf(total, gradient);
}

std::string signature(const std::string &name, int count, const char *flag) {
  return fmt::format(
      "{}_backward(Tensor grad_output, SymInt[{}] output_size, SymInt[{}] input_size, {}{})", name,
      count, count + 2, flag, scaleParameters(count));
}

using Factor = std::optional<double>;

void addNearest(OpTable &ops, const std::string &name, int count, const Step &step) {
  ops.add(signature(name, count, ""),
          [=](Val gradient, Shape output, Shape input, Factor a, Factor b, Factor c) {
            return backward(gradient, output, input, {a, b, c}, count, false, false, step);
          });
}

template <typename Kernel>
void addInterpolation(OpTable &ops, const std::string &name, int count,
                      Val (*along)(const Val &, int, const Axis &, bool, Kernel), Kernel kernel) {
  const Step step = [=](const Val &gradient, int number, const Axis &axis, bool alignsCorners) {
    return along(gradient, number, axis, alignsCorners, kernel);
  };
  ops.add(signature(name, count, "bool align_corners, "),
          [=](Val gradient, Shape output, Shape input, bool aligns, Factor a, Factor b, Factor c) {
            return backward(gradient, output, input, {a, b, c}, count, aligns, true, step);
          });
}

} // namespace
} // namespace fusec::resampling

namespace fusec {

void addResampleGradientOps(OpTable &ops) {
  using namespace resampling;
  for (int count : {1, 2, 3}) {
    // Only the ops on two axes copy an axis whose size stays.
    const bool isCopiable = count == 2;
    addNearest(ops, fmt::format("upsample_nearest{}d", count), count,
               [=](const Val &gradient, int number, const Axis &axis, bool) {
                 return copyOr(isCopiable ? axis.isCopied() : 0, gradient,
                               nearestBackward(gradient, number, axis));
               });
    addNearest(ops, fmt::format("_upsample_nearest_exact{}d", count), count,
               [=](const Val &gradient, int number, const Axis &axis, bool) {
                 return centredBackward(gradient, number, axis, isCopiable);
               });
  }
  addInterpolation(ops, "upsample_linear1d", 1, interpolationBackward, linearWeights);
  addInterpolation(ops, "upsample_bilinear2d", 2, interpolationBackward, linearWeights);
  addInterpolation(ops, "upsample_trilinear3d", 3, interpolationBackward, linearWeights);
  addInterpolation(ops, "upsample_bicubic2d", 2, interpolationBackward, cubicWeights);
  addInterpolation(ops, "_upsample_bilinear2d_aa", 2, filterBackward, triangleFilter);
  addInterpolation(ops, "_upsample_bicubic2d_aa", 2, filterBackward, cubicFilter);
}

} // namespace fusec
