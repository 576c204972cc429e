// Ops that read a shape, or keep every element and give it another place.
#include "Records.h"

#include <algorithm>

namespace fusec::onnx {
namespace {

Var shapeOf(Site &node) {
  const Var x = node[0];
  const int64_t rank = x.rank();
  const auto bound = [&](int64_t axis) {
    return x.shape().begin() + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const auto first = bound(node.integer("start", 0));
  return node.emit.vectorOf({first, std::max(first, bound(node.integer("end", rank)))});
}

Var reshape(Site &node) {
  const Var x = node[0];
  Shape shape = node.sizes(1);
  const bool copiesZeros = !node.flag("allowzero");
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (copiesZeros && shape[axis] == 0)
      shape[axis] = x.size(int64_t(axis));
  // Work out the -1 here: PyTorch's reshape would require the other sizes not to be 0.
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    const Expr others = -product(shape);
    if (others != 0 && std::ranges::count(shape, -1) == 1)
      *free = exactDiv(product(x.shape()), others).value_or(-1);
  }
  return x.reshape(shape);
}

Var flatten(Site &node) {
  const Var x = node[0];
  const int64_t given = node.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.axis(given);
  const std::span<const Expr> shape = x.shape();
  return x.reshape({product(shape.first(axis)), product(shape.subspan(axis))});
}

Var squeeze(Site &node) {
  const Var x = node[0];
  const bool listsAxes = node.has("axes") || node.optional(1);
  std::set<int> axes;
  for (const int64_t axis : node.constants(1, "axes"))
    axes.insert(x.axis(axis));
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr &size = x.size(axis);
    const bool isDropped = listsAxes ? axes.contains(axis) : size == 1;
    if (isDropped)
      node.emit.require(eq(size, 1), fmt::format("Squeeze needs {} to be 1", toString(size)));
    else
      shape.push_back(size);
    if (!isDropped && !listsAxes)
      node.emit.require(ne(size, 1), fmt::format("Squeeze changes its rank if {} is 1; fix that "
                                                 "with -D",
                                                 toString(size)));
  }
  return x.reshape(shape);
}

Var unsqueeze(Site &node) {
  Var x = node[0];
  Integers axes = node.constants(1, "axes");
  const int64_t rank = x.rank() + std::ssize(axes);
  for (int64_t &axis : axes) {
    if (axis < -rank || axis >= rank)
      fail({}, "its result has no axis {}", axis);
    axis += axis < 0 ? rank : 0;
  }
  std::ranges::sort(axes);
  for (const int64_t axis : axes)
    x = x.unsqueeze(axis);
  return x;
}

Var transpose(Site &node) {
  Integers reversed = axisRange(0, node[0].rank());
  std::ranges::reverse(reversed);
  return node[0].permute(node.integers("perm", reversed));
}

/// Unlike PyTorch's, it broadcasts the shape too.
Var expand(Site &node) {
  const Var x = node[0];
  Shape shape = node.sizes(1);
  shape.insert(shape.begin(), std::max<int64_t>(x.rank() - std::ssize(shape), 0), 1);
  for (int axis = -x.rank(); axis < 0; ++axis)
    if (shape.end()[axis] == 1)
      shape.end()[axis] = x.size(axis);
  return shape == x.shape() ? x : call("expand", {x, shape});
}

struct Blocks {
  Expr side;
  bool isDepthFirst = true; ///< Whether the place within a block is the outer part of a channel.
};

Blocks blocksOf(Site &node) {
  if (node.integer("blocksize") < 1)
    fail({}, "its block size must be positive");
  return {node.integer("blocksize"), node.choice("mode", {"DCR", "CRD"}) == "DCR"};
}

Var depthToSpace(Site &node) {
  const Var x = node[0];
  const auto [b, isDepthFirst] = blocksOf(node);
  const Expr n = x.size(0), c = floorDiv(x.size(1), b * b), h = x.size(2), w = x.size(3);
  const Var moved = isDepthFirst ? x.reshape({n, b, b, c, h, w}).permute({0, 3, 4, 1, 5, 2})
                                 : x.reshape({n, c, b, b, h, w}).permute({0, 1, 4, 2, 5, 3});
  return moved.reshape({n, c, h * b, w * b});
}

Var spaceToDepth(Site &node) {
  const Var x = node[0];
  const auto [b, isDepthFirst] = blocksOf(node);
  const Expr n = x.size(0), c = x.size(1), h = floorDiv(x.size(2), b), w = floorDiv(x.size(3), b);
  const Integers order = isDepthFirst ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4};
  return x.reshape({n, c, h, b, w, b}).permute(order).reshape({n, c * b * b, h, w});
}

} // namespace

void addShapes(Records &ops) {
  ops.add("Identity", [](Site &node) { return Bindings{node.binding(0)}; });
  ops.add("Shape", shapeOf);
  ops.add("Size",
          [](Site &node) { return node.emit.full({}, product(node[0].shape()), DType::I64); });
  ops.add("Reshape", reshape);
  ops.add("Flatten", flatten);
  ops.add("Squeeze", squeeze);
  ops.add("Unsqueeze", unsqueeze);
  ops.add("Transpose", transpose);
  ops.add("Expand", expand);
  ops.add("Tile", [](Site &node) { return call("repeat", {node[0], node.sizes(1)}); });
  ops.add("DepthToSpace", depthToSpace);
  ops.add("SpaceToDepth", spaceToDepth);
}

} // namespace fusec::onnx
