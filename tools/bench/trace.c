/* Linked with --wrap=cuLaunchKernelEx, this lists the kernels that a stub launches. */
#include <cuda.h>
#include <stdio.h>
#include <string.h>

static char *trace;
static size_t capacity;

/* Appends a line to the string in `buffer` for each launch, until it is called with null. */
void bench_trace_into(char *buffer, size_t size) {
  trace = buffer;
  capacity = size;
}

CUresult __real_cuLaunchKernelEx(const CUlaunchConfig *, CUfunction, void **, void **);

CUresult __wrap_cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **params,
                                 void **extra) {
  if (trace) {
    const char *name = "?";
    int registers = 0, local_bytes = 0;
    const size_t used = strlen(trace);
    cuFuncGetName(&name, function);
    cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
    cuFuncGetAttribute(&local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function);
    snprintf(trace + used, capacity - used, "%s <<<%u, %u, %u>>> %d registers, %d local bytes\n",
             name, config->gridDimX, config->blockDimX, config->sharedMemBytes, registers,
             local_bytes);
  }
  return __real_cuLaunchKernelEx(config, function, params, extra);
}
