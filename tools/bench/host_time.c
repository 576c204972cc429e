/* Prints the host time that a stub's launch takes for each kernel, in the driver and outside it.
 *
 *   fusec GRAPH --name model --no-libraries -o model.c
 *   cc -O2 -I. tools/bench/host_time.c model.c -Wl,--wrap=cuLaunchKernelEx -lcuda
 *   ./a.out [SIZE=N...]
 */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(call)                                                                                \
  if ((call) != 0)                                                                                 \
  fprintf(stderr, "%s failed\n", #call), exit(1)

enum { Rounds = 201, MostAxes = 64 };

static int kernels, reachesDriver;

CUresult __real_cuLaunchKernelEx(const CUlaunchConfig *, CUfunction, void **, void **);

CUresult __wrap_cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **params,
                                 void **extra) {
  ++kernels;
  return reachesDriver ? __real_cuLaunchKernelEx(config, function, params, extra) : CUDA_SUCCESS;
}

static void *zeros(size_t bytes) {
  CUdeviceptr address;
  CHECK(cuMemAlloc(&address, bytes + 1) || cuMemsetD8(address, 0, bytes + 1));
  return (void *)address;
}

static void fill(model_args *args, char **sizes) {
  size_t count;
  const model_argument *list = model_arguments(&count);
  for (; *sizes; ++sizes)
    for (const model_argument *each = list; each < list + count; ++each)
      if (strcspn(*sizes, "=") == strlen(each->name) && strstr(*sizes, each->name) == *sizes)
        *(int64_t *)((char *)args + each->offset) = atoll(*sizes + strlen(each->name) + 1);
  for (const model_argument *each = list; each < list + count; ++each) {
    int64_t shape[MostAxes], strides[MostAxes], span = 1;
    if (each->kind == MODEL_SCALAR || each->kind == MODEL_SIZE)
      continue;
    CHECK(model_shape(args, each->name, shape, strides));
    for (int axis = 0; axis < each->rank; ++axis)
      span += shape[axis] ? (shape[axis] - 1) * strides[axis] : 0;
    *(void **)((char *)args + each->offset) = zeros((size_t)(span * each->element_bytes));
  }
}

static int byValue(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median, in microseconds. */
static double timePerKernel(const model_module *module, const model_args *args, void *workspace) {
  double times[Rounds];
  for (int i = 0; i < Rounds; ++i) {
    struct timespec start, end;
    kernels = 0;
    clock_gettime(CLOCK_MONOTONIC, &start);
    CHECK(model_launch(module, args, workspace, NULL));
    clock_gettime(CLOCK_MONOTONIC, &end);
    times[i] = ((end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3) / kernels;
    CHECK(cuStreamSynchronize(NULL));
  }
  qsort(times, Rounds, sizeof *times, byValue);
  return times[Rounds / 2];
}

int main(int argc, char **argv) {
  CUdevice device;
  CUcontext context;
  model_module *module;
  model_args args = {0};
  CHECK(cuInit(0) || cuDeviceGet(&device, 0) || cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context) || model_load(&module));
  fill(&args, argv + (argc > 0));
  void *workspace = zeros(model_workspace_size(module, &args));
  const double own = timePerKernel(module, &args, workspace);
  reachesDriver = 1;
  const double total = timePerKernel(module, &args, workspace);
  printf("%d kernels: %.2f us each, of which %.2f outside the driver\n", kernels, total, own);
  return 0;
}
