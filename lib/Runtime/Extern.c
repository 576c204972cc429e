/* Calls a function that came with the arguments. */
#include "Calls.h"
#include "fusec/Runtime/ExternCall.h"

#include <string.h>

/* Gives the end of what it wrote. */
static int64_t *writeValues(RtCall *call, RtList values, int64_t *to) {
  for (int i = 0; i < values.count; ++i)
    *to++ = rtValue(call, RT_ITEMS(RtValueId, call->words, values)[i]);
  return to;
}

RT_API void rtFollowExtern(RtCall *call, const RtExtern *step) {
  fusec_extern_tensor tensors[RtMostExternTensors];
  int64_t integers[RtMostExternNumbers];
  double floats[RtMostExternNumbers];

  writeValues(call, step->floats, integers);
  memcpy(floats, integers, (size_t)step->floats.count * sizeof *floats);
  int64_t *next = writeValues(call, step->integers, integers);
  for (int i = 0; i < step->tensors.count; ++i) {
    const RtExternTensor *tensor = RT_ITEMS(RtExternTensor, call->words, step->tensors) + i;
    const uint64_t address = rtAddress(call, tensor->buffer);
    memcpy(&tensors[i].data, &address, sizeof address);
    tensors[i].dtype = RT_AT(char, call->words, tensor->type);
    tensors[i].rank = tensor->shape.count;
    tensors[i].shape = next;
    next = writeValues(call, tensor->shape, next);
  }

  fusec_extern_call described = {tensors,
                                 tensors + step->inputCount,
                                 integers,
                                 floats,
                                 step->inputCount,
                                 step->tensors.count - step->inputCount,
                                 step->integers.count,
                                 step->floats.count,
                                 (struct CUstream_st *)call->stream,
                                 NULL};
  fusec_extern *function;
  const int64_t functionBits = rtValue(call, step->function);
  const int64_t contextBits = rtValue(call, step->context);
  memcpy(&function, &functionBits, sizeof functionBits);
  memcpy(&described.context, &contextBits, sizeof contextBits);
  if (!function)
    rtRefuse(call, RtErrorNullExtern);
  else if (call->enqueues && !call->status && function(&described) != 0)
    rtRefuse(call, RtErrorExtern);
}
