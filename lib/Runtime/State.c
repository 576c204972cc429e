/* Allocates and zeroes the tensors of a state. */
#include "fusec/Runtime/State.h"

#include <string.h>

static int beginState(RtCall *call, const RtModule *module, const void *state) {
  if (!module || !state)
    return RtErrorNullArgument;
  const RtTables *tables = RT_TABLES(module->image->words);
  rtBeginCall(call, module->image->words, module);
  call->state = (const char *)state;
  return rtCheckSizes(call, tables->stateChecks, tables->stateTensors);
}

static size_t stateBytes(RtCall *call, const RtTensor *tensor) {
  return rtValue(call, tensor->elements) ? (size_t)rtValue(call, tensor->bytes) : 0;
}

/* Never 0, so that an empty tensor has an address of its own. */
static size_t paddedStateBytes(RtCall *call, const RtTensor *tensor) {
  return (stateBytes(call, tensor) / RtAlignmentBytes + 1) * RtAlignmentBytes;
}

static void pointStateAt(const int32_t *words, void *state, const RtTensor *tensor,
                         uint64_t address) {
  const RtValue *field = RT_ITEMS(RtValue, words, RT_TABLES(words)->values) + tensor->address;
  memcpy((char *)state + field->a, &address, sizeof address);
}

RT_API int rtAllocateState(const RtModule *module, void *state, void **allocation) {
  RtCall call;
  int status = beginState(&call, module, state);
  if (status)
    return status;
  const RtList tensors = RT_TABLES(call.words)->stateTensors;
  const RtTensor *tensor = RT_ITEMS(RtTensor, call.words, tensors);
  uint64_t total = 0, start = 0;
  for (int i = 0; i < tensors.count; ++i) {
    total += paddedStateBytes(&call, &tensor[i]);
    if (total > INT64_MAX)
      return RtErrorTooLarge;
  }
  status = module->device->allocate(module, total, &start);
  if (status)
    return status;
  status = module->device->clear(module, start, total, NULL);
  if (!status)
    status = module->device->wait(module);
  if (status) {
    module->device->release(module, start);
    return status;
  }
  *allocation = (void *)(uintptr_t)start;
  for (int i = 0; i < tensors.count; ++i) {
    pointStateAt(call.words, state, &tensor[i], start);
    start += paddedStateBytes(&call, &tensor[i]);
  }
  return RtSuccess;
}

RT_API int rtClearState(const RtModule *module, const void *state, void *stream) {
  RtCall call;
  int status = beginState(&call, module, state);
  if (status)
    return status;
  const RtList tensors = RT_TABLES(call.words)->stateTensors;
  const RtTensor *tensor = RT_ITEMS(RtTensor, call.words, tensors);
  for (int i = 0; i < tensors.count; ++i)
    if (stateBytes(&call, &tensor[i]) && !rtValue(&call, tensor[i].address))
      return RtErrorNullTensor;
  for (int i = 0; i < tensors.count && !status; ++i)
    if (stateBytes(&call, &tensor[i]))
      status = module->device->clear(module, (uint64_t)rtValue(&call, tensor[i].address),
                                     stateBytes(&call, &tensor[i]), stream);
  return status;
}

RT_API void rtFreeState(const RtModule *module, void *state, void **allocation) {
  if (!module || !state || !*allocation)
    return;
  const int32_t *words = module->image->words;
  const RtList tensors = RT_TABLES(words)->stateTensors;
  module->device->release(module, (uintptr_t)*allocation);
  *allocation = NULL;
  for (int i = 0; i < tensors.count; ++i)
    pointStateAt(words, state, RT_ITEMS(RtTensor, words, tensors) + i, 0);
}
