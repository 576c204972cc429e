// Which launches of a stub start early, on a stand-in for an H100.
#include "StubLibrary.h"
#include "fusec/Host/Host.h"

using namespace fusec;

namespace {

/// The stand-in has room for 8 blocks on each of 132 multiprocessors.
struct Grid {
  int blocks;
  int sharedKilobytes = 0;
  bool streamsWeights = false;
};

constexpr Grid matmul{132, 220}, window{5000}, tiles{5000, 48}, oneWave{8 * 132}, tiny{4},
    matrixVector{5000, 0, true};

struct Sequence {
  const char *name;
  std::vector<Grid> grids;
  std::string starts; ///< For each launch, E for early or L for late.
};

Plan planOf(const Sequence &sequence) {
  Plan plan{.interface = {.name = sequence.name}};
  for (const Grid &grid : sequence.grids) {
    const int number = static_cast<int>(plan.kernels.size()), bytes = 1024 * grid.sharedKilobytes;
    plan.kernels.push_back({.name = fmt::format("kernel{}", number),
                            .maxSharedBytes = bytes,
                            .launchesEarly = true,
                            .streamsWeights = grid.streamsWeights});
    plan.steps.emplace_back(Launch{number, grid.blocks, bytes});
  }
  return plan;
}

} // namespace

TEST_CASE("a launch starts late where the one before would hinder it") {
  const Sequence sequences[] = {
      {"wants_more_cache", {matmul, window, window}, "ELE"},
      {"wants_more_shared_memory", {window, tiles, tiles}, "ELE"},
      {"is_soon_over", {matmul, oneWave, matmul, tiny}, "EEEE"},
      {"inherits_through_a_full_grid", {matmul, oneWave, window}, "EEL"},
      {"follows_an_idle_gpu", {matmul, tiny, window}, "EEE"},
      {"would_bunch_up", {window, oneWave, window, matmul, window, tiny}, "ELEELE"},
      {"streams_weights", {matmul, matrixVector}, "EE"},
  };
  std::vector<StubLibrary::Source> stubs;
  for (const Sequence &sequence : sequences) {
    const Module module{{planOf(sequence)}};
    stubs.push_back({emitStub(std::vector<DeviceCode>{{&module, "\177ELF", "ptx"}}), false});
  }
  const StubLibrary library(stubs);

  std::string starts;
  FakeDriver &driver = *library.find<FakeDriver>("fakeDriver");
  driver.observer = &starts;
  driver.onLaunch = [](void *observer, const FakeLaunch *launch) {
    *static_cast<std::string *>(observer) += launch->isEarly ? 'E' : 'L';
  };
  for (const Sequence &sequence : sequences) {
    const std::string name = sequence.name;
    CAPTURE(name);
    void *module = nullptr;
    const uint64_t args = 0;
    REQUIRE(library.find<int(void **)>(name + "_load")(&module) == 0);
    starts.clear();
    CHECK(library.find<int(void *, const void *, uint64_t, void *)>(name + "_launch")(
              module, &args, 0, nullptr) == 0);
    CHECK(starts == sequence.starts);
    library.find<void(void *)>(name + "_unload")(module);
  }
}
