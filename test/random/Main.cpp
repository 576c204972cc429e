// fusec-fuzz: checks every variant of random graphs, or of saved cases, against the reference.
#include "Generator.h"
#include "Isolation.h"
#include "Shrink.h"

#include "fusec/Support/Files.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/ranges.h>

#include <unistd.h>

#include <atomic>
#include <future>

namespace fusec::fuzz {
namespace {

/// A case that takes longer is taken to hang.
constexpr unsigned patienceSeconds = 300;

constexpr int mostJobs = 256;

/// How far the threads of a child process have come.
struct Progress {
  std::atomic<uint64_t> nextSeed;
  /// For each thread, the seed that it has begun and not passed.
  std::array<std::optional<uint64_t>, mostJobs> openSeeds;
};

class Fuzzer {
public:
  Device device = Device::Emulator;
  int jobs = 1;
  int sm = 0; ///< Replaces the architecture that a graph draws.
  bool isVerbose = false;
  bool shrinks = true;
  int failures = 0;

  /// One process runs seed after seed, until one fails. Its threads share a context on the GPU.
  void runSeeds(uint64_t first, uint64_t end) {
    for (progress->nextSeed = first; progress->nextSeed < end;) {
      progress->openSeeds = {};
      if (auto failure = runIsolated([&] { runThreads(end); }))
        blame(*failure);
    }
  }

  void runFile(const std::string &path) {
    const Lines lines = splitLines(readFile(path));
    if (auto failure = runIsolated([&] { check(lines, path); })) {
      fmt::print("{} failed: {}\n", path, *failure);
      ++failures;
    }
  }

private:
  void runThreads(uint64_t end) const {
    std::atomic<bool> hasFailed = false;
    const auto work = [&](std::optional<uint64_t> &open) {
      for (uint64_t seed = 0; !hasFailed && (seed = progress->nextSeed++) < end; open.reset()) {
        open = seed;
        if (seed > 0 && seed % 100 == 0)
          fmt::print("at seed {}\n", seed);
        try {
          checkSeed(seed);
        } catch (...) {
          hasFailed = true;
          throw;
        }
      }
    };
    std::vector<std::future<void>> threads;
    for (std::optional<uint64_t> &open : std::span(progress->openSeeds).first(jobs))
      threads.push_back(std::async(std::launch::async, work, std::ref(open)));
    for (std::future<void> &thread : threads)
      thread.get();
  }

  /// A crash, or a fault on the GPU, takes the other threads along. Then each seed is tried alone.
  void blame(const std::string &failure) {
    std::vector<uint64_t> suspects;
    for (const std::optional<uint64_t> &open : progress->openSeeds)
      if (open)
        suspects.push_back(*open);
    const int before = failures;
    for (uint64_t seed : suspects) {
      if (auto own = suspects.size() == 1 ? failure : runIsolated([&] { checkSeed(seed); })) {
        fmt::print("seed {} failed: {}\n", seed, *own);
        ++failures;
        runIsolated([&] { printSmall(caseOf(seed), *own); });
      }
    }
    if (failures == before) {
      fmt::print("seeds {} failed, but only together: {}\n", fmt::join(suspects, ", "), failure);
      ++failures;
    }
  }

  Lines caseOf(uint64_t seed) const {
    Lines lines = generate(seed);
    Settings settings = parseSettings(lines[0]);
    settings["sm"] = sm != 0 ? sm : settings["sm"];
    lines[0] = toLine(settings);
    return lines;
  }

  void checkSeed(uint64_t seed) const { check(caseOf(seed), fmt::format("seed {}", seed)); }

  void check(const Lines &lines, const std::string &title) const {
    if (isVerbose)
      fmt::print("{}:\n{}", title, joinLines(lines));
    alarm(patienceSeconds);
    const RunReport report = runCase(lines, device);
    if (isVerbose)
      fmt::print("{}\n", report.summary);
    std::fflush(stdout);
  }

  void printSmall(Lines lines, const std::string &failure) const {
    // Shrinking must not wander from one fault to another.
    constexpr size_t kindLength = 32;
    const std::string kind =
        failure.substr(0, std::min(kindLength, failure.find_first_of("0123456789")));
    std::string last;
    auto stillFails = [&](const Lines &candidate) {
      auto found = runIsolated([&] {
        if (isValid(candidate))
          runCase(candidate, device);
      });
      return found && found->starts_with(kind) && !(last = *found).empty();
    };
    if (shrinks)
      lines = shrink(std::move(lines), stillFails);
    fmt::print("{}{}\n\n", joinLines(lines), last == failure ? "" : last);
  }

  Shared<Progress> progress;
};

} // namespace
} // namespace fusec::fuzz

int main(int argc, char **argv) {
  fusec::fuzz::Fuzzer fuzzer;
  std::pair<uint64_t, uint64_t> seeds;
  std::vector<std::string> files;
  std::string device;
  CLI::App app{"Checks every variant of random graphs against the reference", "fusec-fuzz"};
  app.add_option("cases", files, "Saved cases to run")->check(CLI::ExistingFile);
  app.add_option("--seeds", seeds, "A:B runs the graphs from A to before B")->delimiter(':');
  app.add_option("--device", device, "Default: the emulator")
      ->check(CLI::IsMember({"emulator", "gpu"}));
  app.add_option("--jobs", fuzzer.jobs, "Threads that check random graphs")
      ->check(CLI::Range(1, fusec::fuzz::mostJobs));
  app.add_option("--sm", fuzzer.sm, "Compile every random graph for this architecture, such as 90");
  app.add_flag("--verbose", fuzzer.isVerbose, "Print each graph and its variants");
  app.add_flag("!--no-shrink", fuzzer.shrinks, "Print a failing graph as it is");
  CLI11_PARSE(app, argc, argv);

  fuzzer.device = device == "gpu" ? fusec::Device::Gpu : fusec::Device::Emulator;
  for (const std::string &file : files)
    fuzzer.runFile(file);
  fuzzer.runSeeds(seeds.first, seeds.second);
  fmt::print("{} graphs, {} failed\n",
             files.size() + std::max(seeds.first, seeds.second) - seeds.first, fuzzer.failures);
  return fuzzer.failures == 0 ? 0 : 1;
}
