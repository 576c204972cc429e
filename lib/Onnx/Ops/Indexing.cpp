// Gathers and scatters. In all of them, a negative index counts from the end.
#include "Shared.h"

namespace fusec::onnx {
namespace {

Var wrapped(const Var &indices, const Expr &size) {
  const Var wide = indices.to(DType::I64);
  return call("where", {call("lt", {wide, 0}), wide + size, wide});
}

Var gather(Site &node) {
  const Var x = node[0], indices = node[1];
  const int axis = x.axis(node.integer("axis", 0));
  if (indices.rank() == 0 && indices.elements())
    return x.select(axis, node.size(1));
  return gatherAlong(x, axis, indices);
}

Var gatherElements(Site &node) {
  const Var x = node[0];
  const int axis = x.axis(node.integer("axis", 0));
  return call("gather", {x, axis, wrapped(node[1], x.size(axis))});
}

/// One tensor for each coordinate in the last axis of `indices`.
Vars coordinatesOf(const Var &indices) { return callMany("unbind", {indices, -1}); }

Var gatherNd(Site &node) {
  const Var x = node[0], indices = node[1];
  const int64_t batchAxes = node.integer("batch_dims", 0);
  Vars coordinates;
  for (int axis = 0; axis < batchAxes; ++axis)
    coordinates.push_back(node.emit.iota(indices.size(axis)).along(axis, indices.rank() - 1));
  for (const Var &coordinate : coordinatesOf(indices))
    coordinates.push_back(coordinate);
  return call("index", {x, coordinates});
}

/// PyTorch's name for it, or null for none.
const char *reductionOf(Site &node) {
  const std::string name = node.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (name == "none")
    return nullptr;
  return name == "add" ? "sum" : name == "mul" ? "prod" : name == "max" ? "amax" : "amin";
}

Var scatterElements(Site &node) {
  const Var x = node[0];
  const int axis = x.axis(node.integer("axis", 0));
  const Var indices = wrapped(node[1], x.size(axis));
  if (const char *reduction = reductionOf(node))
    return call("scatter_reduce", {x, axis, indices, node[2], reduction});
  return call("scatter", {x, axis, indices, node[2]});
}

Var scatterNd(Site &node) {
  const Var x = node[0], updates = node[2];
  const Vars coordinates = coordinatesOf(node[1]);
  const char *reduction = reductionOf(node);
  if (!reduction || reduction == std::string_view("sum"))
    return call("index_put", {x, coordinates, updates, reduction != nullptr});
  // Gathering each element's own position checks the coordinates too.
  const Expr count = product(x.shape());
  const Var positions = call("index", {node.emit.iota(count).reshape(x.shape()), coordinates});
  const Shape flat{product(positions.shape())};
  return call("scatter_reduce",
              {x.reshape({count}), 0, positions.reshape(flat), updates.reshape(flat), reduction})
      .reshape(x.shape());
}

Var tensorScatter(Site &node) {
  const Var cache = node[0], update = node[1], starts = node.optional(2);
  const int axis = cache.axis(node.integer("axis", -2));
  Var slots = node.emit.iota(update.size(axis)).along(axis, cache.rank());
  if (starts)
    slots = slots + starts.along(0, cache.rank());
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    slots = call("remainder", {slots, cache.size(axis)});
  return call("scatter", {cache, axis, call("expand", {slots, update.shape()}), update});
}

Var oneHot(Site &node) {
  const Expr depth = isFloat(node[1].type())
                         ? Literal::ofFloat(DType::I64, node.constantReal(1)).toInt()
                         : node.size(1);
  const Var indices = wrapped(node[0], depth).unsqueeze(node.integer("axis", -1));
  const Var classes =
      node.emit.iota(depth).along(indices.axis(node.integer("axis", -1)), indices.rank());
  return call("where",
              {call("eq", {indices, classes}), node[2].select(0, 1), node[2].select(0, 0)});
}

Var reverseSequence(Site &node) {
  const Var x = node[0];
  const int time = x.axis(node.integer("time_axis", 0));
  const Var lengths = node[1].along(x.axis(node.integer("batch_axis", 1)), x.rank());
  const Var steps = node.emit.iota(x.size(time)).along(time, x.rank());
  const Var sources = call("where", {call("lt", {steps, lengths}), lengths - 1 - steps, steps});
  return call("gather", {x, time, call("expand", {sources, x.shape()})});
}

} // namespace

Var gatherAlong(const Var &x, int axis, const Var &indices) {
  Vars picks(axis);
  picks.push_back(indices);
  return call("index", {x, picks});
}

void addIndexing(Records &ops) {
  ops.add("Gather", gather);
  ops.add("GatherElements", gatherElements);
  ops.add("GatherND", gatherNd);
  ops.add("Scatter", scatterElements);
  ops.add("ScatterElements", scatterElements);
  ops.add("ScatterND", scatterNd);
  ops.add("TensorScatter", tensorScatter);
  ops.add("OneHot", oneHot);
  ops.add("ReverseSequence", reverseSequence);
}

} // namespace fusec::onnx
