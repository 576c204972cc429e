// fusec-fuzz: checks every variant of random graphs, or of saved cases, against the reference.
#include "Generator.h"
#include "Shrink.h"

#include "fusec/Support/Files.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

namespace fusec::fuzz {
namespace {

/// A case that takes longer is taken to hang.
constexpr unsigned patienceSeconds = 300;

/// Runs work in a child process, which a crash or a fault on the GPU ends alone.
class Isolation {
public:
  /// What the child leaves for its parent.
  struct Mailbox {
    uint64_t seed;
    std::array<char, 4096> failure;
  };

  Isolation() {
    void *memory =
        mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ensure(memory != MAP_FAILED, "there is memory to share");
    mailbox = static_cast<Mailbox *>(memory);
  }

  /// What went wrong, if anything did.
  std::optional<std::string> run(const std::function<void()> &work) const {
    mailbox->failure = {};
    std::fflush(stdout);
    const pid_t child = fork();
    ensure(child >= 0, "a process can be started");
    if (child == 0) {
      try {
        work();
      } catch (const std::exception &error) {
        std::strncpy(mailbox->failure.data(), error.what(), mailbox->failure.size() - 1);
      }
      std::fflush(stdout);
      _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status))
      return fmt::format("ended by signal {}", WTERMSIG(status));
    if (status != 0)
      return fmt::format("exited with {}", WEXITSTATUS(status));
    return mailbox->failure[0] == 0 ? std::nullopt
                                    : std::optional<std::string>(mailbox->failure.data());
  }

  Mailbox *mailbox;
};

class Fuzzer {
public:
  Device device = Device::Emulator;
  bool isVerbose = false;
  bool shrinks = true;
  int failures = 0;

  /// One process runs seed after seed, until one fails.
  void runSeeds(uint64_t first, uint64_t end) {
    uint64_t &seed = isolation.mailbox->seed;
    for (seed = first; seed < end; ++seed) {
      auto failure = isolation.run([&] {
        for (; seed < end; ++seed) {
          if (seed > first && seed % 100 == 0)
            fmt::print("at seed {}\n", seed);
          check(generate(seed), fmt::format("seed {}", seed));
        }
      });
      if (!failure)
        break;
      fmt::print("seed {} failed: {}\n", seed, *failure);
      ++failures;
      isolation.run([&] { printSmall(generate(seed), *failure); });
    }
  }

  void runFile(const std::string &path) {
    const Lines lines = splitLines(readFile(path));
    if (auto failure = isolation.run([&] { check(lines, path); })) {
      fmt::print("{} failed: {}\n", path, *failure);
      ++failures;
    }
  }

private:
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
      auto found = isolation.run([&] {
        if (isValid(candidate))
          runCase(candidate, device);
      });
      return found && found->starts_with(kind) && !(last = *found).empty();
    };
    if (shrinks)
      lines = shrink(std::move(lines), stillFails);
    fmt::print("{}{}\n\n", joinLines(lines), last == failure ? "" : last);
  }

  Isolation isolation;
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
