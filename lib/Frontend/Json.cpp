// Builds located JSON values from the events of nlohmann's parser.
#include "Json.h"

#include "fusec/Frontend/Frontend.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

namespace fusec {
namespace {

constexpr std::string_view whiteSpace = " \t\r\n";
constexpr std::string_view separators = " \t\r\n,:";

/// The library reports no positions, so this follows it through the tokens that it has accepted.
class Cursor {
public:
  Cursor(std::string_view text, SourceLoc start) : text(text), here(start) {}

  SourceLoc loc() const { return here; }
  std::string_view rest() const { return text.substr(offset); }
  /// The last character before the cursor that is not white space.
  char previous() const {
    size_t found = text.substr(0, offset).find_last_not_of(whiteSpace);
    return found == std::string_view::npos ? '\0' : text[found];
  }

  void advanceTo(size_t end) {
    for (; offset < std::min(end, text.size()); ++offset)
      here = text[offset] == '\n' ? SourceLoc{here.line + 1, 1}
                                  : SourceLoc{here.line, here.column + 1};
  }

  void skipSeparators(size_t limit = std::string_view::npos) {
    advanceTo(std::min(text.find_first_not_of(separators, offset), limit));
  }

  std::string_view takeToken() {
    std::string_view token = rest();
    if (token.starts_with('"'))
      token = token.substr(0, quotedLength(token));
    else
      token = token.substr(0, std::max<size_t>(1, token.find_first_of(" \t\r\n,:[]{}")));
    advanceTo(offset + token.size());
    return token;
  }

private:
  std::string_view text;
  size_t offset = 0;
  SourceLoc here;
};

/// The cause in one of the library's messages, without its own position and quotation.
std::string_view causeOf(std::string_view message) {
  size_t dash = message.find(" - ");
  if (dash == std::string_view::npos)
    return "this number is too large";
  message.remove_prefix(dash + 3);
  return message.substr(0, message.find("; last read"));
}

/// Names the habits from other languages that JSON forbids.
std::string_view commonMistake(const Cursor &cursor) {
  std::string_view rest = cursor.rest();
  if (rest.starts_with("//") || rest.starts_with("/*") || rest.starts_with('#'))
    return "JSON has no comments; use \"meta\", or the text form";
  if (rest.starts_with('\''))
    return "JSON strings go in double quotes";
  if ((rest.starts_with(']') || rest.starts_with('}')) && cursor.previous() == ',')
    return "JSON allows no comma after the last item";
  if (rest.starts_with("NaN") || rest.starts_with("Infinity") || rest.starts_with("-Infinity"))
    return R"(JSON has no such number; write "nan", "inf" or "-inf")";
  if (rest.starts_with("True") || rest.starts_with("False") || rest.starts_with("None"))
    return "JSON spells these true, false and null";
  return {};
}

void checkUniqueKeys(const Json::Object &object) {
  std::set<std::string_view> seen;
  for (const JsonMember &member : object)
    if (!seen.insert(member.key.text).second)
      fail(member.key.loc, "duplicate key '{}'", member.key.text);
}

class TreeBuilder final : public nlohmann::json::json_sax_t {
public:
  TreeBuilder(std::string_view text, SourceLoc start) : cursor(text, start) {}

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add({value}); }
  bool number_integer(int64_t value) override { return add({value}); }
  bool number_unsigned(uint64_t value) override {
    return value <= INT64_MAX ? add({static_cast<int64_t>(value)})
                              : add({static_cast<double>(value)});
  }
  bool number_float(double value, const std::string &) override { return add({value}); }
  bool string(std::string &value) override { return add({std::move(value)}); }
  bool binary(binary_t &) override { bug("JSON text holds no binary values"); }
  bool start_object(size_t) override { return open({Json::Object{}}); }
  bool start_array(size_t) override { return open({Json::Array{}}); }
  bool end_array() override { return close(); }
  bool end_object() override {
    checkUniqueKeys(*opened.back().as<Json::Object>());
    return close();
  }

  bool key(std::string &name) override {
    cursor.skipSeparators();
    std::get<Json::Object>(opened.back().value).push_back({{std::move(name), cursor.loc()}, {}});
    cursor.takeToken();
    return true;
  }

  bool parse_error(size_t bytesRead, const std::string &,
                   const nlohmann::json::exception &error) override {
    std::string_view cause = causeOf(error.what());
    cursor.skipSeparators(bytesRead - 1);
    if (cause.starts_with("invalid string"))
      cursor.advanceTo(bytesRead - 1);
    else if (std::string_view mistake = commonMistake(cursor); !mistake.empty())
      fail(cursor.loc(), "{}", mistake);
    fail(cursor.loc(), "invalid JSON: {}", cause);
  }

  Json finish() {
    // The library takes a zero byte for the end of the text.
    cursor.skipSeparators();
    if (!cursor.rest().empty())
      fail(cursor.loc(), "invalid JSON: unexpected zero byte");
    return std::move(root);
  }

private:
  Json located(Json json) {
    cursor.skipSeparators();
    json.loc = cursor.loc();
    json.spelling = cursor.takeToken();
    return json;
  }

  bool attach(Json json) {
    if (opened.empty())
      root = std::move(json);
    else if (auto *array = std::get_if<Json::Array>(&opened.back().value))
      array->push_back(std::move(json));
    else
      std::get<Json::Object>(opened.back().value).back().value = std::move(json);
    return true;
  }

  bool add(Json json) { return attach(located(std::move(json))); }

  bool open(Json json) {
    opened.push_back(located(std::move(json)));
    if (opened.size() > maxNesting)
      fail(opened.back().loc, "nested deeper than the limit of {} levels", maxNesting);
    return true;
  }

  bool close() {
    Json json = std::move(opened.back());
    opened.pop_back();
    json.spelling = {json.spelling.begin(), located({}).spelling.end()};
    return attach(std::move(json));
  }

  Cursor cursor;
  std::vector<Json> opened;
  Json root;
};

std::string respaced(std::string_view json, std::string_view afterSeparator) {
  std::string result;
  while (!json.empty()) {
    char first = json.front();
    std::string_view token = json.substr(0, first == '"' ? quotedLength(json) : 1);
    if (whiteSpace.find(first) == std::string_view::npos)
      result += token;
    if (first == ',' || first == ':')
      result += afterSeparator;
    json.remove_prefix(token.size());
  }
  return result;
}

} // namespace

Json parseJson(std::string_view text, SourceLoc start) {
  TreeBuilder builder(text, start);
  nlohmann::json::sax_parse(text, &builder);
  return builder.finish();
}

std::string_view describe(const Json &json) {
  constexpr std::string_view kinds[] = {"null",     "a boolean", "an integer", "a number",
                                        "a string", "a list",    "an object"};
  return kinds[json.value.index()];
}

std::string quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string compactJson(std::string_view json) { return respaced(json, ""); }
std::string spacedJson(std::string_view json) { return respaced(json, " "); }

size_t quotedLength(std::string_view text) {
  for (size_t i = 1; i < text.size() && text[i] != '\n'; i += text[i] == '\\' ? 2 : 1)
    if (text[i] == '"')
      return i + 1;
  return std::string_view::npos;
}

} // namespace fusec
