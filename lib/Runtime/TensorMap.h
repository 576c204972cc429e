/* Tensor maps, through the CUDA driver. A stub that has none defines RT_WITHOUT_TENSOR_MAPS, and
 * then loads with a driver that lacks them. */
#pragma once

#include "fusec/Runtime/Runtime.h"

#ifdef RT_WITHOUT_TENSOR_MAPS
#define rtOpenTensorMaps(module) RtSuccess
#define rtEncodeTensorMap NULL
#else
RT_API int rtOpenTensorMaps(RtModule *);
RT_API int rtEncodeTensorMap(RtCall *, const RtTensorMap *, void *to);
#endif
