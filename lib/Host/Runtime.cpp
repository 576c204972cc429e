// The fixed text of a stub.
#include "Runtime.h"

namespace fusec::host {
namespace {

constexpr std::string_view types = R"(
struct kernel {
  const char *name;
  int threads;
  int cluster_size;
  int most_shared_bytes;
  int launches_early;
};

/* One launch in progress. Its plan is followed twice: to find any fault, and then to enqueue. */
struct call {
  const $name_module *module;
  const $name_args *args;
  uintptr_t workspace;
  CUstream stream;
  int enqueues;
  int status;         /* The first fault, pointers aside. */
  int pointer_status; /* A fault in the pointers. */
};

/* What was compiled for one architecture. */
struct target {
  int sm;
  const uint64_t *cubin; /* Starts with 0 if there is only PTX. */
  const void *ptx;
  const struct kernel *kernels;
  int kernel_count;
  const void *constants;
  size_t constant_bytes;
  int64_t (*workspace_bytes)(struct call *);
  void (*follow)(struct call *);
};

struct $name_module {
  const struct target *target;
  CUcontext context;
  CUmodule code;
  CUdeviceptr constants;
  struct cublasLtContext *library;
  int64_t multiprocessors;
  CUfunction functions[MOST_KERNELS]; /* Null for those that the device cannot run. */
};

static int driver_result(CUresult result) {
  return result == CUDA_SUCCESS ? 0 : $NAME_ERROR_DRIVER + (int)result;
}

/* `attributes` has room for two, and must live as long as the result. */
static CUlaunchConfig configure(const struct kernel *kernel, int64_t blocks, int64_t shared_bytes,
                                CUlaunchAttribute *attributes) {
  CUlaunchConfig config;
  memset(&config, 0, sizeof config);
  memset(attributes, 0, 2 * sizeof *attributes);
  config.gridDimX = (unsigned)blocks;
  config.blockDimX = (unsigned)kernel->threads;
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = (unsigned)shared_bytes;
  config.attrs = attributes;
  if (kernel->cluster_size > 1) {
    CUlaunchAttribute *cluster = &attributes[config.numAttrs++];
    cluster->id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    cluster->value.clusterDim.x = (unsigned)kernel->cluster_size;
    cluster->value.clusterDim.y = cluster->value.clusterDim.z = 1;
  }
  return config;
}

)";

struct Helper {
  std::string_view name;
  std::string_view code;
};

/// Each calls only those before it.
constexpr Helper helpers[] = {
    {"refuse", R"(static int refuse(struct call *call, int status) {
  if (!call->status) call->status = status;
  return call->status;
}
)"},
    {"overflow", R"(static int64_t overflow(struct call *call, int is_negative) {
  refuse(call, $NAME_ERROR_TOO_LARGE);
  return is_negative ? INT64_MIN : INT64_MAX;
}
)"},
    {"plus", R"(static int64_t plus(struct call *call, int64_t a, int64_t b) {
  return (b < 0 ? a < INT64_MIN - b : a > INT64_MAX - b) ? overflow(call, b < 0) : a + b;
}
)"},
    {"minus", R"(static int64_t minus(struct call *call, int64_t a, int64_t b) {
  return (b < 0 ? a > INT64_MAX + b : a < INT64_MIN + b) ? overflow(call, b > 0) : a - b;
}
)"},
    {"times", R"(#ifdef __GNUC__
__attribute__((noinline)) /* Hundreds of copies would double the time to compile this file. */
#endif
static int64_t times(struct call *call, int64_t a, int64_t b) {
  const uint64_t x = a < 0 ? 0 - (uint64_t)a : (uint64_t)a;
  const uint64_t y = b < 0 ? 0 - (uint64_t)b : (uint64_t)b;
  const int is_negative = (a < 0) != (b < 0);
  const uint64_t limit = (uint64_t)INT64_MAX + (uint64_t)is_negative;
  return (x | y) >> 31 && y && x > limit / y ? overflow(call, is_negative) : a * b;
}
)"},
    {"floor_div", R"(static int64_t floor_div(struct call *call, int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1 && a == INT64_MIN) return overflow(call, 0);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
)"},
    {"floor_mod", R"(static int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0) return a;
  const int64_t rest = b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
)"},
    {"lesser", "static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }\n"},
    {"greater", "static int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }\n"},
    {"log2_ceil", R"(static int64_t log2_ceil(int64_t a) {
  int64_t n = 0;
  while (n < 63 && (int64_t)1 << n < a) ++n;
  return n;
}
)"},
    {"power_of_two", R"(static int64_t power_of_two(int64_t n) {
  return (int64_t)1 << lesser(greater(n, 0), 62);
}
)"},
    {"check_alignment",
     R"(static void check_alignment(struct call *call, const void *pointer, uintptr_t bytes) {
  if ((uintptr_t)pointer & (bytes - 1)) call->pointer_status = $NAME_ERROR_MISALIGNED;
}
)"},
    {"check_tensor", R"(/* `span` counts the elements from the first to the last, gaps included. */
static void check_tensor(struct call *call, const void *pointer, int64_t elements, int64_t span,
                         int64_t element_bytes, uintptr_t alignment) {
  if (elements == 0) return;
  times(call, span, element_bytes);
  if (!pointer) call->pointer_status = $NAME_ERROR_NULL_TENSOR;
  check_alignment(call, pointer, alignment);
}
)"},
    {"goes_on", R"(/* Whether a loop has another round. While faults are sought, it has just one. */
static int goes_on(struct call *call, uintptr_t flag, int is_first) {
  unsigned char holds = 0;
  if (!call->enqueues) return is_first;
  if (!call->status) call->status = driver_result(cuMemcpyDtoHAsync(&holds, flag, 1, call->stream));
  if (!call->status) call->status = driver_result(cuStreamSynchronize(call->stream));
  return !call->status && holds;
}
)"},
    {"enqueue",
     R"(static void enqueue(struct call *call, int index, int64_t blocks, int64_t shared_bytes,
                    void **params) {
  const struct kernel *kernel = &call->module->target->kernels[index];
  CUfunction function = call->module->functions[index];
  if (blocks == 0) return;
  if (blocks < 0 || blocks > INT32_MAX) refuse(call, $NAME_ERROR_TOO_LARGE);
  if (!function) refuse(call, $NAME_ERROR_DEVICE);
  if (call->status || !call->enqueues) return;

  CUlaunchAttribute attributes[2];
  CUlaunchConfig config = configure(kernel, blocks, shared_bytes, attributes);
  config.hStream = call->stream;
  if (kernel->launches_early) {
    CUlaunchAttribute *early = &attributes[config.numAttrs++];
    early->id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early->value.programmaticStreamSerializationAllowed = 1;
  }
  call->status = driver_result(cuLaunchKernelEx(&config, function, params, NULL));
}
)"},
};

constexpr std::string_view entryPoints = R"(
#define FUSEC_TRY(call)                                                                            \
  do {                                                                                             \
    const int failure = driver_result(call);                                                       \
    if (failure) return failure;                                                                   \
  } while (0)

/* Whether the device has room for one cluster of the kernel's blocks. */
static int cluster_fits(CUfunction function, const struct kernel *kernel) {
  CUlaunchAttribute attributes[2];
  const CUlaunchConfig config =
      configure(kernel, kernel->cluster_size, kernel->most_shared_bytes, attributes);
  int clusters = 0;
  if (kernel->cluster_size > 8 &&
      cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
    return 0;
  return cuOccupancyMaxActiveClusters(&clusters, function, &config) == CUDA_SUCCESS && clusters > 0;
}

static int load_kernels($name_module *module, int sm, int shared_limit) {
  const struct target *target = module->target;
  CUresult loaded = CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (target->cubin[0] && sm / 10 == target->sm / 10)
    loaded = cuModuleLoadData(&module->code, target->cubin);
  if (loaded == CUDA_ERROR_NO_BINARY_FOR_GPU) loaded = cuModuleLoadData(&module->code, target->ptx);
  FUSEC_TRY(loaded);

  for (int i = 0; i < target->kernel_count; ++i) {
    const struct kernel *kernel = &target->kernels[i];
    CUfunction function = NULL;
    if (kernel->most_shared_bytes > shared_limit) continue;
    FUSEC_TRY(cuModuleGetFunction(&function, module->code, kernel->name));
    if (kernel->most_shared_bytes > 48 * 1024)
      FUSEC_TRY(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   kernel->most_shared_bytes));
    if (kernel->cluster_size == 1 || cluster_fits(function, kernel))
      module->functions[i] = function;
  }
  return 0;
}

static int load_constants($name_module *module) {
  const struct target *target = module->target;
  FUSEC_TRY(cuMemAlloc(&module->constants, target->constant_bytes));
  FUSEC_TRY(cuMemcpyHtoD(module->constants, target->constants, target->constant_bytes));
  /* The copy may return before it lands, and other streams do not wait for it. */
  return driver_result(cuStreamSynchronize(NULL));
}

static int load_everything($name_module *module) {
  CUdevice device = 0;
  int major = 0, minor = 0, multiprocessors = 0, shared_limit = 0, status = 0;
  FUSEC_TRY(cuCtxGetDevice(&device));
  FUSEC_TRY(cuCtxGetCurrent(&module->context));
  FUSEC_TRY(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  FUSEC_TRY(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  FUSEC_TRY(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
  FUSEC_TRY(cuDeviceGetAttribute(&shared_limit,
                                 CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device));
  module->multiprocessors = multiprocessors;

  const int sm = 10 * major + minor;
  for (size_t i = 0; i < sizeof targets / sizeof *targets; ++i)
    if (targets[i].sm <= sm) module->target = &targets[i];
  if (!module->target) return $NAME_ERROR_DEVICE;
  if (module->target->kernel_count) status = load_kernels(module, sm, shared_limit);
  if (!status && module->target->constant_bytes) status = load_constants(module);
  return status ? status : open_library(module);
}

#undef FUSEC_TRY

int $name_load($name_module **module) {
  if (!module) return $NAME_ERROR_NULL_ARGUMENT;
  *module = ($name_module *)calloc(1, sizeof **module);
  if (!*module) return $NAME_ERROR_OUT_OF_MEMORY;
  const int status = load_everything(*module);
  if (status) {
    $name_unload(*module);
    *module = NULL;
  }
  return status;
}

void $name_unload($name_module *module) {
  if (module && module->context && cuCtxPushCurrent(module->context) == CUDA_SUCCESS) {
    CUcontext context;
    close_library(module);
    if (module->constants) cuMemFree(module->constants);
    if (module->code) cuModuleUnload(module->code);
    cuCtxPopCurrent(&context);
  }
  free(module);
}

size_t $name_workspace_size(const $name_module *module, const $name_args *args) {
  struct call call = {module, args, 0, NULL, 0, 0, 0};
  if (!module || !args || check_arguments(&call)) return SIZE_MAX;
  const int64_t bytes = module->target->workspace_bytes(&call);
  return call.status ? SIZE_MAX : (size_t)bytes;
}

int $name_launch(const $name_module *module, const $name_args *args,
    void *workspace, CUstream stream) {
  struct call call = {module, args, (uintptr_t)workspace, stream, 0, 0, 0};
  if (!module || !args) return $NAME_ERROR_NULL_ARGUMENT;
  if (check_arguments(&call)) return call.status;
  const int64_t workspace_bytes = module->target->workspace_bytes(&call);
  module->target->follow(&call);
  if (call.status) return call.status;
  if (call.pointer_status) return call.pointer_status;
  if (workspace_bytes && (!workspace || call.workspace % 256)) return $NAME_ERROR_WORKSPACE;

  call.enqueues = 1;
  module->target->follow(&call);
  return call.status;
}

)";

} // namespace

std::string_view runtimeTypes() { return types; }
std::string_view runtimeEntryPoints() { return entryPoints; }

std::string runtimeHelpers(const Helpers &used) {
  std::string text;
  for (size_t i = std::size(helpers); i-- > 0;) {
    const Helper &helper = helpers[i];
    if (used.contains(helper.name) ||
        text.find(std::string(helper.name) + "(") != std::string::npos)
      text.insert(0, std::string(helper.code) + "\n");
  }
  return text;
}

} // namespace fusec::host
