/* Runs ridge.fuse, whose extern call goes to cuSOLVER, and checks the answer.
 *
 *   fusec samples/cusolver/ridge.fuse -o ridge.c --no-libraries
 *   cc -I. -I/usr/local/cuda/include samples/cusolver/main.c ridge.c -L/usr/local/cuda/lib64 \
 *     -lcusolver -lcuda -o ridge
 */
#include "ridge.h"

#include <cusolverDn.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 1000, COLUMNS = 32 };

#define CHECK(call) check((int)(call), #call)

static void check(int status, const char *call) {
  if (status) {
    fprintf(stderr, "%s gave %d\n", call, status);
    exit(1);
  }
}

/* What the function needs beside its tensors. It is made ahead, so a launch allocates nothing. */
typedef struct Solver {
  cusolverDnHandle_t handle;
  float *scratch;
  int scratch_count;
} Solver;

static CUdeviceptr address_of(const void *data) { return (CUdeviceptr)(uintptr_t)data; }

/* Solves a w = b by Cholesky's method. cuSOLVER works in place, so both are copied first. */
static int solve(const fusec_extern_call *call) {
  const Solver *solver = call->context;
  const fusec_extern_tensor *a = &call->inputs[0], *b = &call->inputs[1];
  float *w = call->outputs[0].data, *factor = call->outputs[2].data;
  int *info = call->outputs[1].data;
  const int n = (int)a->shape[0];
  const size_t row = (size_t)n * sizeof(float);
  const cublasFillMode_t half = CUBLAS_FILL_MODE_LOWER;
  /* potrs reports only bad arguments, which its status tells too, so it gets no real `info`. */
  int *ignored = (int *)(solver->scratch + solver->scratch_count);
  return cuMemcpyDtoDAsync(address_of(factor), address_of(a->data), n * row, call->stream) ||
         cuMemcpyDtoDAsync(address_of(w), address_of(b->data), row, call->stream) ||
         cusolverDnSetStream(solver->handle, call->stream) ||
         cusolverDnSpotrf(solver->handle, half, n, factor, n, solver->scratch,
                          solver->scratch_count, info) ||
         cusolverDnSpotrs(solver->handle, half, n, 1, factor, n, w, n, ignored);
}

static void *allocate(size_t bytes, const void *contents) {
  CUdeviceptr address = 0;
  CHECK(cuMemAlloc(&address, bytes));
  if (contents)
    CHECK(cuMemcpyHtoD(address, contents, bytes));
  return (void *)(uintptr_t)address;
}

int main(void) {
  CUdevice device;
  CUcontext context;
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));

  /* The true weights are 1, 2, 3... */
  static float x[ROWS][COLUMNS], y[ROWS];
  for (int i = 0; i < ROWS; ++i)
    for (int j = 0; j < COLUMNS; ++j) {
      x[i][j] = (float)(rand() % 201 - 100) / 100;
      y[i] += x[i][j] * (float)(j + 1);
    }

  Solver solver;
  CHECK(cusolverDnCreate(&solver.handle));
  CHECK(cusolverDnSpotrf_bufferSize(solver.handle, CUBLAS_FILL_MODE_LOWER, COLUMNS, NULL, COLUMNS,
                                    &solver.scratch_count));
  solver.scratch = allocate((size_t)solver.scratch_count * sizeof(float) + sizeof(int), NULL);

  float w[COLUMNS], loss;
  int info;
  const ridge_args args = {.x = allocate(sizeof x, x),
                           .y = allocate(sizeof y, y),
                           .penalty = 1e-3,
                           .w = allocate(sizeof w, NULL),
                           .info = allocate(sizeof info, NULL),
                           .loss = allocate(sizeof loss, NULL),
                           .M = ROWS,
                           .N = COLUMNS,
                           .solve = solve,
                           .extern_context = &solver};
  ridge_module *module;
  CHECK(ridge_load(&module));
  CHECK(ridge_launch(module, &args, allocate(ridge_workspace_size(module, &args), NULL), NULL));
  CHECK(cuMemcpyDtoH(w, address_of(args.w), sizeof w));
  CHECK(cuMemcpyDtoH(&info, address_of(args.info), sizeof info));
  CHECK(cuMemcpyDtoH(&loss, address_of(args.loss), sizeof loss));

  int wrong = 0;
  for (int j = 0; j < COLUMNS; ++j)
    wrong += !(w[j] > (float)j + 0.99f && w[j] < (float)j + 1.01f);
  printf("info %d, loss %g, %d wrong weights\n", info, loss, wrong);
  ridge_unload(module);
  return info || wrong || !(loss < 1e-3);
}
