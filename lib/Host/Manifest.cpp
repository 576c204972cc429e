// The manifest, from which a program in any language can call a stub.
#include "fusec/Expr/Names.h"
#include "fusec/Host/Abi.h"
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

Json describe(const Kernel &kernel) {
  Json maps = Json::array();
  for (const KernelParam &param : kernel.params)
    if (param.box)
      maps.push_back({{"parameter", &param - kernel.params.data()},
                      {"dtype", toString(param.type)},
                      {"box", param.box->extents},
                      {"swizzle_bytes", param.box->swizzleBytes}});
  return {{"name", kernel.name},
          {"threads", kernel.threads},
          {"cluster_size", kernel.clusterSize},
          {"max_shared_bytes", kernel.maxSharedBytes},
          {"launches_early", kernel.launchesEarly},
          {"architecture_specific", isArchitectureSpecific(kernel)},
          {"tensor_maps", maps}};
}

Json describeTarget(const Module &module) {
  Json target = {{"arch", fmt::format("sm_{}", module.target().sm)}};
  for (const Plan &plan : module.entries) {
    const std::string &entry = plan.interface.entry;
    (entry.empty() ? target["workspace_bytes"] : target["workspaces"][entry]) =
        describe(plan.workspaceBytes);
  }
  target["kernels"] = Json::array();
  for (const Kernel *kernel : module.kernels())
    target["kernels"].push_back(describe(*kernel));
  return target;
}

Json describeFields(const Struct &record) {
  Json fields = Json::array();
  for (const Field &field : record.fields)
    fields.push_back({{"name", field.identifier},
                      {"type", field.type},
                      {"count", field.count},
                      {"offset", field.offset}});
  return fields;
}

/// Adds functions to the `functions` of some part of the manifest.
struct FunctionLister {
  void operator()(const std::string &role, const char *result,
                  std::initializer_list<const char *> parameters) const {
    Json types = Json::array();
    for (const char *parameter : parameters)
      types.push_back(abi.expand(parameter, entry));
    part["functions"][role] = {{"name", (entry ? entry->prefix : abi.prefix) + "_" + role},
                               {"result", abi.expand(result)},
                               {"parameters", types}};
  }

  const Abi &abi;
  Json &part;
  const EntryAbi *entry = nullptr;
};

void describeEntry(const Abi &abi, const EntryAbi &entry, Json &part) {
  const Interface &interface = *entry.interface;
  for (const char *list : {"inputs", "outputs", "symbols", "requirements"})
    part[list] = Json::array();
  for (size_t i = 0; i < interface.inputs.size(); ++i)
    if (interface.inputs[i].role == InputRole::Argument)
      part["inputs"].push_back(describe(interface.inputs[i], *entry.inputs[i].field));
  for (size_t i = 0; i < interface.outputs.size(); ++i)
    part["outputs"].push_back(describe(interface.outputs[i], *entry.outputs[i].field));
  for (const Symbol &symbol : interface.symbols)
    if (const FieldRef ref = entry.symbols.at(symbol.name); !ref.isInState)
      part["symbols"].push_back(describe(symbol, *ref.field));
  for (const Requirement &requirement : interface.requirements)
    part["requirements"].push_back(
        {{"condition", describe(requirement.condition)}, {"message", requirement.message}});
  part["fields"] = describeFields(entry);
  part["args_bytes"] = entry.bytes;
  part["args_alignment"] = entry.alignment;
  part["uses_random"] = interface.usesRandom;
  part["uses_status"] = interface.usesStatus;
  part["uses_state"] = entry.own("state") != nullptr;
  part["synchronizes"] = interface.synchronizes;
  for (const auto &[name, ref] : entry.externs)
    part["externs"][name] = ref.field->identifier;
  for (const auto &[group, ref] : entry.communicators)
    part["communicators"][group] = ref.field->identifier;
  const FunctionLister add{abi, part, &entry};
  add("workspace_size", "size_t", {"const $name_module *", "const $call_args *"});
  add("launch", "int", {"const $name_module *", "const $call_args *", "void *", "CUstream"});
  add("arguments", "const $name_argument *", {"size_t *"});
  add("shape", "int", {"const $call_args *", "const char *", "int64_t *", "int64_t *"});
}

void describeWeights(const Abi &abi, const WeightLayout &layout, Json &manifest) {
  Json weights = Json::array();
  for (const Parameter &weight : layout.weights)
    weights.push_back({{"name", weight.name},
                       {"aliases", weight.aliases},
                       {"dtype", toString(weight.type)},
                       {"shape", describe(weight.shape)},
                       {"borrowed", false}});
  int64_t bytes = 0;
  for (const PreparedTensor &tensor : layout.tensors) {
    bytes += tensor.parent < 0 ? tensor.bytes : 0;
    if (tensor.parent < 0 && tensor.weight >= 0)
      weights[tensor.weight]["borrowed"] = true;
  }
  manifest["weights"] = weights;
  manifest["prepared_bytes"] = bytes;
  const FunctionLister add{abi, manifest};
  add("load_weights", "int", {"$name_module *", "const char *"});
  add("set_weights", "int", {"$name_module *", "const $name_weight *", "size_t"});
  add("weights", "const $name_weight *", {"size_t *"});
  add("error_detail", "const char *", {"const $name_module *"});
}

void describeState(const Abi &abi, Json &manifest) {
  const StateAbi &state = abi.state;
  Json part = {{"tensors", Json::array()}, {"symbols", Json::array()}};
  auto field = state.fields.begin();
  for (const Parameter &tensor : state.tensors)
    part["tensors"].push_back(describe(tensor, *field++));
  for (const Symbol &symbol : state.symbols)
    part["symbols"].push_back(describe(symbol, *field++));
  part["fields"] = describeFields(state);
  part["bytes"] = state.bytes;
  manifest["state"] = part;
  const FunctionLister add{abi, manifest};
  add("allocate_state", "int", {"const $name_module *", "$name_state *"});
  add("clear_state", "int", {"const $name_module *", "const $name_state *", "CUstream"});
  add("free_state", "void", {"const $name_module *", "$name_state *"});
}

} // namespace
} // namespace host

std::string emitManifest(std::span<const DeviceCode> targets) {
  using namespace host;
  ensure(!targets.empty(), "a manifest has a target");
  const Module &module = *targets.front().module;
  const Abi abi(module);

  Json manifest = {{"version", 1}, {"name", module.name()}, {"prefix", abi.prefix}};
  for (const EntryAbi &entry : abi.entries) {
    const std::string &name = entry.interface->entry;
    describeEntry(abi, entry, name.empty() ? manifest : manifest["entries"][name]);
  }
  const FunctionLister add{abi, manifest};
  add("load", "int", {"$name_module **"});
  add("unload", "void", {"$name_module *"});
  add("error_string", "const char *", {"int"});
  if (module.weights)
    describeWeights(abi, *module.weights, manifest);
  if (abi.hasState())
    describeState(abi, manifest);
  for (const Status &status : abi.statuses)
    manifest["statuses"].push_back(
        {{"name", status.identifier}, {"value", status.value}, {"message", status.message}});
  manifest["workspace_alignment"] = 256;
  manifest["uses_cublaslt"] = module.callsLibrary();
  manifest["uses_nccl"] = module.callsNccl();
  for (const DeviceCode &code : targets)
    manifest["targets"].push_back(describeTarget(*code.module));
  return manifest.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

} // namespace fusec
