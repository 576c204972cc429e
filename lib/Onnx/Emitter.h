// Records calls of fusec's ops. Each is traced at once, which gives its dtypes and shapes.
#pragma once

#include "Var.h"
#include "fusec/Ops/Trace.h"
#include "fusec/Support/Safetensors.h"

#include <deque>

namespace fusec::onnx {

struct Definition {
  Emitter *emitter = nullptr;
  size_t number = 0; ///< Ascends in the order of definition.
  Val traced;
  const Emitted *producer = nullptr;
  std::string name; ///< As the model has it. Empty for a value within a node.
};

/// The whole graph, or a branch.
struct Block {
  std::vector<const Emitted *> calls;
  Vars results;
};

struct Emitted {
  std::string op;
  Operand::List args;
  std::vector<KeywordOperand> keywords;
  Vars results;
  bool isList = false;
  std::vector<Block> branches; ///< Of a `cond`, whose only argument here is its predicate.
  std::string_view origin;     ///< The first output of the model's node.
};

struct Weight {
  Var var;
  std::string_view bytes;
};

/// A model that passes a limit of size. It ends the import, where an `Error` ends only a node.
struct TooLarge {
  std::string message;
};

class Emitter {
public:
  Emitter() : trace({}, {}), known(trace.builder) {}

  Var input(std::string_view name, DType type, const Shape &shape);
  /// A literal if it is small enough to be a shape or a setting, and else a weight.
  Var stored(const TensorView &tensor);

  Vars callMany(const char *op, Operands args, KeywordOperands keywords = {});
  Var call(const char *op, Operands args, KeywordOperands keywords = {});
  Var full(const Shape &shape, const Operand &value, DType type);
  /// The i64 from 0 to below `count`.
  Var iota(const Expr &count);
  /// A tensor of integers that are sizes, or of constants.
  Var tensorOf(const Elements &elements, DType type, const Shape &shape);
  Var vectorOf(const Shape &sizes);
  /// Throws an `Error` if the condition never holds. Otherwise the launch checks it.
  void require(const Expr &condition, const std::string &message);
  /// Emits each branch as a subgraph, and gives the results of the one that `predicate` picks.
  Vars choose(const Var &predicate, const std::function<Vars(bool)> &branch);

  std::optional<Elements> elementsOf(const Var &x);
  /// `x` made directly from its elements if they are known, which leaves its own calls unused.
  Var folded(const Var &x);

  const std::vector<const Emitted *> &calls() const { return block.calls; }
  const std::vector<Weight> &weights() const { return storedWeights; }
  /// What the calls so far need of the symbols.
  const std::vector<Requirement> &requirements() { return trace.builder.interface().requirements; }

  std::string_view origin; ///< Of the calls that follow.

private:
  Var define(const Val &traced, const Emitted *producer);
  Vars record(Emitted call, const Vals &results);
  Results run(const Emitted &call);

  Trace trace;
  KnownElements known;
  std::deque<Definition> definitions;
  std::deque<Emitted> emitted;
  Block block;
  std::vector<Weight> storedWeights;
};

} // namespace fusec::onnx
