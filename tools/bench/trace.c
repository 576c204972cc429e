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
    char grid[40];
    int registers = 0, local_bytes = 0;
    const size_t used = strlen(trace);
    cuFuncGetName(&name, function);
    cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
    cuFuncGetAttribute(&local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function);
    if (config->gridDimY == 1 && config->gridDimZ == 1)
      snprintf(grid, sizeof grid, "%u", config->gridDimX);
    else
      snprintf(grid, sizeof grid, "%ux%ux%u", config->gridDimX, config->gridDimY, config->gridDimZ);
    snprintf(trace + used, capacity - used, "%s <<<%s, %u, %u>>> %d registers, %d local bytes\n",
             name, grid, config->blockDimX, config->sharedMemBytes, registers, local_bytes);
  }
  return __real_cuLaunchKernelEx(config, function, params, extra);
}
