// One run of a graph, from its text to checked results.
#include "fusec/Run/Run.h"

#include "Positions.h"
#include "StridedLayout.h"
#include "fusec/Driver/Compile.h"
#include "fusec/Run/Check.h"

#include <fmt/format.h>

#include <chrono>

namespace fusec {
namespace {

Invocation toInvocation(const Interface &interface, const RunArguments &arguments,
                        bool misaligned) {
  Invocation invocation{.symbols = arguments.symbols,
                        .seed = arguments.seed,
                        .offset = arguments.offset,
                        .misaligned = misaligned};
  for (int i = 0; i < std::ssize(interface.inputs); ++i) {
    const Parameter &input = interface.inputs[i];
    const Tensor &tensor = arguments.inputs[i];
    invocation.inputs.push_back(
        input.isHostScalar ? TensorBytes() : StridedLayout(input, arguments.symbols).pack(tensor));
    if (input.isHostScalar && !isInteger(input.type))
      for (int64_t part = 0; part < tensor.count(); ++part)
        invocation.scalars[i][part] = tensor.get(part).toFloat();
  }
  return invocation;
}

Outcome toOutcome(const Interface &interface, const SymbolValues &symbols, const RunResult &run) {
  const auto unpack = [&](const Parameter &parameter, const TensorBytes &memory) {
    StridedLayout layout(parameter, symbols);
    if (!layout.gapsArePoisoned(memory))
      bug("a kernel wrote between the strides of '{}'", parameter.name);
    return layout.unpack(memory);
  };
  Outcome results{.statusSet = run.status != 0};
  for (size_t i = 0; i < interface.outputs.size(); ++i)
    results.outputs.push_back(unpack(interface.outputs[i], run.outputs[i]));
  for (const auto &[input, memory] : run.updatedInputs)
    results.updatedInputs[input] = unpack(interface.inputs[input], memory);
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

Stage lastStageFor(Device device) {
  if (device == Device::Reference)
    return Stage::Decomposed;
  return device == Device::Emulator ? Stage::Plan : Stage::Cubin;
}

class GraphRun {
public:
  GraphRun(const SourceFile &source, const RunOptions &options)
      : options(options), compilation(compile(source, options.flags, lastStageFor(options.device))),
        interface(compilation.decomposed.interface),
        arguments(makeArguments(interface, compilation.opGraph, options.inputs,
                                options.flags.fixedSymbols)) {}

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
    report.filesRead = compilation.filesRead;
    return std::move(report);
  }

private:
  void runReference() {
    describe("reference");
    Outcome results = interpret(compilation.decomposed, arguments);
    check(results, "");
    keep(std::move(results));
  }

  void runInEmulator() {
    describe("emulator");
    const EmulatorOptions emulator{options.multiprocessors, arguments.seed};
    runPlan(*makeEmulator(compilation.targets.back().plan, emulator), invocation());
  }

  void runOnGpu() {
    const std::optional<GpuInfo> gpu = findGpu();
    if (!gpu)
      fail({}, "there is no GPU; try --device emulator");
    describe(fmt::format("gpu ({}, sm_{})", gpu->name, gpu->sm));
    const TargetCode *code = nullptr;
    for (const TargetCode &candidate : compilation.targets)
      if (candidate.plan.target.sm <= gpu->sm)
        code = &candidate;
    if (code == nullptr)
      fail({}, "the GPU is sm_{}, which is older than every --arch", gpu->sm);

    const bool cubinFits = code->plan.target.sm / 10 == gpu->sm / 10;
    const auto runner = makeGpuRunner(code->plan, cubinFits ? code->cubin : code->ptx);
    const Invocation call = invocation();
    runPlan(*runner, call);
    if (options.bench) {
      const double seconds = runner->time(call);
      const double rate = seconds > 0 ? bytesMoved(interface, arguments.symbols) / seconds : 0;
      report.summary +=
          fmt::format("time: {:.1f} us, {:.0f} GB/s, {:.0f}% of the card's bandwidth\n",
                      seconds * 1e6, rate / 1e9, 100 * rate / gpu->bytesPerSecond);
    }
  }

  Invocation invocation() const { return toInvocation(interface, arguments, options.misalign); }

  void runPlan(Runner &runner, const Invocation &call) {
    const auto runs = options.allVariants ? runner.coverVariants(call, options.mostForcedThreads)
                                          : std::vector<ForcedVariants>(1);
    const auto start = std::chrono::steady_clock::now();
    for (const ForcedVariants &forced : runs) {
      if ((std::chrono::steady_clock::now() - start) / std::chrono::seconds(1) >
          options.mostForcingSeconds)
        break;
      const RunResult result = runner.run(call, forced);
      Outcome results = toOutcome(interface, arguments.symbols, result);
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
  }

  void check(const Outcome &results, const std::string &circumstance) {
    if (!options.check && !options.allVariants)
      return;
    if (!checker)
      checker.emplace(compilation.decomposed, arguments, options.flags.options.fastMath);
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
  const Interface &interface;
  const RunArguments arguments;
  std::optional<Checker> checker;
  RunReport report;
};

} // namespace

RunReport runGraph(const SourceFile &source, const RunOptions &options) {
  return GraphRun(source, options).run();
}

} // namespace fusec
