// Works out, while importing, the elements of small tensors that follow from constants and sizes.
// It reads the primitives that the ops were traced to, so no op needs a rule of its own.
#pragma once

#include "fusec/Graph/Builder.h"

#include <map>

namespace fusec::onnx {

/// A constant, or else a fraction whose numerator has symbols. Only a float has a denominator.
struct Element {
  std::optional<Literal> literal;
  Expr numerator;
  int64_t denominator = 1;

  /// Of an integer or a bool.
  Expr size() const { return literal ? Expr(literal->toInt()) : numerator; }
};

using Elements = std::vector<Element>;

/// The float as a fraction of small integers, if it is one.
std::optional<Element> asFraction(const Element &element);

class KnownElements {
public:
  explicit KnownElements(const Builder &builder) : builder(builder) {}

  /// All of them in row-major order, if the shape is constant and has at most `limit`.
  std::optional<Elements> of(Value value, int64_t limit);

private:
  using Place = std::vector<int64_t>;

  std::optional<Element> at(Value value, const Place &place);
  std::optional<Element> compute(const Node &node, const Place &place);
  std::optional<Element> pointwise(const Node &node, const Place &place);
  std::optional<Element> reindex(const Node &node, const Place &place);
  std::optional<Element> reduce(const Node &node, const Place &place);

  const Builder &builder;
  std::map<std::pair<Value, Place>, Element> found; ///< For one call of `of`.
  int depth = 0;
};

} // namespace fusec::onnx
