/* The steps that call other code. Like all steps they are followed twice, and first only checked.
 * A stub that has none defines RT_WITHOUT_EXTERNS or RT_WITHOUT_NCCL. */
#pragma once

#include "fusec/Runtime/Runtime.h"

#ifdef RT_WITHOUT_EXTERNS
#define rtFollowExtern(call, step) rtRefuse(call, RtErrorNullExtern)
#else
RT_API void rtFollowExtern(RtCall *, const RtExtern *);
#endif

#ifdef RT_WITHOUT_NCCL
#define rtFollowCollective(call, step) rtRefuse(call, RtErrorCommunicator)
#else
RT_API void rtFollowCollective(RtCall *, const RtCollective *);
#endif
