// Reads a case's settings, makes its inputs and runs it.
#include "Case.h"

#include "fusec/Driver/Compile.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <sstream>

namespace fusec::fuzz {
namespace {

SourceFile sourceOf(const Lines &lines) { return {"case.fuse", joinLines(lines)}; }

RunOptions optionsOf(Settings settings, const Interface &interface) {
  RunOptions options;
  options.misalign = settings["misalign"] != 0;
  options.inputs.seed = settings["seed"];
  options.emulator.multiprocessors = static_cast<int>(settings.emplace("sms", 4).first->second);
  options.flags.targets = {{static_cast<int>(settings.emplace("sm", 90).first->second)}};
  options.flags.options.emulatePrecisionCasts = settings["emulate"] != 0;
  options.flags.options.deterministic = settings["deterministic"] != 0;
  if (settings["generates"] != 0)
    options.flags.options.libraries = Libraries::Never;
  if (settings["tiling"] != 0)
    options.flags.options.tiling =
        fmt::format("{}any={}", settings["halo"] != 0 ? "halo," : "", settings["tiling"]);
  if (settings["flag"] != 0)
    options.flags.options.indexErrors = IndexErrors::Flag;
  for (const Symbol &symbol : interface.symbols)
    options.inputs.sizes[symbol.name] = settings[symbol.name];
  return options;
}

/// Makes a weight of each input that can be one.
Lines withWeights(Lines lines, const Interface &interface) {
  for (const Parameter &input : interface.inputs) {
    const std::string start = fmt::format("input {}:", input.name);
    const bool isFixed = !input.isHostScalar && !input.isUpdated &&
                         std::ranges::all_of(input.shape, &Expr::isConstant);
    for (std::string &line : lines)
      if (isFixed && line.starts_with(start) && line.find("strides=") == std::string::npos)
        line.replace(0, line.find(' '), "weight");
  }
  return lines;
}

/// A function of the value alone, so that elements which strides put in one place stay equal.
double wholeNumber(double value, bool withSpecials) {
  const double fraction = value - std::floor(value);
  if (withSpecials && fraction > 0.49 && fraction < 0.51)
    return value < 0 ? -INFINITY : (value < 2 ? NAN : INFINITY);
  return std::round(value);
}

NamedTensors makeInputs(const Compilation &graph, const InputOptions &options, bool withSpecials) {
  const Interface &interface = graph.decomposed[0].interface;
  RunArguments arguments = makeArguments(interface, graph.opGraph, options);
  NamedTensors tensors;
  for (size_t input = 0; input < arguments.inputs.size(); ++input) {
    Tensor &tensor = arguments.inputs[input];
    for (int64_t i = 0, count = isFloat(tensor.type) ? tensor.count() : 0; i < count; ++i)
      tensor.set(i,
                 Literal::ofFloat(tensor.type, wholeNumber(tensor.get(i).toFloat(), withSpecials)));
    tensors[interface.inputs[input].name] = std::move(tensor);
  }
  return tensors;
}

} // namespace

Lines splitLines(const std::string &text) {
  std::istringstream stream(text);
  Lines lines;
  for (std::string line; std::getline(stream, line);)
    lines.push_back(line);
  return lines;
}

std::string joinLines(const Lines &lines) {
  std::string text;
  for (const std::string &line : lines)
    text += line + "\n";
  return text;
}

Settings parseSettings(const std::string &line) {
  std::istringstream words(line);
  Settings settings;
  for (std::string word; words >> word;)
    if (size_t equals = word.find('='); equals != std::string::npos)
      settings[word.substr(0, equals)] = std::stoll(word.substr(equals + 1));
  return settings;
}

std::string toLine(const Settings &settings) {
  std::string line = "#";
  for (const auto &[name, value] : settings)
    if (value != 0 || std::isupper(name[0]) != 0)
      line += fmt::format(" {}={}", name, value);
  return line;
}

std::optional<Parameter> describeValue(const Lines &lines, const std::string &name) {
  SourceFile source = sourceOf(lines);
  source.text += fmt::format("output {} as described\n", name);
  try {
    Interface interface = compile(source, {}, Stage::Decomposed).decomposed[0].interface;
    checkSymbols(interface, optionsOf(parseSettings(lines[0]), interface).inputs.sizes);
    return interface.outputs.back();
  } catch (const Error &) {
    return std::nullopt;
  }
}

bool isValid(const Lines &lines) {
  try {
    runCase(lines, Device::Reference);
    return true;
  } catch (const Error &) {
    return false;
  }
}

RunReport runCase(const Lines &lines, Device device) {
  const SourceFile source = sourceOf(lines);
  Settings settings = parseSettings(lines.at(0));
  const Compilation graph = compile(source, {}, Stage::Decomposed);
  RunOptions options = optionsOf(settings, graph.decomposed[0].interface);
  options.inputs.tensors = makeInputs(graph, options.inputs, settings["specials"] != 0);
  options.device = device;
  options.allVariants = device != Device::Reference;
  if (device == Device::Emulator) {
    options.mostForcedThreads = 20000;
    options.mostForcingSeconds = 15;
  }
  return runGraph(settings["weights"] != 0
                      ? sourceOf(withWeights(lines, graph.decomposed[0].interface))
                      : source,
                  options);
}

} // namespace fusec::fuzz
