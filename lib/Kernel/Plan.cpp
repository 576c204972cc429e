// Questions about what a launch plan needs of a device.
#include "fusec/Kernel/Plan.h"

#include <algorithm>

namespace fusec {
namespace {

bool hasProduct(const Steps &steps) {
  return std::ranges::any_of(steps, [](const Step &step) {
    if (const auto *choice = std::get_if<Choice>(&step))
      return std::ranges::any_of(choice->variants, hasProduct, &Variant::steps);
    if (const auto *repeat = std::get_if<Repeat>(&step))
      return hasProduct(repeat->steps);
    if (const auto *loop = std::get_if<While>(&step))
      return hasProduct(loop->steps);
    return std::holds_alternative<MatrixProduct>(step);
  });
}

} // namespace

std::vector<const Matrix *> MatrixProduct::matrices() const {
  std::vector all{&left, &right, &result};
  if (bias)
    all.push_back(&*bias);
  return all;
}

const MatrixProduct *Variant::product() const {
  for (const Step &step : steps)
    if (const auto *call = std::get_if<MatrixProduct>(&step))
      return call;
  return nullptr;
}

bool Plan::callsLibrary() const { return hasProduct(steps); }

bool Plan::alwaysRuns(const Variant &variant) const {
  return variant.alignments.empty() && std::ranges::all_of(variant.required, always) &&
         always(variant.preferred) && !variant.product() && isPortable(variant.steps);
}

bool Plan::isPortable(const Steps &some) const {
  return std::ranges::all_of(some, [&](const Step &step) {
    if (const auto *repeat = std::get_if<Repeat>(&step))
      return isPortable(repeat->steps);
    if (const auto *loop = std::get_if<While>(&step))
      return isPortable(loop->steps);
    const auto *launch = std::get_if<Launch>(&step);
    if (!launch)
      return true;
    const Kernel &kernel = kernels[launch->kernel];
    return kernel.clusterSize <= target.portableClusterSize() &&
           std::min<int64_t>(kernel.maxSharedBytes, launch->sharedBytes.range().max) <=
               target.portableSharedBytes() &&
           !isArchitectureSpecific(kernel);
  });
}

} // namespace fusec
