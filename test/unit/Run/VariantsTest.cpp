// How the runtime chooses variants, on large devices and on small ones.
#include "Catch.h"
#include "NestedChoices.h"
#include "fusec/Driver/Compile.h"
#include "fusec/Run/Run.h"
#include "fusec/Run/Runner.h"

using namespace fusec;
using namespace fusec::test;

namespace {

using Labels = std::vector<std::string>;

std::unique_ptr<Runner> nestedRunner(int largestCluster) {
  return makeEmulator({{nestedChoices()}}, {.largestCluster = largestCluster});
}

Invocation withRows(int64_t rows, bool misaligned = false) {
  return {.symbols = {{"M", rows}}, .misaligned = misaligned};
}

} // namespace

TEST_CASE("the runtime takes the first variant that is legal and preferred") {
  const auto check = [](const Rehearsal &notes, const Labels &labels, int64_t blocks) {
    CHECK(notes.labels == labels);
    CHECK(notes.threads == 32 * blocks);
  };
  check(nestedRunner(16)->rehearse(withRows(20)), {"vector", "long", "clustered"}, 2 + 16);
  check(nestedRunner(16)->rehearse(withRows(4)), {"scalar", "clustered"}, 3 + 16);
  check(nestedRunner(8)->rehearse(withRows(20, true)), {"scalar", "plain"}, 3 + 4 + 8);
}

TEST_CASE("a few forced runs cover the legal variants and no others") {
  const auto covered = [](int largestCluster, const Invocation &call, size_t runs) {
    const std::unique_ptr<Runner> runner = nestedRunner(largestCluster);
    const std::vector<ForcedVariants> forcings = runner->coverVariants(call);
    CHECK(forcings.size() == runs);
    CHECK(forcings[0].empty());
    std::set<std::string> labels;
    for (const ForcedVariants &forced : forcings)
      for (const std::string &label : runner->rehearse(call, forced).labels)
        labels.insert(label);
    return Labels(labels.begin(), labels.end());
  };
  CHECK(covered(16, withRows(4), 3) ==
        Labels{"clustered", "long", "plain", "scalar", "short", "vector"});
  CHECK(covered(8, withRows(20), 2) == Labels{"long", "plain", "scalar", "vector"});
  CHECK(covered(8, withRows(4, true), 1) == Labels{"plain", "scalar"});
}

TEST_CASE("the smallest device that can load a stub can run it") {
  const std::string graph = GENERATE(
      // The results of these are temporaries, whose alignment no variant has to ask for.
      "input x: f32[2, 16]\ninput w: f32[151936, 16]\n"
      "y = matmul(softmax(linear(x, w), -1), w)\noutput y",
      "input x: bf16[9, 16]\ninput w: bf16[65536, 16]\n"
      "y = matmul(softmax(linear(x, w), -1), w)\noutput y",
      "input x: i64[2, 8192]\ny, i = sort(x, -1)\noutput y, i");
  const Target target{GENERATE(75, 80, 90)};
  INFO(graph << "\nfor sm_" << target.sm);
  const EmulatorOptions smallest{.sharedBytesPerBlock = target.portableSharedBytes(),
                                 .largestCluster = target.portableClusterSize()};
  const Module module =
      compile({"test.fuse", graph}, {.targets = {target}}, Stage::Plan).targets[0].module;
  CHECK(makeEmulator(module, smallest)->rehearse({}).status == RtSuccess);
}

TEST_CASE("the variant for a small device is right") {
  RunOptions options{.check = true};
  options.emulator.sharedBytesPerBlock = 99 * 1024;
  const SourceFile sort{"test.fuse", "input x: i64[2, 8192]\ny, i = sort(x, -1)\noutput y, i"};
  CHECK(runGraph(sort, options).variants[0] == "merge sort");
}
