// A node of the model, as its op's record sees it.
#pragma once

#include "Emitter.h"
#include "Model.h"

#include <set>

namespace fusec::onnx {

class Importer;
struct Scope;

/// What a name of the model stands for. By default that is nothing, as for an input left out.
struct Binding {
  Binding() = default;
  Binding(Var tensor) : tensor(tensor) {} // NOLINT(google-explicit-constructor)

  Var tensor;
  std::optional<Vars> sequence;
  bool isPacked = false; ///< The tensor's own type is narrower than its dtype.
  bool isLost = false;   ///< Its node was refused.
  std::string refusal;   ///< Why no node can use it.
};

using Bindings = std::vector<Binding>;

/// Every failure is an `Error`, which refuses the node. So does an input or an attribute that the
/// record has not read when it returns, since that could have changed the result.
class Site {
public:
  Site(Importer &importer, const NodeProto &proto, const Scope &scope, Bindings inputs);

  Emitter &emit;
  /// The version of ONNX's own operator set.
  const int64_t opset;

  size_t inputCount() const { return inputs.size(); }
  size_t outputCount() const { return proto.outputs.size(); }
  bool wants(size_t output) const {
    return output < outputCount() && !proto.outputs[output].empty();
  }

  Binding binding(size_t input);
  Var operator[](size_t input);
  Var optional(size_t input);
  /// As `optional`, but an integer type of 4 bits is accepted too.
  Var quantized(size_t input);
  Vars sequence(size_t input);
  Vars allInputs();
  /// The elements of an input that must follow from constants and sizes; none if it is left out.
  Elements known(size_t input);
  Shape sizes(size_t input);
  /// As `sizes`, but without symbols.
  Integers constants(size_t input);
  std::vector<double> constantReals(size_t input);
  /// The same for an input that must have one element.
  Element element(size_t input);
  Expr size(size_t input);
  int64_t constant(size_t input);
  double constantReal(size_t input);
  /// A list that older versions of the op have as an attribute, and later ones as an input.
  Shape sizes(size_t input, std::string_view attribute);
  Integers constants(size_t input, std::string_view attribute);

  bool has(std::string_view attribute) const { return attributes.contains(attribute); }
  /// Without a fallback, the attribute must be there.
  int64_t integer(std::string_view attribute, std::optional<int64_t> fallback = std::nullopt);
  bool flag(std::string_view attribute, bool fallback = false);
  double real(std::string_view attribute, double fallback);
  std::string text(std::string_view attribute, std::string_view fallback = "");
  /// One of `words`, of which the first is the default.
  std::string choice(std::string_view attribute, std::initializer_list<std::string_view> words);
  Integers integers(std::string_view attribute, const Integers &fallback = {});
  /// An element type. The number 0 counts as absent.
  DType type(std::string_view attribute, std::optional<DType> fallback = std::nullopt);
  /// Refuses any other value than `usual`.
  void expectDefault(std::string_view attribute, int64_t usual);
  /// For those that cannot change the result, or may only make it less precise.
  void ignore(std::initializer_list<std::string_view> names);
  /// Null if it is absent.
  const AttributeProto *attribute(std::string_view name);

  Binding stored(const TensorProto &tensor);
  /// Imports the graph that an attribute holds, which sees the names around the node.
  Bindings run(std::string_view attribute, const Bindings &arguments);

  void checkAllIsRead() const;

private:
  Integers withoutSymbols(const Shape &sizes, size_t input) const;
  std::string_view inputName(size_t input) const { return proto.inputs.at(input); }

  Importer &importer;
  const NodeProto &proto;
  const Scope &scope;
  Bindings inputs;
  std::map<std::string_view, const AttributeProto *> attributes;
  std::set<size_t> readInputs;
  std::set<std::string_view> readAttributes;
};

/// Throws an `Error` for anything but a plain tensor.
Var tensorOf(const Binding &binding);

} // namespace fusec::onnx
