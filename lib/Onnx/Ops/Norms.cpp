// Normalizations. They compute in f32 or wider, whatever `stash_type` allows.
#include "Shared.h"

#include <algorithm>

namespace fusec::onnx {
namespace {

constexpr double usualEpsilon = 1e-5F, skipEpsilon = 1e-12F;

Shape sizesFrom(const Var &x, int axis) { return {x.shape().begin() + axis, x.shape().end()}; }

/// Whether PyTorch's op takes this scale or bias, which ONNX's would broadcast.
bool fits(const Var &parameter, const Var &x, int axis) {
  return !parameter || (parameter.shape() == sizesFrom(x, axis) && parameter.type() == x.type());
}

/// The result, the mean and the reciprocal of the standard deviation.
Bindings layerNorm(const Var &x, int axis, const Var &scale, const Var &bias, double epsilon) {
  const bool isFused = fits(scale, x, axis) && fits(bias, x, axis);
  const Vars results =
      callMany("native_layer_norm",
               {x, sizesFrom(x, axis), isFused ? scale : Var(), isFused ? bias : Var(), epsilon});
  const Var scaled = isFused ? results[0] : results[0] * scale;
  return {isFused || !bias ? scaled : scaled + bias, results[1].to(DType::F32),
          results[2].to(DType::F32)};
}

/// The result, and the reciprocal of the root mean square.
Bindings rmsNorm(const Var &x, int axis, const Var &scale, double epsilon) {
  const bool isFused = fits(scale, x, axis);
  const Vars results =
      callMany("_fused_rms_norm", {x, sizesFrom(x, axis), isFused ? scale : Var(), epsilon});
  return {isFused ? results[0] : results[0].to(scale.type()) * scale, results[1].to(DType::F32)};
}

Bindings rmsNormalization(Site &node) {
  node.ignore({"stash_type"});
  return rmsNorm(node[0], node[0].axis(node.integer("axis", -1)), node[1],
                 node.real("epsilon", usualEpsilon));
}

Var skipSum(Site &node, size_t biasInput) {
  const Var bias = node.optional(biasInput);
  return (bias ? node[0] + bias : node[0]) + node[1];
}

Bindings embedAndNormalize(Site &node) {
  node.ignore({"mask_index_type"});
  const Var ids = node[0], mask = node.optional(7), positions = node.optional(8);
  Var sum = call("embedding", {node[2], ids}) + (positions ? call("embedding", {node[3], positions})
                                                           : node[3].narrow(0, 0, ids.size(1)));
  if (node.optional(1))
    sum = sum + call("embedding", {node[4], node[1]});
  const Var lengths = mask ? call("sum", {call("eq", {mask, 1}), 1}).to(DType::I32)
                           : node.emit.full({ids.size(0)}, 0, DType::I32);
  return {layerNorm(sum, sum.axis(-1), node[5], node[6], node.real("epsilon", skipEpsilon))[0],
          lengths, sum};
}

Bindings batchNorm(Site &node) {
  node.expectDefault("spatial", 1);
  const Var x = node[0], scale = node[1], bias = node[2], mean = node[3], variance = node[4];
  const double epsilon = node.real("epsilon", usualEpsilon), kept = node.real("momentum", 0.9F);
  if (!node.flag("training_mode"))
    return {call("_native_batch_norm_legit_no_training",
                 {x, scale, bias, mean, variance, 0.0, epsilon})};
  Integers axes = axisRange(1, std::max(x.rank(), 2));
  axes[0] = 0;
  const Vars moments = callMany("var_mean", {x.to(opmathType(x.type())), axes, false});
  return {call("_native_batch_norm_legit.no_stats", {x, scale, bias, true, 0.0, epsilon}),
          (mean * kept + moments[1] * (1 - kept)).to(mean.type()),
          (variance * kept + moments[0] * (1 - kept)).to(mean.type())};
}

Var groupNorm(Site &node) {
  node.ignore({"stash_type"});
  const Var x = node[0];
  const int64_t groups = node.integer("num_groups");
  // Before opset 21, a group has one scale and one bias.
  const auto perChannel = [&](const Var &parameter) {
    return parameter.size(0) == x.size(1) || groups < 1
               ? parameter
               : call("repeat_interleave", {parameter, floorDiv(x.size(1), groups)});
  };
  return call("group_norm", {x, groups, perChannel(node[1]), perChannel(node[2]),
                             node.real("epsilon", usualEpsilon)});
}

Var meanVarianceNorm(Site &node) {
  const Var x = node[0].to(opmathType(node[0].type()));
  const Vars moments = callMany("var_mean", {x, node.integers("axes", {0, 2, 3}), false, true});
  const Var deviation = call("sqrt", {moments[0]}) + node.real("epsilon", 1e-9F);
  return ((x - moments[1]) / deviation).to(node[0].type());
}

Var unitLength(Site &node) {
  const Var x = node[0];
  const Var norm =
      call("linalg_vector_norm", {x, node.integer("p", 2), {node.integer("axis", -1)}, true});
  return call("where", {call("eq", {norm, 0}), 0, x / norm});
}

Var localResponseNorm(Site &node) {
  const Var x = node[0];
  const Expr size = node.integer("size");
  Shape before(x.rank()), after(x.rank());
  before[x.axis(1)] = floorDiv(size - 1, 2);
  after[1] = floorDiv(size, 2);
  const Var squares = padAxes(call("square", {x.to(opmathType(x.type()))}), before, after, 0);
  const Var means = call("mean", {call("unfold", {squares, 1, size, 1}), -1});
  const Var base = means * node.real("alpha", 1e-4F) + node.real("bias", 1);
  return (x / call("pow", {base, node.real("beta", 0.75)})).to(x.type());
}

} // namespace

void addNorms(Records &ops) {
  ops.add("LayerNormalization", [](Site &node) {
    node.expectDefault("stash_type", 1);
    return layerNorm(node[0], node[0].axis(node.integer("axis", -1)), node[1], node.optional(2),
                     node.real("epsilon", usualEpsilon));
  });
  ops.add("RMSNormalization", rmsNormalization);
  ops.add("SimplifiedLayerNormalization", rmsNormalization);
  ops.add("BatchNormalization", batchNorm);
  ops.add("GroupNormalization", groupNorm);
  ops.add("InstanceNormalization", [](Site &node) {
    return call("group_norm",
                {node[0], node[0].size(1), node[1], node[2], node.real("epsilon", usualEpsilon)});
  });
  ops.add("MeanVarianceNormalization", meanVarianceNorm);
  ops.add("LpNormalization", unitLength);
  ops.add("LRN", localResponseNorm);

  ops.add("com.microsoft.SkipLayerNormalization", [](Site &node) {
    const Var sum = skipSum(node, 4);
    Bindings results =
        layerNorm(sum, sum.axis(-1), node[2], node.optional(3), node.real("epsilon", skipEpsilon));
    results.emplace_back(sum);
    return results;
  });
  ops.add("com.microsoft.SkipSimplifiedLayerNormalization", [](Site &node) {
    const Var sum = skipSum(node, 3);
    const Bindings results = rmsNorm(sum, sum.axis(-1), node[2], node.real("epsilon", skipEpsilon));
    return Bindings{results[0], {}, results[1], sum};
  });
  ops.add("com.microsoft.EmbedLayerNormalization", embedAndNormalize);
}

} // namespace fusec::onnx
