// The manifest, from which a program in any language can call a stub.
#include "Abi.h"
#include "fusec/Host/Host.h"

#include <nlohmann/json.hpp>

namespace fusec {
namespace host {
namespace {

using Json = nlohmann::ordered_json;

Json describe(const Expr &size) {
  return size.isConstant() ? Json(size.constantTerm()) : Json(toString(size));
}

Json describe(const Shape &sizes) {
  Json list = Json::array();
  for (const Expr &size : sizes)
    list.push_back(describe(size));
  return list;
}

Json describe(const Parameter &parameter, const Field &field) {
  Json entry = {
      {"name", parameter.name}, {"field", field.identifier}, {"dtype", toString(parameter.type)}};
  if (!parameter.isHostScalar) {
    entry["shape"] = describe(parameter.shape);
    entry["strides"] = describe(parameter.strides);
  }
  if (parameter.isUpdated)
    entry["updated"] = true;
  return entry;
}

Json describe(const Symbol &symbol, const Field &field) {
  Json entry = {{"name", symbol.name}, {"field", field.identifier}, {"min", symbol.range.min}};
  if (symbol.range.max != Interval::infinity)
    entry["max"] = symbol.range.max;
  entry["multiple_of"] = symbol.multipleOf;
  if (symbol.hint)
    entry["hint"] = *symbol.hint;
  return entry;
}

Json describe(const Plan &plan) {
  Json kernels = Json::array();
  for (const Kernel &kernel : plan.kernels)
    kernels.push_back({{"name", kernel.name},
                       {"threads", kernel.threads},
                       {"cluster_size", kernel.clusterSize},
                       {"max_shared_bytes", kernel.maxSharedBytes},
                       {"launches_early", kernel.launchesEarly}});
  return {{"arch", fmt::format("sm_{}", plan.target.sm)},
          {"workspace_bytes", describe(plan.workspaceBytes)},
          {"kernels", kernels}};
}

} // namespace
} // namespace host

std::string emitManifest(std::span<const DeviceCode> targets) {
  using namespace host;
  ensure(!targets.empty(), "a manifest has a target");
  const Interface &interface = targets.front().plan->interface;
  const Abi abi(interface);

  Json manifest = {{"version", 1}, {"name", interface.name}, {"prefix", abi.prefix}};
  for (const char *list : {"inputs", "outputs", "symbols", "requirements", "fields", "targets"})
    manifest[list] = Json::array();
  for (int i = 0; i < std::ssize(interface.inputs); ++i)
    manifest["inputs"].push_back(describe(interface.inputs[i], abi.input(i)));
  for (int i = 0; i < std::ssize(interface.outputs); ++i)
    manifest["outputs"].push_back(describe(interface.outputs[i], abi.output(i)));
  for (const Symbol &symbol : interface.symbols)
    manifest["symbols"].push_back(describe(symbol, abi.symbol(symbol.name)));
  for (const Requirement &requirement : interface.requirements)
    manifest["requirements"].push_back(
        {{"condition", describe(requirement.condition)}, {"message", requirement.message}});
  for (const Field &field : abi.fields)
    manifest["fields"].push_back(
        {{"name", field.identifier}, {"type", field.type}, {"count", field.count}});
  manifest["uses_random"] = interface.usesRandom;
  manifest["uses_status"] = interface.usesStatus;
  for (const DeviceCode &code : targets)
    manifest["targets"].push_back(describe(*code.plan));
  return manifest.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

} // namespace fusec
