// Parses the compiler's flags.
#include "fusec/Driver/Flags.h"

#include "Pipeline.h"
#include "fusec/Support/Suggest.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <charconv>
#include <set>
#include <sstream>

namespace fusec {
namespace {

using Values = std::vector<std::string>;

/// An option that takes one value each time that it is given. `parse` gets them all.
CLI::Option *addRepeated(CLI::App &app, const std::string &name, const std::string &valueName,
                         const std::string &help,
                         const std::function<void(const Values &)> &parse) {
  const CLI::callback_t callback = [parse](const Values &values) {
    parse(values);
    return true;
  };
  return app.add_option(name, callback, help)->option_text(valueName)->take_all();
}

/// An option of which the last value counts.
void addSingle(CLI::App &app, const std::string &name, const std::string &valueName,
               const std::string &help, const std::function<void(const std::string &)> &parse) {
  addRepeated(app, name, valueName, help, [name, parse](const Values &values) {
    if (values.back().empty())
      fail({}, "{} needs a value", name);
    parse(values.back());
  });
}

/// Every architecture that the toolkit knows. As in nvcc, the major ones are the oldest and each
/// X.0.
std::vector<Target> allTargets(std::optional<CudaRelease> release, bool onlyMajor) {
  std::vector<Target> targets;
  for (const Architecture &architecture : architectures())
    if ((!release || architecture.isKnownTo(*release)) &&
        (!onlyMajor || targets.empty() || architecture.sm % 10 == 0))
      targets.push_back({architecture.sm});
  return targets;
}

std::vector<Target> nativeTargets(const std::string &cudaPath) {
  const std::vector<int> gpus = installedGpus();
  if (gpus.empty())
    fail({}, "--arch native finds no GPU; name an architecture, such as sm_90");
  std::vector<Target> targets;
  for (const int sm : gpus)
    if (const std::optional<Target> target = targetForGpu(sm, cudaPath))
      targets.push_back(*target);
  if (targets.empty())
    fail({}, "--arch native finds only sm_{}, and fusec needs sm_{} or newer",
         std::ranges::max(gpus), architectures().front().sm);
  return targets;
}

std::vector<Target> targetsNamed(const std::string &name, const std::string &cudaPath) {
  if (name == "native")
    return nativeTargets(cudaPath);
  if (name == "all" || name == "all-major")
    return allTargets(Toolkit(cudaPath).release(), name == "all-major");
  return {parseArch(name)};
}

/// Each value may be one of CMake's lists.
std::vector<Target> parseTargets(const Values &lists, const std::string &cudaPath) {
  std::set<int> numbers;
  for (std::string list : lists) {
    std::ranges::replace(list, ';', ' ');
    std::istringstream names(list);
    for (std::string name; names >> name;)
      for (const Target &target : targetsNamed(name, cudaPath))
        numbers.insert(target.sm);
  }
  if (numbers.empty())
    fail({}, "--arch needs a value");
  std::vector<Target> targets;
  targets.reserve(numbers.size());
  for (const int sm : numbers)
    targets.push_back({sm});
  return targets;
}

SymbolValues parseFixedSymbols(const Values &definitions) {
  SymbolValues symbols;
  for (const std::string &definition : definitions) {
    size_t equals = definition.rfind('=');
    const char *last = definition.data() + definition.size();
    int64_t value = 0;
    auto [end, error] = std::from_chars(definition.data() + (equals + 1), last, value);
    if (equals == 0 || equals == std::string::npos || error != std::errc() || end != last)
      fail({}, "-D takes SYMBOL=INTEGER, not '{}'", definition);
    symbols[definition.substr(0, equals)] = value;
  }
  return symbols;
}

/// Reads `NAME:KEY=N[,KEY=N...]`.
SymbolDecl parseSymbol(const std::string &text) {
  const size_t colon = text.find(':');
  SymbolDecl symbol{{text.substr(0, colon)}};
  const std::map<std::string, std::optional<int64_t> *> fields{{"hint", &symbol.hint},
                                                               {"min", &symbol.min},
                                                               {"max", &symbol.max},
                                                               {"multiple_of", &symbol.multipleOf}};
  std::istringstream settings(text.substr(colon + 1) + ",");
  for (std::string setting; std::getline(settings, setting, ',');) {
    const size_t equals = setting.find('=');
    const auto field = fields.find(setting.substr(0, equals));
    const char *last = setting.data() + setting.size();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(setting.data() + (equals + 1), last, value);
    if (colon == std::string::npos || field == fields.end() || error != std::errc() || end != last)
      fail({}, "--symbol takes NAME:KEY=N[,KEY=N] with hint, min, max or multiple_of, not '{}'",
           text);
    *field->second = value;
  }
  return symbol;
}

DType parseAutocast(const std::string &name) {
  std::optional<DType> type = parseDType(name);
  if (!type || (*type != DType::F16 && *type != DType::BF16))
    fail({}, "--autocast takes f16 or bf16, not '{}'", name);
  return *type;
}

IndexErrors parseIndexErrors(const std::string &name) {
  if (name == "trap")
    return IndexErrors::Trap;
  if (name == "flag")
    return IndexErrors::Flag;
  if (name == "ignore")
    return IndexErrors::Ignore;
  fail({}, "--index-errors takes trap, flag or ignore, not '{}'", name);
}

Values checkPassNames(const Values &names) {
  std::vector<std::string_view> known;
  for (const Pass &pass : passes())
    known.push_back(pass.name);
  for (const std::string &name : names)
    if (std::ranges::find(known, name) == known.end())
      fail({}, "--list-passes shows no pass '{}'{}", name, didYouMean(name, known));
  return names;
}

void addTargetFlags(CLI::App &app, CompileFlags &flags) {
  app.option_defaults()->group("Target");
  // Options are parsed in the order in which they are added, and --arch needs this one.
  addSingle(app, "--cuda-path", "DIR", "Where ptxas and libdevice are",
            [&](const std::string &path) { flags.cudaPath = path; });
  addRepeated(app, "--arch", "sm_90[,...]",
              "GPU architectures, native, all or all-major; the default is sm_90",
              [&](const Values &lists) { flags.targets = parseTargets(lists, flags.cudaPath); })
      ->delimiter(',');
  addRepeated(app, "--entry", "NAME[,...]", "Keep only these entries", [&](const Values &names) {
    flags.entries = names;
  })->delimiter(',');
  addSingle(app, "--name", "NAME", "Prefix of the C symbols; the default is the graph's name",
            [&](const std::string &name) { flags.name = name; });
  addRepeated(app, "-D", "SYMBOL=SIZE", "Fix a symbol at compile time",
              [&](const Values &values) { flags.fixedSymbols = parseFixedSymbols(values); });
  addRepeated(app, "--symbol", "NAME:KEY=N[,...]",
              "The hint, min, max or multiple_of of an ONNX model's dimension",
              [&](const Values &values) {
                std::ranges::transform(values, std::back_inserter(flags.symbols), parseSymbol);
              });
  app.add_flag_callback(
      "--no-pdl", [&] { flags.options.dependentLaunch = false; },
      "Never start a kernel while the one before it drains");
  app.add_flag_callback(
      "--no-libraries", [&] { flags.options.libraries = Libraries::Never; },
      "Generate every matrix product, and never call cuBLASLt");
  app.add_flag_callback(
      "--libraries", [&] { flags.options.libraries = Libraries::Always; },
      "Call cuBLASLt for every large product of floats");
  app.add_option("--tiling", flags.options.tiling)->group("");
  app.add_flag_callback("--no-merging", [&] { flags.options.mergesNests = false; })->group("");
  app.add_option("--prefetch-bytes", flags.options.prefetchBytes)
      ->check(CLI::NonNegativeNumber)
      ->group("");
  app.add_option("--few-rows", flags.options.fewRows,
                 "Run products of up to N rows or columns as reductions; the default is 8")
      ->option_text("N")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
      ->check(CLI::Range(1, std::numeric_limits<int>::max()));
  app.add_option("--slab-bytes", flags.options.slabBytes,
                 "Hold up to N bytes of an attention's scores at a time; the default is 128 MiB")
      ->option_text("N")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
      ->check(CLI::Range(int64_t{1}, std::numeric_limits<int64_t>::max()));
  addRepeated(app, "--Xptxas", "ARG[,...]", "Pass arguments to ptxas", [&](const Values &values) {
    flags.ptxasArguments = values;
  })->delimiter(',');
  app.add_flag("--lineinfo", flags.lineInfo, "Let profilers show the graph's lines");
}

void addNumericFlags(CLI::App &app, Options &options) {
  app.option_defaults()->group("Numbers");
  addSingle(app, "--autocast", "f16|bf16", "Apply torch.autocast's policies",
            [&](const std::string &name) { options.autocast = parseAutocast(name); });
  app.add_flag("--emulate-precision-casts", options.emulatePrecisionCasts,
               "Round after each op, as eager PyTorch does");
  app.add_flag("--fast-math", options.fastMath, "Allow the hardware's approximations anywhere");
  app.add_flag("--tf32", options.tf32, "Allow TF32 in f32 matrix products");
  app.add_flag("--deterministic", options.deterministic, "Make scatters repeat bit for bit");
  addSingle(app, "--index-errors", "trap|flag|ignore", "What an index out of range does",
            [&](const std::string &name) { options.indexErrors = parseIndexErrors(name); });
}

void addDebugFlags(CLI::App &app, CompileFlags &flags) {
  app.option_defaults()->group("Passes");
  addRepeated(app, "--print-after", "PASS[,...]", "Print the IR after these passes",
              [&](const Values &names) { flags.printAfter = checkPassNames(names); })
      ->delimiter(',');
  app.add_flag("--print-after-all", flags.printAfterAll, "Print the IR after every pass");
  addSingle(app, "--dump-dir", "DIR", "Write the IR as numbered files, not to standard error",
            [&](const std::string &path) { flags.dumpDirectory = path; });
  app.add_flag("--time-passes", flags.timePasses, "Print the time that each pass takes");
}

} // namespace

std::optional<Target> targetForGpu(int sm, const std::string &cudaPath) {
  const std::optional<Target> nearest = nearestTarget(sm);
  if (!nearest || Toolkit(cudaPath, {*nearest}).release())
    return nearest;
  return nearestTarget(sm, Toolkit(cudaPath).release());
}

void addCompileFlags(CLI::App &app, CompileFlags &flags) {
  std::string group = app.option_defaults()->get_group();
  addTargetFlags(app, flags);
  addNumericFlags(app, flags.options);
  addDebugFlags(app, flags);
  app.option_defaults()->group(group);
}

} // namespace fusec
