// Normalization layers and their gradients.
#include "Families.h"
#include "fusec/Ops/Maths.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

using OptionalVal = std::optional<Val>;
using Axes = std::vector<int>;
using Mask = std::vector<bool>;

Axes axisRange(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// The type of an op's statistics and arithmetic is its input's opmath type.
Val widenFloat(const Val &input) { return widen(expectFloat(input)); }

/// A weight, bias or statistic of exactly `shape`, in the type of `x`.
Val parameter(const Val &value, const Shape &shape, const Val &x) {
  if (!isComplex(x.type()))
    expectFloat(value);
  return cast(widen(withShape(value, shape)), x.type());
}

/// The same, where any shape of as many elements will do.
Val reshapedParameter(const Val &value, const Shape &shape, const Val &x) {
  Expr count = product(shape);
  expect(value, eq(value.numel(), count), fmt::format("{} elements", toString(count)));
  return parameter(reshape(value, shape), shape, x);
}

/// The shape of `x` with 1 for each of `axes`.
Shape keptShape(const Val &x, const Axes &axes) {
  Shape shape = x.shape();
  for (int axis : axes)
    shape[axis] = 1;
  return shape;
}

/// The statistics keep the reduced axes.
struct Normalized {
  Val deviation;
  Val mean;
  Val variance;
  Val rstd;
};

Normalized normalize(const Val &x, const Axes &axes, const Val &eps) {
  Centered centered(x, axes);
  Val variance = centered.sumOfSquares / x.trace().scalar(reducedCount(x, axes));
  return {centered.deviation, centered.mean, variance, rsqrt(variance + eps)};
}

/// The gradient of `unit`, a normalized tensor, with respect to its input but for the factor rstd.
Val throughStatistics(const Val &grad, const Val &unit, const Axes &axes) {
  return fma(unit, -mean(grad * unit, axes, true), grad - mean(grad, axes, true));
}

/// Each gradient that was asked for, in its dtype.
Vals masked(Trace &trace, const Mask &mask, const std::vector<std::pair<Val, DType>> &gradients) {
  if (mask.size() != gradients.size())
    trace.fail("output_mask", fmt::format("expected {} bools", gradients.size()));
  Vals results;
  for (const auto &[gradient, type] : gradients)
    results.push_back(mask[results.size()] ? narrowTo(gradient, type) : Val());
  return results;
}

DType typeOr(const OptionalVal &x, DType fallback) { return x ? x->type() : fallback; }

// Layer and RMS norm: over the last axes, with a weight for each element of a row.

/// The shape of the rows, as the input spells it.
struct Rows {
  Rows(const Val &input, const Shape &normalizedShape) {
    int outerRank = input.rank() - int(normalizedShape.size());
    if (normalizedShape.empty())
      input.trace().fail("normalized_shape", "expected at least one size");
    std::string wanted = fmt::format("a shape that ends with {}", toString(normalizedShape));
    expect(input, outerRank >= 0, wanted);
    outer = axisRange(0, outerRank);
    inner = axisRange(outerRank, input.rank());
    for (int axis : inner) {
      expect(input, eq(input.size(axis), normalizedShape[axis - outerRank]), wanted);
      shape.push_back(input.size(axis));
    }
  }

  Val weighted(const Val &x, const OptionalVal &weight) const {
    return weight ? x * parameter(*weight, shape, x) : x;
  }

  Axes outer, inner;
  Shape shape;
};

Vals layerNorm(Val input, Shape shape, OptionalVal weight, OptionalVal bias, Val eps) {
  Rows rows(input, shape);
  Normalized n = normalize(widenFloat(input), rows.inner, eps);
  Val y = rows.weighted(n.deviation * n.rstd, weight);
  if (bias)
    y = y + parameter(*bias, rows.shape, y);
  return {narrowTo(y, input.type()), n.mean, n.rstd};
}

Vals layerNormBackward(Trace &trace, Val gradOut, Val input, Shape shape, Val savedMean,
                       Val savedRstd, OptionalVal weight, OptionalVal bias, Mask mask) {
  Rows rows(input, shape);
  Val x = widenFloat(input);
  Val grad = parameter(gradOut, x.shape(), x);
  Shape statistics = keptShape(x, rows.inner);
  Val rstd = reshapedParameter(savedRstd, statistics, x);
  Val unit = (x - reshapedParameter(savedMean, statistics, x)) * rstd;
  Val gradInput = throughStatistics(rows.weighted(grad, weight), unit, rows.inner) * rstd;
  return masked(trace, mask,
                {{gradInput, input.type()},
                 {sum(grad * unit, rows.outer), typeOr(weight, input.type())},
                 {sum(grad, rows.outer), typeOr(bias, input.type())}});
}

Vals rmsNorm(Val input, Shape shape, OptionalVal weight, OptionalVal eps) {
  Rows rows(input, shape);
  Val x = widen(expectInexact(input));
  double machineEpsilon = realType(x.type()) == DType::F64 ? 0x1p-52 : 0x1p-23;
  Val rstd = rsqrt(mean(x * x, rows.inner, true) + eps.value_or(machineEpsilon));
  return {narrowTo(rows.weighted(x * rstd, weight), input.type()), rstd};
}

Vals rmsNormBackward(Trace &trace, Val gradOut, Val input, Shape shape, Val savedRstd,
                     OptionalVal weight, Mask mask) {
  Rows rows(input, shape);
  Val x = widenFloat(input);
  Val grad = parameter(gradOut, x.shape(), x);
  Val rstd = reshapedParameter(savedRstd, keptShape(x, rows.inner), x);
  Val unit = x * rstd;
  Val gradUnit = rows.weighted(grad, weight);
  Val gradInput = (gradUnit - unit * mean(gradUnit * unit, rows.inner, true)) * rstd;
  return masked(
      trace, mask,
      {{gradInput, input.type()}, {sum(grad * unit, rows.outer), typeOr(weight, input.type())}});
}

void addRowNorms(OpTable &ops) {
  ops.add("layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, "
          "Tensor? bias=None, float eps=1e-05, bool cudnn_enable=True)",
          Promote::None, Autocast::Fp32,
          [](Val x, Shape shape, OptionalVal weight, OptionalVal bias, Val eps) {
            return layerNorm(x, shape, weight, bias, eps)[0];
          });
  ops.add("native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, "
          "Tensor? bias, float eps) -> (Tensor, Tensor, Tensor)",
          Promote::None, Autocast::Fp32, layerNorm);
  ops.add("native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, "
          "Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[3] output_mask) -> "
          "(Tensor, Tensor, Tensor)",
          layerNormBackward);
  ops.add("rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None)",
          Promote::None, Autocast::Fp32,
          [](Val x, Shape shape, OptionalVal weight, OptionalVal eps) {
            return rmsNorm(x, shape, weight, eps)[0];
          });
  ops.add("_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps) -> "
          "(Tensor, Tensor)",
          rmsNorm);
  ops.add("_fused_rms_norm_backward(Tensor grad_out, Tensor input, int[] normalized_shape, "
          "Tensor rstd, Tensor? weight, bool[2] output_mask) -> (Tensor, Tensor)",
          rmsNormBackward);
}

// Batch, instance and group norm: with a weight for each channel.

/// An input whose channels lie along axis 1 or, once split into groups, along axes 1 and 2.
struct Channels {
  explicit Channels(const Val &input, std::optional<int64_t> groups = {}) : x(widenFloat(input)) {
    expect(input, input.rank() >= 2, "at least 2 axes");
    count = input.size(1);
    if (groups)
      split(input, *groups);
    spatial = axisRange(groups ? 3 : 2, x.rank());
    others = spatial;
    others.insert(others.begin(), 0);
  }

  /// One value for each channel, broadcastable to `x`.
  Val spread(const Val &values) const { return reshapedParameter(values, keptShape(x, others), x); }
  Val total(const Val &values) const { return reshape(sum(values, others), {count}); }
  /// Scaling by rstd and the weight is one multiplication for each element.
  Val scale(const Val &values, const Val &rstd, const OptionalVal &weight) const {
    return values * (weight ? rstd * spread(*weight) : rstd);
  }
  Val affine(const Normalized &n, const OptionalVal &weight, const OptionalVal &bias) const {
    Val y = scale(n.deviation, n.rstd, weight);
    return bias ? y + spread(*bias) : y;
  }
  /// The axes of one group of one sample.
  Axes groupAxes() const { return axisRange(2, x.rank()); }

  Val x;
  Expr count;
  Axes spatial;
  Axes others; ///< The batch axis and the spatial ones.

private:
  void split(const Val &input, int64_t groups) {
    if (groups <= 0)
      input.trace().fail("num_groups", fmt::format("expected a group or more, but got {}", groups));
    expect(input, eq(mod(count, groups), 0), fmt::format("a multiple of {} channels", groups));
    Shape shape = x.shape();
    shape[1] = floorDiv(count, groups);
    shape.insert(shape.begin() + 1, groups);
    x = reshape(x, shape);
  }
};

struct RunningStatistics {
  Normalized apply(const Channels &channels, const Val &eps) const {
    if (!mean || !variance)
      channels.x.trace().fail(mean ? "running_var" : "running_mean",
                              "expected a tensor, since the op is not training");
    Val center = channels.spread(*mean);
    Val width = channels.spread(*variance);
    return {channels.x - center, center, width, rsqrt(width + eps)};
  }

  /// `n` holds statistics over `axes`, for the whole batch or for each of its samples.
  void update(const Channels &channels, const Normalized &n, const Axes &axes,
              const Val &momentum) const {
    Trace &trace = channels.x.trace();
    if (mean.has_value() != variance.has_value())
      trace.fail(mean ? "running_var" : "running_mean", "expected both statistics or neither");
    if (!mean)
      return;
    auto blend = [&](const Val &running, const Val &fresh) {
      Val old = channels.spread(running);
      Val next = old * (1.0 - momentum) + fusec::mean(fresh, {0}, true) * momentum;
      next = where(trace.truth(gt(channels.x.numel(), 0)), next, old);
      assign(running, reshape(next, running.shape()));
    };
    Val count = trace.scalar(reducedCount(channels.x, axes));
    blend(*mean, n.mean);
    blend(*variance, n.variance * (count / (count - 1)));
  }

  OptionalVal mean, variance;
};

Vals batchNorm(Val input, OptionalVal weight, OptionalVal bias, OptionalVal runningMean,
               OptionalVal runningVariance, bool isTraining, Val momentum, Val eps) {
  Channels channels(input);
  RunningStatistics running{runningMean, runningVariance};
  Normalized n =
      isTraining ? normalize(channels.x, channels.others, eps) : running.apply(channels, eps);
  if (isTraining)
    running.update(channels, n, channels.others, momentum);
  return {laidOutLike(narrowTo(channels.affine(n, weight, bias), input.type()), input),
          reshape(n.mean, {channels.count}), reshape(n.rstd, {channels.count})};
}

Vals batchNormBackward(Trace &trace, Val gradOut, Val input, OptionalVal weight,
                       OptionalVal runningMean, OptionalVal runningVariance, OptionalVal savedMean,
                       OptionalVal savedRstd, bool isTraining, Val eps, Mask mask) {
  Channels channels(input);
  Normalized n;
  if (isTraining) {
    if (!savedMean || !savedRstd)
      trace.fail(savedMean ? "save_invstd" : "save_mean", "expected a tensor for training");
    n.deviation = channels.x - channels.spread(*savedMean);
    n.rstd = channels.spread(*savedRstd);
  } else {
    n = RunningStatistics{runningMean, runningVariance}.apply(channels, eps);
  }
  Val grad = parameter(gradOut, input.shape(), channels.x);
  Val unit = n.deviation * n.rstd;
  Val inner = isTraining ? throughStatistics(grad, unit, channels.others) : grad;
  DType parameterType = typeOr(weight, channels.x.type());
  return masked(trace, mask,
                {{channels.scale(inner, n.rstd, weight), input.type()},
                 {channels.total(grad * unit), parameterType},
                 {channels.total(grad), parameterType}});
}

Val instanceNorm(Val input, OptionalVal weight, OptionalVal bias, OptionalVal runningMean,
                 OptionalVal runningVariance, bool usesInput, Val momentum, Val eps) {
  Channels channels(input);
  RunningStatistics running{runningMean, runningVariance};
  Normalized n =
      usesInput ? normalize(channels.x, channels.spatial, eps) : running.apply(channels, eps);
  if (usesInput)
    running.update(channels, n, channels.spatial, momentum);
  return narrowTo(channels.affine(n, weight, bias), input.type());
}

Vals groupNorm(Val input, int64_t groups, OptionalVal weight, OptionalVal bias, Val eps) {
  Channels channels(input, groups);
  Normalized n = normalize(channels.x, channels.groupAxes(), eps);
  auto finish = [&](const Val &x, const Shape &shape) {
    return narrowTo(reshape(x, shape), input.type());
  };
  Shape statistics{input.size(0), groups};
  return {finish(channels.affine(n, weight, bias), input.shape()), finish(n.mean, statistics),
          finish(n.rstd, statistics)};
}

/// The native ops take the sizes as arguments, and view their input by them.
Val viewAsBatch(const Val &input, const Shape &sizes) {
  expect(input, eq(input.numel(), product(sizes)), "N * C * HxW elements");
  bool isBatch = input.rank() >= 2 && input.size(0) == sizes[0] && input.size(1) == sizes[1];
  return isBatch ? input : reshape(input, sizes);
}

Vals groupNormBackward(Trace &trace, Val gradOut, Val input, Val savedMean, Val savedRstd,
                       OptionalVal weight, Expr n, Expr c, Expr area, int64_t groups, Mask mask) {
  Channels channels(viewAsBatch(input, {n, c, area}), groups);
  const Val &x = channels.x;
  Shape statistics = keptShape(x, channels.groupAxes());
  Val grad = reshapedParameter(gradOut, x.shape(), x);
  Val rstd = reshapedParameter(savedRstd, statistics, x);
  Val unit = (x - reshapedParameter(savedMean, statistics, x)) * rstd;
  Val gradUnit = weight ? grad * channels.spread(*weight) : grad;
  Val gradInput = throughStatistics(gradUnit, unit, channels.groupAxes()) * rstd;
  DType parameterType = typeOr(weight, input.type());
  return masked(trace, mask,
                {{reshape(gradInput, input.shape()), input.type()},
                 {channels.total(grad * unit), parameterType},
                 {channels.total(grad), parameterType}});
}

void addBatchNorms(OpTable &ops) {
  ops.add("batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!)? running_mean, "
          "Tensor(b!)? running_var, bool training, float momentum, float eps, bool cudnn_enabled)",
          [](Val x, OptionalVal weight, OptionalVal bias, OptionalVal mean, OptionalVal variance,
             bool isTraining, Val momentum, Val eps) {
            if (x.shape() == Shape{0}) // Unlike the native op, it takes this for an empty batch.
              return x;
            return batchNorm(x, weight, bias, mean, variance, isTraining, momentum, eps)[0];
          });
  ops.add({"native_batch_norm(Tensor input, Tensor? weight, Tensor? bias, "
           "Tensor(a!)? running_mean, Tensor(b!)? running_var, bool training, float momentum, "
           "float eps) -> (Tensor, Tensor, Tensor)",
           "_native_batch_norm_legit(Tensor input, Tensor? weight, Tensor? bias, "
           "Tensor(a!) running_mean, Tensor(b!) running_var, bool training, float momentum, "
           "float eps) -> (Tensor, Tensor, Tensor)"},
          batchNorm);
  ops.add("_native_batch_norm_legit.no_stats(Tensor input, Tensor? weight, Tensor? bias, "
          "bool training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
          [](Val x, OptionalVal weight, OptionalVal bias, bool isTraining, Val momentum, Val eps) {
            return batchNorm(x, weight, bias, {}, {}, isTraining, momentum, eps);
          });
  ops.add("_native_batch_norm_legit_no_training(Tensor input, Tensor? weight, Tensor? bias, "
          "Tensor running_mean, Tensor running_var, float momentum, float eps) -> "
          "(Tensor, Tensor, Tensor)",
          [](Val x, OptionalVal weight, OptionalVal bias, Val mean, Val variance, Val momentum,
             Val eps) { return batchNorm(x, weight, bias, mean, variance, false, momentum, eps); });
  ops.add("native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, "
          "Tensor? running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, "
          "bool train, float eps, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
          batchNormBackward);
  ops.add("instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!)? running_mean, "
          "Tensor(b!)? running_var, bool use_input_stats, float momentum, float eps, "
          "bool cudnn_enabled)",
          instanceNorm);
}

void addGroupNorms(OpTable &ops) {
  ops.add("group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, "
          "float eps=1e-05, bool cudnn_enabled=True)",
          Promote::None, Autocast::Fp32,
          [](Val x, int64_t groups, OptionalVal weight, OptionalVal bias, Val eps) {
            return groupNorm(x, groups, weight, bias, eps)[0];
          });
  ops.add("native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, "
          "SymInt HxW, int group, float eps) -> (Tensor, Tensor, Tensor)",
          [](Val x, OptionalVal weight, OptionalVal bias, Expr n, Expr c, Expr area, int64_t groups,
             Val eps) {
            Vals results = groupNorm(viewAsBatch(x, {n, c, area}), groups, weight, bias, eps);
            results[0] = reshape(results[0], x.shape());
            return results;
          });
  ops.add("native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, "
          "Tensor? weight, SymInt N, SymInt C, SymInt HxW, int group, bool[3] output_mask) -> "
          "(Tensor, Tensor, Tensor)",
          groupNormBackward);
}

} // namespace

void addNormOps(OpTable &ops) {
  addRowNorms(ops);
  addBatchNorms(ops);
  addGroupNorms(ops);
}

} // namespace fusec
