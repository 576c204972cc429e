/* Runs and times a graph named `model` whose arguments are all tensors of fixed sizes.
 *
 *   model FILE...
 *
 * There is a file for each tensor, in the order of `model_args`, which holds its bytes. After the
 * first launch, the tensor of each file whose name ends in ".written" is copied back into it.
 * It prints the milliseconds of a launch on a stream, and of a replay in a CUDA graph. */
#define _POSIX_C_SOURCE 200809L
#include "model.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TENSORS = sizeof(model_args) / sizeof(void *), ROUNDS = 9, LAUNCHES_PER_ROUND = 5 };

struct tensor {
  void *file;
  size_t bytes;
  CUdeviceptr address;
  int is_written;
};

struct program {
  model_module *module;
  model_args args;
  CUdeviceptr workspace;
  CUstream stream;
  CUgraphExec replay;
};

static void fail(const char *what, const char *why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(1);
}

static void check_driver(CUresult result) {
  const char *text = "unknown error";
  if (result == CUDA_SUCCESS)
    return;
  cuGetErrorString(result, &text);
  fail("CUDA", text);
}

static void check_stub(int status) {
  if (status != MODEL_SUCCESS)
    fail("model", model_error_string(status));
}

static struct tensor upload(const char *path) {
  const char *extension = strrchr(path, '.');
  struct tensor tensor = {.is_written = extension && strcmp(extension, ".written") == 0};
  struct stat about;
  const int file = open(path, O_RDWR);
  if (file < 0 || fstat(file, &about) != 0)
    fail(path, "cannot open it");
  tensor.bytes = (size_t)about.st_size;
  tensor.file = mmap(NULL, tensor.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (tensor.file == MAP_FAILED)
    fail(path, "cannot map it");
  close(file);
  check_driver(cuMemAlloc(&tensor.address, tensor.bytes));
  check_driver(cuMemcpyHtoD(tensor.address, tensor.file, tensor.bytes));
  return tensor;
}

static void launch(const struct program *program) {
  check_stub(model_launch(program->module, &program->args, (void *)(uintptr_t)program->workspace,
                          program->stream));
}

static void replay(const struct program *program) {
  check_driver(cuGraphLaunch(program->replay, program->stream));
}

static void capture(struct program *program) {
  CUgraph graph;
  check_driver(cuStreamBeginCapture(program->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  launch(program);
  check_driver(cuStreamEndCapture(program->stream, &graph));
  check_driver(cuGraphInstantiate(&program->replay, graph, 0));
}

static int ascending(const void *a, const void *b) {
  return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static float median_milliseconds(const struct program *program,
                                 void (*enqueue)(const struct program *)) {
  float times[ROUNDS];
  CUevent start, stop;
  check_driver(cuEventCreate(&start, CU_EVENT_DEFAULT));
  check_driver(cuEventCreate(&stop, CU_EVENT_DEFAULT));
  for (int round = 0; round < ROUNDS; ++round) {
    enqueue(program);
    check_driver(cuEventRecord(start, program->stream));
    for (int i = 0; i < LAUNCHES_PER_ROUND; ++i)
      enqueue(program);
    check_driver(cuEventRecord(stop, program->stream));
    check_driver(cuEventSynchronize(stop));
    check_driver(cuEventElapsedTime(&times[round], start, stop));
  }
  qsort(times, ROUNDS, sizeof *times, ascending);
  return times[ROUNDS / 2] / LAUNCHES_PER_ROUND;
}

static void open_gpu(void) {
  CUdevice device;
  CUcontext context;
  check_driver(cuInit(0));
  check_driver(cuDeviceGet(&device, 0));
  check_driver(cuDevicePrimaryCtxRetain(&context, device));
  check_driver(cuCtxSetCurrent(context));
}

int main(int argc, char **argv) {
  static struct tensor tensors[TENSORS];
  struct program program = {0};
  if (argc != 1 + TENSORS)
    fail(argv[0], "expected a file for each tensor");
  open_gpu();
  for (int i = 0; i < TENSORS; ++i) {
    tensors[i] = upload(argv[1 + i]);
    memcpy((void **)&program.args + i, &tensors[i].address, sizeof(void *));
  }
  check_stub(model_load(&program.module));
  const size_t workspace_bytes = model_workspace_size(program.module, &program.args);
  check_driver(cuMemAlloc(&program.workspace, workspace_bytes));
  check_driver(cuMemsetD8(program.workspace, 0xff, workspace_bytes));
  check_driver(cuCtxSynchronize());
  check_driver(cuStreamCreate(&program.stream, CU_STREAM_NON_BLOCKING));

  launch(&program);
  check_driver(cuStreamSynchronize(program.stream));
  for (int i = 0; i < TENSORS; ++i)
    if (tensors[i].is_written)
      check_driver(cuMemcpyDtoH(tensors[i].file, tensors[i].address, tensors[i].bytes));

  capture(&program);
  printf("%f ", median_milliseconds(&program, launch));
  printf("%f\n", median_milliseconds(&program, replay));
  model_unload(program.module);
  return 0;
}
