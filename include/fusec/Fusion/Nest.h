// Loop nests: values over subsets of shared axes, between loads and stores at element offsets.
// A value that lacks an axis is the same all along it, so a reduction's result broadcasts freely.
#pragma once

#include "fusec/Graph/Graph.h"

#include <set>

namespace fusec {

/// Bit k stands for the axis `i<k>`.
using AxisSet = uint64_t;
constexpr int maxAxes = 64;
constexpr AxisSet only(size_t axis) { return AxisSet{1} << axis; }
constexpr bool has(AxisSet set, size_t axis) { return (set & only(axis)) != 0; }
constexpr bool includes(AxisSet set, AxisSet subset) { return (subset & ~set) == 0; }

/// One version of some memory. It is written once, by one nest, though perhaps only in part.
struct NestTensor {
  enum class Role : uint8_t {
    Temporary,
    Input,
    Output,
    Constant,
    Carried,
    Update,
    Pinned,  ///< A temporary that a call or a subview uses, so it must be in memory.
    Subview, ///< A part of `parent`, which may be another in each round of a counted loop.
  };

  std::string name;
  DType type = DType::F32;
  Shape shape, strides;
  Role role = Role::Temporary;
  int index = 0;                            ///< Of the input, output or updated input.
  std::shared_ptr<const std::string> bytes; ///< Of a constant.
  /// The tensor whose memory this one takes over: a scatter's base, an updated input, or a value
  /// that a loop carries.
  int overwrites = -1;
  bool inSlabs = false; ///< As for `prim::Reindex`.
  int parent = -1;
  Expr start; ///< Where a subview starts in its parent, in elements. No nest sees it.
};

/// In a nest's expressions, `d<k>` is the value of the Coordinate op numbered k.
namespace nest {

using prim::Assembly;
using prim::Constant;
using prim::Host;
using prim::Index;
using Compute = prim::Pointwise;

/// Its integer operand, clamped to below `extent`.
struct Coordinate {
  Expr extent;
  bool operator==(const Coordinate &) const = default;
};

/// Reads nothing where `guard` is false. A kernel then gives 0, but fusion may give any value.
struct Load {
  int tensor = 0;
  Expr offset;
  Expr guard = 1;
  bool operator==(const Load &) const = default;
};

/// The element at `position` of a `prim::Random`.
struct Random {
  int stream = 0;
  Expr position;
  bool operator==(const Random &) const = default;
};

struct Reduce {
  Combiner combiner = Combiner::Sum;
  AxisSet over = 0;
  Accuracy accuracy = Accuracy::Full; ///< Of the exponentials in a Softmax.
  /// Set for a contraction, the sum of a matrix product that can have many rows and columns.
  std::optional<DType> factorType;
  bool operator==(const Reduce &) const = default;
};

/// A scan with a combiner, an argsort without. `position` orders the points of `over`.
struct Sweep {
  std::optional<Combiner> combiner;
  AxisSet over = 0;
  Expr position;
  /// If set, a partial sort: the nest's only sink stores it, where `position` is below this.
  std::optional<int> kept;
  bool operator==(const Sweep &) const = default;
};

} // namespace nest

struct NestOp {
  std::variant<nest::Constant, nest::Host, nest::Index, nest::Compute, nest::Coordinate, nest::Load,
               nest::Random, nest::Reduce, nest::Sweep, nest::Assembly>
      kind;
  std::vector<Value> operands;
  std::vector<DType> types;
  AxisSet axes = 0; ///< Those along which it varies.
  int origin = -1;  ///< Into `NestProgram::origins`. Ops that differ only in it are equal.

  template <typename K> const K *as() const { return std::get_if<K>(&kind); }
  /// The axes that a Reduce or Sweep combines, else none.
  AxisSet combinedAxes() const;
  bool operator==(const NestOp &other) const {
    return kind == other.kind && operands == other.operands && types == other.types &&
           axes == other.axes;
  }
};

/// A store or an assertion, done once at each point of `axes`.
struct Sink {
  Value value;
  AxisSet axes = 0;

  int tensor = -1; ///< None for an assertion.
  Expr offset;
  bool scatters = false; ///< Leaves the rest of the overwritten tensor's elements as they are.
  Value mask;
  std::optional<Combiner> combiner;

  std::string message;
  bool setsStatus = false;
  int origin = -1;

  bool isStore() const { return tensor >= 0; }
};

struct Nest {
  Shape extents;
  std::vector<NestOp> ops; ///< Each comes after those it uses.
  std::vector<Sink> sinks;
  /// Counts the calls, and the starts and ends of loops, before it. Only nests of one stage fuse.
  int stage = 0;

  const NestOp &operator[](Value value) const { return ops[value.node]; }
  DType type(Value value) const { return ops[value.node].types[value.result]; }
  /// Those that any op reduces, scans or sorts.
  AxisSet combinedAxes() const;
  AxisSet allAxes() const {
    return extents.empty() ? 0 : ~AxisSet{0} >> (maxAxes - extents.size());
  }
  Expr size(AxisSet axes) const;
};

/// Why the nests that write and read a tensor are not one.
struct Cut {
  int tensor = 0;
  std::string reason;
};

/// Runs the nests of some stages for as long as the 0-d tensor `flag` is true before them.
/// The last stage holds the updates of the carried tensors, and later ones read those in place.
/// A counted loop has no flag. Its rounds differ only in where their subviews start.
struct NestLoop {
  int firstStage = 0, lastStage = 0;
  int flag = -1;
  std::string counter; ///< A symbol that goes from 0 to below `count`.
  Expr count;
};

/// Runs before the nests of `stage`, and after those of earlier ones. Its tensors are contiguous.
struct NestCall {
  int stage = 0;
  Callee callee;
  std::vector<int> operands, results;
};

struct NestProgram {
  Interface interface;
  std::vector<Origin> origins;
  std::vector<NestTensor> tensors;
  std::vector<Nest> nests; ///< In an order in which they can run.
  std::vector<NestLoop> loops;
  std::vector<NestCall> calls;
  std::vector<Cut> cuts;

  int lastStage() const { return static_cast<int>(2 * loops.size() + calls.size()); }
};

/// Calls `visit` on each expression that an op holds.
void forEachExpr(NestOp &op, const std::function<void(Expr &)> &visit);
void forEachExpr(const Nest &nest, const std::function<void(const Expr &)> &visit);
/// Calls `visit(tensor, offset, guard)` on each load and store, which it may change.
template <typename NestType, typename Visit> void forEachAccess(NestType &nest, Visit visit) {
  for (auto &op : nest.ops)
    if (auto *load = std::get_if<nest::Load>(&op.kind))
      visit(load->tensor, load->offset, load->guard);
  for (auto &sink : nest.sinks)
    if (sink.isStore())
      visit(sink.tensor, sink.offset, Expr(1));
}
/// The operands of `value`, if it computes `op`.
std::span<const Value> operandsOf(const Nest &nest, Value value, ScalarOp op);
/// The value of `type` that `value` is converted from, if that type is narrower; else `value`.
Value beforeWidening(const Nest &nest, Value value, DType type);
/// The numbers of the ops that an op or sink uses, as operands or through `d<k>`.
std::vector<int> inputsOf(const NestOp &op);
std::vector<int> inputsOf(const Sink &sink);
std::vector<int> coordinatesIn(const Expr &expr);
/// The axes along which `expr` varies, through `d<k>` too.
AxisSet axesOf(const Expr &expr, const std::vector<NestOp> &ops);
/// For each op, whether one of `roots` is it or uses it, however indirectly. The ops that are
/// `given` are not needed, and nor is what only they use.
std::vector<bool> neededBy(const Nest &nest, std::span<const int> roots,
                           std::span<const int> given = {});
/// For each op, whether it is or uses, however indirectly, one of `sources`.
std::vector<bool> dependingOn(const Nest &nest, std::span<const int> sources);
bool usesAny(const Sink &sink, const std::vector<bool> &ops);
/// The tensors that must be written before the nest runs: those it loads and those it overwrites.
std::set<int> tensorsRead(const Nest &nest, const std::vector<NestTensor> &tensors);

/// For each nest, the user's ops that it runs parts of, as numbers in `program.origins`.
std::vector<std::set<int>> originsOfNests(const NestProgram &program);

std::string toString(const Nest &nest, const std::vector<NestTensor> &tensors);
std::string toString(const NestProgram &program);
void verify(const NestProgram &program);

} // namespace fusec
