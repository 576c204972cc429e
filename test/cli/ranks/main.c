/* Runs shard.fuse with a thread for each of RANKS, and compares with the whole model. The same
 * program runs in the emulator with a stand-in for NCCL, and on GPUs with NCCL itself. */
#include "shard.h"

#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 5, WIDTH = 16, UNITS = 12 };

#define CHECK(call) check(!(call), __LINE__)

static float x[RANKS * ROWS][WIDTH], up[RANKS][UNITS][WIDTH], down[RANKS][WIDTH][UNITS];
static float y[RANKS * ROWS][WIDTH], peaks[RANKS][RANKS * ROWS];
static ncclComm_t communicators[RANKS], strangers[RANKS + 1];

static void check(int holds, int line) {
  if (!holds) {
    printf("line %d\n", line);
    exit(1);
  }
}

static void *allocate(size_t bytes, const void *contents) {
  CUdeviceptr address;
  CHECK(cuMemAlloc(&address, bytes) || (contents && cuMemcpyHtoD(address, contents, bytes)));
  return (void *)address;
}

static void *run_rank(void *communicator) {
  const int rank = (int)((ncclComm_t *)communicator - communicators);
  int devices;
  CUdevice device;
  CUcontext context;
  CUstream stream;
  shard_module *module;
  CHECK(cuDeviceGetCount(&devices) || cuDeviceGet(&device, rank % devices));
  CHECK(cuDevicePrimaryCtxRetain(&context, device) || cuCtxSetCurrent(context));
  CHECK(cuStreamCreate(&stream, 0) || shard_load(&module));
  shard_args args = {.x = allocate(ROWS * sizeof *x, x[rank * ROWS]),
                     .up = allocate(sizeof *up, up[rank]),
                     .down = allocate(sizeof *down, down[rank]),
                     .y = allocate(ROWS * sizeof *y, NULL),
                     .peak = allocate(sizeof *peaks, NULL),
                     .M = ROWS};
  void *workspace = allocate(shard_workspace_size(module, &args), NULL);
  CHECK(shard_launch(module, &args, workspace, stream) != SHARD_ERROR_COMMUNICATOR);
  args.communicator = strangers[rank];
  CHECK(shard_launch(module, &args, workspace, stream) != SHARD_ERROR_COMMUNICATOR);
  args.communicator = communicators[rank];
  CHECK(shard_launch(module, &args, workspace, stream) || cuStreamSynchronize(stream));
  CHECK(cuMemcpyDtoH(y[rank * ROWS], (CUdeviceptr)args.y, ROWS * sizeof *y));
  CHECK(cuMemcpyDtoH(peaks[rank], (CUdeviceptr)args.peak, sizeof *peaks));
  shard_unload(module);
  return NULL;
}

/* Small whole numbers, so that no sum rounds. */
static void fill(void *data, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(float); ++i)
    ((float *)data)[i] = (float)(rand() % 9 - 4);
}

static void compare_row(int row) {
  float whole[WIDTH] = {0}, peak = 0;
  for (int rank = 0; rank < RANKS; ++rank)
    for (int unit = 0; unit < UNITS; ++unit) {
      float hidden = 0;
      for (int k = 0; k < WIDTH; ++k)
        hidden += x[row][k] * up[rank][unit][k];
      peak = hidden > peak ? hidden : peak;
      for (int k = 0; k < WIDTH && hidden > 0; ++k)
        whole[k] += hidden * down[rank][k][unit];
    }
  for (int k = 0; k < WIDTH; ++k)
    CHECK(y[row][k] != x[row][k] + whole[k]);
  for (int rank = 0; rank < RANKS; ++rank)
    CHECK(peaks[rank][row] != peak);
}

int main(void) {
  pthread_t threads[RANKS];
  fill(x, sizeof x);
  fill(up, sizeof up);
  fill(down, sizeof down);
  CHECK(cuInit(0) || ncclCommInitAll(communicators, RANKS, NULL));
#ifdef EMULATED /* There may be no GPU to spare for a communicator of the wrong size. */
  CHECK(ncclCommInitAll(strangers, RANKS + 1, NULL));
#endif
  for (int rank = 0; rank < RANKS; ++rank)
    CHECK(pthread_create(&threads[rank], NULL, run_rank, &communicators[rank]));
  for (int rank = 0; rank < RANKS; ++rank)
    CHECK(pthread_join(threads[rank], NULL));
  for (int row = 0; row < RANKS * ROWS; ++row)
    compare_row(row);
  printf("%d ranks agree with the whole model\n", RANKS);
  return 0;
}
