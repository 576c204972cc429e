// Joins the plans of a module.
#include "fusec/Kernel/Module.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <unordered_map>

namespace fusec {
namespace {

/// Profilers show the graph's name, as far as it is an identifier.
std::string kernelPrefix(const std::string &name) {
  std::string prefix = "fusec_" + name;
  std::ranges::replace_if(
      prefix, [](unsigned char letter) { return letter > 127 || !std::isalnum(letter); }, '_');
  return prefix;
}

} // namespace

std::vector<const Plan *> Module::plans() const {
  std::vector<const Plan *> all;
  for (const auto *group : {&entries, &preparations})
    for (const Plan &plan : *group)
      all.push_back(&plan);
  return all;
}

std::vector<const Kernel *> Module::kernels() const {
  std::vector<const Kernel *> distinct;
  std::set<std::string_view> names;
  for (const Plan *plan : plans())
    for (const Kernel &kernel : plan->kernels)
      if (names.insert(kernel.name).second)
        distinct.push_back(&kernel);
  return distinct;
}

bool Module::callsLibrary() const { return std::ranges::any_of(plans(), &Plan::callsLibrary); }

bool Module::callsExterns() const {
  return std::ranges::any_of(entries,
                             [](const Plan &plan) { return !plan.interface.externs.empty(); });
}

bool Module::callsNccl() const {
  return std::ranges::any_of(entries,
                             [](const Plan &plan) { return !plan.interface.groups.empty(); });
}

void linkKernels(Module &module) {
  const std::string prefix = kernelPrefix(module.name());
  const bool hasOnePlan = module.plans().size() == 1; // Its kernels are distinct already.
  std::unordered_map<std::string, size_t> numbers;
  for (auto *group : {&module.entries, &module.preparations}) {
    for (Plan &plan : *group) {
      for (Kernel &kernel : plan.kernels) {
        kernel.name.clear();
        std::string key = hasOnePlan ? std::to_string(numbers.size()) : toString(kernel);
        const size_t number = numbers.emplace(std::move(key), numbers.size()).first->second;
        kernel.name = fmt::format("{}_{}", prefix, number);
      }
    }
  }
}

void verify(const Module &module) {
  for (const Plan *plan : module.plans()) {
    verify(*plan);
    ensure(plan->isPortable(plan->steps), "a kernel outside any choice runs on every device");
    for (const Parameter &input : plan->interface.inputs)
      ensure(input.role != InputRole::Weight ||
                 (module.weights && size_t(input.prepared) < module.weights->tensors.size()),
             "each weight that an entry reads is a prepared tensor");
  }
}

} // namespace fusec
