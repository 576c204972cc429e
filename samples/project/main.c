/* Runs rmsnorm.fuse on two rows, and prints them. */
#include "rmsnorm.h"

#include <stdio.h>
#include <stdlib.h>

static void check(int status, const char *call) {
  if (status != 0) {
    fprintf(stderr, "%s failed with status %d\n", call, status);
    exit(1);
  }
}
#define CHECK(call) check(call, #call)

static void *allocate(size_t bytes) {
  CUdeviceptr address = 0;
  if (bytes > 0)
    CHECK(cuMemAlloc(&address, bytes));
  return (void *)(uintptr_t)address;
}

int main(void) {
  float x[2][4] = {{3, 3, 3, 3}, {0, 0, 0, 8}}, weight[4] = {1, 2, 3, 4}, y[2][4];

  CUdevice device;
  CUcontext context;
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));

  rmsnorm_module *module;
  CHECK(rmsnorm_load(&module));
  rmsnorm_args args = {0};
  args.x = allocate(sizeof x);
  args.weight = allocate(sizeof weight);
  args.y = allocate(sizeof y);
  args.M = 2;
  void *workspace = allocate(rmsnorm_workspace_size(module, &args));

  CHECK(cuMemcpyHtoD((uintptr_t)args.x, x, sizeof x));
  CHECK(cuMemcpyHtoD((uintptr_t)args.weight, weight, sizeof weight));
  CHECK(rmsnorm_launch(module, &args, workspace, NULL));
  CHECK(cuMemcpyDtoH(y, (uintptr_t)args.y, sizeof y));
  for (int row = 0; row < 2; ++row)
    printf("%.2f %.2f %.2f %.2f\n", y[row][0], y[row][1], y[row][2], y[row][3]);

  rmsnorm_unload(module);
  CHECK(cuDevicePrimaryCtxRelease(device)); /* This frees the device's memory too. */
  return 0;
}
