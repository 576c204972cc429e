/* Collectives by NCCL, on a communicator that came with the arguments. */
#include "Calls.h"

#ifndef RT_WITHOUT_NCCL
#include <nccl.h>

/* A gather's type is always RtU8, and it counts bytes. */
static ncclDataType_t ncclTypeOf(int type) {
  switch (type) {
  case RtI8: return ncclInt8;
  case RtI32: return ncclInt32;
  case RtI64: return ncclInt64;
  case RtF16: return ncclFloat16;
  case RtBF16: return ncclBfloat16;
  case RtF32: return ncclFloat32;
  case RtF64: return ncclFloat64;
  default: return ncclUint8;
  }
}

static ncclResult_t enqueueCollective(RtCall *call, const RtCollective *step, ncclComm_t peers,
                                      size_t count) {
  static const ncclRedOp_t reductions[] = {ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg};
  const void *from = (const void *)(uintptr_t)rtAddress(call, step->input);
  void *to = (void *)(uintptr_t)rtAddress(call, step->output);
  const ncclDataType_t type = ncclTypeOf(step->type);
  const ncclRedOp_t reduction = reductions[step->reduction];
  cudaStream_t stream = (cudaStream_t)call->stream;
  switch (step->kind) {
  case RtAllReduce: return ncclAllReduce(from, to, count, type, reduction, peers, stream);
  case RtAllGather: return ncclAllGather(from, to, count, type, peers, stream);
  default: return ncclReduceScatter(from, to, count, type, reduction, peers, stream);
  }
}

RT_API void rtFollowCollective(RtCall *call, const RtCollective *step) {
  ncclComm_t peers = (ncclComm_t)(uintptr_t)rtValue(call, step->communicator);
  const size_t count = (size_t)rtValue(call, step->count);
  int ranks = 0;
  if (call->enqueues) {
    if (count > 0 && enqueueCollective(call, step, peers, count) != ncclSuccess)
      rtRefuse(call, RtErrorNccl);
  } else if (!peers || ncclCommCount(peers, &ranks) != ncclSuccess ||
             (step->ranks > 0 && ranks != step->ranks)) {
    /* With other ranks, NCCL would run past the end of a tensor. */
    rtRefuse(call, RtErrorCommunicator);
  }
}
#endif
