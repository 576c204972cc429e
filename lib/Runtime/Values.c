/* Works out a call's values when they are first needed, with Python's division. A result that
 * overflows refuses the call. */
#include "fusec/Runtime/Runtime.h"

#include <string.h>

RT_API void rtBeginCall(RtCall *call, const int32_t *words, const RtModule *module) {
  const RtList values = RT_TABLES(words)->values;
  const int cached = values.count < RtCachedValues ? values.count : (int)RtCachedValues;
  memset(call, 0, offsetof(RtCall, algorithms));
  memset(call->cachedIds, -1, (size_t)cached * sizeof *call->cachedIds);
  call->words = words;
  call->values = RT_ITEMS(RtValue, words, values);
  call->module = module;
}

RT_API int rtRefuse(RtCall *call, int status) {
  if (!call->status)
    call->status = status;
  return call->status;
}

static int64_t overflow(RtCall *call, int isNegative) {
  rtRefuse(call, RtErrorTooLarge);
  return isNegative ? INT64_MIN : INT64_MAX;
}

static int64_t checkedProduct(RtCall *call, int64_t a, int64_t b) {
  const uint64_t x = a < 0 ? 0 - (uint64_t)a : (uint64_t)a;
  const uint64_t y = b < 0 ? 0 - (uint64_t)b : (uint64_t)b;
  const int isNegative = (a < 0) != (b < 0);
  const uint64_t limit = (uint64_t)INT64_MAX + (uint64_t)isNegative;
  return (x | y) >> 31 && y && x > limit / y ? overflow(call, isNegative) : a * b;
}

static int64_t floorDivision(RtCall *call, int64_t a, int64_t b) {
  if (b == 0 || b == -1)
    return checkedProduct(call, a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t floorRemainder(int64_t a, int64_t b) {
  if (b == 0 || b == -1)
    return b == 0 ? a : 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t log2Ceiling(int64_t a) {
  int64_t n = 0;
  while (n < 63 && (int64_t)1 << n < a)
    ++n;
  return n;
}

static int64_t applyOp(RtCall *call, const RtValue *value) {
  const int64_t a = rtValue(call, value->a);
  if (value->op == RtOpLog2Ceil)
    return log2Ceiling(a);
  if (value->op == RtOpPow2)
    return (int64_t)1 << (a < 0 ? 0 : a > 62 ? 62 : a);
  if (value->op == RtOpMultiply && a == 0) /* A conjunction stops at its first false part. */
    return 0;
  const int64_t b = rtValue(call, value->b);
  switch (value->op) {
  case RtOpAdd:
    return (b < 0 ? a < INT64_MIN - b : a > INT64_MAX - b) ? overflow(call, b < 0) : a + b;
  case RtOpSubtract:
    return (b < 0 ? a > INT64_MAX + b : a < INT64_MIN + b) ? overflow(call, b > 0) : a - b;
  case RtOpMultiply: return checkedProduct(call, a, b);
  case RtOpFloorDiv: return floorDivision(call, a, b);
  case RtOpMod: return floorRemainder(a, b);
  case RtOpMin: return a < b ? a : b;
  case RtOpMax: return a > b ? a : b;
  case RtOpAtLeast: return a >= b;
  default: return a == b;
  }
}

static int64_t fieldAt(const char *field) {
  int64_t bits;
  memcpy(&bits, field, sizeof bits);
  return bits;
}

static int64_t joinHalves(const RtValue *value) {
  return (int64_t)((uint64_t)(uint32_t)value->b << 32 | (uint32_t)value->a);
}

RT_API int64_t rtConstant(const int32_t *words, RtValueId id) {
  return joinHalves(RT_ITEMS(RtValue, words, RT_TABLES(words)->values) + id);
}

RT_API int64_t rtValue(RtCall *call, RtValueId id) {
  const RtValue *value = &call->values[id];
  switch (value->op) {
  case RtOpConstant: return joinHalves(value);
  case RtOpField: return fieldAt(call->args + value->a);
  case RtOpBoolField: return call->args[value->a] != 0;
  case RtOpStateField: return fieldAt(call->state + value->a);
  case RtOpPrepared: return (int64_t)call->module->prepared[value->a];
  case RtOpWorkspace: return (int64_t)call->workspace;
  case RtOpConstants: return (int64_t)call->module->constants;
  case RtOpMultiprocessors: return call->module->multiprocessors;
  case RtOpCounter: return call->counters[value->a];
  default: break;
  }
  const int place = id % RtCachedValues;
  if (call->cachedIds[place] == id)
    return call->cachedValues[place];
  const int64_t result = applyOp(call, value);
  if (!value->usesCounter && !call->status) {
    call->cachedIds[place] = id;
    call->cachedValues[place] = result;
  }
  return result;
}

RT_API int rtCheckSizes(RtCall *call, RtList checks, RtList tensors) {
  const RtCheck *check = RT_ITEMS(RtCheck, call->words, checks);
  const RtTensor *tensor = RT_ITEMS(RtTensor, call->words, tensors);
  for (int i = 0; i < checks.count && !call->status; ++i)
    if (!rtValue(call, check[i].condition))
      rtRefuse(call, check[i].status);
  for (int i = 0; i < tensors.count && !call->status; ++i)
    if (rtValue(call, tensor[i].elements))
      rtValue(call, tensor[i].bytes); /* It may overflow. */
  return call->status;
}
