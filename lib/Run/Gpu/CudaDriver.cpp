// Loads the CUDA driver.
#include "CudaDriver.h"

#include "fusec/Support/Error.h"

#include <dlfcn.h>

namespace fusec::cuda {
namespace {

void *openLibrary() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library)
    fail({}, "cannot load the CUDA driver: {}", dlerror());
  return library;
}

} // namespace

Driver::Driver() : library(openLibrary()) {
  init(0);
  getDevice(&device, 0);
}

void *Driver::find(const char *name) const {
  void *function = dlsym(library, name);
  if (!function)
    fail({}, "the CUDA driver is too old: it lacks {}", name);
  return function;
}

void Driver::check(Status status, const char *name) const {
  if (status == 0)
    return;
  const char *text = nullptr;
  fail({}, "{} failed: {} (CUDA error {})", name,
       errorString.attempt(status, &text) ? text : "unknown error", status);
}

int Driver::attribute(DeviceAttribute attribute) const {
  int value = 0;
  getAttribute(&value, attribute, device);
  return value;
}

} // namespace fusec::cuda
