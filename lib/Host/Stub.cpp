// Puts the C stub together: the header, the runtime, each architecture's tables and device code,
// and the public functions, which only pass their arguments on to the runtime.
#include "CText.h"
#include "RuntimeSource.h"
#include "fusec/Host/Host.h"
#include "fusec/Host/Tables.h"

#include <algorithm>

namespace fusec {
namespace host {
namespace {

constexpr std::string_view runtimeOpening = R"(
#ifdef __GNUC__
#define RT_API static __attribute__((unused))
#else
#define RT_API static
#endif
)";

constexpr std::string_view emulatedDevice = R"(
#ifdef __cplusplus
extern "C"
#endif
const RtDevice *fusecEmulatedDevice(void);
#define rtCudaDevice fusecEmulatedDevice
)";

constexpr std::string_view moduleFunctions = R"(
/* A module is the runtime's, under the name that the header gives it. */
#define RT_MODULE ((const RtModule *)(const void *)module)

int $name_load($name_module **module) {
  if (!module) return RtErrorNullArgument;
  RtModule *opened = (RtModule *)calloc(1, sizeof *opened);
  *module = ($name_module *)(void *)opened;
  if (!opened) return RtErrorOutOfMemory;
  const int status = rtOpen(opened, rtCudaDevice(), images, (int)(sizeof images / sizeof *images));
  if (status) {
    $name_unload(*module);
    *module = NULL;
  }
  return status;
}

void $name_unload($name_module *module) {
  if (module) rtClose((RtModule *)(void *)module);
  free(module);
}
)";

constexpr std::string_view weightFunctions = R"(
int $name_load_weights($name_module *module, const char *path) {
  return rtLoadWeights((RtModule *)(void *)module, path);
}

static const char *givenWeight(const void *list, size_t number, const void **data, size_t *bytes) {
  const $name_weight *weight = (const $name_weight *)list + number;
  *data = weight->data;
  *bytes = weight->bytes;
  return weight->name;
}

int $name_set_weights($name_module *module, const $name_weight *weights, size_t count) {
  return rtSetWeights((RtModule *)(void *)module, weights, count, givenWeight);
}

const char *$name_error_detail(const $name_module *module) {
  return module ? RT_MODULE->detail : "";
}
)";

constexpr std::string_view stateFunctions = R"(
int $name_allocate_state(const $name_module *module, $name_state *state) {
  return rtAllocateState(RT_MODULE, state, state ? &state->allocation : NULL);
}

int $name_clear_state(const $name_module *module, const $name_state *state, CUstream stream) {
  return rtClearState(RT_MODULE, state, stream);
}

void $name_free_state(const $name_module *module, $name_state *state) {
  rtFreeState(RT_MODULE, state, state ? &state->allocation : NULL);
}
)";

/// A format, for the entry's number.
constexpr std::string_view entryFunctions = R"(
size_t $call_workspace_size(const $name_module *module, const $call_args *args) {{
  return rtWorkspaceSize(RT_MODULE, {0}, args);
}}

int $call_launch(const $name_module *module, const $call_args *args,
    void *workspace, CUstream stream) {{
  return rtLaunch(RT_MODULE, {0}, args, (uintptr_t)workspace, stream, NULL);
}}

int $call_shape(const $call_args *args, const char *name, int64_t *shape, int64_t *strides) {{
  return rtShape(images[0].words, {0}, args, name, shape, strides);
}}
)";

std::string parameterLimits(std::span<const DeviceCode> targets) {
  constexpr int mostPadding = tensorMapAlignment / 8 - 1;
  size_t mostParams = 1, mostWords = 1;
  for (const DeviceCode &code : targets) {
    for (const Kernel *kernel : code.module->kernels()) {
      size_t words = 0;
      for (const KernelParam &param : kernel->params)
        words += (param.itemBytes() * param.itemCount() + 7) / 8 + (param.box ? mostPadding : 0);
      mostParams = std::max(mostParams, kernel->params.size());
      mostWords = std::max(mostWords, words);
    }
  }
  return fmt::format("#define RT_MOST_PARAMS {}\n#define RT_MOST_PARAM_WORDS {}\n", mostParams,
                     mostWords);
}

/// Only the parts that the module uses.
std::string runtime(const Abi &abi, std::span<const DeviceCode> targets, StubDevice device) {
  const bool isGpu = device == StubDevice::Gpu;
  const bool callsLibrary = isGpu && std::ranges::any_of(targets, [](const DeviceCode &code) {
                              return code.module->callsLibrary();
                            });
  const bool encodesMaps =
      isGpu && std::ranges::any_of(targets, [](const DeviceCode &code) {
        return std::ranges::any_of(code.module->kernels(), &Kernel::hasTensorMaps);
      });
  std::string text = std::string(runtimeOpening) + parameterLimits(targets);
  const auto add = [&](bool isUsed, std::initializer_list<std::string_view> names) {
    for (std::string_view name : names)
      text += isUsed ? runtimeFile(name) : "";
  };
  if (!callsLibrary)
    text += "#define RT_WITHOUT_LIBRARY\n";
  if (!encodesMaps)
    text += "#define RT_WITHOUT_TENSOR_MAPS\n";
  if (!abi.module.callsExterns())
    text += "#define RT_WITHOUT_EXTERNS\n";
  if (!abi.module.callsNccl())
    text += "#define RT_WITHOUT_NCCL\n";
  add(true, {"Tables.h", "Runtime.h", "Calls.h", "Values.c", "Module.c", "Launch.c"});
  add(abi.module.callsExterns(), {"Extern.c"});
  add(abi.module.callsNccl(), {"Nccl.c"});
  add(abi.hasState(), {"State.h", "State.c"});
  add(abi.module.weights.has_value(), {"Json.h", "Json.c", "Convert.h", "Convert.c", "Checkpoint.h",
                                       "Checkpoint.c", "Weights.h", "Weights.c"});
  add(isGpu, {"CublasLt.h", "TensorMap.h"});
  add(callsLibrary, {"CublasLt.c"});
  add(encodesMaps, {"TensorMap.c"});
  add(isGpu, {"EarlyStart.h", "EarlyStart.c", "Cuda.h", "Cuda.c"});
  return isGpu ? text : text += emulatedDevice;
}

std::string images(std::span<const DeviceCode> targets) {
  std::string data =
      "\n/* The tables, and the device code and constants as little-endian words. */\n";
  CWriter list;
  list.open("\nstatic const RtImage images[] =");
  for (const DeviceCode &code : targets) {
    const std::string suffix = fmt::format("_sm{}", code.module->target().sm);
    const Tables tables = encodeTables(Abi(*code.module));
    data += integerArray("tables" + suffix, tables.words);
    data += wordArray("cubin" + suffix, code.cubin);
    data += wordArray("ptx" + suffix, code.ptx);
    data += wordArray("portable" + suffix, code.portablePtx);
    data += wordArray("constants" + suffix, tables.constants);
    list.line("{{tables{0}, cubin{0}, ptx{0}, constants{0}, {1}, portable{0}}},", suffix,
              tables.constants.size());
  }
  list.close(";");
  return data + list.text();
}

/// A function that gives an array of `rows` and their count.
std::string listFunction(const std::string &type, const std::string &name,
                         const std::vector<std::string> &rows) {
  CWriter out;
  out.open(fmt::format("\nconst {} *{}(size_t *count)", type, name));
  if (!rows.empty()) {
    out.open(fmt::format("static const {} list[] =", type));
    for (const std::string &row : rows)
      out.line("{{{}}},", row);
    out.close(";");
  }
  out.line("if (count) *count = {};", rows.size());
  out.line("return {};", rows.empty() ? "NULL" : "list");
  out.close();
  return out.text();
}

std::string argumentsFunction(const Abi &abi, const EntryAbi &entry) {
  const Interface &interface = *entry.interface;
  std::vector<std::string> rows;
  const auto add = [&](FieldRef ref, const std::string &kind, DType type, size_t rank) {
    if (ref.field && !ref.isInState)
      rows.push_back(fmt::format("{}, {}, \"{}\", {}, {}, {}", stringLiteral(ref.field->name),
                                 abi.expand("$NAME_" + kind), toString(type), byteSize(type), rank,
                                 ref.field->offset));
  };
  for (size_t i = 0; i < interface.inputs.size(); ++i) {
    const Parameter &input = interface.inputs[i];
    const char *tensorKind = input.isUpdated ? "UPDATED_INPUT" : "INPUT";
    add(entry.inputs[i], input.isHostScalar ? "SCALAR" : tensorKind, input.type,
        input.shape.size());
  }
  for (size_t i = 0; i < interface.outputs.size(); ++i)
    add(entry.outputs[i], "OUTPUT", interface.outputs[i].type, interface.outputs[i].shape.size());
  for (const Symbol &symbol : interface.symbols)
    add(entry.symbols.at(symbol.name), "SIZE", DType::I64, 0);
  return listFunction(abi.prefix + "_argument", entry.prefix + "_arguments", rows);
}

std::string weightsFunction(const Abi &abi, const WeightLayout &layout) {
  std::vector<std::string> rows;
  for (const Parameter &weight : layout.weights)
    rows.push_back(fmt::format("{}, NULL, {}", stringLiteral(weight.name),
                               product(weight.shape).constantTerm() * byteSize(weight.type)));
  return listFunction(abi.prefix + "_weight", abi.prefix + "_weights", rows);
}

std::string errorStringFunction(const Abi &abi) {
  const std::string &driver = abi.statuses.back().identifier;
  CWriter out;
  out.open(abi.expand("\nconst char *$name_error_string(int status)"));
  out.line("const char *text = NULL;");
  out.open("switch (status)");
  for (const Status &status : std::span(abi.statuses).first(abi.statuses.size() - 1))
    out.line("case {}: return {};", status.identifier, stringLiteral(status.message));
  out.line("default: break;");
  out.close();
  out.line("if (status > {0} && status - {0} <= CUDA_ERROR_UNKNOWN)", driver);
  out.line("  cuGetErrorString((CUresult)(status - {}), &text);", driver);
  out.line("return text ? text : \"unknown status\";");
  out.close();
  return out.text();
}

} // namespace
} // namespace host

std::string emitStub(std::span<const DeviceCode> targets, StubDevice device) {
  using namespace host;
  ensure(!targets.empty(), "a stub has a target");
  const Module &module = *targets.front().module;
  const Abi abi(module);
  std::string text = emitHeader(module);
  text += runtime(abi, targets, device);
  text += images(targets);
  text += abi.expand(moduleFunctions);
  if (module.weights)
    text += abi.expand(weightFunctions) + weightsFunction(abi, *module.weights);
  if (abi.hasState())
    text += abi.expand(stateFunctions);
  for (size_t i = 0; i < abi.entries.size(); ++i) {
    text += abi.expand(fmt::format(fmt::runtime(entryFunctions), i), &abi.entries[i]);
    text += argumentsFunction(abi, abi.entries[i]);
  }
  return text + errorStringFunction(abi);
}

} // namespace fusec
