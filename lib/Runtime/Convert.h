/* The dtypes of safetensors files, and conversions between them. */
#pragma once

#include "fusec/Runtime/Runtime.h"

/* The RtType that safetensors calls `name`, or -1. */
RT_API int rtTypeNamed(const char *name);
RT_API const char *rtTypeName(int type);
RT_API size_t rtTypeBytes(int type);

/* Floats of 16 bits and more convert among themselves, and so do integers. An 8-bit float means
 * nothing without its scale. */
RT_API int rtCanConvert(int from, int to);
/* Floats round to the nearest. Gives 0 if an integer does not fit. */
RT_API int rtConvert(unsigned char *out, int to, const unsigned char *in, int from, size_t count);
