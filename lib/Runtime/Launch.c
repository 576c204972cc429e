/* Checks an entry's arguments and follows its launch plan. */
#include "Calls.h"

#include <string.h>

/* A stub asks for no more stack than its own kernels need. */
#ifndef RT_MOST_PARAMS
#define RT_MOST_PARAMS 8192
#define RT_MOST_PARAM_WORDS 8192
#endif

RT_API const RtBuffer *rtBuffer(const RtCall *call, RtSlot slot) {
  return RT_ITEMS(RtBuffer, call->words, call->entry->buffers) + call->slots[slot];
}

RT_API uint64_t rtAddress(RtCall *call, RtSlot slot) {
  const RtBuffer *buffer = rtBuffer(call, slot);
  return (uint64_t)rtValue(call, buffer->base) + (uint64_t)rtValue(call, buffer->offset);
}

static RtOperand resolveMatrix(RtCall *call, const RtMatrix *matrix) {
  const RtOperand operand = {
      rtAddress(call, matrix->buffer) + (uint64_t)rtValue(call, matrix->startBytes),
      rtValue(call, matrix->leading), rtValue(call, matrix->batchStride), matrix->isTransposed};
  return operand;
}

static RtMatmul resolveProduct(RtCall *call, const RtProduct *product) {
  const RtMatmul matmul = {product->type,
                           product->resultType,
                           product->allowsTf32,
                           rtValue(call, product->batch),
                           rtValue(call, product->rows),
                           rtValue(call, product->columns),
                           rtValue(call, product->depth),
                           resolveMatrix(call, &product->left),
                           resolveMatrix(call, &product->right),
                           resolveMatrix(call, &product->result),
                           product->bias.buffer < 0 ? 0
                                                    : resolveMatrix(call, &product->bias).address,
                           rtAddress(call, product->scratch),
                           (uint64_t)rtValue(call, rtBuffer(call, product->scratch)->bytes)};
  return matmul;
}

RT_API const RtKernel *rtKernel(const RtCall *call, const RtLaunch *launch) {
  return RT_ITEMS(RtKernel, call->words, RT_TABLES(call->words)->kernels) + launch->kernel;
}

static int canLaunch(RtCall *call, const RtLaunch *launch) {
  const int64_t limit = call->module->functions[launch->kernel].sharedLimit;
  return limit >= rtKernel(call, launch)->mostSharedBytes ||
         (limit >= 0 && rtValue(call, launch->sharedBytes) <= limit);
}

/* Skips nested choices, whose last variant always runs. Checks only round 0 of a repeat. */
static int canRun(RtCall *call, RtList steps) {
  const RtStep *step = RT_ITEMS(RtStep, call->words, steps);
  int can = 1;
  for (int i = 0; i < steps.count && can; ++i) {
    if (step[i].kind == RtStepLaunch) {
      can = canLaunch(call, RT_AT(RtLaunch, call->words, step[i].record));
    } else if (step[i].kind == RtStepProduct) {
      const RtMatmul matmul = resolveProduct(call, RT_AT(RtProduct, call->words, step[i].record));
      can = !call->status && call->module->device->canMultiply(call, &matmul);
    } else if (step[i].kind == RtStepRepeat) {
      call->counters[call->repeatDepth++] = 0;
      can = canRun(call, RT_AT(RtRepeat, call->words, step[i].record)->steps);
      --call->repeatDepth;
    }
  }
  return can;
}

static int meetsConditions(RtCall *call, const RtVariant *variant) {
  const RtAlignment *alignment = RT_ITEMS(RtAlignment, call->words, variant->alignments);
  const RtValueId *required = RT_ITEMS(RtValueId, call->words, variant->required);
  for (int i = 0; i < variant->required.count; ++i)
    if (!rtValue(call, required[i]))
      return 0;
  for (int i = 0; i < variant->alignments.count; ++i)
    if (rtAddress(call, alignment[i].buffer) & (uint64_t)(alignment[i].bytes - 1))
      return 0;
  return 1;
}

RT_API int rtIsLegal(RtCall *call, const RtVariant *variant) {
  return meetsConditions(call, variant) && canRun(call, variant->steps);
}

static void followSteps(RtCall *call, RtList steps);

static void followChoice(RtCall *call, const RtChoice *choice) {
  const RtVariant *variant = RT_ITEMS(RtVariant, call->words, choice->variants);
  int taken = 0;
  while (taken + 1 < choice->variants.count &&
         !(meetsConditions(call, &variant[taken]) && rtValue(call, variant[taken].preferred) &&
           canRun(call, variant[taken].steps)))
    ++taken;
  if (call->chooser && !call->status)
    taken = call->chooser->choose(call->chooser, call, choice, taken);
  ++call->choiceDepth;
  followSteps(call, variant[taken].steps);
  --call->choiceDepth;
}

/* The checking pass only works out the sizes, to find any overflow. */
static void packTensorMap(RtCall *call, const RtTensorMap *map, void *to) {
  if (call->enqueues) {
    if (!call->status)
      rtRefuse(call, call->module->device->encodeTensorMap(call, map, to));
    return;
  }
  rtValue(call, map->startBytes);
  for (int i = 0; i < map->extents.count; ++i) {
    rtValue(call, RT_ITEMS(RtValueId, call->words, map->extents)[i]);
    rtValue(call, RT_ITEMS(RtValueId, call->words, map->strideBytes)[i]);
  }
}

/* Each parameter starts a word of `paramWords`. The host is little-endian. */
static void packArguments(RtCall *call, const RtLaunch *launch) {
  const RtList params = rtKernel(call, launch)->params;
  const RtParam *param = RT_ITEMS(RtParam, call->words, params);
  const int32_t *argument = RT_ITEMS(int32_t, call->words, launch->arguments);
  uint64_t *word = call->paramWords;
  for (int i = 0; i < params.count; ++i) {
    if (param[i].bytes == RtTensorMapBytes) {
      word += (0 - (uintptr_t)word) % RtTensorMapAlignment / sizeof *word;
      call->params[i] = word;
      packTensorMap(call, RT_AT(RtTensorMap, call->words, *argument++), word);
      word += RtTensorMapBytes / sizeof *word;
      continue;
    }
    char *next = (char *)word;
    call->params[i] = word;
    word += (param[i].bytes * param[i].count + 7) / 8;
    for (int k = 0; k < param[i].count; ++k, ++argument, next += param[i].bytes) {
      const uint64_t bits =
          *argument < 0 ? rtAddress(call, ~*argument) : (uint64_t)rtValue(call, *argument);
      if (param[i].bytes == 8)
        memcpy(next, &bits, 8);
      else
        memcpy(next, &bits, 4);
    }
  }
}

static void followLaunch(RtCall *call, const RtLaunch *launch) {
  const int64_t blocks = rtValue(call, launch->blocks);
  if (blocks == 0)
    return;
  if (blocks < 0 || blocks > INT32_MAX)
    rtRefuse(call, RtErrorTooLarge);
  const int64_t sharedBytes = rtValue(call, launch->sharedBytes);
  if (!canLaunch(call, launch))
    rtRefuse(call, RtErrorDevice);
  packArguments(call, launch);
  if (call->enqueues && !call->status)
    call->status = call->module->device->launch(call, launch, blocks, sharedBytes);
}

static void followProduct(RtCall *call, const RtProduct *product) {
  if (!call->enqueues)
    return;
  const RtMatmul matmul = resolveProduct(call, product);
  call->status = call->module->device->multiply(call, product, &matmul);
}

static void followRepeat(RtCall *call, const RtRepeat *repeat) {
  const int64_t count = rtValue(call, repeat->count);
  int64_t *counter = &call->counters[call->repeatDepth++];
  for (*counter = 0; *counter < count && !call->status; ++*counter)
    followSteps(call, repeat->steps);
  --call->repeatDepth;
}

static int hasAnotherRound(RtCall *call, const RtWhile *loop) {
  unsigned char holds = 0;
  if (!call->status)
    call->status = call->module->device->download(call->module, &holds, rtAddress(call, loop->flag),
                                                  1, call->stream);
  return !call->status && holds;
}

/* The checking pass follows the body once. */
static void followWhile(RtCall *call, const RtWhile *loop) {
  if (!call->enqueues)
    followSteps(call, loop->steps);
  while (call->enqueues && hasAnotherRound(call, loop))
    followSteps(call, loop->steps);
}

static void followStep(RtCall *call, RtStep step) {
  const int32_t *words = call->words;
  switch (step.kind) {
  case RtStepLaunch: followLaunch(call, RT_AT(RtLaunch, words, step.record)); break;
  case RtStepProduct: followProduct(call, RT_AT(RtProduct, words, step.record)); break;
  case RtStepChoice: followChoice(call, RT_AT(RtChoice, words, step.record)); break;
  case RtStepRepeat: followRepeat(call, RT_AT(RtRepeat, words, step.record)); break;
  case RtStepExtern: rtFollowExtern(call, RT_AT(RtExtern, words, step.record)); break;
  case RtStepCollective: rtFollowCollective(call, RT_AT(RtCollective, words, step.record)); break;
  default: followWhile(call, RT_AT(RtWhile, words, step.record)); break;
  }
}

static void followSteps(RtCall *call, RtList steps) {
  for (int i = 0; i < steps.count && !call->status; ++i)
    followStep(call, RT_ITEMS(RtStep, call->words, steps)[i]);
}

static int followPlan(RtCall *call) {
  const RtList stages = call->entry->stages;
  for (call->stage = 0; call->stage < stages.count && !call->status; ++call->stage) {
    const RtStage *stage = RT_ITEMS(RtStage, call->words, stages) + call->stage;
    call->slots = RT_ITEMS(int32_t, call->words, stage->slots);
    followStep(call, stage->step);
  }
  return call->status;
}

/* Also checks the sizes. */
static int beginEntry(RtCall *call, const int32_t *words, const RtModule *module, int number,
                      const void *args) {
  const RtEntry *entry = RT_ITEMS(RtEntry, words, RT_TABLES(words)->entries) + number;
  rtBeginCall(call, words, module);
  call->entry = entry;
  call->args = (const char *)args;
  if (args && entry->stateField >= 0)
    memcpy(&call->state, call->args + entry->stateField, sizeof call->state);
  if (!args || (entry->stateField >= 0 && !call->state))
    return RtErrorNullArgument;
  return rtCheckSizes(call, entry->checks, entry->tensors);
}

static int checkPointers(RtCall *call) {
  const RtList tensors = call->entry->tensors;
  const RtTensor *tensor = RT_ITEMS(RtTensor, call->words, tensors);
  for (int i = 0; i < tensors.count; ++i) {
    const int64_t address = rtValue(call, tensor[i].address);
    if (!rtValue(call, tensor[i].elements))
      continue;
    if (!address && !tensor[i].isOptional)
      return RtErrorNullTensor;
    if (address & (tensor[i].alignment - 1))
      return RtErrorMisaligned;
  }
  return RtSuccess;
}

RT_API size_t rtWorkspaceSize(const RtModule *module, int entry, const void *args) {
  RtCall call;
  if (!module || beginEntry(&call, module->image->words, module, entry, args))
    return SIZE_MAX;
  const int64_t bytes = rtValue(&call, call.entry->workspaceBytes);
  return call.status ? SIZE_MAX : (size_t)bytes;
}

RT_API int rtShape(const int32_t *words, int entry, const void *args, const char *name,
                   int64_t *shape, int64_t *strides) {
  RtCall call;
  const int status = name ? beginEntry(&call, words, NULL, entry, args) : RtErrorNullArgument;
  if (status)
    return status;
  for (int i = 0; i < call.entry->tensors.count; ++i) {
    const RtTensor *tensor = RT_ITEMS(RtTensor, words, call.entry->tensors) + i;
    if (tensor->isOptional || strcmp(RT_AT(char, words, tensor->name), name) != 0)
      continue;
    for (int axis = 0; axis < tensor->shape.count; ++axis) {
      if (shape)
        shape[axis] = rtValue(&call, RT_ITEMS(RtValueId, words, tensor->shape)[axis]);
      if (strides)
        strides[axis] = rtValue(&call, RT_ITEMS(RtValueId, words, tensor->strides)[axis]);
    }
    return call.status;
  }
  return RtErrorName;
}

RT_API int rtLaunch(const RtModule *module, int entry, const void *args, uint64_t workspace,
                    void *stream, RtChooser *chooser) {
  RtCall call;
  uint64_t paramWords[RT_MOST_PARAM_WORDS];
  void *params[RT_MOST_PARAMS];
  if (!module)
    return RtErrorNullArgument;
  int status = beginEntry(&call, module->image->words, module, entry, args);
  if (status)
    return status;
  if (call.entry->usesWeights && !module->prepared)
    return RtErrorWeights;
  call.workspace = workspace;
  call.stream = stream;
  call.chooser = chooser;
  call.paramWords = paramWords;
  call.params = params;

  const int64_t workspaceBytes = rtValue(&call, call.entry->workspaceBytes);
  status = followPlan(&call);
  if (!status)
    status = checkPointers(&call);
  if (!status && workspaceBytes && (!workspace || workspace % RtAlignmentBytes))
    status = RtErrorWorkspace;
  call.enqueues = 1;
  return status ? status : followPlan(&call);
}
