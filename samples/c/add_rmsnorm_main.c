/* Runs samples/add_rmsnorm.json from plain C, and checks the answer.
 *
 *   fusec samples/add_rmsnorm.json -o kernel.cubin
 *   cc -I. -I/usr/local/cuda/include samples/c/add_rmsnorm_main.c kernel.c -lcuda -o add_rmsnorm
 */
#include "kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 1000, COLUMNS = 4096 };

typedef uint16_t bf16;

static bf16 x[ROWS][COLUMNS], residual[ROWS][COLUMNS], weight[COLUMNS];
static bf16 h[ROWS][COLUMNS], y[ROWS][COLUMNS];

static void check_driver(CUresult result) {
  if (result != CUDA_SUCCESS) {
    const char *text = "unknown error";
    cuGetErrorString(result, &text);
    fprintf(stderr, "CUDA: %s\n", text);
    exit(1);
  }
}

static void check_stub(int status) {
  if (status != ADD_RMSNORM_SUCCESS) {
    fprintf(stderr, "add_rmsnorm: %s\n", add_rmsnorm_error_string(status));
    exit(1);
  }
}

static double to_double(bf16 value) {
  const uint32_t bits = (uint32_t)value << 16;
  float number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

static bf16 random_bf16(void) {
  const float number = 4 * (float)rand() / (float)RAND_MAX - 2;
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  return (bf16)(bits >> 16);
}

/* Copies `contents` to new device memory, unless it is null. */
static void *on_device(const void *contents, size_t bytes) {
  CUdeviceptr address = 0;
  if (bytes > 0)
    check_driver(cuMemAlloc(&address, bytes));
  if (contents)
    check_driver(cuMemcpyHtoD(address, contents, bytes));
  return (void *)(uintptr_t)address;
}

static void run(void) {
  add_rmsnorm_module *module;
  check_stub(add_rmsnorm_load(&module));

  add_rmsnorm_args args = {0};
  args.x = on_device(x, sizeof x);
  args.residual = on_device(residual, sizeof residual);
  args.weight = on_device(weight, sizeof weight);
  args.h = on_device(NULL, sizeof h);
  args.y = on_device(NULL, sizeof y);
  args.M = ROWS;
  void *workspace = on_device(NULL, add_rmsnorm_workspace_size(module, &args));
  check_stub(add_rmsnorm_launch(module, &args, workspace, NULL));

  check_driver(cuMemcpyDtoH(h, (uintptr_t)args.h, sizeof h));
  check_driver(cuMemcpyDtoH(y, (uintptr_t)args.y, sizeof y));
  add_rmsnorm_unload(module);
}

/* To within two roundings to bf16. */
static int is_near(bf16 actual, double expected) {
  const double error = to_double(actual) - expected;
  return error * error <= expected * expected * 0x1.1p-14;
}

static long count_wrong(int row) {
  double sums[COLUMNS], mean_square = 1e-5, root = 1;
  for (int i = 0; i < COLUMNS; ++i) {
    sums[i] = to_double(x[row][i]) + to_double(residual[row][i]);
    mean_square += sums[i] * sums[i] / COLUMNS;
  }
  for (int step = 0; step < 20; ++step) /* Newton's method spares the program libm. */
    root = (root + mean_square / root) / 2;
  long wrong = 0;
  for (int i = 0; i < COLUMNS; ++i)
    wrong +=
        !is_near(h[row][i], sums[i]) + !is_near(y[row][i], sums[i] / root * to_double(weight[i]));
  return wrong;
}

int main(void) {
  for (int i = 0; i < COLUMNS; ++i) {
    weight[i] = random_bf16();
    for (int row = 0; row < ROWS; ++row) {
      x[row][i] = random_bf16();
      residual[row][i] = random_bf16();
    }
  }

  CUdevice device;
  CUcontext context;
  check_driver(cuInit(0));
  check_driver(cuDeviceGet(&device, 0));
  check_driver(cuDevicePrimaryCtxRetain(&context, device));
  check_driver(cuCtxSetCurrent(context));
  run();
  check_driver(cuDevicePrimaryCtxRelease(device)); /* This frees the device's memory too. */

  long wrong = 0;
  for (int row = 0; row < ROWS; ++row)
    wrong += count_wrong(row);
  printf("%ld of %d values are wrong\n", wrong, 2 * ROWS * COLUMNS);
  return wrong != 0;
}
