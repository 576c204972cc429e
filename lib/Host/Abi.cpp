// Maps a graph's names to identifiers that are safe in both C and C++.
#include "Abi.h"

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

} // namespace

Abi::Abi(const Interface &interface)
    : interface(interface),
      prefix(interface.name.empty() ? "graph" : toIdentifier(interface.name)) {
  addFields();
  nameFields();
  addStatuses();
}

void Abi::addFields() {
  for (const Parameter &input : interface.inputs) {
    if (input.isHostScalar && isInteger(input.type))
      symbolFields[input.name] = fields.size();
    fields.push_back(toField(input, input.isUpdated));
  }
  for (const Parameter &output : interface.outputs) {
    fields.push_back(toField(output, true));
    fields.back().description.insert(0, "output ");
  }
  for (const Symbol &symbol : interface.symbols) {
    symbolFields[symbol.name] = fields.size();
    fields.push_back(toField(symbol));
  }
  const auto addOwn = [&](const char *name, const char *type, const char *description) {
    fields.push_back({name, name, type, 1, description});
  };
  if (interface.usesRandom) {
    addOwn("seed", "uint64_t", "of the random ops");
    addOwn("offset", "uint64_t", "each gives an independent draw");
    addOwn("device_offset", "const uint64_t *", "optional: added to the offset on the device");
  }
  if (interface.usesStatus)
    addOwn("device_status", "int32_t *", "optional: set on the device if an index is out of range");
}

void Abi::nameFields() {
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

void Abi::addStatuses() {
  const auto add = [&](const std::string &name, std::string message) {
    statuses.push_back(
        {expand("$NAME_" + name), static_cast<int>(statuses.size()), std::move(message)});
  };
  add("SUCCESS", "success");
  add("ERROR_NULL_ARGUMENT", "the module or the arguments are null");
  add("ERROR_SIZE", "a size is outside its range, or not the multiple that it must be");
  add("ERROR_TOO_LARGE", "the sizes are too large");
  add("ERROR_NULL_TENSOR", "a tensor that has elements is null");
  add("ERROR_MISALIGNED", "a pointer is not aligned to its elements");
  add("ERROR_WORKSPACE", "the workspace is null, or not aligned to 256 bytes");
  add("ERROR_DEVICE", "the kernels were not compiled for a GPU like this one");
  add("ERROR_OUT_OF_MEMORY", "the host is out of memory");
  firstRequirement = statuses.size();
  for (size_t i = 0; i < interface.requirements.size(); ++i)
    add(fmt::format("ERROR_REQUIREMENT_{}", i + 1), interface.requirements[i].message);
  add("ERROR_LIBRARY", "a call of cuBLASLt failed");
  add("ERROR_DRIVER", "a driver call failed: the status is this plus its CUresult");
  statuses.back().value = 1'000'000'000;
}

std::string Abi::expand(std::string_view code) const {
  std::string capitals = prefix;
  for (char &c : capitals)
    c = isLower(c) ? static_cast<char>(c - 'a' + 'A') : c;
  constexpr std::string_view marker = "$name";
  std::string expanded;
  for (size_t at = 0; (at = code.find('$')) != std::string_view::npos;) {
    expanded += code.substr(0, at);
    expanded += code.substr(at).starts_with(marker) ? prefix : capitals;
    code.remove_prefix(at + marker.size());
  }
  return expanded += code;
}

} // namespace fusec::host
