// Inputs from files, from flags and at random.
#include "fusec/Run/Inputs.h"

#include "Positions.h"
#include "Rounding.h"
#include "Sizes.h"
#include "StridedLayout.h"
#include "fusec/Ops/SizeParser.h"
#include "fusec/Support/Suggest.h"
#include "fusec/Support/TensorFile.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <set>

namespace fusec {
namespace {

using nlohmann::json;
using reference::convert;

/// Host scalars are Python's numbers, whatever width they declare.
DType passedType(const Parameter &input) {
  if (!input.isHostScalar || input.type == DType::Bool)
    return input.type;
  if (isInteger(input.type))
    return DType::I64;
  return isComplex(input.type) ? DType::C128 : DType::F64;
}

bool isSymbol(const Parameter &input) { return input.isHostScalar && isInteger(input.type); }

std::optional<Tensor> numberFrom(const json &value) {
  if (value.is_boolean())
    return Tensor::of(Literal::ofInt(DType::Bool, value.get<bool>() ? 1 : 0));
  if (value.is_number_integer() && (!value.is_number_unsigned() || value.get<int64_t>() >= 0))
    return Tensor::of(Literal::ofInt(DType::I64, value.get<int64_t>()));
  if (value.is_number())
    return Tensor::of(Literal::ofFloat(DType::F64, value.get<double>()));
  if (value.is_object() && value.value("re", json()).is_number() &&
      value.value("im", json()).is_number()) {
    Tensor number = Tensor::zeros(DType::C128, {});
    number.set(0, Literal::ofFloat(DType::F64, value["re"].get<double>()));
    number.set(1, Literal::ofFloat(DType::F64, value["im"].get<double>()));
    return number;
  }
  return std::nullopt;
}

Tensor parseScalar(const std::string &name, const std::string &text) {
  if (text == "inf" || text == "-inf" || text == "nan")
    return Tensor::of(Literal::ofFloat(DType::F64, std::stod(text)));
  if (auto number = numberFrom(json::parse(text, nullptr, /*allow_exceptions=*/false)))
    return *number;
  fail({}, "'{}' is not a value for the scalar '{}'", text, name);
}

/// Accepts any number that Python would promote to the input's kind.
Tensor asHostScalar(const Parameter &input, const Tensor &given) {
  Tensor scalar = Tensor::zeros(passedType(input), {});
  const bool losesKind = (isComplex(given.type) && !isComplex(input.type)) ||
                         (isFloat(given.type) && !isFloat(realType(input.type)));
  if (!given.shape.empty() || losesKind)
    fail(input.loc, "the input '{}' is one {}, but was given {}[{}]", input.name,
         toString(input.type), toString(given.type), fmt::join(given.shape, ", "));
  for (int64_t part = 0; part < given.count(); ++part)
    scalar.set(part, convert(given.get(part), realType(scalar.type)));
  return scalar;
}

template <typename Map>
void checkNames(const Map &given, const std::vector<std::string_view> &known, const char *kind) {
  for (const auto &[name, value] : given)
    if (std::ranges::find(known, name) == known.end())
      fail({}, "the graph has no {} '{}'{}", kind, name, didYouMean(name, known));
}

std::optional<NamedTensors> givenTensors(const Interface &interface, const InputOptions &options) {
  if (!options.file)
    return options.tensors;
  NamedTensors tensors;
  for (const Parameter &input : interface.inputs)
    if (!options.scalars.contains(input.name) && !options.weights.contains(input.name))
      if (std::optional<Tensor> tensor = options.file->read(input.name))
        tensors.emplace(input.name, std::move(*tensor));
  return tensors;
}

class InputMaker {
public:
  InputMaker(const Interface &interface, const OpGraph &source, const InputOptions &options,
             SymbolValues fixed)
      : interface(interface), source(source), options(options),
        tensors(givenTensors(interface, options)), random(options.seed), symbols(std::move(fixed)) {
  }

  RunArguments make() && {
    checkFlags();
    RunArguments arguments{.seed = options.seed, .offset = options.offset};
    for (const Parameter &input : interface.inputs)
      if (isSymbol(input))
        if (std::optional<Tensor> given = givenScalar(input))
          symbols[input.name] = given->get(0).toInt();
    chooseSymbols();
    checkSymbols(interface, symbols);
    for (const Parameter &input : interface.inputs)
      arguments.inputs.push_back(input.isHostScalar ? scalar(input) : tensor(input));
    arguments.symbols = symbols;
    return arguments;
  }

private:
  void checkFlags() const {
    std::vector<std::string_view> sizes, scalars;
    for (const auto &[name, value] : symbols)
      sizes.emplace_back(name);
    for (const Symbol &symbol : interface.symbols)
      sizes.emplace_back(symbol.name);
    for (const Parameter &input : interface.inputs) {
      if (input.isHostScalar)
        scalars.emplace_back(input.name);
      if (isSymbol(input))
        sizes.emplace_back(input.name);
    }
    checkNames(options.sizes, sizes, "symbol");
    checkNames(options.scalars, scalars, "host scalar");
  }

  /// Integer host scalars that were not given are chosen as symbols are.
  void chooseSymbols() {
    Interface open = interface;
    for (const Parameter &input : interface.inputs)
      if (isSymbol(input) && !symbols.contains(input.name))
        open.symbols.push_back(symbolOf(input));
    static const NamedTensors none;
    symbols = chooseSizes(open, symbols, tensors ? *tensors : none, options.sizes);
  }

  Symbol symbolOf(const Parameter &scalar) {
    for (const SymbolDecl &decl : source.symbols)
      if (decl.name.text == scalar.name)
        return {scalar.name,
                {decl.min.value_or(0), decl.max.value_or(Interval::infinity)},
                decl.multipleOf.value_or(1),
                decl.hint};
    return {scalar.name, Interval{}, 1, draw(scalar, {}).get(0).toInt()};
  }

  const Tensor &fromFile(const Parameter &input) const {
    auto found = tensors->find(input.name);
    if (found != tensors->end())
      return found->second;
    const auto names = options.file ? options.file->names() : std::vector<std::string>();
    fail(input.loc, "the file of inputs has no tensor '{}'{}", input.name,
         didYouMean(input.name, names));
  }

  std::optional<Tensor> givenScalar(const Parameter &input) const {
    if (auto flag = options.scalars.find(input.name); flag != options.scalars.end())
      return asHostScalar(input, parseScalar(flag->first, flag->second));
    if (tensors && (tensors->contains(input.name) || !options.sizes.contains(input.name)))
      return asHostScalar(input, fromFile(input));
    return std::nullopt;
  }

  Tensor scalar(const Parameter &input) {
    if (isSymbol(input))
      return Tensor::of(Literal::ofInt(DType::I64, symbols.at(input.name)));
    std::optional<Tensor> given = givenScalar(input);
    return given ? *given : draw(input, {});
  }

  Tensor tensor(const Parameter &input) {
    const Extents shape = extentsOf(input.shape, symbols);
    if (const auto settled = options.weights.find(input.name); settled != options.weights.end())
      return settled->second;
    if (tensors && input.role == InputRole::State && !tensors->contains(input.name))
      return Tensor::zeros(input.type, shape);
    if (!tensors) {
      Tensor drawn = draw(input, shape);
      return StridedLayout(input, symbols).settle(std::move(drawn));
    }
    const Tensor &given = fromFile(input);
    if (given.type != input.type || given.shape != shape)
      fail(input.loc, "the input '{}' must be {}[{}], but the file has {}[{}]", input.name,
           toString(input.type), fmt::join(shape, ", "), toString(given.type),
           fmt::join(given.shape, ", "));
    if (StridedLayout(input, symbols).settle(given) != given)
      fail(input.loc, "elements of '{}' that its strides put in one place differ in the file",
           input.name);
    return given;
  }

  json metaOf(const Parameter &input) const {
    auto declared = std::ranges::find(source.inputs, input.name,
                                      [](const InputDecl &decl) { return decl.name.text; });
    return json::parse(declared->meta, nullptr, /*allow_exceptions=*/false);
  }

  /// The input's `meta.range`, whose ends are numbers or sizes.
  std::optional<std::pair<double, double>> rangeOf(const Parameter &input) const {
    const json meta = metaOf(input);
    if (!meta.contains("range"))
      return std::nullopt;
    const auto end = [&](const json &bound) {
      if (bound.is_number())
        return bound.get<double>();
      const auto named = [&](const std::string &name, bool) -> Expr {
        auto symbol = symbols.find(name);
        if (symbol == symbols.end())
          fail(input.loc, "the range of '{}' names '{}', which is not a size", input.name, name);
        return symbol->second;
      };
      const std::string text = bound.is_string() ? bound.get<std::string>() : bound.dump();
      return static_cast<double>(parseSize(text, input.loc, named).value.constantTerm());
    };
    const json &range = meta["range"];
    if (!range.is_array() || range.size() != 2 || end(range[0]) > end(range[1]))
      fail(input.loc, "the range of '{}' must be [low, high]", input.name);
    return std::pair(end(range[0]), end(range[1]));
  }

  Tensor draw(const Parameter &input, const Extents &shape) {
    Tensor tensor = Tensor::zeros(passedType(input), shape);
    const DType type = realType(tensor.type);
    const auto range = rangeOf(input);
    const auto fill = [&](auto distribution) {
      for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
        const auto value = static_cast<double>(distribution(random));
        tensor.set(i, Literal::ofFloat(type, isInteger(type) ? std::floor(value) : value));
      }
    };
    if (type == DType::Bool)
      fill(std::bernoulli_distribution(0.9));
    else if (range)
      fill(std::uniform_real_distribution(range->first, range->second));
    else if (isInteger(type))
      fill(std::uniform_real_distribution<double>(input.isHostScalar ? 1 : 0, 100));
    else
      fill(std::normal_distribution());
    if (const json meta = metaOf(input); isInteger(type) && meta.contains("repeats")) {
      if (!meta["repeats"].is_number_integer())
        fail(input.loc, "the repeats of '{}' must be an integer", input.name);
      replaceRepeats(tensor, meta["repeats"].get<int64_t>());
    }
    return tensor;
  }

  /// Two writes to one place may land in either order, which no check could follow.
  static void replaceRepeats(Tensor &tensor, int64_t filler) {
    std::set<int64_t> seen;
    for (int64_t i = 0, count = tensor.count(); i < count; ++i)
      if (!seen.insert(tensor.get(i).toInt()).second)
        tensor.set(i, Literal::ofInt(tensor.type, filler));
  }

  const Interface &interface;
  const OpGraph &source;
  const InputOptions &options;
  const std::optional<NamedTensors> tensors;
  std::mt19937_64 random;
  SymbolValues symbols;
};

} // namespace

RunArguments makeArguments(const Interface &interface, const OpGraph &source,
                           const InputOptions &options, const SymbolValues &fixed) {
  return InputMaker(interface, source, options, fixed).make();
}

} // namespace fusec
