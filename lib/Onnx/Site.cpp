// Reads a node's inputs and attributes, with checks.
#include "Site.h"

#include "Importer.h"
#include "Types.h"

#include <algorithm>

namespace fusec::onnx {
namespace {

[[noreturn]] void failOnKind(std::string_view attribute, const char *kind) {
  fail({}, "its attribute '{}' must be {}", attribute, kind);
}

} // namespace

Var tensorOf(const Binding &binding) {
  if (!binding.refusal.empty())
    throw Error(binding.refusal);
  if (binding.sequence)
    fail({}, "a sequence is not supported here");
  if (binding.isPacked)
    fail({}, "a tensor of 4 bits is supported only where it is dequantized");
  if (!binding.tensor)
    fail({}, "an input that it needs is missing");
  return binding.tensor;
}

Site::Site(Importer &importer, const NodeProto &proto, const Scope &scope, Bindings inputs)
    : emit(importer.emit), opset(scope.opset), importer(importer), proto(proto), scope(scope),
      inputs(std::move(inputs)), attributes(scope.attributesOf(proto)) {}

Binding Site::binding(size_t input) {
  readInputs.insert(input);
  return input < inputs.size() ? inputs[input] : Binding();
}

Var Site::operator[](size_t input) { return tensorOf(binding(input)); }

Var Site::optional(size_t input) {
  const Binding given = binding(input);
  return given.tensor || given.sequence || !given.refusal.empty() ? tensorOf(given) : Var();
}

Var Site::quantized(size_t input) {
  const Binding given = binding(input);
  return given.isPacked ? given.tensor : optional(input);
}

Vars Site::sequence(size_t input) {
  const Binding given = binding(input);
  if (!given.sequence)
    fail({}, "its input {} must be a sequence", input);
  return *given.sequence;
}

Vars Site::allInputs() {
  Vars all{(*this)[0]};
  while (all.size() < inputs.size())
    all.push_back((*this)[all.size()]);
  return all;
}

Elements Site::known(size_t input) {
  const Var x = optional(input);
  const std::optional<Elements> elements = x ? x.elements() : Elements();
  if (!elements)
    fail({}, "its input '{}' must follow from constants and shapes, but depends on data",
         inputName(input));
  return *elements;
}

Shape Site::sizes(size_t input) {
  Shape shape;
  for (const Element &element : known(input)) {
    if (isFloat((*this)[input].type()))
      fail({}, "its input '{}' must hold integers", inputName(input));
    shape.push_back(element.size());
  }
  return shape;
}

Integers Site::withoutSymbols(const Shape &sizes, size_t input) const {
  Integers numbers;
  for (const Expr &size : sizes) {
    if (!size.isConstant())
      fail({}, "its input '{}' must be constant, but holds {}; fix that with -D", inputName(input),
           toString(size));
    numbers.push_back(size.constantTerm());
  }
  return numbers;
}

Integers Site::constants(size_t input) { return withoutSymbols(sizes(input), input); }

std::vector<double> Site::constantReals(size_t input) {
  std::vector<double> numbers;
  for (const Element &element : known(input)) {
    if (!element.literal)
      fail({}, "its input '{}' must be constant, but depends on sizes; fix them with -D",
           inputName(input));
    numbers.push_back(element.literal->toFloat());
  }
  return numbers;
}

Element Site::element(size_t input) {
  if (product((*this)[input].shape()) != 1)
    fail({}, "its input '{}' must have one element", inputName(input));
  return known(input)[0];
}

Expr Site::size(size_t input) {
  element(input);
  return sizes(input)[0];
}

int64_t Site::constant(size_t input) { return withoutSymbols({size(input)}, input)[0]; }

double Site::constantReal(size_t input) {
  element(input);
  return constantReals(input)[0];
}

Shape Site::sizes(size_t input, std::string_view name) {
  const Integers listed = integers(name);
  return has(name) ? Shape(listed.begin(), listed.end()) : sizes(input);
}

Integers Site::constants(size_t input, std::string_view name) {
  return withoutSymbols(sizes(input, name), input);
}

const AttributeProto *Site::attribute(std::string_view name) {
  const auto found = attributes.find(name);
  if (found == attributes.end())
    return nullptr;
  readAttributes.insert(found->first);
  return found->second;
}

int64_t Site::integer(std::string_view name, std::optional<int64_t> fallback) {
  const AttributeProto *given = attribute(name);
  if (given ? given->integers.size() != 1 : !fallback)
    failOnKind(name, "an integer");
  return given ? given->integers[0] : *fallback;
}

bool Site::flag(std::string_view name, bool fallback) { return integer(name, fallback) != 0; }

double Site::real(std::string_view name, double fallback) {
  const AttributeProto *given = attribute(name);
  if (given && given->reals.size() != 1)
    failOnKind(name, "a float");
  return given ? given->reals[0] : fallback;
}

std::string Site::text(std::string_view name, std::string_view fallback) {
  const AttributeProto *given = attribute(name);
  const auto isPrintable = [](char letter) { return letter >= ' ' && letter <= '~'; };
  if (given && (given->texts.size() != 1 || !std::ranges::all_of(given->texts[0], isPrintable)))
    failOnKind(name, "a string of ASCII");
  return std::string(given ? given->texts[0] : fallback);
}

std::string Site::choice(std::string_view name, std::initializer_list<std::string_view> words) {
  std::string word = text(name, *words.begin());
  if (std::ranges::count(words, word) == 0)
    fail({}, "{}=\"{}\" is not supported", name, word);
  return word;
}

Integers Site::integers(std::string_view name, const Integers &fallback) {
  const AttributeProto *given = attribute(name);
  if (given && (!given->reals.empty() || !given->texts.empty() || given->tensor))
    failOnKind(name, "a list of integers");
  return given ? given->integers : fallback;
}

DType Site::type(std::string_view name, std::optional<DType> fallback) {
  const int64_t number = fallback ? integer(name, 0) : integer(name);
  return number == 0 && fallback ? *fallback : dtypeOf(number);
}

void Site::expectDefault(std::string_view name, int64_t usual) {
  if (const int64_t given = integer(name, usual); given != usual)
    fail({}, "{}={} is not supported", name, given);
}

void Site::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names)
    attribute(name);
}

Binding Site::stored(const TensorProto &tensor) {
  return importer.stored(tensor, wants(0) ? proto.outputs[0] : tensor.name);
}

Bindings Site::run(std::string_view name, const Bindings &arguments) {
  const AttributeProto *given = attribute(name);
  if (!given || !given->graph)
    failOnKind(name, "a graph");
  return importer.runSubgraph(*given->graph, scope, arguments);
}

void Site::checkAllIsRead() const {
  for (const auto &[name, value] : attributes)
    if (!readAttributes.contains(name))
      fail({}, "its attribute '{}' is not supported", name);
  for (size_t i = 0; i < inputs.size(); ++i)
    if (!readInputs.contains(i) && (inputs[i].tensor || !inputs[i].refusal.empty()))
      fail({}, "its input {} is not supported", i);
}

} // namespace fusec::onnx
