/* Calls generated stubs on a GPU as a server would. The argument names the scenario. */
#define _POSIX_C_SOURCE 200809L

#include "Job.h"
#include "collatz.h"
#include "large.h"
#include "noise.h"

#include <pthread.h>
#include <time.h>

static void garbageInWorkspace(void) {
  const struct Modules modules = loadModules();
  for (int shape = 0; shape < SHAPES; ++shape) {
    struct Job job = newJob(modules, shape);
    for (int byte = 0; byte < 256; byte += 85) {
      drawInputs(&job);
      fill(job.workspace, (unsigned char)byte, job.workspaceBytes, job.stream);
      launch(&job);
      check(&job);
    }
  }
  unloadModules(modules);
}

struct Worker {
  pthread_t thread;
  pthread_barrier_t *start;
  CUcontext context;
  struct Job job;
};

static void *work(void *argument) {
  struct Worker *worker = argument;
  CALL(cuCtxSetCurrent(worker->context));
  for (int round = 0; round < 10; ++round) {
    drawInputs(&worker->job);
    pthread_barrier_wait(worker->start);
    for (int i = 0; i < 50; ++i)
      launch(&worker->job);
    check(&worker->job);
  }
  return NULL;
}

static void eightThreads(void) {
  const struct Modules modules = loadModules();
  struct Worker workers[SHAPES];
  pthread_barrier_t start;
  CALL(pthread_barrier_init(&start, NULL, SHAPES));
  for (int i = 0; i < SHAPES; ++i) {
    workers[i] = (struct Worker){.start = &start, .job = newJob(modules, i)};
    CALL(cuCtxGetCurrent(&workers[i].context));
    CALL(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
  }
  for (int i = 0; i < SHAPES; ++i)
    CALL(pthread_join(workers[i].thread, NULL));
  unloadModules(modules);
}

static void launchIn(CUcontext context, struct Job *job) {
  CALL(cuCtxSetCurrent(context));
  drawInputs(job);
  launch(job);
  check(job);
}

static void twoContexts(void) {
  CUcontext contexts[2], current;
  struct Job jobs[2];
  for (int i = 0; i < 2; ++i) {
    contexts[i] = newContext();
    jobs[i] = newJob(loadModules(), 4 * i);
  }
  for (int i = 0; i < 4; ++i)
    launchIn(contexts[i % 2], &jobs[i % 2]);
  EXPECT(mixed_launch(jobs[0].modules.mixed, &jobs[1].mixed, jobs[1].workspace, jobs[1].stream) >
         MIXED_ERROR_DRIVER);

  unloadModules(jobs[0].modules);
  CALL(cuCtxGetCurrent(&current));
  EXPECT(current == contexts[1]);
  CALL(cuCtxDestroy(contexts[0]));
  launchIn(contexts[1], &jobs[1]);
}

static CUgraphExec endCapture(CUstream stream) {
  CUgraph graph;
  CUgraphExec replay;
  CALL(cuStreamEndCapture(stream, &graph));
  CALL(cuGraphInstantiate(&replay, graph, 0));
  return replay;
}

static void captureAndReplay(void) {
  const struct Modules modules = loadModules();
  for (int shape = 0; shape < SHAPES; ++shape) {
    struct Job job = newJob(modules, shape);
    /* Only cuBLASLt needs a launch before the capture. */
    CALL(linear_launch(modules.linear, &job.linear, job.workspace, job.stream));
    CALL(cuStreamBeginCapture(job.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(&job);
    const CUgraphExec replay = endCapture(job.stream);
    for (int round = 0; round < 3; ++round) {
      drawInputs(&job);
      CALL(cuGraphLaunch(replay, job.stream));
      check(&job);
    }
  }
}

static void replayDrawsAfresh(void) {
  float replayed[3][4096];
  const CUstream stream = newStream();
  noise_module *module;
  CALL(noise_load(&module));
  noise_args args = {.y = onDevice(sizeof replayed[0]), .seed = 5, .device_offset = onDevice(8)};
  CALL(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CALL(noise_launch(module, &args, NULL, stream));
  const CUgraphExec replay = endCapture(stream);
  for (uint64_t offset = 0; offset < 3; ++offset) {
    upload(args.device_offset, &offset, sizeof offset, stream);
    CALL(cuGraphLaunch(replay, stream));
    download(replayed[offset], args.y, sizeof replayed[0], stream);
  }
  EXPECT(memcmp(replayed[0], replayed[1], sizeof replayed[0]) != 0);
  args.device_offset = NULL;
  for (args.offset = 0; args.offset < 3; ++args.offset) {
    CALL(noise_launch(module, &args, NULL, stream));
    EXPECT(holds(args.y, replayed[args.offset], sizeof replayed[0], stream));
  }
}

static void loopOnData(void) {
  static const int64_t endsAndSteps[][2] = {{2, 0}, {28, 111}, {1000000, 524}};
  const CUstream stream = newStream();
  collatz_module *module;
  CALL(collatz_load(&module));
  for (int i = 0; i < 3; ++i) {
    const collatz_args args = {.steps = onDevice(8), .N = endsAndSteps[i][0]};
    CALL(collatz_launch(module, &args, onDevice(collatz_workspace_size(module, &args)), stream));
    EXPECT(holds(args.steps, &endsAndSteps[i][1], 8, stream));
  }
}

/* No shift by a power of two maps it onto itself, so an index that wraps shows. */
static uint8_t pattern(int64_t row, int64_t column) {
  return (uint8_t)(((uint32_t)row * 2654435761U + (uint32_t)column * 2246822519U) >> 24);
}

static void checkLarge(const large_module *module, int64_t height, int64_t width) {
  const size_t bytes = height * width;
  large_args args = {.M = height, .N = width};
  size_t available, total;
  CALL(cuMemGetInfo(&available, &total));
  if (available < 4 * bytes + large_workspace_size(module, &args))
    exit(SKIPPED);
  args.x = onDevice(bytes), args.next = onDevice(bytes), args.turned = onDevice(bytes);
  args.rows = onDevice(8 * height), args.columns = onDevice(8 * width);

  uint8_t *host = onHost(bytes), wrong = 0;
  int64_t *rows = onHost(8 * height), *columns = onHost(8 * width);
  for (int64_t i = 0; i < height; ++i) {
    int64_t sum = 0;
    for (int64_t j = 0; j < width; ++j) {
      sum += host[i * width + j] = pattern(i, j);
      columns[j] += pattern(i, j);
    }
    rows[i] = sum;
  }
  upload(args.x, host, bytes, NULL);
  CALL(large_launch(module, &args, onDevice(large_workspace_size(module, &args)), NULL));

  EXPECT(holds(args.rows, rows, 8 * height, NULL));
  EXPECT(holds(args.columns, columns, 8 * width, NULL));
  download(host, args.next, bytes, NULL);
  for (int64_t i = 0; i < height; ++i)
    for (int64_t j = 0; j < width; ++j)
      wrong |= host[i * width + j] ^ (uint8_t)(pattern(i, j) + 1);
  EXPECT(!wrong);
  download(host, args.turned, bytes, NULL);
  for (int64_t j = 0; j < width; ++j)
    for (int64_t i = 0; i < height; ++i)
      wrong |= host[j * height + i] ^ pattern(i, j);
  EXPECT(!wrong);
  free(host);
}

static void largeTensors(void) {
  large_module *module;
  CALL(large_load(&module));
  checkLarge(module, 46349, 46351); /* Just past 2^31, and odd. */
  checkLarge(module, 65552, 65600); /* Just past 2^32, in whole vectors. */
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

/* The best of many rounds, each too short to fill the driver's queue. */
#define PRINT_HOST_TIME(title, stream, call)                                                       \
  do {                                                                                             \
    double best = 1e9;                                                                             \
    for (int round = 0; round < 200; ++round) {                                                    \
      const double start = microseconds();                                                         \
      for (int i = 0; i < 100; ++i)                                                                \
        CALL(call);                                                                                \
      const double each = (microseconds() - start) / 100;                                          \
      best = each < best ? each : best;                                                            \
      CALL(cuStreamSynchronize(stream));                                                           \
    }                                                                                              \
    printf("%s: %.2f us of host time\n", title, best);                                             \
  } while (0)

static void hostTime(void) {
  const struct Job job = newJob(loadModules(), 0);
  const noise_args args = {.y = onDevice(4 * 4096)};
  noise_module *module;
  CALL(noise_load(&module));

  /* A capture reveals the kernel and its parameters. */
  CUgraph graph;
  CUgraphNode node;
  CUDA_KERNEL_NODE_PARAMS kernel;
  size_t count = 1;
  CALL(cuStreamBeginCapture(job.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CALL(noise_launch(module, &args, NULL, job.stream));
  CALL(cuStreamEndCapture(job.stream, &graph));
  CALL(cuGraphGetNodes(graph, &node, &count));
  CALL(cuGraphKernelNodeGetParams(node, &kernel));

  PRINT_HOST_TIME("one kernel, cuLaunchKernel", job.stream,
                  cuLaunchKernel(kernel.func, kernel.gridDimX, 1, 1, kernel.blockDimX, 1, 1,
                                 kernel.sharedMemBytes, job.stream, kernel.kernelParams, NULL));
  PRINT_HOST_TIME("one kernel, the stub", job.stream,
                  noise_launch(module, &args, NULL, job.stream));
  PRINT_HOST_TIME("one call of cuBLASLt, the stub", job.stream,
                  linear_launch(job.modules.linear, &job.linear, job.workspace, job.stream));
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*run)(void);
  } scenarios[] = {{"workspace", garbageInWorkspace}, {"threads", eightThreads},
                   {"contexts", twoContexts},         {"capture", captureAndReplay},
                   {"random", replayDrawsAfresh},     {"loop", loopOnData},
                   {"large", largeTensors},           {"time", hostTime}};
  CALL(cuInit(0));
  newContext();
  for (size_t i = 0; argc == 2 && i < sizeof scenarios / sizeof *scenarios; ++i)
    if (strcmp(argv[1], scenarios[i].name) == 0) {
      scenarios[i].run();
      return 0;
    }
  return 2;
}
