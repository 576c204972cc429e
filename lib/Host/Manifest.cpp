// The manifest, from which a program in any language can call a stub.
#include "Abi.h"
#include "fusec/Expr/Names.h"
#include "fusec/Host/Host.h"

#include <nlohmann/json.hpp>

namespace fusec {
namespace host {
namespace {

using Json = nlohmann::ordered_json;

std::optional<Expr> withQuotedName(const Atom &atom) {
  // No index variable reaches a manifest, so a symbol may have the name of one.
  if (atom.kind != AtomKind::Symbol || isIndexName(atom.symbol.name))
    return std::nullopt;
  Symbol symbol = atom.symbol;
  symbol.name = quoteName(symbol.name);
  return symbol.name == atom.symbol.name ? std::nullopt : std::optional(Expr::symbol(symbol));
}

Json describe(const Expr &size) {
  if (size.isConstant())
    return size.constantTerm();
  if (const Atom *atom = size.atom(); atom && atom->kind == AtomKind::Symbol)
    return atom->symbol.name;
  return toString(substitute(size, withQuotedName));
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

/// Adds the struct of arguments, as the 64-bit systems that CUDA runs on lay it out.
void describeArguments(const Abi &abi, Json &manifest) {
  int end = 0, alignment = 1;
  const auto roundUp = [](int bytes, int unit) { return (bytes + unit - 1) / unit * unit; };
  for (const Field &field : abi.fields) {
    const int bytes = field.type == "bool" ? 1 : 8;
    const int offset = roundUp(end, bytes);
    manifest["fields"].push_back({{"name", field.identifier},
                                  {"type", field.type},
                                  {"count", field.count},
                                  {"offset", offset}});
    end = offset + bytes * field.count;
    alignment = std::max(alignment, bytes);
  }
  manifest["args_bytes"] = roundUp(std::max(end, 1), alignment);
  manifest["args_alignment"] = alignment;
}

Json describeFunctions(const Abi &abi) {
  Json functions;
  const auto add = [&](const std::string &role, const char *result,
                       std::initializer_list<const char *> parameters) {
    Json types = Json::array();
    for (const char *parameter : parameters)
      types.push_back(abi.expand(parameter));
    functions[role] = {
        {"name", abi.prefix + "_" + role}, {"result", result}, {"parameters", types}};
  };
  add("load", "int", {"$name_module **"});
  add("workspace_size", "size_t", {"const $name_module *", "const $name_args *"});
  add("launch", "int", {"const $name_module *", "const $name_args *", "void *", "CUstream"});
  add("unload", "void", {"$name_module *"});
  add("error_string", "const char *", {"int"});
  return functions;
}

} // namespace
} // namespace host

std::string emitManifest(std::span<const DeviceCode> targets) {
  using namespace host;
  ensure(!targets.empty(), "a manifest has a target");
  const Interface &interface = targets.front().plan->interface;
  const Abi abi(interface);

  Json manifest = {{"version", 1}, {"name", interface.name}, {"prefix", abi.prefix}};
  for (const char *list : {"inputs", "outputs", "symbols", "requirements", "fields"})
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
  describeArguments(abi, manifest);
  manifest["functions"] = describeFunctions(abi);
  for (const Status &status : abi.statuses)
    manifest["statuses"].push_back(
        {{"name", status.identifier}, {"value", status.value}, {"message", status.message}});
  manifest["workspace_alignment"] = 256;
  manifest["uses_random"] = interface.usesRandom;
  manifest["uses_status"] = interface.usesStatus;
  manifest["synchronizes"] = interface.synchronizes;
  manifest["uses_cublaslt"] = targets.front().plan->callsLibrary();
  for (const DeviceCode &code : targets)
    manifest["targets"].push_back(describe(*code.plan));
  return manifest.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

} // namespace fusec
