// Convolutions. PyTorch pads both ends of an axis alike, so any other padding is an op of its own.
#include "Windows.h"

namespace fusec::onnx {
namespace {

Var convolveTransposed(Site &node) {
  const Var x = node[0], weight = node[1], bias = node.optional(2);
  Windows w(node, x, spatialSizes(weight));
  const size_t count = w.kernel.size();
  const Integers extra = node.integers("output_padding", Integers(count));
  const Integers wanted = node.integers("output_shape");
  if (extra.size() != count || (!wanted.empty() && wanted.size() < count))
    fail({}, "its output's padding and shape must have {} sizes", count);
  bool isPlain = true;
  for (size_t k = 0; k < count; ++k) {
    const Expr &size = x.shape()[2 + k];
    const Expr whole = (size - 1) * w.strides[k] + extra[k] + w.span(k);
    if (!wanted.empty() || w.padsToSame()) {
      const Expr total =
          whole - (wanted.empty() ? size * w.strides[k] : wanted[wanted.size() - count + k]);
      // A result that must grow does so at its end.
      w.setPadding(k, max(total, 0));
      w.after[k] = total - w.before[k];
    }
    isPlain &= w.before[k] == w.after[k] && always(lt(extra[k], w.strides[k]));
  }
  const int64_t groups = node.integer("group", 1);
  if (isPlain)
    return call("convolution",
                {x, weight, bias, w.strides, w.before, w.dilations, true, extra, groups});

  const Shape none(count);
  Var y = call("convolution", {x, weight, {}, w.strides, none, w.dilations, true, none, groups});
  for (size_t k = 0; k < count; ++k) {
    w.before[k] = -w.before[k];
    w.after[k] = extra[k] - w.after[k];
  }
  y = padAxes(y, w.before, w.after, 0);
  return bias ? y + bias.along(1, y.rank()) : y;
}

/// Each channel has a filter of its own, which also sees the end of the last call's input.
Bindings causalConvolution(Site &node) {
  const Var x = node[0], weight = node[1], past = node.optional(3);
  const int64_t dilation = node.integer("dilation", 1);
  const Expr history = (weight.size(2) - 1) * dilation;
  const Var padded = past ? call("cat", {{past, x}, 2}) : padAxes(x, {history}, {0}, 0);
  const Var bias = node.optional(2);
  const Var y =
      x.size(2) == 0 ? x : call("conv1d", {padded, weight, bias, 1, 0, dilation, x.size(1)});
  const bool isLinear = node.choice("activation", {"none", "silu", "swish"}) == "none";
  return {isLinear ? y : call("silu", {y}), padded.narrow(2, x.size(2), history)};
}

} // namespace

Var convolve(Site &node, const Var &x, const Var &weight, const Var &bias) {
  Windows w(node, x, spatialSizes(weight));
  w.padAutomatically(x);
  const Shape none(w.kernel.size());
  const bool isEven = w.before == w.after;
  const Var padded = isEven ? x : padAxes(x, w.before, w.after, 0);
  return call("convolution", {padded, weight, bias, w.strides, isEven ? w.before : none,
                              w.dilations, false, none, node.integer("group", 1)});
}

void addConvolution(Records &ops) {
  ops.add("Conv", [](Site &node) { return convolve(node, node[0], node[1], node.optional(2)); });
  ops.add("ConvTranspose", convolveTransposed);
  ops.add("CausalConvWithState", causalConvolution);
}

} // namespace fusec::onnx
