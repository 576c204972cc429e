// Pools: PyTorch's own where their settings allow, and otherwise reductions over unfolded windows.
#include "Windows.h"

#include <algorithm>

namespace fusec::onnx {
namespace {

class Pool {
public:
  explicit Pool(Site &node) : x(node[0]), w(node, x, {}), count(w.kernel.size()) {
    roundsUp = node.flag("ceil_mode") && w.padding != "VALID" && !w.padsToSame();
    w.padAutomatically(x);
  }

  bool suitsPyTorch(bool allowsDilation) const {
    for (size_t k = 0; k < count; ++k)
      if (!always(le(2 * w.before[k], w.kernel[k])) || (!allowsDilation && w.dilations[k] != 1))
        return false;
    return w.before == w.after && (count == 2 || count == 3);
  }

  /// `padded` has the node's padding already. The result has an axis more for each of the kernel's.
  Var unfold(const Var &padded, const Operand &beyond) const {
    Shape excess;
    for (size_t k = 0; k < count; ++k)
      excess.push_back((outputSize(k) - 1) * w.strides[k] + w.span(k) - padded.shape()[2 + k]);
    Var windows = padAxes(padded, Shape(count), excess, beyond);
    for (size_t k = 0; k < count; ++k) {
      windows = call("unfold", {windows, int64_t(2 + k), w.span(k), w.strides[k]});
      if (w.dilations[k] != 1)
        windows = call("slice", {windows, -1, 0, {}, w.dilations[k]});
    }
    return windows;
  }

  Var pad(const Var &image, const Operand &value) const {
    return padAxes(image, w.before, w.after, value);
  }

  Var reduce(const char *op, const Var &windows) const {
    return call(op, {windows, axisRange(-int64_t(count), 0)});
  }

  const Var x;
  Windows w;
  const size_t count;
  bool roundsUp = false;

private:
  /// Rounding up never adds a window that starts in the padding at the end.
  Expr outputSize(size_t k) const {
    const Expr start = x.shape()[2 + k] + w.before[k], room = start + w.after[k] - w.span(k);
    return roundsUp ? min(ceilDiv(room, w.strides[k]) + 1, ceilDiv(start, w.strides[k]))
                    : floorDiv(room, w.strides[k]) + 1;
  }
};

/// Each element's position in the whole tensor, with the spatial axes in either order.
Var positionsIn(const Var &x, bool isColumnMajor) {
  Integers order = axisRange(0, x.rank());
  Shape shape = x.shape();
  if (isColumnMajor) {
    std::reverse(order.begin() + 2, order.end());
    std::reverse(shape.begin() + 2, shape.end());
  }
  return x.emitter().iota(product(shape)).reshape(shape).permute(order);
}

Bindings maxPool(Site &node) {
  const Pool pool(node);
  const Var &x = pool.x;
  const Windows &w = pool.w;
  const bool isColumnMajor = node.flag("storage_order");
  if (pool.suitsPyTorch(true) && !node.wants(1))
    return {call(pool.count == 2 ? "max_pool2d" : "max_pool3d",
                 {x, w.kernel, w.strides, w.before, w.dilations, pool.roundsUp})};
  const Literal lowest = Literal::lowest(x.type());
  const Var windows = pool.unfold(pool.pad(x, lowest), lowest);
  if (!node.wants(1))
    return {pool.reduce("amax", windows)};

  // Of equal maxima the first wins, but never one in the padding.
  const auto flattened = [&](const Var &taps) { return call("flatten", {taps, x.rank()}); };
  const Var values = flattened(windows), maxima = call("amax", {values, -1});
  const Var positions = flattened(pool.unfold(pool.pad(positionsIn(x, isColumnMajor), -1), -1));
  const Var wins =
      call("logical_and", {call("eq", {values, maxima.unsqueeze(-1)}), call("ge", {positions, 0})});
  const Var winners = call("argmax", {wins.to(DType::I32), -1, true});
  return {maxima, call("gather", {positions, -1, winners}).select(-1, 0)};
}

Var averagePool(Site &node) {
  const Pool pool(node);
  const Var &x = pool.x;
  const Windows &w = pool.w;
  const bool countsPadding = node.flag("count_include_pad");
  if (pool.suitsPyTorch(false))
    return call(pool.count == 2 ? "avg_pool2d" : "avg_pool3d",
                {x, w.kernel, w.strides, w.before, pool.roundsUp, countsPadding});
  if (countsPadding && pool.roundsUp && w.dilations != Shape(pool.count, 1))
    fail({}, "ONNX and ONNX Runtime disagree on dilations with ceil_mode and count_include_pad");
  const DType wide = opmathType(x.type());
  const Var ones = node.emit.full(spatialSizes(x), 1, wide).unsqueeze(0).unsqueeze(0);
  const Var counts = pool.reduce("sum", pool.unfold(pool.pad(ones, countsPadding ? 1 : 0), 0));
  return (pool.reduce("sum", pool.unfold(pool.pad(x.to(wide), 0), 0)) / counts).to(x.type());
}

Var lpPool(Site &node) {
  const Pool pool(node);
  return call("linalg_vector_norm", {pool.unfold(pool.pad(pool.x, 0), 0), node.integer("p", 2),
                                     axisRange(-int64_t(pool.count), 0)});
}

Integers spatialAxes(const Var &x) { return axisRange(x.axis(2), x.rank()); }

} // namespace

void addPools(Records &ops) {
  ops.add("MaxPool", maxPool);
  ops.add("AveragePool", averagePool);
  ops.add("LpPool", lpPool);
  ops.add("GlobalAveragePool",
          [](Site &node) { return call("mean", {node[0], spatialAxes(node[0]), true}); });
  ops.add("GlobalMaxPool",
          [](Site &node) { return call("amax", {node[0], spatialAxes(node[0]), true}); });
  ops.add("GlobalLpPool", [](Site &node) {
    return call("linalg_vector_norm", {node[0], node.integer("p", 2), spatialAxes(node[0]), true});
  });
}

} // namespace fusec::onnx
