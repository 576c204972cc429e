/* Matrix products by cuBLASLt. A stub that has none defines RT_WITHOUT_LIBRARY. */
#pragma once

#include "fusec/Runtime/Runtime.h"

#ifdef RT_WITHOUT_LIBRARY
#define rtOpenLibrary(module) RtErrorLibrary
#define rtCloseLibrary(module) (void)0
#define rtHasAlgorithm NULL
#define rtMultiply NULL
#else
RT_API int rtOpenLibrary(RtModule *);
RT_API void rtCloseLibrary(RtModule *);
RT_API int rtHasAlgorithm(RtCall *, const RtMatmul *);
RT_API int rtMultiply(RtCall *, const RtProduct *, const RtMatmul *);
#endif
