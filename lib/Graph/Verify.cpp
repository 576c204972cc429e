// Checks a primitive graph against the rules of Graph.h.
#include "fusec/Graph/Builder.h"
#include "fusec/Graph/Loops.h"

#include <algorithm>
#include <charconv>

namespace fusec {
namespace {

bool isIndexType(DType type) { return type == DType::I32 || type == DType::I64; }

bool fillsRegister(DType type) { return byteSize(type) > 1 && !isNarrowFloat(type); }

bool namesRegistersBelow(std::string_view text, size_t count) {
  for (size_t at = text.find('$'); at != text.npos; at = text.find('$', at + 2)) {
    size_t number = count;
    std::from_chars(text.data() + at + 1, text.data() + text.size(), number);
    if (number >= count && !text.substr(at).starts_with("$$"))
      return false;
  }
  return text.find('\0') == text.npos;
}

/// Whether the variables of `expr` are axes of `shape`, or below `indexOperands` in number.
bool runsOver(const Expr &expr, const Shape &shape, size_t indexOperands) {
  bool holds = true;
  forEachAtom(expr, [&](const AtomRef &atom) {
    if (atom->kind != AtomKind::Index)
      return;
    auto number = size_t(atom->number);
    if (atom->family == axisFamily)
      holds &= number < shape.size() && atom->operands[0] == shape[number];
    else
      holds &= atom->family == dataFamily && number < indexOperands;
  });
  return holds;
}

bool fitsCombiner(Combiner combiner, const std::vector<DType> &types) {
  bool single = types.size() == 1;
  bool pair = types.size() == 2;
  switch (combiner) {
  case Combiner::Sum:
  case Combiner::Product: return single && accepts(ScalarOp::Add, types[0]);
  case Combiner::Max:
  case Combiner::Min: return single;
  case Combiner::Xor: return single && accepts(ScalarOp::Xor, types[0]);
  case Combiner::LogAddExp: return single && isFloat(types[0]);
  case Combiner::SegmentedSum:
  case Combiner::SegmentedProduct: return pair && isFloat(types[0]) && types[1] == DType::Bool;
  case Combiner::ComplexLogAddExp:
  case Combiner::ComplexProduct:
  case Combiner::Softmax: return pair && isFloat(types[0]) && types[0] == types[1];
  case Combiner::ArgMax:
  case Combiner::ArgMin:
  case Combiner::LastArgMax:
  case Combiner::LastArgMin: return pair && isInteger(types[1]);
  case Combiner::TopK: return single && isInteger(types[0]);
  case Combiner::Welford: return types.size() == 3 && isFloat(types[0]);
  }
  return false;
}

/// Each overload gives the first rule that the node breaks, or null.
struct NodeRules {
  const Node &node;
  std::span<const Node *const> operands;

  DType type(size_t operand) const {
    return operands[operand]->types[node.operands[operand].result];
  }
  const Shape &shape(size_t operand) const { return operands[operand]->shape; }

  const char *leaf(bool isZeroDimensional) const {
    if (!operands.empty())
      return "a leaf has no operands";
    return isZeroDimensional && !node.shape.empty() ? "a number is 0-d" : nullptr;
  }

  const char *map(const Coordinates &coordinates, const Shape &domain, size_t firstIndex) const {
    if (coordinates.size() != shape(0).size() || type(0) != node.types[0])
      return "an index map has its tensor's rank and dtype";
    for (size_t i = firstIndex; i < operands.size(); ++i)
      if (!isInteger(type(i)) || shape(i) != domain)
        return "index operands are integers of the shape that the map runs over";
    for (const Expr &coordinate : coordinates)
      if (!runsOver(coordinate, domain, operands.size() - firstIndex))
        return "an index map uses its own axes and index operands";
    return nullptr;
  }

  const char *tuple(Combiner combiner) const {
    std::vector<DType> types;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (shape(i) != shape(0) || isNarrowFloat(type(i)))
        return "a tuple has one shape and no narrow floats";
      types.push_back(type(i));
    }
    if (!fitsCombiner(combiner, types))
      return "a tuple suits its combiner";
    if (combiner == Combiner::TopK) {
      size_t count = node.types.size();
      if ((count & (count - 1)) != 0 || !node.as<prim::Reduce>())
        return "top-k is a reduction to a power of two of results";
      types.assign(count, type(0));
    }
    return types == node.types ? nullptr : "results have their tuple's dtypes";
  }

  const char *operator()(const prim::Input &) const { return leaf(false); }
  const char *operator()(const prim::Host &) const { return leaf(true); }

  const char *operator()(const prim::Constant &constant) const {
    return constant.value.type == node.types[0] ? leaf(true) : "a constant has its node's dtype";
  }

  const char *operator()(const prim::Data &data) const {
    if (!data.bytes || product(node.shape) * byteSize(node.types[0]) != int64_t(data.bytes->size()))
      return "data fills its shape";
    return leaf(false);
  }

  const char *operator()(const prim::Index &index) const {
    if (!isIndexType(node.types[0]) && node.types[0] != DType::Bool)
      return "an index is i32, i64 or bool";
    return runsOver(index.expr, node.shape, 0) ? leaf(false) : "an index uses its own axes";
  }

  const char *operator()(const prim::Random &) const {
    bool holds = operands.size() == 2 && node.types[0] == DType::I32;
    for (size_t i = 0; i < operands.size(); ++i)
      holds &= type(i) == DType::I64 && shape(i).empty();
    return holds ? nullptr : "random i32 words come from a 0-d i64 seed and offset";
  }

  const char *operator()(const prim::Pointwise &pointwise) const {
    ScalarOp op = pointwise.op;
    if (int(operands.size()) != info(op).arity)
      return "an operation has its number of operands";
    DType common = type(operands.size() - 1);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!shape(i).empty() && shape(i) != node.shape)
        return "pointwise operands have the node's shape or are 0-d";
      if (type(i) != (op == ScalarOp::Select && i == 0 ? DType::Bool : common))
        return "pointwise operands share a dtype";
    }
    if (!accepts(op, common))
      return "an operation accepts its operands' dtype";
    DType result = node.types[0];
    if (op == ScalarOp::Narrow && (common != DType::F32 || !isNarrowFloat(result)))
      return "narrow goes from f32 to a narrow float";
    if (isCast(op) && op != ScalarOp::Bitcast &&
        (common == DType::F8E8M0 || result == DType::F8E8M0))
      return "an f8e8m0 has only bit casts";
    if (op == ScalarOp::Bitcast && byteSize(common) != byteSize(result))
      return "a bit cast keeps the size";
    if (!isCast(op) && result != (isComparison(op) ? DType::Bool : common))
      return "an operation has its result's dtype";
    return nullptr;
  }

  const char *operator()(const prim::Reindex &reindex) const {
    return operands.empty() ? "a view has a source" : map(reindex.source, node.shape, 1);
  }

  const char *operator()(const prim::Reduce &reduce) const {
    if (const char *rule = tuple(reduce.combiner))
      return rule;
    Shape kept;
    size_t found = 0;
    for (size_t axis = 0; axis < shape(0).size(); ++axis) {
      if (found < reduce.axes.size() && reduce.axes[found] == int(axis))
        ++found;
      else
        kept.push_back(shape(0)[axis]);
    }
    bool holds = found == reduce.axes.size() && kept == node.shape;
    return holds ? nullptr : "a reduction drops ascending axes of its operands";
  }

  const char *operator()(const prim::Scan &scan) const {
    if (const char *rule = tuple(scan.combiner))
      return rule;
    bool holds = shape(0) == node.shape && size_t(scan.axis) < node.shape.size();
    return holds ? nullptr : "a scan runs along an axis of its shape";
  }

  const char *operator()(const prim::ArgSort &sort) const {
    if (operands.size() != 1 || !isIndexType(type(0)) || shape(0).empty() ||
        shape(0).size() != node.shape.size() || node.types[0] != DType::I64)
      return "a sort gives i64 positions for i32 or i64 keys with a last axis";
    Shape sorted = shape(0);
    if (sort.isPartial) {
      int64_t count = node.shape.back().constant().value_or(0);
      if (type(0) != DType::I32 || count < 1 || count > prim::maxPartialSort)
        return "a partial sort gives from 1 to 256 positions for i32 keys";
      sorted.back() = count;
    }
    return sorted == node.shape ? nullptr : "a sort has the rows of its keys";
  }

  const char *operator()(const prim::Scatter &scatter) const {
    if (operands.size() < 3 || shape(0) != node.shape || type(1) != type(0))
      return "a scatter has a base of its shape, updates of its dtype and a mask";
    if (type(2) != DType::Bool || (!shape(2).empty() && shape(2) != shape(1)))
      return "a mask is bool, and 0-d or of the updates' shape";
    if (scatter.combiner && *scatter.combiner > Combiner::Min)
      return "a scatter combines by sum, product, max or min";
    return map(scatter.target, shape(1), 3);
  }

  const char *operator()(const prim::Assembly &assembly) const {
    std::vector<DType> types = node.types;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (shape(i) != node.shape)
        return "assembly's operands have its shape";
      types.push_back(type(i));
    }
    if (!std::ranges::all_of(types, fillsRegister))
      return "registers are i16, i32, i64, f32 or f64";
    return namesRegistersBelow(assembly.text, types.size())
               ? nullptr
               : "a $ in assembly is doubled, or has the number of a register";
  }

  bool isLike(size_t operand, DType otherType, const Shape &otherShape) const {
    return type(operand) == otherType && shape(operand) == otherShape;
  }

  const char *operator()(const prim::Carried &) const {
    bool holds = operands.size() == 1 && isLike(0, node.types[0], node.shape);
    return holds ? nullptr : "a carried value starts as one of its dtype and shape";
  }

  bool startsWithPairs(size_t count) const {
    bool holds = 2 * count <= operands.size();
    for (size_t i = 0; holds && i < 2 * count; i += 2)
      holds = operands[i]->as<prim::Carried>() && isLike(i + 1, type(i), shape(i));
    return holds;
  }

  const char *operator()(const prim::Loop &) const {
    bool holds = !operands.empty() && operands.size() % 2 == 0 && isLike(0, DType::Bool, {}) &&
                 startsWithPairs(operands.size() / 2);
    return holds ? nullptr : "a loop pairs carried values with like ones, a 0-d bool first";
  }

  const char *operator()(const prim::Item &item) const {
    if (operands.size() != 1 || size_t(item.axis) >= shape(0).size())
      return "an item is taken along an axis of one tensor";
    Shape kept = shape(0);
    kept.erase(kept.begin() + item.axis);
    return type(0) == node.types[0] && kept == node.shape ? nullptr : "an item lacks its axis";
  }

  const char *operator()(const prim::CountedLoop &loop) const {
    const size_t firstItem = 2 * size_t(loop.carried), firstYield = firstItem + loop.items;
    if (!startsWithPairs(loop.carried) || firstYield > operands.size())
      return "a loop pairs carried values with like ones";
    for (size_t i = firstItem; i < operands.size(); ++i)
      if (i < firstYield ? !operands[i]->as<prim::Item>() : size_t(loop.axis) > shape(i).size())
        return "a counted loop has items, and then yields that its axis can stack";
    return nullptr;
  }

  const char *operator()(const prim::Final &) const {
    bool holds = operands.size() == 2 && isLoop(*operands[0]) &&
                 isLike(1, node.types[0], node.shape) &&
                 std::ranges::count(LoopOperands(*operands[0]).carried, node.operands[1]) > 0;
    return holds ? nullptr : "a final value is one that its loop carries";
  }

  const char *operator()(const prim::Call &call) const {
    if (std::holds_alternative<Collective>(call.callee) &&
        (operands.size() != 1 || call.results.size() != 1 || call.results[0].type != type(0)))
      return "a collective has one operand, and one result of its dtype";
    return call.results.empty() ? "a call has results" : nullptr;
  }

  const char *operator()(const prim::Result &result) const {
    const auto index = size_t(result.index);
    bool holds = operands.size() == 1;
    if (const auto *call = holds ? operands[0]->as<prim::Call>() : nullptr)
      holds = index < call->results.size() &&
              call->results[index] == prim::Call::ResultType{node.types[0], node.shape};
    else
      holds = holds && operands[0]->as<prim::CountedLoop>() &&
              index < LoopOperands(*operands[0]).yields.size();
    return holds ? nullptr : "a result is one of a call or a counted loop";
  }
};

bool exists(const Graph &graph, Value value, size_t before) {
  return size_t(value.node) < before && size_t(value.result) < graph[value].types.size();
}

void verifyParameter(const Graph &graph, Value value, const Parameter &parameter) {
  Parameter view = realView(parameter);
  if (!exists(graph, value, graph.nodes.size()) || parameter.isHostScalar ||
      view.strides.size() != view.shape.size() || graph.type(value) != view.type ||
      graph.shape(value) != view.shape)
    bug("'{}' differs from its value in dtype or shape", parameter.name);
}

void verifyNode(const Graph &graph, size_t number) {
  const Node &node = graph.nodes[number];
  std::vector<const Node *> operands;
  for (Value operand : node.operands) {
    if (!exists(graph, operand, number))
      bug("node {} has an operand that does not come before it", number);
    operands.push_back(&graph[operand]);
  }
  if (node.origin >= int(graph.origins.size()))
    bug("node {} has an unknown origin", number);
  if (const char *rule = brokenRule(node, operands))
    bug("node {}{} breaks the rule that {}", number,
        node.origin < 0 ? "" : " (from " + graph.origins[node.origin].op + ")", rule);
  if (const auto *input = node.as<prim::Input>()) {
    ensure(size_t(input->index) < graph.interface.inputs.size(), "an input node has an input");
    verifyParameter(graph, {int(number), 0}, graph.interface.inputs[input->index]);
  }
}

} // namespace

const char *brokenRule(const Node &node, std::span<const Node *const> operands) {
  bool isTuple = node.as<prim::Reduce>() || node.as<prim::Scan>() || node.as<prim::Assembly>();
  if (node.types.empty() || (!isTuple && node.types.size() > 1))
    return "only reductions, scans and assembly have several results";
  if (std::ranges::any_of(node.types, isComplex))
    return "elements are real";
  if (!node.as<prim::Final>() && !node.as<prim::Result>() &&
      std::ranges::any_of(operands,
                          [](const Node *x) { return isLoop(*x) || x->as<prim::Call>(); }))
    return "only a final value or a result uses a loop or a call";
  if (std::ranges::any_of(node.shape, &Expr::hasIndices))
    return "sizes have no indices";
  return std::visit(NodeRules{node, operands}, node.primitive);
}

void verify(const Graph &graph) {
  for (size_t number = 0; number < graph.nodes.size(); ++number)
    verifyNode(graph, number);

  const Interface &interface = graph.interface;
  ensure(graph.outputs.size() == interface.outputs.size(), "each output has a value");
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    verifyParameter(graph, graph.outputs[i], interface.outputs[i]);

  std::vector<bool> isUpdated(interface.inputs.size());
  for (const Update &update : graph.updates) {
    ensure(size_t(update.input) < isUpdated.size() && interface.inputs[update.input].isUpdated &&
               !isUpdated[update.input],
           "an update is the only one of an input that is marked as updated");
    isUpdated[update.input] = true;
    verifyParameter(graph, update.value, interface.inputs[update.input]);
  }
  for (const Assertion &assertion : graph.assertions)
    ensure(exists(graph, assertion.condition, graph.nodes.size()) &&
               graph.type(assertion.condition) == DType::Bool,
           "an assertion's condition is bool");
}

} // namespace fusec
