// Which values of a graph are fixed: the same in every launch, once the weights are loaded.
#pragma once

#include "fusec/Graph/Product.h"

namespace fusec {

/// What a fixed node is made from.
struct Fixed {
  std::set<int> sources;    ///< The nodes of its weights and literal tensors.
  double sourceBytes = 0;   ///< Without those of i64 indices.
  bool isComputed = false;  ///< It is more than a view of a source.
  bool isCostly = false;    ///< It takes a transcendental function, or floats that are gathered.
  bool isQuantized = false; ///< A large source holds integers or 8-bit floats.
};

/// Sources of up to this size count as parameters of a formula rather than as data.
constexpr double smallSourceBytes = 64 << 10;

/// By node. It has nothing for those that are not fixed.
std::vector<std::optional<Fixed>> findFixed(const Graph &graph);

/// Of a value whose shape is constant.
double bytesOf(const Graph &graph, Value value);

/// A matrix product of which just one factor is fixed. Axes are those of its terms.
struct WeightProduct {
  int reduce = 0;
  Value otherView, weightView, weight;
  std::vector<int> columns; ///< The kept axes along which the weight varies.
  std::vector<int> depth;   ///< The summed ones.
  bool isBatched = false;   ///< The other factor varies along some of `columns` too.
  bool hasManyRows = false; ///< At the hints.
  bool isDepthwise = false; ///< A window's weights, which threads read along `columns`.
  bool isCall = false;      ///< Of the library, at the hints.

  /// `columns` as axes of the product's result, which lacks the summed axes.
  std::vector<int> resultColumns(const Graph &graph) const;
  /// The layout that schedules read best: `columns` and then `depth`, or if depthwise the reverse.
  std::vector<int> packedAxes() const;
  Shape packedShape(const Graph &graph) const;
  /// The weight's place in that layout, for each term.
  Coordinates packedPlace(const Graph &graph) const;
  /// How far into the weight the first term's element lies, if the weight is laid out so from
  /// there on; or, with `isTransposed`, laid out the other way round.
  std::optional<int64_t> packedStart(const Graph &graph, bool isTransposed = false) const;
};

std::vector<WeightProduct> findWeightProducts(const Graph &graph,
                                              std::span<const std::optional<Fixed>> fixed,
                                              const Options &options);

class Editor;

/// A view of the product's weight that has the packed layout.
Value packedWeight(Editor &editor, const WeightProduct &product);
/// The product again, of the two views, which have the terms' shape.
Value multiplyViews(Editor &editor, const WeightProduct &product, Value other, Value weight);

} // namespace fusec
