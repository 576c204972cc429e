/* Opens and closes a module on any device. */
#include "fusec/Runtime/Runtime.h"

#include <stdlib.h>

RT_API int rtChooseImage(RtModule *module, const RtImage *images, int count, int sm) {
  for (int i = 0; i < count; ++i)
    if (RT_TABLES(images[i].words)->sm <= sm)
      module->image = &images[i];
  if (!module->image)
    return RtErrorDevice;
  const size_t kernels = (size_t)RT_TABLES(module->image->words)->kernels.count;
  module->functions = (RtFunction *)calloc(kernels + 1, sizeof *module->functions);
  return module->functions ? RtSuccess : RtErrorOutOfMemory;
}

RT_API int rtOpen(RtModule *module, const RtDevice *device, const RtImage *images, int count) {
  module->device = device;
  int status = device->open(module, images, count);
  if (status || !module->image->constantBytes)
    return status;
  const RtImage *image = module->image;
  status = device->allocate(module, image->constantBytes, &module->constants);
  if (!status)
    status = device->upload(module, module->constants, image->constants, image->constantBytes);
  /* An upload may return before it lands, and other streams do not wait for it. */
  return status ? status : device->wait(module);
}

RT_API void rtClose(RtModule *module) {
  const uint64_t allocations[] = {module->constants, module->weights};
  module->device->close(module, allocations, 2);
  free(module->functions);
  free(module->prepared);
}
