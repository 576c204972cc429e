/* The GPU of the current context. */
#pragma once

#include "fusec/Runtime/Runtime.h"

RT_API const RtDevice *rtCudaDevice(void);
