/* Puts a module's weights on the device, and runs the work on them that the compiler hoisted.
 * The prepared tensors share one allocation. The sources of one of them at a time stand beside it.
 */
#include "fusec/Runtime/Weights.h"

#include "fusec/Runtime/Checkpoint.h"

#include <stdlib.h>
#include <string.h>

typedef struct Loader {
  RtModule *module;
  const int32_t *words;
  RtCheckpoint *checkpoint; /* Where the weights come from, */
  const uint64_t *pointers; /* or else their addresses on the device. */
  uint64_t *prepared;
  uint64_t allocation, target;
} Loader;

static uint64_t alignedBytes(const Loader *loader, RtValueId bytes) {
  const uint64_t count = (uint64_t)rtConstant(loader->words, bytes);
  return (count + RtAlignmentBytes - 1) / RtAlignmentBytes * RtAlignmentBytes;
}

static const RtWeight *loaderWeight(const Loader *loader, int number) {
  return RT_ITEMS(RtWeight, loader->words, RT_TABLES(loader->words)->weights) + number;
}

/* The caller's own memory serves for a weight that is used as it is, if kernels can read it. */
static int isBorrowed(const Loader *loader, const RtPrepared *tensor) {
  return loader->pointers && tensor->weight >= 0 && tensor->parent < 0 &&
         loader->pointers[tensor->weight] % RtWeightAlignmentBytes == 0;
}

static int uploadChunk(void *taker, size_t offset, const void *data, size_t bytes) {
  const Loader *loader = (const Loader *)taker;
  return loader->module->device->upload(loader->module, loader->target + offset, data, bytes);
}

static int fetchWeight(Loader *loader, int weight, uint64_t to) {
  const size_t bytes = (size_t)rtConstant(loader->words, loaderWeight(loader, weight)->bytes);
  loader->target = to;
  if (loader->checkpoint)
    return rtReadWeight(loader->checkpoint, weight, uploadChunk, loader);
  return bytes ? loader->module->device->copy(loader->module, to, loader->pointers[weight], bytes)
               : (int)RtSuccess;
}

/* What nothing is written to, such as padding, stays zero. */
static int placePrepared(Loader *loader, const RtPrepared *tensor, int count) {
  const RtModule *module = loader->module;
  uint64_t total = 0;
  for (int i = 0; i < count; ++i) {
    loader->prepared[i] = total;
    if (tensor[i].parent < 0 && !isBorrowed(loader, &tensor[i]))
      total += alignedBytes(loader, tensor[i].bytes);
  }
  int status = total ? module->device->allocate(module, total, &loader->allocation) : RtSuccess;
  for (int i = 0; i < count; ++i) {
    if (isBorrowed(loader, &tensor[i]))
      loader->prepared[i] = loader->pointers[tensor[i].weight];
    else if (tensor[i].parent < 0)
      loader->prepared[i] += loader->allocation;
  }
  for (int i = 0; i < count; ++i)
    if (tensor[i].parent >= 0)
      loader->prepared[i] = loader->prepared[tensor[i].parent] +
                            (uint64_t)rtConstant(loader->words, tensor[i].offset);
  return status || !total ? status : module->device->clear(module, loader->allocation, total, NULL);
}

/* Whether a source is on the device only while its preparation runs. */
static int isTemporary(const Loader *loader, int weight) {
  return loader->checkpoint && loaderWeight(loader, weight)->prepared < 0;
}

/* `args` has room for the sources and the result. `scratch` is for the workspace and the sources.
 */
static int runPreparation(Loader *loader, int number, const RtPrepared *tensor, uint64_t *args,
                          uint64_t scratch, uint64_t workspaceBytes) {
  const int32_t *sources = RT_ITEMS(int32_t, loader->words, tensor->sources);
  uint64_t next = scratch + workspaceBytes;
  int status = RtSuccess;
  for (int k = 0; k < tensor->sources.count && !status; ++k) {
    const RtWeight *weight = loaderWeight(loader, sources[k]);
    if (isTemporary(loader, sources[k])) {
      args[k] = next;
      next += alignedBytes(loader, weight->bytes);
      status = fetchWeight(loader, sources[k], args[k]);
    } else {
      args[k] =
          loader->pointers ? loader->pointers[sources[k]] : loader->prepared[weight->prepared];
    }
  }
  args[tensor->sources.count] = loader->prepared[number];
  return status ? status : rtLaunch(loader->module, tensor->preparation, args, scratch, NULL, NULL);
}

static int prepareTensor(Loader *loader, int number, const RtPrepared *tensor) {
  const RtModule *module = loader->module;
  const int32_t *sources = RT_ITEMS(int32_t, loader->words, tensor->sources);
  uint64_t *args = (uint64_t *)calloc((size_t)tensor->sources.count + 1, sizeof *args);
  if (!args)
    return RtErrorOutOfMemory;
  const uint64_t workspaceBytes = rtWorkspaceSize(module, tensor->preparation, args);
  uint64_t bytes = workspaceBytes, scratch = 0;
  for (int k = 0; k < tensor->sources.count; ++k)
    if (isTemporary(loader, sources[k]))
      bytes += alignedBytes(loader, loaderWeight(loader, sources[k])->bytes);
  int status = bytes ? module->device->allocate(module, bytes, &scratch) : RtSuccess;
  if (!status)
    status = runPreparation(loader, number, tensor, args, scratch, workspaceBytes);
  if (scratch) {
    const int waited = module->device->wait(module);
    status = status ? status : waited;
    module->device->release(module, scratch);
  }
  free(args);
  return status;
}

static int prepareAll(Loader *loader) {
  RtModule *module = loader->module;
  const RtList tensors = RT_TABLES(loader->words)->prepared;
  const RtPrepared *tensor = RT_ITEMS(RtPrepared, loader->words, tensors);
  loader->prepared = (uint64_t *)calloc((size_t)tensors.count + 1, sizeof *loader->prepared);
  int status = loader->prepared ? placePrepared(loader, tensor, tensors.count) : RtErrorOutOfMemory;
  for (int i = 0; i < tensors.count && !status; ++i)
    if (tensor[i].weight >= 0 && !isBorrowed(loader, &tensor[i]))
      status = fetchWeight(loader, tensor[i].weight, loader->prepared[i]);
  for (int i = 0; i < tensors.count && !status; ++i)
    if (tensor[i].preparation >= 0)
      status = prepareTensor(loader, i, &tensor[i]);
  const int waited = module->device->wait(module);
  if (!status && !waited) {
    module->weights = loader->allocation;
    module->prepared = loader->prepared;
    return RtSuccess;
  }
  if (loader->allocation)
    module->device->release(module, loader->allocation);
  free(loader->prepared);
  return status ? status : waited;
}

/* Launches and captured graphs may hold the addresses of the weights, so those never change. */
static int beginLoading(Loader *loader, RtModule *module) {
  memset(loader, 0, sizeof *loader);
  loader->module = module;
  loader->words = module->image->words;
  strcpy(module->detail, module->prepared ? "the module has its weights already" : "");
  return module->prepared ? RtErrorWeights : RtSuccess;
}

RT_API int rtLoadWeights(RtModule *module, const char *path) {
  Loader loader;
  RtCheckpoint checkpoint;
  int status = module && path ? beginLoading(&loader, module) : RtErrorNullArgument;
  if (status)
    return status;
  loader.checkpoint = &checkpoint;
  status = rtOpenCheckpoint(&checkpoint, loader.words, path, module->detail);
  if (!status)
    status = prepareAll(&loader);
  rtCloseCheckpoint(&checkpoint);
  return status;
}

/* Names that the graph does not need are passed over, as in a checkpoint. */
static int collectPointers(Loader *loader, uint64_t *pointers, const void *list, size_t count,
                           RtNextPointer next) {
  const RtTables *tables = RT_TABLES(loader->words);
  char *detail = loader->module->detail;
  int faults = 0;
  for (size_t i = 0; i < count; ++i) {
    const void *data = NULL;
    size_t bytes = 0;
    const char *name = next(list, i, &data, &bytes);
    const int place = name ? rtFindWeightName(loader->words, name) : -1;
    if (place < 0)
      continue;
    const int weight = RT_ITEMS(RtWeightName, loader->words, tables->weightNames)[place].weight;
    const size_t wanted = (size_t)rtConstant(loader->words, loaderWeight(loader, weight)->bytes);
    if (bytes != wanted)
      rtAddFault(detail, &faults, "'%s' has %zu bytes, but must have %zu", name, bytes, wanted);
    else if ((uintptr_t)data % (uintptr_t)loaderWeight(loader, weight)->alignment != 0)
      rtAddFault(detail, &faults, "'%s' is not aligned to its elements", name);
    else if (pointers[weight] && pointers[weight] != (uintptr_t)data)
      rtAddFault(detail, &faults, "'%s' is given twice, at different addresses",
                 rtWeightName(loader->words, weight));
    pointers[weight] = (uintptr_t)data;
  }
  for (int i = 0; i < tables->weights.count; ++i)
    if (!pointers[i] && rtConstant(loader->words, loaderWeight(loader, i)->bytes))
      rtAddFault(detail, &faults, "'%s' is missing", rtWeightName(loader->words, i));
  return rtEndFaults(detail, faults);
}

RT_API int rtSetWeights(RtModule *module, const void *list, size_t count, RtNextPointer next) {
  Loader loader;
  int status = module && (list || !count) ? beginLoading(&loader, module) : RtErrorNullArgument;
  if (status)
    return status;
  uint64_t *pointers =
      (uint64_t *)calloc((size_t)RT_TABLES(loader.words)->weights.count + 1, sizeof *pointers);
  loader.pointers = pointers;
  status = pointers ? collectPointers(&loader, pointers, list, count, next) : RtErrorOutOfMemory;
  if (!status)
    status = prepareAll(&loader);
  free(pointers);
  return status;
}
