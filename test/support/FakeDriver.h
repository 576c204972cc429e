/* A stand-in for the CUDA driver library, which runs nothing and tells what it was asked. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct FakeLaunch {
  const char *kernel;
  unsigned blocks, threads, sharedBytes, clusterSize;
  int isEarly;
  void *stream;
  void **params;
};

/* What the 128 bytes of a tensor map hold. */
struct FakeTensorMap {
  uint64_t address;
  uint64_t flags; /* All are set. */
  uint64_t extents[5], strides[4];
  uint32_t box[5];
  uint32_t type, rank, swizzle;
  uint64_t unused;
};

struct FakeDriver {
  /* The device. */
  int sm, multiprocessors, sharedBytesPerBlock, largestCluster;
  int cubinError; /* What loading a cubin gives. */
  int version;
  const char *missingKernel; /* The loaded code lacks it. */

  /* The call with this number, counted from 1, fails. Calls that release something never do. */
  int failingCall;
  int calls;

  int liveModules, liveAllocations, pushedContexts, encodedMaps;
  size_t liveBytes, mostBytes;
  const char *image;  /* The last that was loaded. */
  const char *upload; /* The last allocation's contents. */

  void (*onLaunch)(void *observer, const struct FakeLaunch *launch);
  void *observer;
};

extern struct FakeDriver fakeDriver;

#ifdef __cplusplus
}
#endif
