// Runs the passes: verifies, prints and times each.
#include "OwnFiles.h"
#include "Paths.h"
#include "Pipeline.h"
#include "fusec/Support/Files.h"

#include <algorithm>
#include <cctype>
#include <chrono>

namespace fusec {
namespace {

using Clock = std::chrono::steady_clock;

size_t countResults(const Unit &unit, const Pass &pass) {
  if (pass.result->count == Ir::Count::PerGraph)
    return unit.graphs.size();
  return pass.result->count == Ir::Count::PerTarget ? unit.flags.targets.size() : 1;
}

void runPass(Unit &unit, const Pass &pass) {
  try {
    pass.run(unit);
  } catch (const InternalError &error) {
    bug("in the pass '{}': {}", pass.name, error.what());
  }
}

void verifyResults(const Unit &unit, const Pass &pass) {
  try {
    for (size_t i = 0; pass.result->verify && i < countResults(unit, pass); ++i)
      pass.result->verify(unit, i);
  } catch (const InternalError &error) {
    bug("after the pass '{}': {}", pass.name, error.what());
  }
}

/// A directory for dumps without a list of passes asks for all of them.
bool isPrinted(const CompileFlags &flags, const Pass &pass) {
  if (flags.printAfterAll || flags.printAfter.empty())
    return flags.printAfterAll || !flags.dumpDirectory.empty();
  return std::ranges::find(flags.printAfter, pass.name) != flags.printAfter.end();
}

/// Tells a pass's results apart, in a form that suits a file's name.
std::string labelOf(const Unit &unit, const Pass &pass, size_t number) {
  if (countResults(unit, pass) == 1)
    return std::string(pass.name);
  if (pass.result->count == Ir::Count::PerTarget)
    return fmt::format("{}.sm_{}", pass.name, unit.flags.targets[number].sm);
  std::string entry = unit.graphs[number].interface.entry;
  std::erase_if(entry, [](unsigned char letter) { return !std::isalnum(letter) && letter != '_'; });
  return fmt::format("{}.{}{}{}", pass.name, number, entry.empty() ? "" : "-", entry);
}

void printResult(const Unit &unit, const Pass &pass, size_t number) {
  const CompileFlags &flags = unit.flags;
  const Ir &ir = *pass.result;
  std::string text = ir.print(unit, number);
  const std::string label = labelOf(unit, pass, number);
  if (flags.dumpDirectory.empty())
    return fmt::print(stderr, "{} ===== after {} =====\n{}\n", ir.comment, label, text);

  std::error_code error;
  std::filesystem::create_directories(flags.dumpDirectory, error);
  if (error)
    fail({}, "cannot create '{}': {}", flags.dumpDirectory, error.message());
  std::string path = fmt::format("{}/{:02}-{}.{}", flags.dumpDirectory, &pass - passes().data() + 1,
                                 label, ir.extension);
  protectUsersFile(path, fmt::format(".{}", ir.extension));
  const std::string &graph = unit.source.name;
  writeFiles({{path, std::move(text)}}, {graph == standardInputName ? standardStream : graph});
}

void printTime(std::string_view name, Clock::time_point start) {
  std::chrono::duration<double, std::milli> time = Clock::now() - start;
  fmt::print(stderr, "{:<12}{:9.2f} ms\n", name, time.count());
}

} // namespace

void runPasses(Unit &unit, Stage last) {
  Clock::time_point start = Clock::now();
  for (const Pass &pass : passes()) {
    const bool makesDeviceCode = pass.stage >= Stage::Llvm && pass.stage <= Stage::Cubin;
    if (pass.stage > last || (pass.stage == Stage::Cubin && !unit.products.cubin) ||
        (makesDeviceCode && unit.products.recipe))
      continue;
    Clock::time_point passStart = Clock::now();
    runPass(unit, pass);
    // Printing comes first, so that IR that fails its check can be seen.
    for (size_t i = 0; isPrinted(unit.flags, pass) && i < countResults(unit, pass); ++i)
      printResult(unit, pass, i);
    verifyResults(unit, pass);
    if (unit.flags.timePasses)
      printTime(pass.name, passStart);
  }
  if (unit.flags.timePasses)
    printTime("total", start);
}

Compilation compile(const SourceFile &source, const CompileFlags &flags, Stage last) {
  Unit unit(source, flags, {});
  runPasses(unit, last);
  return std::move(static_cast<Compilation &>(unit));
}

std::string listPasses() {
  std::string text;
  for (const Pass &pass : passes())
    text += fmt::format("{:<12}{}\n", pass.name, pass.summary);
  return text;
}

} // namespace fusec
