/* The part of NCCL's interface that stubs and their tests use, for FakeNccl.c. */
#pragma once

#include <stddef.h>

typedef struct ncclComm *ncclComm_t;
typedef struct CUstream_st *cudaStream_t;

typedef enum { ncclSuccess, ncclInvalidArgument = 4 } ncclResult_t;
typedef enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg } ncclRedOp_t;
typedef enum {
  ncclInt8,
  ncclUint8,
  ncclInt32,
  ncclInt64 = 4,
  ncclFloat16 = 6,
  ncclFloat32,
  ncclFloat64,
  ncclBfloat16
} ncclDataType_t;

ncclResult_t ncclCommInitAll(ncclComm_t *communicators, int ranks, const int *devices);
ncclResult_t ncclCommCount(ncclComm_t communicator, int *ranks);
ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream);
ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream);
ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream);
