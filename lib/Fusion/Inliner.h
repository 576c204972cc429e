// Turns graph values at given coordinates into the ops of one nest.
#pragma once

#include "fusec/Fusion/NestBuilder.h"

namespace fusec {

class Inliner {
public:
  /// `stored` has the tensor of each value that is to be loaded.
  Inliner(const Graph &graph, const std::vector<NestTensor> &tensors,
          const std::map<Value, int> &stored, Shape extents)
      : builder(std::move(extents)), graph(graph), tensors(tensors), stored(stored) {}

  /// The element of `value` at `at`, which is wanted only where `guard` holds.
  Value element(Value value, const Coordinates &at, const Expr &guard = 1);
  std::vector<Value> elements(std::span<const Value> values, const Coordinates &at,
                              const Expr &guard = 1);
  /// An index map's result at `at`, with `indices` for its data variables.
  Coordinates apply(const Coordinates &map, std::span<const Value> indices, const Coordinates &at,
                    const Expr &guard = 1);
  void noteOrigin(const Node &node) { builder.origin = node.origin; }

  NestBuilder builder;

private:
  Value load(int tensor, const Coordinates &at, Expr guard);
  std::vector<Value> compute(const Node &node, const Coordinates &at, const Expr &guard);
  Value select(const Node &node, const Coordinates &at, const Expr &guard);
  std::vector<Value> unrollReduction(const Node &node, const Coordinates &at, const Expr &guard);

  const Graph &graph;
  const std::vector<NestTensor> &tensors;
  const std::map<Value, int> &stored;
  std::map<std::tuple<int, Coordinates, Expr>, std::vector<Value>> computed;
};

/// The coordinates in a reduction's operands of the point `within` the row at `row`.
Coordinates reducedCoordinates(const prim::Reduce &reduce, const Coordinates &row,
                               const Coordinates &within);
Shape reducedExtents(const Graph &graph, const Node &reduction);

} // namespace fusec
