// Builds stubs as C99 and as C++, and runs them against a stand-in for the driver.
#include "StubLibrary.h"
#include "fusec/Host/Host.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cstring>
#include <deque>

using namespace fusec;

namespace {

/// The struct that the header declares for `makePlan`'s interface.
struct Args {
  uint64_t x = 0x10000;
  double alpha[2] = {1.5, -2.5};
  int64_t shift = 0;
  bool flag = true;
  uint64_t y = 0x20000;
  int64_t m = 4, n = 8;
  uint64_t seed = ~uint64_t{5}, offset = 7, deviceOffset = 0, deviceStatus = 0x40000;
};

constexpr uint64_t workspaceAddress = 0x30000;
enum Status : uint8_t {
  NullArgument = 1,
  Size,
  TooLarge,
  NullTensor,
  Misaligned,
  Workspace,
  Device,
  Requirement1 = 9
};
constexpr int driverOutOfMemory = 1'000'000'002;
const char *const awkwardMessage = "M must not be 13 */ ?\?/ \"é\" %s $name \\\n";

Interface makeInterface(const std::string &name, const Symbol &m, const Symbol &n) {
  const Expr rows = Expr::symbol(m), columns = Expr::symbol(n);
  return {.name = name,
          .symbols = {m, n},
          .inputs = {{"x", DType::F32, {rows, columns}, {columns + 4, 1}},
                     {.name = "alpha", .type = DType::C128, .isHostScalar = true},
                     {.name = "shift", .type = DType::I64, .isHostScalar = true},
                     {.name = "flag", .type = DType::Bool, .isHostScalar = true}},
          .outputs = {{"y", DType::F16, {rows}, {1}}},
          .requirements = {{ne(rows, 13), awkwardMessage}},
          .usesRandom = true,
          .usesStatus = true};
}

/// Has every kind of step, buffer, argument and expression.
Plan makePlan(const std::string &name, int sm) {
  const Symbol rowSymbol{"M"}, columnSymbol{"N", {2, 1 << 20}, 2};
  const Expr m = Expr::symbol(rowSymbol), n = Expr::symbol(columnSymbol);
  const Expr shift = Expr::symbol({"shift", Interval{}}), round = Expr::symbol({"$round"});
  Plan plan{.interface = makeInterface(name, rowSymbol, columnSymbol), .target = {sm}};
  using Kind = Buffer::Kind;
  plan.buffers = {{Kind::Input},
                  {Kind::Output},
                  {Kind::Workspace, 0, 256 * n},
                  {Kind::Constant, 0, 0, 10},
                  {Kind::DeviceOffset},
                  {Kind::DeviceStatus}};
  plan.workspaceBytes = 256 * n * min(m, 1) + 4 * m;
  plan.constants = std::string("const\0ants", 10);

  const auto launch = [&](Kernel kernel, const Expr &blocks,
                          std::vector<LaunchArgument> arguments) {
    kernel.name = fmt::format("kernel{}", plan.kernels.size());
    plan.kernels.push_back(kernel);
    return Launch{static_cast<int>(plan.kernels.size()) - 1, blocks,
                  min(n * 64, kernel.maxSharedBytes), std::move(arguments)};
  };
  const BufferRef x{0}, y{1};
  const Choice inner{{{"short", {}, {lt(n, 64) || eq(m, 3)}, 1, {launch({}, m, {})}},
                      {"long */", {}, {}, 1, {launch({.threads = 64}, ceilDiv(m, 2), {})}}}};
  plan.steps.emplace_back(Choice{{
      {"cluster",
       {{x, 16}, {y, 16}},
       {eq(mod(n, 4), 0)},
       lt(m, smCount()) && ge(n, 64),
       {launch({.clusterSize = 16, .launchesEarly = true}, 16 * m, {})}},
      {"shared", {{x, 8}}, {}, ge(n, 1000), {launch({.maxSharedBytes = 200'000}, m, {})}},
      {"nested", {}, {}, 1, {inner}},
  }});
  plan.steps.emplace_back(Repeat{
      "$round",
      log2Ceil(n) - 1,
      {launch({.params = {{"step", DType::I32}}}, min(m, 2 * smCount()), {pow2(round + 1) - m})}});
  using Host = HostValue::Kind;
  plan.steps.emplace_back(launch(
      {.params = {{"buffers", DType::I64, 6},
                  {"alpha", DType::F64, 2},
                  {"flag", DType::I32},
                  {"random", DType::I64, 2},
                  {"sizes */", DType::I64, 6},
                  {"small", DType::I32, 2}}},
      1,
      {x, y, BufferRef{2}, BufferRef{3}, BufferRef{4}, BufferRef{5}, HostValue{Host::Scalar, 1, 0},
       HostValue{Host::Scalar, 1, 1}, HostValue{Host::Scalar, 3}, HostValue{Host::Seed},
       HostValue{Host::Offset}, floorDiv(shift, 4), mod(shift, 4), floorDiv(n, shift),
       mod(m - 7, shift), max(shift, m) - 3 * m * n, shift * shift, n * 100'000, -m}));
  return plan;
}

/// Has a kernel for sm_90a with tensor maps, and one for other GPUs.
Plan makeHopperPlan(const std::string &name) {
  const Symbol rowSymbol{"M"}, columnSymbol{"N", {2, 1 << 20}, 2};
  const Expr m = Expr::symbol(rowSymbol), n = Expr::symbol(columnSymbol);
  const Expr shift = Expr::symbol({"shift", Interval{}});
  Plan plan{.interface = makeInterface(name, rowSymbol, columnSymbol)};
  plan.buffers = {{Buffer::Kind::Input}, {Buffer::Kind::Output}};
  plan.kernels = {{.name = "specific",
                   .params = {{"m", DType::I32},
                              {"x", DType::F32, 0, TensorBox{{32, 64, 1}, 128}},
                              {"n", DType::I64},
                              {"y", DType::F16, 0, TensorBox{{8}}}},
                   .body = {instr::SetRegisters{40}}},
                  {.name = "portable"}};
  const TensorMap x{BufferRef{0}, 4 * shift, {n, m, 2}, {1, n + 4, 0}},
      y{BufferRef{1}, 0, {m}, {1}};
  plan.steps = {Launch{1, 1}, Choice{{{"specific", {}, {}, 1, {Launch{0, m, 0, {m, x, n, y}}}},
                                      {"portable", {}, {}, 1, {Launch{1, m}}}}}};
  return plan;
}

Plan makeHostilePlan() {
  Plan plan{.interface = {.name = "9 lives*/", .usesRandom = true}};
  for (const char *name : {"float", "float_", "layers.0.weight", "layers_0_weight", "seed", "a*/b",
                           "NULL", "int64_t", "__LINE__", "class", "é\n", "INT32_MAX", "x_t"})
    plan.interface.inputs.push_back({name, DType::U8});
  return plan;
}

std::string stubOf(const std::vector<Plan> &plans) {
  std::deque<Module> modules;
  std::vector<DeviceCode> targets;
  for (const Plan &plan : plans) {
    const Module *module = &modules.emplace_back(Module{{plan}});
    targets.push_back(plan.target.sm == 80 ? DeviceCode{module, "\177ELF 80", "ptx 80.."}
                                           : DeviceCode{module, "\177ELF 90", "ptx 90"});
    if (std::ranges::any_of(plan.kernels, isArchitectureSpecific))
      targets.back() = {module, "\177ELF 90a", "ptx 90a", "ptx 90"};
  }
  return emitStub(targets);
}

/// The stubs without a name here only have to compile.
const StubLibrary &library() {
  static const StubLibrary built({{stubOf({makePlan("in_c", 80), makePlan("in_c", 90)}), false},
                                  {stubOf({makePlan("in_cpp", 80), makePlan("in_cpp", 90)}), true},
                                  {stubOf({makeHopperPlan("hopper_c")}), false},
                                  {stubOf({makeHopperPlan("hopper_cpp")}), true},
                                  {stubOf({makeHostilePlan()}), true},
                                  {stubOf({Plan{}}), false}});
  return built;
}

std::string describe(const Kernel &kernel, int64_t blocks, int64_t shared,
                     const std::vector<uint64_t> &arguments) {
  return fmt::format("{} <<<{}, {}, {}>>> cluster {} early {} ({})", kernel.name, blocks,
                     kernel.threads, shared, kernel.clusterSize, kernel.launchesEarly,
                     fmt::join(arguments, ", "));
}

/// What a plan means, worked out with `evaluate`.
struct Oracle {
  const Plan &plan;
  const FakeDriver &driver;
  const Args &args;
  SymbolValues symbols{
      {"M", args.m}, {"N", args.n}, {"shift", args.shift}, {smCountName, driver.multiprocessors}};
  std::vector<std::string> lines;

  uint64_t bits(const Expr &size) const { return evaluate(size, symbols); }
  uint64_t bits(BufferRef buffer) const {
    return std::array{args.x,
                      args.y,
                      workspaceAddress + 256 * args.n,
                      std::bit_cast<uint64_t>(driver.upload),
                      args.deviceOffset,
                      args.deviceStatus}[buffer.index];
  }
  static uint64_t bits(const TensorMap &) { bug("the oracle knows no tensor maps"); }
  uint64_t bits(const HostValue &value) const {
    if (value.kind != HostValue::Kind::Scalar)
      return value.kind == HostValue::Kind::Seed ? args.seed : args.offset;
    return value.input == 1 ? std::bit_cast<uint64_t>(args.alpha[value.part]) : args.flag;
  }

  bool isTaken(const Variant &variant) const {
    const auto *launch = std::get_if<Launch>(&variant.steps[0]);
    return std::ranges::all_of(variant.alignments,
                               [&](Alignment a) { return bits(a.buffer) % a.bytes == 0; }) &&
           bits(product(variant.required) && variant.preferred) != 0 &&
           (!launch || (plan.kernels[launch->kernel].clusterSize <= driver.largestCluster &&
                        int64_t(bits(launch->sharedBytes)) <= driver.sharedBytesPerBlock));
  }

  void note(const Launch &launch) {
    const Kernel &kernel = plan.kernels[launch.kernel];
    std::vector<uint64_t> arguments;
    for (const KernelParam &param : kernel.params)
      for (int i = 0; i < std::max(param.arrayLength, 1); ++i)
        arguments.push_back(std::visit([&](const auto &each) { return bits(each); },
                                       launch.arguments[arguments.size()]) &
                            (param.type == DType::I32 ? 0xffffffff : ~uint64_t{0}));
    if (bits(launch.blocks) != 0)
      lines.push_back(describe(kernel, bits(launch.blocks), bits(launch.sharedBytes), arguments));
  }

  void follow(const Steps &steps) {
    for (const Step &step : steps) {
      if (const auto *launch = std::get_if<Launch>(&step))
        note(*launch);
      if (const auto *choice = std::get_if<Choice>(&step))
        follow(
            std::ranges::find_if(choice->variants, std::bind_front(&Oracle::isTaken, this))->steps);
      if (const auto *repeat = std::get_if<Repeat>(&step))
        for (int64_t &i = symbols[repeat->counter] = 0; i < evaluate(repeat->count, symbols); ++i)
          follow(repeat->steps);
    }
  }
};

/// One of the stubs, on a fresh H100.
class Stub {
public:
  explicit Stub(const std::string &name) : name(name), plan(makePlan(name, 90)) {
    driver = {90, 132, 227 * 1024, 16};
    driver.observer = this;
    driver.onLaunch = [](void *self, const FakeLaunch *launch) {
      static_cast<Stub *>(self)->record(*launch);
    };
  }
  Stub(const Stub &) = delete;
  Stub &operator=(const Stub &) = delete;
  ~Stub() { unload(); }

  int load() { return call<int>("load", &module); }
  void unload() { call<void>("unload", std::exchange(module, nullptr)); }
  size_t workspaceSize(const Args &args) { return call<size_t>("workspace_size", module, &args); }
  std::string errorString(int status) { return call<const char *>("error_string", status); }
  int launch(const Args &args, uint64_t workspace = workspaceAddress) {
    launches.clear();
    return call<int>("launch", module, &args, workspace, this);
  }

  std::vector<std::string> expected(const Args &args) const {
    Oracle oracle{plan, driver, args};
    oracle.follow(plan.steps);
    return oracle.lines;
  }

  template <typename Result, typename... Params>
  Result call(const char *function, Params... params) {
    return library().find<Result(Params...)>(name + "_" + function)(params...);
  }

  FakeDriver &driver = *library().find<FakeDriver>("fakeDriver");
  std::vector<std::string> launches;
  void *module = nullptr;

private:
  void record(const FakeLaunch &launch) {
    Kernel kernel = *std::ranges::find(plan.kernels, launch.kernel, &Kernel::name);
    kernel.threads = static_cast<int>(launch.threads);
    kernel.clusterSize = static_cast<int>(launch.clusterSize);
    kernel.launchesEarly = launch.isEarly != 0;
    std::vector<uint64_t> arguments;
    for (size_t p = 0; p < kernel.params.size(); ++p) {
      const size_t size = byteSize(kernel.params[p].type);
      for (int i = 0; i < std::max(kernel.params[p].arrayLength, 1); ++i)
        std::memcpy(&arguments.emplace_back(), static_cast<char *>(launch.params[p]) + i * size,
                    size);
    }
    launches.push_back(launch.stream == this
                           ? describe(kernel, launch.blocks, launch.sharedBytes, arguments)
                           : "in another stream");
  }

  std::string name;
  Plan plan;
};

/// A stub of `makeHopperPlan`, which keeps the last launch's arguments.
struct HopperStub : Stub {
  explicit HopperStub(const std::string &name) : Stub(name) {
    driver.observer = this;
    driver.onLaunch = [](void *observer, const FakeLaunch *launch) {
      auto &self = *static_cast<HopperStub *>(observer);
      self.launches.emplace_back(launch->kernel);
      const std::pair<void *, size_t> places[] = {
          {&self.m, 4}, {&self.x, 128}, {&self.n, 8}, {&self.y, 128}};
      for (size_t i = 0; launch->params && i < std::size(places); ++i)
        std::memcpy(places[i].first, launch->params[i], places[i].second);
    };
  }

  int32_t m = 0;
  int64_t n = 0;
  FakeTensorMap x{}, y{};
};
static_assert(sizeof(FakeTensorMap) == tensorMapBytes);

std::string describe(const FakeTensorMap &map) {
  return fmt::format("type {} at {:#x} extents {} strides {} box {} swizzle {}", map.type,
                     map.address, std::span(map.extents, map.rank),
                     std::span(map.strides, map.rank - 1), std::span(map.box, map.rank),
                     map.swizzle);
}

} // namespace

TEST_CASE("a stub launches what its plan says") {
  Stub stub(GENERATE("in_c", "in_cpp"));
  if (GENERATE(false, true)) {
    stub.driver.sharedBytesPerBlock = 99 * 1024;
    stub.driver.largestCluster = 8;
    stub.driver.multiprocessors = 20;
  }
  REQUIRE(stub.load() == 0);
  CHECK(std::string(stub.driver.upload, 10) == std::string("const\0ants", 10));
  for (int64_t m : {0, 1, 3, 131, 132, 1023, 1 << 30})
    for (int64_t n : {2, 62, 64, 66, 1000, 1 << 20})
      for (int64_t shift : {-9, -4, -1, 0, 5})
        for (uint64_t skew : {0, 4, 8}) {
          Args args{.shift = shift, .flag = shift < 0, .m = m, .n = n};
          args.x += skew;
          REQUIRE(stub.launch(args) == 0);
          REQUIRE(stub.launches == stub.expected(args));
        }
}

TEST_CASE("a bad launch enqueues nothing") {
  Stub stub(GENERATE("in_c", "in_cpp"));
  REQUIRE(stub.load() == 0);
  const struct {
    Args args;
    int status;
    bool hasWorkspaceSize;
  } cases[] = {
      {{.m = -1}, Size, false},
      {{.m = INT64_MIN}, Size, false},
      {{.n = 0}, Size, false},
      {{.n = 7}, Size, false},
      {{.n = (1 << 20) + 2}, Size, false},
      {{.m = 13}, Requirement1, false},
      {{.m = INT64_MAX}, TooLarge, false},
      {{.m = int64_t{1} << 58}, TooLarge, false}, // Only the count of bytes overflows.
      {{.m = int64_t{1} << 31}, TooLarge, true},  // Too many blocks.
      {{.shift = INT64_MIN}, TooLarge, true},     // Only the last launch overflows.
      {{.x = 0}, NullTensor, true},
      {{.x = 0x10002}, Misaligned, true},
      {{.y = 0x20001}, Misaligned, true},
      {{.deviceOffset = 0x50004}, Misaligned, true},
  };
  for (const auto &[args, status, hasWorkspaceSize] : cases) {
    INFO("M = " << args.m << ", N = " << args.n);
    CHECK(stub.launch(args) == status);
    CHECK(stub.launches.empty());
    CHECK((stub.workspaceSize(args) != SIZE_MAX) == hasWorkspaceSize);
  }
  CHECK(stub.launch({}, 0) == Workspace);
  CHECK(stub.launch({}, workspaceAddress + 128) == Workspace);
  CHECK(stub.launches.empty());
  CHECK(stub.workspaceSize({}) == 256 * 8 + 4 * 4);
  CHECK(stub.launch({.x = 0, .y = 0, .m = 0}, 0) == 0);
  CHECK(stub.errorString(Requirement1) == awkwardMessage);
  CHECK(stub.errorString(-5) == "unknown status");
  stub.unload();
  CHECK(stub.launch({}) == NullArgument);
}

TEST_CASE("a variant is dropped by the shared memory that its launch needs, not by its most") {
  Stub stub("in_c");
  stub.driver.sharedBytesPerBlock = 99 * 1024;
  REQUIRE(stub.load() == 0);
  for (auto [n, isTaken] : {std::pair{1584, true}, {1586, false}}) {
    REQUIRE(stub.launch({.m = 200, .n = n}) == 0);
    CHECK(stub.launches[0].starts_with("kernel3 ") == isTaken);
  }
}

TEST_CASE("a program can list the arguments and ask for their shapes") {
  struct Argument {
    const char *name;
    int kind;
    const char *dtype;
    int elementBytes, rank;
    size_t offset;
  };
  Stub stub("in_c");
  size_t count = 0;
  const auto *first = stub.call<const Argument *>("arguments", &count);
  std::vector<std::string> listed;
  for (const Argument &a : std::span(first, count))
    listed.push_back(fmt::format("{} {} {} {} {} {}", a.name, a.kind, a.dtype, a.elementBytes,
                                 a.rank, a.offset));
  CHECK(listed == std::vector<std::string>{"x 0 f32 4 2 0", "alpha 3 c128 16 0 8",
                                           "shift 3 i64 8 0 24", "flag 3 bool 1 0 32",
                                           "y 2 f16 2 1 40", "M 4 i64 8 0 48", "N 4 i64 8 0 56"});
  std::array<int64_t, 2> shape{}, strides{};
  const auto ask = [&](const Args &args, const char *name) {
    return stub.call<int>("shape", &args, name, shape.data(), strides.data());
  };
  CHECK(ask({.m = 5}, "x") == 0);
  CHECK((shape == std::array<int64_t, 2>{5, 8} && strides == std::array<int64_t, 2>{12, 1}));
  CHECK(ask({.m = -1}, "y") == Size);
  CHECK(stub.errorString(ask({}, "z")) == "no tensor has this name");
}

TEST_CASE("load picks the image that suits the device") {
  const auto [sm, image] = GENERATE(table<int, std::string>(
      {{80, "\177ELF 80"}, {89, "\177ELF 80"}, {90, "\177ELF 90"}, {120, "ptx 90"}, {75, ""}}));
  Stub stub("in_c");
  stub.driver.sm = sm;
  REQUIRE(stub.load() == (image.empty() ? Device : 0));
  CHECK((image.empty() ? stub.module == nullptr : stub.driver.image == image));
}

TEST_CASE("load falls back on PTX when the driver refuses the cubin") {
  Stub stub("in_c");
  stub.driver.sm = 87;
  // No binary for the GPU; and an invalid image, or one too new, for a driver older than ptxas.
  stub.driver.cubinError = GENERATE(209, 200, 222);
  REQUIRE(stub.load() == 0);
  CHECK(stub.driver.image == std::string("ptx 80.."));
}

TEST_CASE("only its own architecture runs a specific kernel") {
  const auto [sm, cubinError, image] = GENERATE(table<int, int, std::string>(
      {{90, 0, "\177ELF 90a"}, {90, 222, "ptx 90a"}, {91, 0, "ptx 90"}, {120, 0, "ptx 90"}}));
  HopperStub stub("hopper_c");
  stub.driver.sm = sm;
  stub.driver.cubinError = cubinError;
  stub.driver.missingKernel = sm == 90 ? nullptr : "specific";
  REQUIRE(stub.load() == 0);
  CHECK(stub.driver.image == image);
  REQUIRE(stub.launch({}) == 0);
  CHECK(stub.launches.back() == (sm == 90 ? "specific" : "portable"));
}

TEST_CASE("tensor maps reach the driver") {
  HopperStub stub(GENERATE("hopper_c", "hopper_cpp"));
  REQUIRE(stub.load() == 0);
  REQUIRE(stub.launch({.shift = 2, .m = 5, .n = 12}) == 0);
  CHECK((stub.m == 5 && stub.n == 12));
  CHECK(describe(stub.x) ==
        "type 2 at 0x10020 extents [12, 5, 2] strides [64, 0] box [32, 64, 1] swizzle 3");
  CHECK(describe(stub.y) == "type 1 at 0x20000 extents [5] strides [] box [8] swizzle 0");
  CHECK(stub.driver.encodedMaps == 2);

  CHECK(stub.launch({.m = 0}) == 0);
  CHECK(stub.launch({.shift = INT64_MAX}) == TooLarge);
  CHECK(stub.launches.empty());
  CHECK(stub.driver.encodedMaps == 2);

  CHECK(stub.launch({.m = 1, .n = 2}) == 0); // The odd stride is that of a single row.
  stub.driver.failingCall = stub.driver.calls + 2;
  CHECK(stub.launch({}) == driverOutOfMemory);
  CHECK(stub.launches == std::vector<std::string>{"portable"});
}

TEST_CASE("small tensor maps are mended for the drivers that need it") {
  const auto [version, rows, isMended] = GENERATE(
      table<int, int, bool>({{13010, 2048, true}, {13010, 2049, false}, {13020, 1, false}}));
  HopperStub stub("hopper_c");
  stub.driver.version = version;
  REQUIRE(stub.load() == 0);
  REQUIRE(stub.launch({.m = rows, .n = 12}) == 0);
  CHECK(~stub.x.flags == (isMended ? 1U << 21 : 0));
}

TEST_CASE("a stub without tensor maps does not ask the driver for them") {
  CHECK(stubOf({makePlan("plain", 90)}).find("cuTensorMap") == std::string::npos);
}

TEST_CASE("the manifest describes specific kernels and their tensor maps") {
  const Module module{{makeHopperPlan("hopper")}};
  const DeviceCode code{&module};
  std::string manifest = emitManifest({&code, 1});
  std::erase_if(manifest, [](char letter) { return letter == ' ' || letter == '\n'; });
  for (const char *part : {R"("architecture_specific":true,"tensor_maps":[{"parameter":1,)",
                           R"("dtype":"f32","box":[32,64,1],"swizzle_bytes":128},)",
                           R"("architecture_specific":false,"tensor_maps":[]})"})
    CHECK(manifest.find(part) != std::string::npos);
}

TEST_CASE("a failure of any driver call is reported and leaks nothing") {
  int failures = 0;
  for (bool hasFailed = true; hasFailed; ++failures) {
    Stub stub("in_c");
    stub.driver.failingCall = failures + 1;
    int status = stub.load();
    CHECK((status == 0) == (stub.module != nullptr));
    if (status == 0)
      status = stub.launch({});
    hasFailed = stub.driver.calls >= stub.driver.failingCall;
    CHECK(status == (hasFailed ? driverOutOfMemory : 0));
    CHECK(stub.driver.calls <= stub.driver.failingCall);
    CHECK(stub.errorString(status) == (hasFailed ? "out of memory" : "success"));
    stub.unload();
    CHECK(stub.driver.liveModules + stub.driver.liveAllocations + stub.driver.pushedContexts == 0);
  }
  CHECK(failures > 15);
}

TEST_CASE("names become distinct identifiers") {
  const Module module{{makeHostilePlan()}};
  const DeviceCode code{&module};
  const std::string header = emitHeader(module), manifest = emitManifest({&code, 1});
  const auto [name, field] = GENERATE(table<std::string, std::string>({
      {"float", "float_2"},
      {"float_", "float_"},
      {"layers.0.weight", "layers_0_weight_"},
      {"layers_0_weight", "layers_0_weight"},
      {"seed", "seed_"},
      {"__LINE__", "v__LINE__"},
      {"x_t", "x_t"},
  }));
  CHECK(header.find("const void *" + field + ";") != std::string::npos);
  CHECK(manifest.find(fmt::format("\"name\": \"{}\",\n      \"field\": \"{}\"", name, field)) !=
        std::string::npos);
  CHECK(header.find("int v9_lives___load(") != std::string::npos);
}
