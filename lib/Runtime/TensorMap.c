/* Tensor maps, through the CUDA driver. */
#include "TensorMap.h"

#include <cuda.h>

RT_API int rtOpenTensorMaps(RtModule *module) {
  const CUresult result = cuDriverGetVersion(&module->driverVersion);
  return result == CUDA_SUCCESS ? (int)RtSuccess : RtErrorDriver + (int)result;
}

/* A copy only moves bits, so the size is all that matters of a type. */
static CUtensorMapDataType mapType(int64_t bytes) {
  switch (bytes) {
  case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
  case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

static CUtensorMapSwizzle mapSwizzle(int bytes) {
  switch (bytes) {
  case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
  case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
  case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
  default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

/* Drivers up to CUDA 13.1 set a bit that is wrong for tensors of less than 128 KiB. */
static void mendSmallMap(void *map, int rank, const cuuint64_t *extents,
                         const cuuint64_t *strides) {
  enum { SmallBytes = 128 * 1024, WrongBit = 85 };
  double span = (double)strides[0]; /* An integer could overflow. */
  for (int i = 0; i < rank; ++i)
    span += (double)(extents[i] - 1) * (double)strides[i];
  if (span < SmallBytes)
    ((unsigned char *)map)[WrongBit / 8] &= (unsigned char)~(1U << WrongBit % 8);
}

static int64_t mapItem(RtCall *call, RtList list, int i) {
  return rtValue(call, RT_ITEMS(RtValueId, call->words, list)[i]);
}

RT_API int rtEncodeTensorMap(RtCall *call, const RtTensorMap *map, void *to) {
  cuuint64_t extents[RtMostTensorMapRank] = {0}, strides[RtMostTensorMapRank] = {0};
  cuuint32_t box[RtMostTensorMapRank] = {0}, steps[RtMostTensorMapRank] = {1, 1, 1, 1, 1};
  int lower[RtMostTensorMapRank] = {0}, upper[RtMostTensorMapRank] = {0};
  const int rank = map->extents.count;
  for (int i = 0; i < rank; ++i) {
    extents[i] = (cuuint64_t)mapItem(call, map->extents, i);
    /* The driver checks even a stride that no element uses. */
    if (i == 0 || extents[i] > 1)
      strides[i] = (cuuint64_t)mapItem(call, map->strideBytes, i);
  }
  for (int i = 0; i < map->box.count; ++i)
    box[i] = (cuuint32_t)mapItem(call, map->box, i);
  /* The corners are innermost first too, although cuda.h lists them the other way round. */
  for (int i = 0; i < map->pixelSteps.count; ++i) {
    steps[1 + i] = (cuuint32_t)mapItem(call, map->pixelSteps, i);
    lower[i] = (int)mapItem(call, map->lowerCorner, i);
    upper[i] = (int)mapItem(call, map->upperCorner, i);
  }
  void *address =
      (void *)(uintptr_t)(rtAddress(call, map->buffer) + (uint64_t)rtValue(call, map->startBytes));
  const CUtensorMapDataType type = mapType((int64_t)strides[0]);
  const CUtensorMapSwizzle swizzle = mapSwizzle(map->swizzleBytes);
  const CUresult result =
      map->pixelSteps.count > 0
          ? cuTensorMapEncodeIm2col(
                (CUtensorMap *)to, type, (cuuint32_t)rank, address, extents, strides + 1, lower,
                upper, box[0], box[1], steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
          : cuTensorMapEncodeTiled((CUtensorMap *)to, type, (cuuint32_t)rank, address, extents,
                                   strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS)
    return RtErrorDriver + (int)result;
  if (call->module->driverVersion <= 13010)
    mendSmallMap(to, rank, extents, strides);
  return RtSuccess;
}
