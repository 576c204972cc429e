// Chooses, names and fills the files that the command writes.
#include "fusec/Driver/Outputs.h"

#include "Dot.h"
#include "OwnFiles.h"
#include "Paths.h"
#include "Pipeline.h"
#include "fusec/CodeGen/Assembler.h"
#include "fusec/Driver/Input.h"
#include "fusec/Driver/Recipe.h"
#include "fusec/Driver/Tool.h"
#include "fusec/Frontend/Frontend.h"
#include "fusec/Support/Files.h"

#include <fmt/ranges.h>

namespace fusec {
namespace {

struct Kind {
  std::string_view name;
  std::string_view extension;
  Stage stage;
  std::string (*contents)(const Unit &); ///< Null for the weights, which no pass makes.
  bool needsOneTarget = false;
  std::array<std::string_view, 2> companions = {}; ///< Written too, unless there is an `--emit`.
};

std::string fatbinOf(const Unit &unit) {
  std::vector<FatbinImage> images;
  for (const TargetCode &code : unit.targets) {
    images.push_back({code.module.target(), code.cubin, code.ptx});
    images.push_back({.target = code.module.target(), .ptx = code.portablePtx});
  }
  return makeFatbin(images, unit.toolkit);
}

std::string cubinOf(const Unit &unit) { return unit.targets.front().cubin; }
std::string ptxOf(const Unit &unit) { return unit.targets.front().ptx; }
std::string llvmOf(const Unit &unit) { return unit.targets.front().llvm; }
std::string stubOf(const Unit &unit) { return unit.stub; }
std::string headerOf(const Unit &unit) { return emitHeader(unit.targets.front().module); }
std::string manifestOf(const Unit &unit) { return emitManifest(deviceCode(unit)); }
std::string jsonOf(const Unit &unit) { return toJson(unit.opGraph); }
std::string textOf(const Unit &unit) { return toText(unit.opGraph); }

std::string dotOf(const Unit &unit) {
  const OpGraph &graph = unit.opGraph;
  if (graph.entries.size() > 1)
    throw UsageError("dot output shows one entry; choose it with --entry");
  return toDot(graph.entries.empty() ? graph : flattenEntry(graph, graph.entries[0]),
               unit.nests[0]);
}

constexpr Kind kinds[] = {
    {"cubin", ".cubin", Stage::Cubin, cubinOf, true, {"h", "c"}},
    {"fatbin", ".fatbin", Stage::Cubin, fatbinOf, false, {"h", "c"}},
    {"ptx", ".ptx", Stage::Ptx, ptxOf, true, {"h", "c"}},
    {"llvm", ".ll", Stage::Llvm, llvmOf, true},
    {"c", ".c", Stage::Stub, stubOf, false, {"h"}},
    {"h", ".h", Stage::Plan, headerOf},
    {"manifest", ".manifest.json", Stage::Plan, manifestOf},
    {"json", ".json", Stage::OpGraph, jsonOf},
    {"text", ".fuse", Stage::OpGraph, textOf},
    {"dot", ".dot", Stage::Nests, dotOf},
    {"weights", ".safetensors", Stage::OpGraph, nullptr},
};

struct Output {
  const Kind *kind;
  std::string path;
};

std::string listOf(std::string_view Kind::*field) {
  std::vector<std::string_view> items;
  for (const Kind &kind : kinds)
    items.push_back(kind.*field);
  return fmt::format("{}", fmt::join(items, ", "));
}

const Kind *kindNamed(std::string_view name) {
  const Kind *kind = std::ranges::find(kinds, name, &Kind::name);
  if (kind == std::end(kinds))
    throw UsageError(fmt::format("--emit takes {}, not '{}'", listOf(&Kind::name), name));
  return kind;
}

const Kind *kindOfPath(std::string_view path) {
  for (const Kind &kind : kinds)
    if (hasExtension(path, kind.extension))
      return &kind;
  return nullptr;
}

std::string stemOf(const std::string &path) {
  const Kind *kind = kindOfPath(path);
  return path.substr(0, path.size() - (kind ? kind->extension.size() : 0));
}

std::vector<const Kind *> chooseKinds(const OutputFlags &flags) {
  std::vector<const Kind *> chosen;
  for (const std::string &name : flags.kinds)
    if (std::ranges::find(chosen, kindNamed(name)) == chosen.end())
      chosen.push_back(kindNamed(name));
  if (!chosen.empty() || flags.path.empty())
    return chosen;
  if (isStream(flags.path))
    return {kindNamed("ptx")};

  const Kind *main = kindOfPath(flags.path);
  if (!main)
    throw UsageError(fmt::format("cannot tell what to write to '{}'; use --emit, or end it in {}",
                                 flags.path, listOf(&Kind::extension)));
  chosen.push_back(main);
  for (std::string_view companion : main->companions)
    if (!companion.empty())
      chosen.push_back(kindNamed(companion));
  return chosen;
}

std::vector<Output> chooseOutputs(const OutputFlags &flags, size_t targetCount) {
  std::vector<const Kind *> chosen = chooseKinds(flags);
  std::string path = flags.path.empty() ? standardStream : flags.path;
  if (isStream(path) && chosen.size() > 1)
    throw UsageError("several kinds of output need -o FILE to name them after");
  const Kind *named = kindOfPath(path);
  bool hasOwnExtension = !named && std::filesystem::path(path).has_extension();
  bool takesPath = isStream(path) || (chosen.size() == 1 && hasOwnExtension);

  std::vector<Output> outputs;
  for (const Kind *kind : chosen) {
    if (kind->needsOneTarget && targetCount > 1)
      throw UsageError(fmt::format(
          "{} output holds one architecture; several need a .fatbin or a .c", kind->name));
    outputs.push_back(
        {kind, takesPath || kind == named ? path : stemOf(path).append(kind->extension)});
  }
  return outputs;
}

/// Without `--emit`, a model's weights go beside its stub or its graph.
void addWeights(std::vector<Output> &outputs, const OutputFlags &flags) {
  const auto needsWeights = [](const Output &output) {
    return output.kind->name == "c" || output.kind->name == "json" || output.kind->name == "text";
  };
  const Kind *weights = kindNamed("weights");
  if (flags.kinds.empty() && std::ranges::any_of(outputs, needsWeights))
    outputs.push_back({weights, stemOf(flags.path).append(weights->extension)});
}

OutputFile weightsFile(const std::string &path, std::vector<TensorView> weights) {
  OutputFile file{path, safetensorsHeader(weights, {{weightsSourceKey, "onnx"}})};
  for (const TensorView &weight : weights)
    file.tail.push_back(weight.bytes);
  return file;
}

std::string chooseDepfile(const OutputFlags &flags, const std::vector<Output> &outputs) {
  if (!flags.writeDepfile && flags.depfile.empty())
    return "";
  if (outputs.empty() || outputs.front().path == standardStream)
    throw UsageError("-MD and -MF need -o FILE");
  return flags.depfile.empty() ? stemOf(flags.path) + ".d" : flags.depfile;
}

/// A path as Make and Ninja read it.
std::string escapeForMake(const std::string &path) {
  // No escape for these suits both, and Make takes what follows them for a command.
  if (path.find_first_of(";\t\r\n") != std::string::npos)
    fail({}, "a dependency file cannot name '{}', which has a semicolon, a tab or a line end",
         path);
  std::string escaped;
  size_t backslashes = 0;
  for (char c : path) {
    if (c == ' ' || c == '#' || c == ':')
      escaped.append(c == ' ' ? backslashes + 1 : 1, '\\');
    escaped.append(c == '$' ? 2 : 1, c);
    backslashes = c == '\\' ? backslashes + 1 : 0;
  }
  return escaped;
}

std::string makeRule(const std::string &target, const std::vector<std::string> &inputs) {
  std::string rule = escapeForMake(target) + ":";
  for (const std::string &input : inputs)
    if (input != standardStream)
      rule += " " + escapeForMake(input);
  return rule + "\n";
}

/// Rules without commands, so that Make does not stop at a file that a graph no longer names.
std::string makePhonyRules(const std::vector<std::string> &files) {
  std::string rules;
  for (const std::string &file : files)
    rules += makeRule(file, {});
  return rules;
}

/// Whether the text is a rule for an output named after `path`, and then only phony rules.
bool isOwnDepfile(std::string_view text, const std::string &path) {
  const std::string rule = std::string(text.substr(0, text.find('\n'))) + " ";
  const size_t colon = rule.find(": ");
  const std::string stem = std::filesystem::path(stemOf(path)).filename();
  if (colon == std::string::npos || !stemOf(rule.substr(0, colon)).ends_with(escapeForMake(stem)))
    return false;
  for (size_t end = rule.size(); end < text.size(); ++end)
    if (text[end] == '\n' && text[end - 1] != ':')
      return false;
  return text.ends_with('\n');
}

/// Only `-o` and `-MF` name a file. The other names are made from them.
void protectUsersFiles(const OutputFlags &flags, const std::vector<Output> &outputs,
                       const std::string &depfile) {
  for (const Output &output : outputs)
    if (output.path != flags.path && output.path != standardStream)
      protectUsersFile(output.path, output.kind->extension);
  if (!depfile.empty() && flags.depfile.empty())
    protectUsersFile(depfile,
                     [&](std::string_view text) { return isOwnDepfile(text, flags.path); });
}

bool has(const std::vector<Output> &outputs, std::string_view kind) {
  return std::ranges::find(outputs, kindNamed(kind), &Output::kind) != outputs.end();
}

/// Without outputs every pass runs, as a check.
Stage lastStage(const std::vector<Output> &outputs, const CompileFlags &flags, bool explain) {
  Stage last = outputs.empty() ? Stage::Stub : explain ? Stage::Cubin : Stage::OpGraph;
  for (const Output &output : outputs)
    last = std::max(last, output.kind->stage);
  for (const std::string &name : flags.printAfter)
    last = std::max(last, std::ranges::find(passes(), name, &Pass::name)->stage);
  return last;
}

/// The report goes to standard output, unless one of the outputs does.
void printExplanation(const Unit &unit, const std::vector<Output> &outputs) {
  std::string text;
  for (size_t i = 0; i < unit.targets.size(); ++i) {
    const TargetCode &code = unit.targets[i];
    if (unit.targets.size() > 1)
      text += fmt::format("===== sm_{} =====\n", code.module.target().sm);
    for (size_t entry = 0; entry < unit.entryCount(); ++entry) {
      if (const std::string &name = unit.nests[entry].interface.entry; !name.empty())
        text += fmt::format("{}===== entry {} =====\n", entry > 0 ? "\n" : "", name);
      text += explain(unit.nests[entry], unit.schedules[i][entry], code.resources);
    }
  }
  if (!outputs.empty() && outputs.front().path == standardStream)
    fmt::print(stderr, "{}", text);
  else
    writeFiles({{standardStream, std::move(text)}});
}

} // namespace

void compileToFiles(const std::string &input, const CompileFlags &flags,
                    const OutputFlags &outputFlags, SourceFile &source) {
  std::vector<Output> outputs = chooseOutputs(outputFlags, flags.targets.size());
  std::string depfile = chooseDepfile(outputFlags, outputs);
  const InputFile inputFile(input, flags);
  source = inputFile.source;
  if (inputFile.model && !inputFile.model->weights.empty())
    addWeights(outputs, outputFlags);
  if (!inputFile.model && has(outputs, "weights"))
    throw UsageError("only an ONNX model has weights to write");

  bool wantsOnlyPtx = has(outputs, "ptx") && !has(outputs, "cubin") && !has(outputs, "fatbin");
  Products products{.llvm = has(outputs, "llvm"),
                    .explanation = outputFlags.explain,
                    .cubin = !wantsOnlyPtx || outputFlags.explain};
  if (outputFlags.emulatedCommand) {
    for (const Output &output : outputs)
      if (output.kind->stage >= Stage::Llvm && output.kind->stage <= Stage::Cubin)
        throw UsageError(
            fmt::format("--for-emulator makes no {}; ask for a .c", output.kind->name));
    products.recipe = writeRecipe(source, *outputFlags.emulatedCommand);
  }
  Unit unit(source, flags, std::move(products));
  runPasses(unit, lastStage(outputs, flags, outputFlags.explain));
  if (outputFlags.explain)
    printExplanation(unit, outputs);

  if (inputFile.model)
    unit.filesRead = inputFile.model->filesRead;
  std::vector<std::string> inputs{input};
  inputs.insert(inputs.end(), unit.filesRead.begin(), unit.filesRead.end());
  std::vector<OutputFile> files;
  files.reserve(outputs.size());
  for (const Output &output : outputs)
    files.push_back(output.kind->contents ? OutputFile{output.path, output.kind->contents(unit)}
                                          : weightsFile(output.path, inputFile.model->weights));
  if (!depfile.empty())
    files.push_back({depfile, makeRule(outputs.front().path, inputs) +
                                  (outputFlags.phonyInputs ? makePhonyRules(unit.filesRead) : "")});
  protectUsersFiles(outputFlags, outputs, depfile);
  writeFiles(files, inputs);
}

} // namespace fusec
