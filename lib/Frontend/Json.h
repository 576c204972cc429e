// JSON values that know where they stand in their file.
#pragma once

#include "fusec/Graph/OpGraph.h"

namespace fusec {

struct JsonMember;

struct Json {
  using Array = std::vector<Json>;
  using Object = std::vector<JsonMember>;
  /// An integer beyond 64 bits is a double.
  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value;
  SourceLoc loc;
  std::string_view spelling;

  template <typename T> const T *as() const { return std::get_if<T>(&value); }
  bool isNull() const { return value.index() == 0; }
};

struct JsonMember {
  Word key;
  Json value;
};

/// Parses text that begins at `start` in its file. Keys are unique, and keep their order.
Json parseJson(std::string_view text, SourceLoc start = {1, 1});

/// "a string", "a list" and so on, for messages.
std::string_view describe(const Json &json);

/// A string as JSON spells it.
std::string quote(std::string_view text);

/// Valid JSON without its white space, or with one space after each comma and colon.
std::string compactJson(std::string_view json);
std::string spacedJson(std::string_view json);

/// The length of the string token that `text` starts with, or npos if the line or text ends first.
size_t quotedLength(std::string_view text);

} // namespace fusec
