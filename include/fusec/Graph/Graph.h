// The primitive graph: pure functions from indices to real elements, with no layouts or aliases.
// A complex tensor is two of them, and crosses the interface as a real one with a last axis of 2.
#pragma once

#include "fusec/Graph/Callee.h"
#include "fusec/Graph/Combiner.h"
#include "fusec/Graph/Interface.h"

#include <variant>

namespace fusec {

/// One result of a node.
struct Value {
  int node = -1;
  int result = 0;

  explicit operator bool() const { return node >= 0; }
  auto operator<=>(const Value &) const = default;
};

/// Expressions in primitives use `i<k>` for the axes of the shape that they run over, and `d<k>`
/// for the integer elements of index operands there, clamped to the variable's extent.
namespace prim {

/// The elements of a tensor input on entry.
struct Input {
  int index = 0;
  bool operator==(const Input &) const = default;
};

/// 0-d.
struct Host {
  HostValue value;
  bool operator==(const Host &) const = default;
};

/// 0-d.
struct Constant {
  Literal value;
  bool operator==(const Constant &) const = default;
};

/// Literal elements in row-major order; the shape has no symbols.
struct Data {
  std::shared_ptr<const std::string> bytes;
  bool operator==(const Data &) const = default;
};

/// An expression's value at each index, as i32, i64 or, for a condition, bool.
struct Index {
  Expr expr;
  bool operator==(const Index &) const = default;
};

/// Operands: i64 seed and offset, 0-d. Element n, in row-major order, is the i32 word n % 4 of
/// Philox 4x32-10, keyed by the seed, at the counter whose low half is n / 4 + stream * 2^44 and
/// whose high half is the offset.
struct Random {
  int stream = 0;
  bool operator==(const Random &) const = default;
};

/// Each operand has the node's shape or is 0-d.
struct Pointwise {
  ScalarOp op = ScalarOp::Add;
  Accuracy accuracy = Accuracy::Full;
  bool operator==(const Pointwise &) const = default;
};

/// Every view and gather. Operands: the source, then index operands of the node's shape.
struct Reindex {
  Coordinates source; ///< Where in the source each element lies.
  /// Whether `source` may leave the source's shape, as for padding. Such elements hold any value,
  /// and nothing is read for them: a Select must discard them.
  bool isPartial = false;
  /// Marks an op's own large tensor, such as attention's scores, which no view looks through. If it
  /// is stored at all, it is contiguous, and only a slab of its outer axes is held at a time.
  bool inSlabs = false;
  bool operator==(const Reindex &) const = default;
};

/// Operands: one tuple, all of one shape. The node's shape lacks `axes`, which ascend.
struct Reduce {
  Combiner combiner = Combiner::Sum;
  std::vector<int> axes;
  bool operator==(const Reduce &) const = default;
};

/// The inclusive prefix reductions of a tuple along an axis.
struct Scan {
  Combiner combiner = Combiner::Sum;
  int axis = 0;
  bool operator==(const Scan &) const = default;
};

/// The i64 positions that sort i32 or i64 keys along the last axis, ascending and stably.
/// A partial sort has i32 keys and a constant last extent of its own, of at most `maxPartialSort`.
/// It gives the first positions only; any beyond the number of keys hold any value.
struct ArgSort {
  bool isPartial = false;
  bool operator==(const ArgSort &) const = default;
};

constexpr int maxPartialSort = 256;

/// The base, with the elements of the updates written into it wherever the mask holds.
/// Operands: base, updates, bool mask, then index operands. The mask is 0-d or, like the index
/// operands, has the shape of the updates, over which `target` runs.
struct Scatter {
  Coordinates target;
  /// Sum, Product, Max or Min. Without one, some one of the updates to an element wins.
  std::optional<Combiner> combiner;
  bool operator==(const Scatter &) const = default;
};

/// The user's PTX, at each element. Its registers `$0`, `$1`... are the results and then the
/// operands, which have the node's shape. All are i16, i32, i64, f32 or f64.
struct Assembly {
  std::string text;
  bool operator==(const Assembly &) const = default;
};

/// A value at the start of a loop's round: in the first, its operand. What depends on it is the
/// loop's body, and reaches the graph's results only through a `Final`.
struct Carried {
  int number = 0; ///< Tells apart those with one operand.
  bool operator==(const Carried &) const = default;
};

/// Operands: pairs of a `Carried` and its value for the next round. A round runs whenever the
/// first, a 0-d bool, is true. The result is a 0-d bool that only a `Final` uses.
struct Loop {
  bool operator==(const Loop &) const = default;
};

/// In each round of a `CountedLoop`, its operand at the round's index along `axis`. Like a
/// `Carried`, it starts the loop's body.
struct Item {
  int number = 0; ///< Tells apart those with one operand.
  int axis = 0;
  bool operator==(const Item &) const = default;
};

/// Runs a round for each index below `count`. Operands: `carried` pairs as for a `Loop`, then its
/// `items`, then the values that each round yields. The result is a 0-d bool that only a `Final`
/// or a `Result` uses.
struct CountedLoop {
  Expr count;
  int carried = 0, items = 0;
  int axis = 0;            ///< Along which the yields are stacked, each at its round's index.
  bool isReversed = false; ///< Whether the indices descend.
  bool operator==(const CountedLoop &) const = default;
};

/// Operands: a loop and one of its `Carried`, whose value after the last round this is.
struct Final {
  bool operator==(const Final &) const = default;
};

/// Has other code compute `results` from the operands. The node's own result is a 0-d bool that
/// only a `Result` uses.
struct Call {
  struct ResultType {
    DType type = DType::F32;
    Shape shape;
    bool operator==(const ResultType &) const = default;
  };
  Callee callee;
  std::vector<ResultType> results;
  bool operator==(const Call &) const = default;
};

/// One of the results of a `Call`, or one of the stacked yields of a `CountedLoop`.
struct Result {
  int index = 0;
  bool operator==(const Result &) const = default;
};

} // namespace prim

using Primitive =
    std::variant<prim::Input, prim::Host, prim::Constant, prim::Data, prim::Index, prim::Random,
                 prim::Pointwise, prim::Reindex, prim::Reduce, prim::Scan, prim::ArgSort,
                 prim::Scatter, prim::Assembly, prim::Carried, prim::Loop, prim::Item,
                 prim::CountedLoop, prim::Final, prim::Call, prim::Result>;

struct Node {
  Primitive primitive;
  std::vector<Value> operands;
  Shape shape;
  std::vector<DType> types; ///< One for each result.
  int origin = -1;          ///< Into `Graph::origins`.

  template <typename P> const P *as() const { return std::get_if<P>(&primitive); }
};

/// An op of the user's graph, for messages.
struct Origin {
  std::string op;
  std::string result; ///< Its first result's name, if it has one.
  SourceLoc loc;
};

/// Every element of `condition` must be true, or the launch fails on the device.
struct Assertion {
  Value condition;
  std::string message;
  bool setsStatus = false; ///< Sets `device_status` and goes on, where the default is to trap.
};

/// The value that an input holds after the launch.
struct Update {
  int input = 0;
  Value value;
};

struct Graph {
  Interface interface;
  std::vector<Node> nodes;    ///< Operands come before their users.
  std::vector<Value> outputs; ///< One for each of the interface's.
  std::vector<Update> updates;
  std::vector<Assertion> assertions;
  std::vector<Origin> origins;

  const Node &operator[](Value value) const { return nodes[value.node]; }
  const Shape &shape(Value value) const { return nodes[value.node].shape; }
  DType type(Value value) const { return nodes[value.node].types[value.result]; }
};

/// Calls `visit` on the node's extents, and on the expressions that its primitive holds.
template <typename AnyNode, typename Visit>
  requires std::same_as<std::remove_const_t<AnyNode>, Node>
void forEachExpr(AnyNode &node, Visit visit) {
  const auto visitAll = [&](auto &exprs) {
    for (auto &expr : exprs)
      visit(expr);
  };
  visitAll(node.shape);
  if (auto *index = std::get_if<prim::Index>(&node.primitive))
    visit(index->expr);
  else if (auto *view = std::get_if<prim::Reindex>(&node.primitive))
    visitAll(view->source);
  else if (auto *scatter = std::get_if<prim::Scatter>(&node.primitive))
    visitAll(scatter->target);
  else if (auto *loop = std::get_if<prim::CountedLoop>(&node.primitive))
    visit(loop->count);
  if (auto *call = std::get_if<prim::Call>(&node.primitive)) {
    for (auto &result : call->results)
      visitAll(result.shape);
    if (auto *function = std::get_if<ExternFunction>(&call->callee))
      visitAll(function->integers);
  }
}

/// For each node, the node of each of its uses, or -1 where it is one of the graph's results.
using Users = std::vector<std::vector<int>>;
Users findUsers(const Graph &graph);

/// A parameter as primitives see it: a complex one becomes real, with a last axis of 2.
Parameter realView(const Parameter &parameter);

/// Throws an `InternalError` for a graph that breaks a rule of this file.
void verify(const Graph &graph);

} // namespace fusec
