// Makes nests, and new nests from old ones. Equal ops are shared and known results folded.
#pragma once

#include "fusec/Fusion/Nest.h"

#include <unordered_map>

namespace fusec {

class NestBuilder {
public:
  explicit NestBuilder(Shape extents) { nest.extents = std::move(extents); }

  Expr axis(size_t number) const;
  const Nest &peek() const { return nest; }

  /// The op's first result, or what it folds to. `op.axes` is worked out here.
  Value add(NestOp op);
  Value constant(Literal value);
  Value compute(ScalarOp op, DType type, std::vector<Value> operands);
  Value load(int tensor, DType type, Expr offset);
  /// The variable that stands for the integer `value`, clamped to below `extent`.
  Expr coordinate(Value value, const Expr &extent);
  std::vector<Value> run(const ScalarProgram &program, std::vector<Value> inputs);
  void addSink(Sink sink);

  /// Drops the ops that no sink needs.
  Nest finish() &&;

  int origin = -1; ///< For the ops and sinks that are added without one.

private:
  Value simplified(const NestOp &op);
  Value widened(Value narrow);
  std::optional<Literal> known(Value value) const;

  Nest nest;
  std::unordered_multimap<size_t, int> numbersByHash;
  std::map<Value, Value> widenedSelects;
};

/// Copies ops and sinks of one nest into a builder, with each axis replaced by an expression.
class NestCopier {
public:
  /// Sees each op, already in the new nest's terms, and may give values to use in its place.
  using Rewrite = std::function<std::vector<Value>(int number, const NestOp &op)>;

  NestCopier(const Nest &from, NestBuilder &to, Coordinates axes);

  void copyOps(const Rewrite &rewrite = {});
  void copyAll(const Rewrite &rewrite = {});

  Value operator()(Value value) const { return value ? values[value.node][value.result] : value; }
  Expr operator()(const Expr &expr) const;
  Sink operator()(Sink sink) const;
  AxisSet mapAxes(AxisSet set) const;

private:
  const Nest &from;
  NestBuilder &to;
  Coordinates axes;
  std::vector<std::vector<Value>> values;
};

/// Every result of the op that `first` is the first result of.
std::vector<Value> resultsOf(Value first, size_t count);

} // namespace fusec
