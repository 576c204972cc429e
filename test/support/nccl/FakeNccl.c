/* Stands in for NCCL beside the emulator. Each rank is a thread, and memory is the host's. */
#define _POSIX_C_SOURCE 200809L
#include "nccl.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 8 };

typedef struct World {
  int ranks;
  pthread_barrier_t barrier;
  const void *sent[MOST_RANKS];
} World;

struct ncclComm {
  World *world;
  int rank;
};

ncclResult_t ncclCommInitAll(ncclComm_t *communicators, int ranks, const int *devices) {
  World *world = calloc(1, sizeof *world);
  (void)devices;
  world->ranks = ranks;
  pthread_barrier_init(&world->barrier, NULL, (unsigned)ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    communicators[rank] = malloc(sizeof **communicators);
    *communicators[rank] = (struct ncclComm){world, rank};
  }
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t communicator, int *ranks) {
  *ranks = communicator->world->ranks;
  return ncclSuccess;
}

static double load(const void *data, ncclDataType_t type, size_t i) {
  return type == ncclUint8   ? ((const uint8_t *)data)[i]
         : type == ncclInt32 ? (double)((const int32_t *)data)[i]
                             : (double)((const float *)data)[i];
}

static double combine(ncclRedOp_t op, double a, double b) {
  switch (op) {
  case ncclProd: return a * b;
  case ncclMax: return a > b ? a : b;
  case ncclMin: return a < b ? a : b;
  default: return a + b;
  }
}

/* Reduces `count` elements from `first` on. It has only the types that the tests use. */
static ncclResult_t reduce(const void *from, void *to, size_t first, size_t count,
                           ncclDataType_t type, ncclRedOp_t op, ncclComm_t own) {
  World *world = own->world;
  if (type != ncclUint8 && type != ncclInt32 && type != ncclFloat32)
    return ncclInvalidArgument;
  world->sent[own->rank] = from;
  pthread_barrier_wait(&world->barrier);
  for (size_t i = 0; i < count; ++i) {
    double total = load(world->sent[0], type, first + i);
    for (int rank = 1; rank < world->ranks; ++rank)
      total = combine(op, total, load(world->sent[rank], type, first + i));
    total /= op == ncclAvg ? world->ranks : 1;
    if (type == ncclUint8)
      ((uint8_t *)to)[i] = (uint8_t)total;
    else if (type == ncclInt32)
      ((int32_t *)to)[i] = (int32_t)total;
    else
      ((float *)to)[i] = (float)total;
  }
  pthread_barrier_wait(&world->barrier);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t own, cudaStream_t stream) {
  (void)stream;
  return reduce(from, to, 0, count, type, op, own);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t own, cudaStream_t stream) {
  (void)stream;
  return reduce(from, to, (size_t)own->rank * count, count, type, op, own);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t own, cudaStream_t stream) {
  World *world = own->world;
  (void)stream;
  if (type != ncclUint8)
    return ncclInvalidArgument;
  world->sent[own->rank] = from;
  pthread_barrier_wait(&world->barrier);
  for (int rank = 0; rank < world->ranks; ++rank)
    memcpy((char *)to + (size_t)rank * count, world->sent[rank], count);
  pthread_barrier_wait(&world->barrier);
  return ncclSuccess;
}
