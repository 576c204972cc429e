// Reads the signatures in op records.
#include "fusec/Ops/Signature.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace fusec {
namespace {

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// The items of the bracketed list with which `text` starts.
std::vector<std::string_view> splitList(std::string_view text) {
  std::vector<std::string_view> items;
  int depth = 0;
  for (size_t start = 1, i = 0; i < text.size(); ++i) {
    depth += (text[i] == '(' || text[i] == '[') - (text[i] == ')' || text[i] == ']');
    if (depth == 0 || (depth == 1 && text[i] == ',')) {
      if (i > start)
        items.push_back(trim(text.substr(start, i - start)));
      start = i + 1;
    }
    if (depth == 0)
      return items;
  }
  bug("unbalanced brackets in the signature {}", text);
}

template <typename T> std::optional<T> parseNumber(std::string_view text) {
  T number{};
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? number : std::optional<T>();
}

Arg parseDefault(std::string_view text) {
  if (text == "None")
    return {};
  if (text == "True" || text == "False")
    return text == "True";
  if (text == "Mean") // A loss's reduction.
    return 1;
  if (text.starts_with('[')) {
    Arg::List items;
    for (std::string_view item : splitList(text))
      items.push_back(parseDefault(item));
    return items;
  }
  if (std::optional<int64_t> integer = parseNumber<int64_t>(text))
    return *integer;
  if (std::optional<double> number = parseNumber<double>(text))
    return *number;
  bool isQuoted = text.starts_with('"') || text.starts_with('\'');
  return std::string(isQuoted ? text.substr(1, text.size() - 2) : text);
}

ParamKind parseKind(std::string_view type, std::string_view name) {
  if (name == "pin_memory" || name == "non_blocking" || name == "requires_grad")
    return ParamKind::Ignored;
  static constexpr std::array<std::pair<std::string_view, ParamKind>, 13> kinds{{
      {"Tensor", ParamKind::Tensor},
      {"Scalar", ParamKind::Scalar},
      {"int", ParamKind::Int},
      {"SymInt", ParamKind::Int},
      {"float", ParamKind::Float},
      {"bool", ParamKind::Bool},
      {"SymBool", ParamKind::Bool},
      {"ScalarType", ParamKind::Type},
      {"MemoryFormat", ParamKind::Format},
      {"str", ParamKind::String},
      {"Device", ParamKind::Ignored},
      {"Layout", ParamKind::Ignored},
      {"Generator", ParamKind::Ignored},
  }};
  for (auto [spelling, kind] : kinds)
    if (spelling == type)
      return kind;
  bug("unknown type {} in a signature", type);
}

/// `TYPE[(alias)][?][[N]][?] name[=default]`
Param parseParam(std::string_view text) {
  Param param;
  if (size_t equals = text.find('='); equals != std::string_view::npos) {
    param.defaultValue = parseDefault(text.substr(equals + 1));
    text = text.substr(0, equals);
  }
  size_t space = text.rfind(' ');
  std::string_view type = text.substr(0, space);
  param.name = text.substr(space + 1);
  param.kind = parseKind(type.substr(0, type.find_first_of("(?[")), param.name);
  param.isWritten = type.find('!') != std::string_view::npos;
  param.isAliased = !param.isWritten && type.find('(') != std::string_view::npos;
  param.isOptional = type.ends_with('?');
  if (size_t open = type.find('['); open != std::string_view::npos) {
    param.isList = true;
    param.isNested = type.ends_with("[...]");
    param.hasOptionalItems = type[open - 1] == '?';
    param.repeat = parseNumber<int>(type.substr(open + 1, type.find(']') - open - 1)).value_or(0);
  }
  return param;
}

} // namespace

std::string Signature::opName() const { return space == "aten" ? name : space + "." + name; }

Signature parseSignature(std::string_view text) {
  Signature signature{.space = "aten"};
  std::string_view head = text.substr(0, text.find('('));
  signature.tail = text.substr(head.size());
  for (std::string_view space : opNamespaces) {
    if (head.starts_with(space) && head.substr(space.size()).starts_with('.')) {
      signature.space = space;
      head.remove_prefix(space.size() + 1);
    }
  }
  signature.name = head.substr(0, head.find('.'));
  signature.overload = head.substr(std::min(signature.name.size() + 1, head.size()));

  bool isKeywordOnly = false;
  for (std::string_view item : splitList(signature.tail)) {
    if (item == "*") {
      isKeywordOnly = true;
      continue;
    }
    signature.params.push_back(parseParam(item));
    signature.params.back().isKeywordOnly = isKeywordOnly;
  }
  return signature;
}

std::string toString(const Signature &signature) {
  return signature.opName() + (signature.overload.empty() ? "" : ".") + signature.overload +
         signature.tail;
}

} // namespace fusec
