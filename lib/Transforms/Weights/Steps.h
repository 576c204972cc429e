// The steps of hoisting, in order. Each works on one entry.
#pragma once

#include "../Rebuilder.h"
#include "fusec/Transforms/Hoist.h"

namespace fusec {

/// Folds a scale and a shift for each column, as of a batch norm, into the product before them.
void foldNorms(Graph &graph, const Options &options);

/// The prepared tensors of all entries, each once.
class PreparedTensors {
public:
  /// Gives a fixed value's twin, which is the same for every entry. `shared` keeps those so far.
  Value share(const Graph &graph, Value value, std::map<int, Value> &shared);
  /// The input by which an entry reads a shared value.
  Parameter prepare(Value shared, const Graph &entry);
  /// A tensor of `bytes` in which the parts lie at their offsets, unless a large one already
  /// lies elsewhere.
  std::optional<int> join(const std::vector<std::pair<int, int64_t>> &parts, int64_t bytes);
  Parameter inputFor(int tensor, DType type, Shape shape) const;

  HoistedWork finish() && { return {std::move(layout), std::move(preparations)}; }

private:
  int weightNumber(int declared);
  int addTensor(std::string name, int64_t bytes);
  void addPreparation(PreparedTensor &tensor, Value result, const Graph &entry);

  Rebuilder nodes;
  std::vector<Parameter> declared; ///< The weights that `nodes` read.
  std::map<std::string, int> declaredNumbers;
  std::map<int, int> weightNumbers;
  std::map<std::string_view, std::shared_ptr<const std::string>> literals;
  std::map<Value, int> tensorNumbers;
  std::map<std::vector<std::pair<int, int64_t>>, int> joins;
  std::map<std::string, int> nameCounts;
  WeightLayout layout;
  std::vector<Graph> preparations;
};

/// Replaces the fixed values that are worth storing, and the weights, by prepared tensors.
void storeFixedValues(Graph &graph, PreparedTensors &prepared, const Options &options);

/// Makes one product of those that share a factor, and pads its columns for the library.
void joinSiblings(Graph &graph, PreparedTensors &prepared, const Options &options);

} // namespace fusec
