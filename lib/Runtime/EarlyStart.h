/* Decides whether a launch starts while the one before it still runs. */
#pragma once

#include "fusec/Runtime/Runtime.h"

/* Call it for each launch in order, since it notes in `call` what the launch leaves behind. */
RT_API int rtStartsEarly(RtCall *call, const RtLaunch *, int64_t blocks, int64_t sharedBytes);
