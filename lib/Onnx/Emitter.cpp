// Traces calls as they are made, with the op table that will later decompose them.
#include "Emitter.h"

#include "Formulas.h"
#include "fusec/Ops/Bind.h"
#include "fusec/Ops/Memory.h"

#include <algorithm>
#include <utility>

namespace fusec::onnx {
namespace {

/// Of all calls and their results, used or not. It keeps the memory of an import under 1 GiB.
constexpr size_t maxDefinitions = 250'000;
constexpr size_t maxRank = 64;

/// The most elements that are known while importing, and written into the graph.
int64_t literalLimit(DType type) { return type == DType::I32 || type == DType::I64 ? 256 : 16; }

Arg toArg(const Operand &operand) {
  if (const auto *x = operand.as<Var>()) {
    Arg arg = x->definition().traced;
    arg.name = x->definition().name;
    return arg;
  }
  if (const auto *items = operand.as<Operand::List>()) {
    Arg arg;
    auto &list = arg.value.emplace<Arg::List>();
    for (const Operand &item : *items)
      list.push_back(toArg(item));
    return arg;
  }
  if (const auto *size = operand.as<Expr>())
    return *size;
  if (const auto *number = operand.as<double>())
    return *number;
  if (const auto *truth = operand.as<bool>())
    return *truth;
  const auto *word = operand.as<std::string>();
  return word ? Arg(*word) : Arg();
}

Operand toOperand(const Element &element) {
  return element.literal ? Operand(*element.literal) : Operand(element.numerator);
}

void expectAlike(const Var &a, const Var &b) {
  bool isAlike = a.type() == b.type() && a.rank() == b.rank();
  for (int axis = 0; isAlike && axis < a.rank(); ++axis)
    isAlike = !never(eq(a.size(axis), b.size(axis)));
  if (!isAlike)
    fail({}, "its branches give {} and {}, so its condition must be known at compile time",
         describe(a.definition().traced), describe(b.definition().traced));
}

} // namespace

Var Emitter::define(const Val &traced, const Emitted *producer) {
  if (definitions.size() + emitted.size() >= 2 * maxDefinitions)
    throw TooLarge{fmt::format("it takes more than the limit of {} ops", maxDefinitions)};
  if (traced.shape().size() > maxRank)
    fail({}, "a tensor has at most {} axes", maxRank);
  definitions.push_back({this, definitions.size(), traced, producer});
  return Var(&definitions.back());
}

Var Emitter::input(std::string_view name, DType type, const Shape &shape) {
  std::vector<Parameter> &inputs = trace.builder.interface().inputs;
  const Shape strides = contiguousStrides(shape);
  inputs.push_back({std::string(name), type, shape, strides});
  const Val value(trace, trace.builder.input(int(inputs.size()) - 1));
  const Var x = define(trace.memory().allocate(value, strides), nullptr);
  x.definition().name = name;
  return x;
}

Var Emitter::stored(const TensorView &view) {
  const Shape shape(view.shape.begin(), view.shape.end());
  if (std::ssize(view.bytes) > literalLimit(view.type) * byteSize(view.type)) {
    if (const Var formula = asFormula(*this, view))
      return formula;
    return storedWeights.emplace_back(Weight{input(view.name, view.type, shape), view.bytes}).var;
  }
  const Tensor tensor{view.type, view.shape, std::string(view.bytes)};
  Elements elements;
  while (std::ssize(elements) < tensor.count())
    elements.push_back({tensor.get(std::ssize(elements))});
  return tensorOf(elements, view.type, shape);
}

Results Emitter::run(const Emitted &call) {
  Arg::List args;
  for (const Operand &arg : call.args)
    args.push_back(toArg(arg));
  std::vector<Keyword> keywords;
  for (const auto &[name, value] : call.keywords)
    keywords.push_back({name, toArg(value)});
  return trace.run(bindCall(trace, call.op, {}, args, keywords, {}), false);
}

Vars Emitter::record(Emitted call, const Vals &results) {
  call.origin = origin;
  Emitted &kept = emitted.emplace_back(std::move(call));
  for (const Val &result : results)
    kept.results.push_back(define(result, &kept));
  block.calls.push_back(&kept);
  return kept.results;
}

Vars Emitter::callMany(const char *op, Operands args, KeywordOperands keywords) {
  Emitted call{op, args, keywords};
  const Results results = run(call);
  call.isList = results.isList;
  return record(std::move(call), results.values);
}

Var Emitter::call(const char *op, Operands args, KeywordOperands keywords) {
  return callMany(op, args, keywords).front();
}

Var Emitter::full(const Shape &shape, const Operand &value, DType type) {
  return call("full", {shape, value}, {{"dtype", type}});
}

Var Emitter::iota(const Expr &count) { return call("arange", {count}); }

Var Emitter::tensorOf(const Elements &elements, DType type, const Shape &shape) {
  if (elements.empty())
    return full(shape, 0, type);
  const auto isFirst = [&](const Element &element) {
    return element.literal == elements[0].literal && element.numerator == elements[0].numerator;
  };
  if (std::ranges::all_of(elements, isFirst))
    return full(shape, toOperand(elements[0]), type);
  const bool isLiteral =
      std::ranges::all_of(elements, [](const Element &x) { return x.literal.has_value(); });
  Operand::List items;
  for (const Element &element : elements)
    items.push_back(isLiteral ? toOperand(element) : Operand(full({}, toOperand(element), type)));
  if (!isLiteral)
    return call("stack", {items}).reshape(shape);
  return shape.size() == 1 ? call("constant", {items, type})
                           : call("constant", {items, type, shape});
}

Var Emitter::vectorOf(const Shape &sizes) {
  Elements elements;
  for (const Expr &size : sizes)
    elements.push_back(size.isConstant() ? Element{Literal::ofInt(DType::I64, size.constantTerm())}
                                         : Element{std::nullopt, size});
  return tensorOf(elements, DType::I64, {std::ssize(sizes)});
}

void Emitter::require(const Expr &condition, const std::string &message) {
  if (never(condition))
    throw Error(message);
  if (always(condition))
    return;
  trace.builder.require({condition, message});
  record({"fusec.require", {toString(condition), message}}, {});
}

Vars Emitter::choose(const Var &predicate, const std::function<Vars(bool)> &branch) {
  const Var holds = predicate.reshape({});
  Emitted call{.op = "cond", .args = {holds}, .isList = true};
  for (const bool side : {true, false}) {
    Block outer = std::exchange(block, {});
    block.results = branch(side);
    call.branches.push_back(std::exchange(block, std::move(outer)));
  }
  const Vars &ifTrue = call.branches[0].results, &ifFalse = call.branches[1].results;
  if (ifTrue.size() != ifFalse.size())
    fail({}, "its branches give {} and {} results", ifTrue.size(), ifFalse.size());
  Vals results;
  for (size_t i = 0; i < ifTrue.size(); ++i) {
    expectAlike(ifTrue[i], ifFalse[i]);
    results.push_back(run({"where", {holds, ifTrue[i], ifFalse[i]}}).values[0]);
  }
  return record(std::move(call), results);
}

std::optional<Elements> Emitter::elementsOf(const Var &x) {
  return known.of(x.definition().traced.node(trace), literalLimit(x.type()));
}

Var Emitter::folded(const Var &x) {
  const Emitted *producer = x.producer();
  if (!producer || producer->op == "full" || producer->op == "constant" || producer->op == "stack")
    return x;
  const std::optional<Elements> elements = elementsOf(x);
  const auto isExact = [&](const Element &element) {
    return element.literal || !isFloat(x.type());
  };
  if (!elements || !std::ranges::all_of(*elements, isExact))
    return x;
  return tensorOf(*elements, x.type(), x.shape());
}

} // namespace fusec::onnx
