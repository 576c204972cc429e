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

struct FakeDriver {
  /* The device. */
  int sm, multiprocessors, sharedBytesPerBlock, largestCluster;
  int cubinError; /* What loading a cubin gives. */

  /* The call with this number, counted from 1, fails. Calls that release something never do. */
  int failingCall;
  int calls;

  int liveModules, liveAllocations, pushedContexts;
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
