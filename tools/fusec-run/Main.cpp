// fusec-run: runs a graph on a GPU, in the emulator or in the reference interpreter.
#include "fusec/Driver/Input.h"
#include "fusec/Driver/Tool.h"
#include "fusec/Run/Run.h"
#include "fusec/Run/Runner.h"
#include "fusec/Support/TensorFile.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <nlohmann/json.hpp>

#include <charconv>
#include <iostream>

namespace fusec {
namespace {

std::pair<std::string, std::string> splitAssignment(const std::string &text, const char *flag) {
  size_t equals = text.find('=');
  if (equals == std::string::npos)
    throw UsageError(fmt::format("{} takes NAME=VALUE, not '{}'", flag, text));
  return {text.substr(0, equals), text.substr(equals + 1)};
}

/// One command line.
class Command {
public:
  Command() {
    app.add_option("graph", graphPath, "A graph or an ONNX model, or - for standard input");
    app.add_option("--inputs", inputsPath,
                   "A safetensors file or index; the default is random inputs");
    app.add_option("--weights", options.checkpoint, "A checkpoint: a file, an index or a folder");
    app.add_option("--outputs", outputsPath, "The safetensors file to write");
    app.add_option("--device", deviceName, "Default: the GPU if there is one, else the emulator")
        ->check(CLI::IsMember({"gpu", "emulator", "reference"}));
    app.add_option("--size", sizes, "NAME=N: a symbol that no input's shape decides")
        ->allow_extra_args(false);
    app.add_option("--scalar", scalars, "NAME=VALUE: a host scalar")->allow_extra_args(false);
    app.add_option("--seed", options.inputs.seed, "Of random ops, inputs and the emulator's order");
    app.add_option("--offset", options.inputs.offset, "Of random ops");
    app.add_flag("--check", options.check, "Compare the results with the reference interpreter");
    app.add_flag("--all-variants", options.allVariants, "Run and check every legal variant");
    app.add_flag("--misalign", options.misalign, "Put each tensor one element past alignment");
    app.add_option("--sms", options.emulator.multiprocessors,
                   "The emulator's count of multiprocessors")
        ->check(CLI::Range(1, 1024));
    app.add_flag("--bench", options.bench, "Print the time on the GPU and its share of bandwidth");
    app.add_flag("--batch", isBatch, "Read command lines as JSON arrays, and answer each in JSON");
    addCompileFlags(app, options.flags);
  }

  RunReport run(SourceFile &source) {
    if (graphPath.empty())
      throw UsageError("no graph was given");
    if (graphPath == standardStream && inputsPath == standardStream)
      throw UsageError("the graph and the inputs cannot both come from standard input");
    chooseDevice();
    readAssignments();
    readGraph(source);
    if (!inputsPath.empty())
      options.inputs.file = &inputs.emplace(inputsPath);
    RunReport report = runGraph(source, options);
    if (!outputsPath.empty())
      writeFiles({{outputsPath, toSafetensors(report.outputs)}}, filesRead(report));
    return report;
  }

  bool usesStandardStreams() const {
    return graphPath == standardStream || inputsPath == standardStream || writesStandardOutput();
  }
  bool writesStandardOutput() const { return outputsPath == standardStream; }

  CLI::App app{"Runs a fusec graph, and checks or times it", "fusec-run"};
  bool isBatch = false;

private:
  void readGraph(SourceFile &source) {
    const InputFile file(graphPath, options.flags);
    source = file.source;
    if (!file.model)
      return;
    externalData = file.model->filesRead;
    for (const auto &[name, type, shape, bytes] : file.model->weights)
      options.inputs.weights[name] = {type, shape, std::string(bytes)};
  }

  std::vector<std::string> filesRead(const RunReport &report) const {
    std::vector<std::string> paths = inputs ? inputs->filesRead() : std::vector<std::string>();
    paths.push_back(graphPath);
    paths.insert(paths.end(), externalData.begin(), externalData.end());
    paths.insert(paths.end(), report.filesRead.begin(), report.filesRead.end());
    return paths;
  }

  void chooseDevice() {
    const std::optional<GpuInfo> gpu =
        deviceName.empty() || deviceName == "gpu" ? findGpu() : std::nullopt;
    const std::optional<Target> target =
        gpu ? targetForGpu(gpu->sm, options.flags.cudaPath) : std::nullopt;
    if (deviceName == "reference")
      options.device = Device::Reference;
    else if (target || deviceName == "gpu")
      options.device = Device::Gpu;
    if (gpu && !target && (deviceName == "gpu" || options.bench))
      fail({}, "the GPU is sm_{}, which is too old for fusec; try --device emulator", gpu->sm);
    if (target && app.count("--arch") == 0)
      options.flags.targets = {*target};
    if (options.bench && options.device != Device::Gpu) {
      if (!deviceName.empty())
        throw UsageError("--bench times the GPU only");
      fail({}, "--bench needs a GPU, and there is none");
    }
  }

  void readAssignments() {
    for (const std::string &assignment : sizes) {
      const auto [name, text] = splitAssignment(assignment, "--size");
      const char *end = text.data() + text.size();
      const auto parsed = std::from_chars(text.data(), end, options.inputs.sizes[name]);
      if (parsed.ec != std::errc() || parsed.ptr != end)
        throw UsageError(fmt::format("--size {} needs an integer, not '{}'", name, text));
    }
    for (const std::string &assignment : scalars) {
      const auto [name, text] = splitAssignment(assignment, "--scalar");
      options.inputs.scalars[name] = text;
    }
  }

  std::string graphPath, inputsPath, outputsPath, deviceName;
  std::vector<std::string> sizes, scalars, externalData;
  std::optional<TensorFile> inputs;
  RunOptions options;
};

nlohmann::json answer(const std::string &line) {
  const auto arguments = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  const auto isString = [](const nlohmann::json &item) { return item.is_string(); };
  if (!arguments.is_array() || !std::all_of(arguments.begin(), arguments.end(), isString))
    return {{"status", 2}, {"message", "a line of a batch must be a JSON array of strings\n"}};

  Command command;
  command.app.set_help_flag();
  RunReport report;
  const CommandResult result =
      runCommand(command.app, arguments.get<std::vector<std::string>>(), [&](SourceFile &source) {
        if (command.isBatch || command.usesStandardStreams())
          throw UsageError("a line of a batch cannot use standard input or output");
        report = command.run(source);
      });
  if (result.status != 0)
    return {{"status", result.status}, {"message", result.errors}};
  return {{"status", 0},
          {"message", report.summary},
          {"launches", report.launches},
          {"variants", report.variants},
          {"device_status", report.statusSet}};
}

void answerBatch() {
  constexpr auto replaceBadText = nlohmann::json::error_handler_t::replace;
  for (std::string line; std::getline(std::cin, line);)
    std::cout << answer(line).dump(-1, ' ', false, replaceBadText) << '\n' << std::flush;
}

} // namespace
} // namespace fusec

int main(int argc, char **argv) {
  fusec::Command command;
  return fusec::runTool(command.app, argc, argv, [&](fusec::SourceFile &source) {
    if (!command.isBatch) {
      const std::string summary = command.run(source).summary;
      (command.writesStandardOutput() ? std::cerr : std::cout) << summary;
    } else if (argc == 2) {
      fusec::answerBatch();
    } else {
      throw fusec::UsageError("--batch takes every other flag from its lines");
    }
  });
}
