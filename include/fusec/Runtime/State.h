/* The tensors that outlive a launch. `state` is a stub's struct, and `allocation` its field. */
#pragma once

#include "fusec/Runtime/Runtime.h"

RT_API int rtAllocateState(const RtModule *, void *state, void **allocation);
RT_API int rtClearState(const RtModule *, const void *state, void *stream);
RT_API void rtFreeState(const RtModule *, void *state, void **allocation);
