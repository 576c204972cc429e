// One run of a graph, from its text to checked results.
#include "fusec/Run/Run.h"

#include "Checkpoint.h"
#include "Positions.h"
#include "StridedLayout.h"
#include "fusec/Driver/Compile.h"
#include "fusec/Run/Check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>

namespace fusec {
namespace {

/// For each input of a plan, its place among those that the graph declares; -1 for a weight.
std::vector<int> declaredPlaces(const Interface &planned, const Interface &declared) {
  std::vector<int> places;
  auto next = declared.inputs.begin();
  for (const Parameter &input : planned.inputs) {
    if (input.role != InputRole::Weight)
      next = std::ranges::find(next, declared.inputs.end(), input.name, &Parameter::name);
    places.push_back(input.role == InputRole::Weight ? -1 : int(next - declared.inputs.begin()));
  }
  return places;
}

Invocation toInvocation(const Interface &planned, std::span<const int> places,
                        const RunArguments &arguments, bool misaligned) {
  Invocation invocation{.symbols = arguments.symbols,
                        .inputs = std::vector<TensorBytes>(places.size()),
                        .seed = arguments.seed,
                        .offset = arguments.offset,
                        .misaligned = misaligned};
  for (int i = 0; i < std::ssize(places); ++i) {
    if (places[i] < 0)
      continue;
    const Parameter &input = planned.inputs[i];
    const Tensor &tensor = arguments.inputs[places[i]];
    if (!input.isHostScalar)
      invocation.inputs[i] = StridedLayout(input, arguments.symbols).pack(tensor);
    else if (!isInteger(input.type))
      for (int64_t part = 0; part < tensor.count(); ++part)
        invocation.scalars[i][part] = tensor.get(part).toFloat();
  }
  return invocation;
}

Outcome toOutcome(const Interface &planned, std::span<const int> places,
                  const SymbolValues &symbols, const RunResult &run) {
  const auto unpack = [&](const Parameter &parameter, const TensorBytes &memory) {
    StridedLayout layout(parameter, symbols);
    if (!layout.gapsArePoisoned(memory))
      bug("a kernel wrote between the strides of '{}'", parameter.name);
    return layout.unpack(memory);
  };
  Outcome results{.statusSet = run.status != 0};
  for (size_t i = 0; i < planned.outputs.size(); ++i)
    results.outputs.push_back(unpack(planned.outputs[i], run.outputs[i]));
  for (const auto &[input, memory] : run.updatedInputs)
    results.updatedInputs[places[input]] = unpack(planned.inputs[input], memory);
  return results;
}

/// Each tensor read once, and each written once.
double bytesMoved(const Interface &interface, const SymbolValues &symbols) {
  const auto bytes = [&](const Parameter &parameter) {
    Expr elements =
        min(product(parameter.shape), spannedElements(parameter.shape, parameter.strides));
    return static_cast<double>(evaluate(elements, symbols)) * byteSize(parameter.type);
  };
  double total = 0;
  for (const Parameter &input : interface.inputs)
    if (!input.isHostScalar)
      total += bytes(input) * (input.isUpdated ? 2 : 1);
  for (const Parameter &output : interface.outputs)
    total += bytes(output);
  return total;
}

Compilation compileOneEntry(const SourceFile &source, const RunOptions &options) {
  Stage last = options.device == Device::Gpu ? Stage::Cubin : Stage::Plan;
  // Only a plan knows which weights a checkpoint must have.
  if (options.device == Device::Reference && options.checkpoint.empty())
    last = Stage::Decomposed;
  Compilation compilation = compile(source, options.flags, last);
  if (compilation.decomposed.size() > 1)
    fail({}, "the graph has several entries; choose one with --entry, such as '{}'",
         compilation.decomposed[0].interface.entry);
  const Graph &graph = compilation.decomposed.front();
  for (const Node &node : graph.nodes)
    if (node.as<prim::Call>())
      fail(graph.origins[node.origin].loc,
           "{}: only a stub can be given a function or a communicator; without a GPU, compile one "
           "with --for-emulator",
           graph.origins[node.origin].op);
  return compilation;
}

class GraphRun {
public:
  GraphRun(const SourceFile &source, const RunOptions &options)
      : options(options), compilation(compileOneEntry(source, options)),
        graph(compilation.decomposed.front()), interface(graph.interface),
        report{.filesRead = compilation.filesRead}, arguments(chooseArguments()) {}

  RunReport run() && {
    switch (options.device) {
    case Device::Gpu: runOnGpu(); break;
    case Device::Emulator: runInEmulator(); break;
    case Device::Reference: runReference(); break;
    }
    if (report.statusSet)
      report.summary += "device_status is set\n";
    if (checker)
      report.summary += "check: passed\n";
    return std::move(report);
  }

private:
  /// The checkpoint's weights, and zeros for the weights that the module does not use.
  NamedTensors settleWeights(const Module &module) {
    NamedTensors weights;
    if (!options.checkpoint.empty())
      weights = readCheckpoint(module, options.checkpoint, report.filesRead);
    for (const Parameter &input : interface.inputs)
      if (input.role == InputRole::Weight &&
          std::ranges::count(module.weights.value().weights, input.name, &Parameter::name) == 0)
        weights[input.name] = Tensor::zeros(input.type, extentsOf(input.shape, {}));
    return weights;
  }

  RunArguments chooseArguments() {
    const OpGraph &ops = compilation.opGraph;
    InputOptions inputs = options.inputs;
    if (!compilation.targets.empty())
      for (auto &[name, weight] : settleWeights(compilation.targets.front().module))
        inputs.weights[name] = std::move(weight);
    return makeArguments(interface, ops.entries.empty() ? ops : flattenEntry(ops, ops.entries[0]),
                         inputs, options.flags.fixedSymbols);
  }

  void runReference() {
    describe("reference");
    Outcome results = interpret(graph, arguments);
    check(results, "");
    keep(std::move(results));
  }

  void runInEmulator() {
    describe("emulator");
    const Module &module = compilation.targets.back().module;
    EmulatorOptions emulator = options.emulator;
    emulator.seed = arguments.seed;
    runModule(*makeEmulator(module, emulator), module);
  }

  void runOnGpu() {
    const std::optional<GpuInfo> gpu = findGpu();
    if (!gpu)
      fail({}, "there is no GPU; try --device emulator");
    describe(fmt::format("gpu ({}, sm_{})", gpu->name, gpu->sm));
    const TargetCode *code = nullptr;
    for (const TargetCode &candidate : compilation.targets)
      if (candidate.module.target().sm <= gpu->sm)
        code = &candidate;
    if (code == nullptr)
      fail({}, "the GPU is sm_{}, which is older than every --arch", gpu->sm);

    const auto runner = makeGpuRunner(code->module, code->cubin, code->ptx, code->portablePtx);
    const Invocation call = runModule(*runner, code->module);
    if (options.bench) {
      const double seconds = runner->time(call);
      const double rate = seconds > 0 ? bytesMoved(interface, arguments.symbols) / seconds : 0;
      report.summary +=
          fmt::format("time: {:.1f} us, {:.0f} GB/s, {:.0f}% of the card's bandwidth\n",
                      seconds * 1e6, rate / 1e9, 100 * rate / gpu->bytesPerSecond);
    }
  }

  /// Gives the call that it made.
  Invocation runModule(Runner &runner, const Module &module) {
    if (module.weights) {
      NamedTensors weights;
      for (size_t i = 0; i < interface.inputs.size(); ++i)
        if (interface.inputs[i].role == InputRole::Weight)
          weights[interface.inputs[i].name] = arguments.inputs[i];
      runner.setWeights(weights, options.misalign);
    }
    const Interface &planned = module.entries.front().interface;
    const std::vector<int> places = declaredPlaces(planned, interface);
    Invocation call = toInvocation(planned, places, arguments, options.misalign);
    const auto runs = options.allVariants ? runner.coverVariants(call, options.mostForcedThreads)
                                          : std::vector<ForcedVariants>(1);
    const auto start = std::chrono::steady_clock::now();
    for (const ForcedVariants &forced : runs) {
      if ((std::chrono::steady_clock::now() - start) / std::chrono::seconds(1) >
          options.mostForcingSeconds)
        break;
      const RunResult result = runner.run(call, forced);
      Outcome results = toOutcome(planned, places, arguments.symbols, result);
      check(results, result.variants.empty()
                         ? ""
                         : fmt::format(" with the variants {}", fmt::join(result.variants, "; ")));
      for (const std::string &label : result.variants)
        if (std::ranges::find(report.variants, label) == report.variants.end())
          report.variants.push_back(label);
      if (&forced == &runs.front()) {
        report.launches = result.launches;
        keep(std::move(results));
      }
    }
    report.summary += fmt::format("launches: {}\n", report.launches);
    for (const std::string &label : report.variants)
      report.summary += fmt::format("variant: {}\n", label);
    return call;
  }

  void check(const Outcome &results, const std::string &circumstance) {
    if (!options.check && !options.allVariants)
      return;
    if (!checker)
      checker.emplace(graph, arguments, options.flags.options);
    if (auto mistakes = checker->findMistakes(results); !mistakes.empty())
      fail({}, "the results differ from the reference{}:\n  {}", circumstance,
           fmt::join(mistakes, "\n  "));
  }

  void keep(Outcome results) {
    report.statusSet = results.statusSet;
    for (auto &[input, tensor] : results.updatedInputs)
      report.outputs[interface.inputs[input].name] = std::move(tensor);
    for (size_t i = 0; i < results.outputs.size(); ++i)
      report.outputs[interface.outputs[i].name] = std::move(results.outputs[i]);
  }

  void describe(const std::string &device) {
    report.summary += fmt::format("device: {}\n", device);
    std::string sizes;
    for (const auto &[name, value] : arguments.symbols)
      sizes += fmt::format(" {}={}", name, value);
    if (!sizes.empty())
      report.summary += fmt::format("sizes:{}\n", sizes);
  }

  const RunOptions &options;
  const Compilation compilation;
  const Graph &graph;
  const Interface &interface;
  RunReport report;
  const RunArguments arguments;
  std::optional<Checker> checker;
};

} // namespace

RunReport runGraph(const SourceFile &source, const RunOptions &options) {
  return GraphRun(source, options).run();
}

} // namespace fusec
