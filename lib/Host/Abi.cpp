// Maps a graph's names to identifiers that are safe in both C and C++.
#include "fusec/Host/Abi.h"

#include "fusec/Runtime/Runtime.h"

#include <algorithm>
#include <set>

namespace fusec::host {
namespace {

/// Keywords, and the names that the stub's includes or the compiler may define as macros or types.
constexpr std::string_view reservedWords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t"
    " char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr"
    " constinit continue decltype default delete do double dynamic_cast else enum explicit export"
    " extern false float for friend goto if inline int long mutable namespace new noexcept not"
    " not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires"
    " restrict return short signed sizeof static static_assert static_cast struct switch template"
    " this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned"
    " using virtual void volatile wchar_t while xor xor_eq"
    " fusec_extern"
    " int32_t int64_t uint64_t linux unix errno stdin stdout stderr complex imaginary noreturn"
    " NULL EOF NAN INFINITY NDEBUG NFDBITS FD_SETSIZE BYTE_ORDER BIG_ENDIAN LITTLE_ENDIAN"
    " PDP_ENDIAN EXIT_FAILURE EXIT_SUCCESS RAND_MAX MB_CUR_MAX"
    " WCONTINUED WEXITED WNOHANG WNOWAIT WSTOPPED WUNTRACED ";

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isUpper(char c) { return c >= 'A' && c <= 'Z'; }
bool isLower(char c) { return c >= 'a' && c <= 'z'; }

bool startsWithAny(std::string_view name, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](auto start) { return name.starts_with(start); });
}

bool isReserved(const std::string &name) {
  const bool isLimit = name.ends_with("_MAX") || name.ends_with("_MIN") || name.ends_with("_WIDTH");
  return reservedWords.find(" " + name + " ") != std::string_view::npos ||
         (isLimit &&
          startsWithAny(name, {"INT", "UINT", "SIZE_", "PTRDIFF_", "SIG_", "WCHAR_", "WINT_"}));
}

/// Letters, digits and underscores, with a start that belongs to no compiler or library.
std::string toIdentifier(std::string_view name) {
  std::string identifier;
  for (char c : name)
    identifier += isDigit(c) || isUpper(c) || isLower(c) ? c : '_';
  const bool isCompilers = identifier.size() > 1 && identifier[0] == '_' &&
                           (identifier[1] == '_' || isUpper(identifier[1]));
  if (identifier.empty() || isDigit(identifier[0]) || isCompilers ||
      startsWithAny(identifier, {"CU_", "CUDA", "FUSEC_"}))
    identifier.insert(0, "v");
  return identifier;
}

Field toField(const Parameter &parameter, bool isWritten) {
  Field field{.name = parameter.name, .description = std::string(toString(parameter.type))};
  if (parameter.isHostScalar) {
    field.type = isInteger(parameter.type) ? "int64_t" : "double";
    if (parameter.type == DType::Bool)
      field.type = "bool";
    field.count = isComplex(parameter.type) ? 2 : 1;
    field.description = isComplex(parameter.type) ? "scalar: real, imaginary" : "scalar";
    return field;
  }
  field.type = isWritten ? "void *" : "const void *";
  field.description += toString(parameter.shape);
  if (parameter.strides != contiguousStrides(parameter.shape))
    field.description += ", strides " + toString(parameter.strides);
  if (parameter.isUpdated)
    field.description += ", updated in place";
  return field;
}

Field toField(const Symbol &symbol) {
  Field field{.name = symbol.name, .type = "int64_t", .description = "size"};
  if (symbol.range.min != 0 && symbol.range.min > -Interval::infinity)
    field.description += fmt::format(", at least {}", symbol.range.min);
  if (symbol.range.max != Interval::infinity)
    field.description += fmt::format(", at most {}", symbol.range.max);
  if (symbol.multipleOf != 1)
    field.description += fmt::format(", a multiple of {}", symbol.multipleOf);
  return field;
}

Field ownField(const char *name, std::string type, const char *description) {
  return {"", name, std::move(type), 1, description};
}

/// Gives an identifier to each field that lacks one.
void nameFields(std::vector<Field> &fields) {
  std::set<std::string> taken;
  for (const Field &field : fields)
    taken.insert(field.identifier);
  const auto claim = [&](const std::string &name) {
    return !isReserved(name) && taken.insert(name).second;
  };
  // Names that need no change go first, so that a mapped one never displaces them.
  for (Field &field : fields)
    if (field.identifier.empty() && toIdentifier(field.name) == field.name && claim(field.name))
      field.identifier = field.name;
  for (Field &field : fields) {
    if (!field.identifier.empty())
      continue;
    const std::string stem = toIdentifier(field.name);
    field.identifier = stem;
    for (int attempt = 1; !claim(field.identifier); ++attempt)
      field.identifier = attempt == 1 ? stem + "_" : fmt::format("{}_{}", stem, attempt);
  }
}

void layOut(Struct &record) {
  nameFields(record.fields);
  const auto roundUp = [](int bytes, int unit) { return (bytes + unit - 1) / unit * unit; };
  int end = 0;
  for (Field &field : record.fields) {
    const int bytes = field.type == "bool" ? 1 : 8;
    field.offset = roundUp(end, bytes);
    end = field.offset + bytes * field.count;
    record.alignment = std::max(record.alignment, bytes);
  }
  record.bytes = roundUp(std::max(end, 1), record.alignment);
}

template <typename Items> int placeOf(const Items &items, const std::string &name) {
  const auto found = std::ranges::find(items, name, &Items::value_type::name);
  return found == items.end() ? -1 : static_cast<int>(found - items.begin());
}

} // namespace

const Field *Struct::own(std::string_view identifier) const {
  const auto found = std::ranges::find_if(fields, [&](const Field &field) {
    return field.name.empty() && field.identifier == identifier;
  });
  return found == fields.end() ? nullptr : &*found;
}

Abi::Abi(const Module &module)
    : module(module), prefix(module.name().empty() ? "graph" : toIdentifier(module.name())) {
  describeState();
  std::vector<Field> names;
  for (const Plan &plan : module.entries) {
    entries.push_back(describeEntry(plan.interface));
    const std::string &entry = plan.interface.entry;
    names.push_back({.name = entry.empty() ? prefix : prefix + "_" + entry});
  }
  nameFields(names);
  for (size_t i = 0; i < entries.size(); ++i)
    entries[i].prefix = entries[i].interface->entry.empty() ? prefix : names[i].identifier;
  for (const Plan &plan : module.preparations)
    preparations.push_back(describeEntry(plan.interface));
  addStatuses();
}

void Abi::describeState() {
  for (const Plan &plan : module.entries)
    for (const Parameter &input : plan.interface.inputs)
      if (input.role == InputRole::State && placeOf(state.tensors, input.name) < 0)
        state.tensors.push_back(input);
  for (Parameter &tensor : state.tensors) {
    tensor.isUpdated = false;
    state.fields.push_back(toField(tensor, true));
    for (const Expr &extent : tensor.shape)
      forEachAtom(extent, [&](const AtomRef &atom) {
        if (atom->kind == AtomKind::Symbol && placeOf(state.symbols, atom->symbol.name) < 0)
          state.symbols.push_back(atom->symbol);
      });
  }
  for (const Symbol &symbol : state.symbols)
    state.fields.push_back(toField(symbol));
  state.fields.push_back(ownField("allocation", "void *", "what allocate_state took"));
  layOut(state);
}

EntryAbi Abi::describeEntry(const Interface &interface) const {
  EntryAbi entry;
  entry.interface = &interface;
  // References to the fields are taken as they are added.
  entry.fields.reserve(interface.inputs.size() + interface.outputs.size() +
                       interface.symbols.size() + interface.externs.size() +
                       interface.groups.size() + 6);
  const auto add = [&](Field field) { return FieldRef{&entry.fields.emplace_back(field)}; };
  bool usesState = false;
  const auto inState = [&](const std::string &name) {
    usesState = true;
    return FieldRef{&state.fields[placeOf(state.fields, name)], true};
  };
  for (const Parameter &input : interface.inputs) {
    entry.inputs.push_back(input.role == InputRole::Weight  ? FieldRef{}
                           : input.role == InputRole::State ? inState(input.name)
                                                            : add(toField(input, input.isUpdated)));
    if (input.isHostScalar && isInteger(input.type))
      entry.symbols[input.name] = entry.inputs.back();
  }
  for (const Parameter &output : interface.outputs) {
    entry.outputs.push_back(add(toField(output, true)));
    entry.fields.back().description.insert(0, "output ");
  }
  for (const Symbol &symbol : interface.symbols)
    entry.symbols[symbol.name] =
        placeOf(state.symbols, symbol.name) >= 0 ? inState(symbol.name) : add(toField(symbol));
  if (interface.usesRandom) {
    add(ownField("seed", "uint64_t", "of the random ops"));
    add(ownField("offset", "uint64_t", "each gives an independent draw"));
    add(ownField("device_offset", "const uint64_t *",
                 "optional: added to the offset on the device"));
  }
  if (interface.usesStatus)
    add(ownField("device_status", "int32_t *",
                 "optional: set on the device if an index is out of range"));
  for (const std::string &name : interface.externs)
    entry.externs[name] = add({.name = name, .type = "fusec_extern *", .description = "function"});
  if (!interface.externs.empty())
    add(ownField("extern_context", "void *", "optional: passed on to the functions"));
  for (const std::string &group : interface.groups)
    entry.communicators[group] =
        add({.name = group.empty() ? "communicator" : "communicator_" + group,
             .type = "struct ncclComm *",
             .description = "an ncclComm_t"});
  if (usesState)
    add(ownField("state", expand("const $name_state *"), "on the host"));
  layOut(entry);
  return entry;
}

void Abi::addStatuses() {
  const auto add = [&](const std::string &name, int value, std::string message) {
    statuses.push_back({expand("$NAME_" + name), value, std::move(message)});
  };
  add("SUCCESS", RtSuccess, "success");
  add("ERROR_NULL_ARGUMENT", RtErrorNullArgument, "the module or the arguments are null");
  add("ERROR_SIZE", RtErrorSize,
      "a size is outside its range, or not the multiple that it must be");
  add("ERROR_TOO_LARGE", RtErrorTooLarge, "the sizes are too large");
  add("ERROR_NULL_TENSOR", RtErrorNullTensor, "a tensor that has elements is null");
  add("ERROR_MISALIGNED", RtErrorMisaligned, "a pointer is not aligned to its elements");
  add("ERROR_WORKSPACE", RtErrorWorkspace, "the workspace is null, or not aligned to 256 bytes");
  add("ERROR_DEVICE", RtErrorDevice, "the kernels were not compiled for a GPU like this one");
  add("ERROR_OUT_OF_MEMORY", RtErrorOutOfMemory, "the host is out of memory");
  int count = 0;
  for (EntryAbi &entry : entries) {
    entry.firstRequirement = RtErrorFirstRequirement + count;
    for (const Requirement &requirement : entry.interface->requirements) {
      add(fmt::format("ERROR_REQUIREMENT_{}", count + 1), RtErrorFirstRequirement + count,
          requirement.message);
      ++count;
    }
  }
  add("ERROR_LIBRARY", RtErrorLibrary, "a call of cuBLASLt failed");
  if (module.weights) {
    add("ERROR_FILE", RtErrorFile, "a file of weights cannot be read");
    add("ERROR_WEIGHTS", RtErrorWeights, "the weights are not loaded, or do not suit the graph");
  }
  add("ERROR_NAME", RtErrorName, "no tensor has this name");
  if (module.callsExterns()) {
    add("ERROR_NULL_EXTERN", RtErrorNullExtern, "an extern function is null");
    add("ERROR_EXTERN", RtErrorExtern, "an extern function failed");
  }
  if (module.callsNccl()) {
    add("ERROR_COMMUNICATOR", RtErrorCommunicator,
        "a communicator is null, or has another number of ranks than the graph");
    add("ERROR_NCCL", RtErrorNccl, "a call of NCCL failed");
  }
  add("ERROR_DRIVER", RtErrorDriver, "a driver call failed: the status is this plus its CUresult");
}

std::string Abi::expand(std::string_view code, const EntryAbi *entry) const {
  std::string capitals = prefix;
  for (char &c : capitals)
    c = isLower(c) ? static_cast<char>(c - 'a' + 'A') : c;
  constexpr size_t markerLength = 5;
  std::string expanded;
  for (size_t at = 0; (at = code.find('$')) != std::string_view::npos;) {
    const std::string_view marker = code.substr(at, markerLength);
    expanded += code.substr(0, at);
    expanded += marker == "$name" ? prefix : marker == "$NAME" ? capitals : entry->prefix;
    code.remove_prefix(at + markerLength);
  }
  return expanded += code;
}

} // namespace fusec::host
