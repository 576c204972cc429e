/* An early start saves about 0.5 us. It loses much more in two cases:
 *
 * - A multiprocessor divides its memory between L1 and shared memory only while it is idle. A long
 *   kernel that starts early runs to its end with the division of the kernel before.
 * - A kernel of several waves frees the multiprocessors one by one, and the blocks of a small grid
 *   would all go to the first few. */
#include "EarlyStart.h"

/* A smaller difference in the size of L1 goes unnoticed. */
enum { RtNotableSharedBytes = 64 * 1024 };

static RtFootprint footprintOf(const RtModule *module, const RtFunction *function, int64_t blocks,
                               int64_t sharedBytes) {
  const int64_t wanted = (blocks - 1) / module->multiprocessors + 1;
  int64_t resident = wanted < function->mostResidentBlocks ? wanted : function->mostResidentBlocks;
  if (resident * sharedBytes > module->sharedBytes)
    resident = module->sharedBytes / sharedBytes;
  const RtFootprint footprint = {blocks, resident * sharedBytes, wanted > resident};
  return footprint;
}

static int isHinderedBy(RtFootprint before, RtFootprint own, int64_t multiprocessors) {
  const int64_t difference = own.sharedBytes - before.sharedBytes;
  if (own.hasSeveralWaves)
    return difference >= RtNotableSharedBytes || difference <= -RtNotableSharedBytes;
  return before.hasSeveralWaves && own.blocks > multiprocessors;
}

RT_API int rtStartsEarly(RtCall *call, const RtLaunch *launch, int64_t blocks,
                         int64_t sharedBytes) {
  const RtModule *module = call->module;
  const RtKernel *kernel = rtKernel(call, launch);
  const RtFootprint before = call->lastLaunch;
  RtFootprint own = footprintOf(module, &module->functions[launch->kernel], blocks, sharedBytes);
  const int isHindered = before.blocks && isHinderedBy(before, own, module->multiprocessors);
  const int startsEarly = kernel->launchesEarly && (kernel->streamsWeights || !isHindered);
  /* No multiprocessor falls idle, so the next kernel finds the same division. */
  if (startsEarly && blocks >= module->multiprocessors && before.sharedBytes > own.sharedBytes)
    own.sharedBytes = before.sharedBytes;
  call->lastLaunch = own;
  return startsEarly;
}
