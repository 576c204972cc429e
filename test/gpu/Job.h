/* A launch of mixed.fuse and one of linear.fuse, with their tensors and their right answers. */
#pragma once

#include "Device.h"
#include "linear.h"
#include "mixed.h"

#include <string.h>

enum { DEPTH = 64, WIDTH = 256, SHAPES = 8 };

/* M and N of mixed.fuse, and M of linear.fuse. Each picks other kernels. */
static const int64_t shapes[SHAPES][3] = {{3, 131072, 512}, {5000, 129, 1}, {1, 1, 9},
                                          {0, 7, 0},        {700, 1024, 8}, {100000, 3, 77},
                                          {2, 300001, 128}, {64, 64, 1000}};

struct Modules {
  mixed_module *mixed;
  linear_module *linear;
};

struct Job {
  struct Modules modules;
  CUstream stream;
  mixed_args mixed;
  linear_args linear;
  void *workspace; /* Both launches use it, in turn. */
  size_t workspaceBytes;
  uint32_t random;
  uint32_t *expectedMixed;
  uint16_t *expectedLinear;
};

static struct Modules loadModules(void) {
  struct Modules modules;
  CALL(mixed_load(&modules.mixed));
  CALL(linear_load(&modules.linear));
  return modules;
}

static void unloadModules(struct Modules modules) {
  mixed_unload(modules.mixed);
  linear_unload(modules.linear);
}

static size_t mixedBytes(const struct Job *job) { return 4 * job->mixed.M * job->mixed.N; }
static size_t linearBytes(const struct Job *job) { return 2 * job->linear.M * WIDTH; }

/* For an odd shape, the bias is aligned only to its elements. */
static struct Job newJob(struct Modules modules, int shape) {
  struct Job job = {.modules = modules, .stream = newStream(), .random = shape};
  job.mixed.M = shapes[shape][0];
  job.mixed.N = shapes[shape][1];
  job.mixed.x = onDevice(mixedBytes(&job));
  job.mixed.y = onDevice(mixedBytes(&job));
  job.linear.M = shapes[shape][2];
  job.linear.x = onDevice(2 * job.linear.M * DEPTH);
  job.linear.weight = onDevice(2 * WIDTH * DEPTH);
  job.linear.bias = (uint16_t *)onDevice(2 * WIDTH + 2) + shape % 2;
  job.linear.y = onDevice(linearBytes(&job));
  const size_t first = mixed_workspace_size(modules.mixed, &job.mixed);
  const size_t second = linear_workspace_size(modules.linear, &job.linear);
  job.workspaceBytes = first > second ? first : second;
  job.workspace = onDevice(job.workspaceBytes);
  job.expectedMixed = onHost(mixedBytes(&job));
  job.expectedLinear = onHost(linearBytes(&job));
  return job;
}

static uint32_t draw(struct Job *job, uint32_t count) {
  job->random = job->random * 1664525 + 1013904223;
  return (job->random >> 8) % count;
}

static void drawMixed(struct Job *job) {
  static const uint32_t table[] = {11, 23, 37, 41};
  const int64_t rows = job->mixed.M, width = job->mixed.N;
  uint32_t *x = onHost(mixedBytes(job)), *largest = onHost(4 * rows), *sums = onHost(4 * width);
  for (int64_t i = 0; i < rows * width; ++i) {
    x[i] = draw(job, 1 << 24);
    sums[i % width] += x[i];
    if (x[i] > largest[i / width])
      largest[i / width] = x[i];
  }
  uint32_t running = 0;
  for (int64_t i = 0; i < rows * width; ++i) {
    running += x[i] - largest[i / width] + sums[i % width];
    job->expectedMixed[i] = running + table[i % 4];
  }
  upload(job->mixed.x, x, mixedBytes(job), job->stream);
  free(x);
  free(largest);
  free(sums);
}

static uint16_t toBf16(float whole) {
  uint32_t bits;
  memcpy(&bits, &whole, sizeof bits);
  return (uint16_t)(bits >> 16);
}

/* Elements from 0 to 1 keep every sum exact in bf16. */
static float *drawBits(struct Job *job, const void *device, int64_t count) {
  float *values = onHost(4 * count);
  uint16_t *narrow = onHost(2 * count);
  for (int64_t i = 0; i < count; ++i)
    narrow[i] = toBf16(values[i] = (float)(draw(job, 1 << 24) >> 23));
  upload(device, narrow, 2 * count, job->stream);
  free(narrow);
  return values;
}

static void drawLinear(struct Job *job) {
  float *x = drawBits(job, job->linear.x, job->linear.M * DEPTH);
  float *weight = drawBits(job, job->linear.weight, WIDTH * DEPTH);
  float *bias = drawBits(job, job->linear.bias, WIDTH);
  for (int64_t i = 0; i < job->linear.M * WIDTH; ++i) {
    float total = bias[i % WIDTH];
    for (int k = 0; k < DEPTH; ++k)
      total += x[i / WIDTH * DEPTH + k] * weight[i % WIDTH * DEPTH + k];
    job->expectedLinear[i] = toBf16(total);
  }
  free(x);
  free(weight);
  free(bias);
}

static void drawInputs(struct Job *job) {
  drawMixed(job);
  drawLinear(job);
}

static void launch(const struct Job *job) {
  CALL(mixed_launch(job->modules.mixed, &job->mixed, job->workspace, job->stream));
  CALL(linear_launch(job->modules.linear, &job->linear, job->workspace, job->stream));
}

static int holds(const void *device, const void *expected, size_t bytes, CUstream stream) {
  void *actual = onHost(bytes);
  download(actual, device, bytes, stream);
  const int isEqual = memcmp(actual, expected, bytes) == 0;
  free(actual);
  return isEqual;
}

static void check(const struct Job *job) {
  EXPECT(holds(job->mixed.y, job->expectedMixed, mixedBytes(job), job->stream));
  EXPECT(holds(job->linear.y, job->expectedLinear, linearBytes(job), job->stream));
}
