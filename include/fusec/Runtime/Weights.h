/* The two ways to give a module its weights. Each leaves a failure's cause in its `detail`. */
#pragma once

#include "fusec/Runtime/Runtime.h"

RT_API int rtLoadWeights(RtModule *, const char *path);

/* Gives the name of the list's tensor with this number, its address on the device and its size. */
typedef const char *(*RtNextPointer)(const void *list, size_t number, const void **data,
                                     size_t *bytes);
RT_API int rtSetWeights(RtModule *, const void *list, size_t count, RtNextPointer);
