// Reads the JSON form of a graph.
#include "Reading.h"
#include "fusec/Frontend/Frontend.h"
#include "fusec/Support/Suggest.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

namespace fusec {
namespace {

template <typename T> const T &expect(const Json &json, std::string_view what) {
  const T *value = json.as<T>();
  if (!value)
    fail(json.loc, "{} must be {}, not {}", what, describe(Json{T{}}), describe(json));
  return *value;
}

Word toWord(const Json &json, std::string_view what) {
  return {expect<std::string>(json, what), json.loc};
}

/// An object with a fixed set of keys, and `meta`. An optional key that is null counts as absent.
class Fields {
public:
  Fields(const Json &json, std::string_view what, std::vector<std::string_view> keys)
      : members(expect<Json::Object>(json, what)), loc(json.loc), what(what) {
    keys.emplace_back("meta");
    for (const auto &[key, value] : members) {
      if (std::ranges::find(keys, key.text) != keys.end())
        continue;
      std::string hint = didYouMean(key.text, keys);
      fail(key.loc, "unknown key '{}' in {}{}", key.text, what,
           hint.empty() ? fmt::format("; its keys are {}", fmt::join(keys, ", ")) : hint);
    }
  }

  const Json *optional(std::string_view key) const {
    const Json *json = find(key);
    return json && !json->isNull() ? json : nullptr;
  }

  const Json &required(std::string_view key) const {
    const Json *json = find(key);
    if (!json)
      fail(loc, "{} needs the key '{}'", what, key);
    return *json;
  }

  Word word(std::string_view key) const { return toWord(required(key), inQuotes(key)); }

  const Json::Array &list(std::string_view key) const {
    return expect<Json::Array>(required(key), inQuotes(key));
  }

  std::optional<int64_t> integer(std::string_view key) const {
    const Json *json = optional(key);
    return json ? std::optional(toInteger(toArgument(*json), inQuotes(key))) : std::nullopt;
  }

  std::optional<Argument::List> sizes(std::string_view key) const {
    const Json *json = optional(key);
    return json ? std::optional(toSizes(toArgument(*json), key)) : std::nullopt;
  }

  Meta meta() const {
    const Json *json = find("meta");
    return json ? compactJson(json->spelling) : Meta();
  }

private:
  static std::string inQuotes(std::string_view key) { return fmt::format("'{}'", key); }

  const Json *find(std::string_view key) const {
    for (const JsonMember &member : members)
      if (member.key.text == key)
        return &member.value;
    return nullptr;
  }

  const Json::Object &members;
  SourceLoc loc;
  std::string_view what;
};

double toComplexPart(const Json &json) {
  using Limits = std::numeric_limits<double>;
  if (const auto *integer = json.as<int64_t>())
    return static_cast<double>(*integer);
  if (const auto *word = json.as<std::string>()) {
    if (*word == "nan")
      return Limits::quiet_NaN();
    if (*word == "inf" || *word == "-inf")
      return *word == "inf" ? Limits::infinity() : -Limits::infinity();
  }
  return expect<double>(json, "a part of a complex number");
}

SymbolDecl toSymbol(const JsonMember &member) {
  Fields fields(member.value, "a symbol", {"min", "max", "multiple_of", "hint"});
  return {member.key,
          fields.integer("min"),
          fields.integer("max"),
          fields.integer("multiple_of"),
          fields.integer("hint"),
          fields.meta()};
}

InputRole toRole(const Word &name) {
  const auto *found = std::ranges::find(inputRoleNames, name.text);
  if (found == std::end(inputRoleNames))
    fail(name.loc, "'role' must be one of {}, not '{}'", fmt::join(inputRoleNames, ", "),
         name.text);
  return InputRole(found - inputRoleNames);
}

InputDecl toInput(const Json &json) {
  Fields fields(json, "an input", {"name", "dtype", "shape", "strides", "role", "aliases"});
  InputDecl input{fields.word("name"), fields.word("dtype"), fields.sizes("shape"),
                  fields.sizes("strides"), fields.meta()};
  if (fields.optional("role"))
    input.role = toRole(fields.word("role"));
  if (const Json *aliases = fields.optional("aliases"))
    input.aliases = toAliases(toArgument(*aliases));
  return input;
}

void readResults(const Json &out, OpNode &node) {
  const auto *names = out.as<Json::Array>();
  if (!names) {
    node.results.emplace_back(toWord(out, "'out', unless it is a list,"));
    return;
  }
  node.unpacks = true;
  for (const Json &name : *names)
    node.results.push_back(name.isNull() ? std::nullopt
                                         : std::optional(toWord(name, "a result's name")));
}

OpNode toNode(const Json &json) {
  Fields fields(json, "a node", {"out", "op", "args", "kwargs", "autocast"});
  OpNode node{.op = fields.word("op"), .meta = fields.meta()};
  if (const Json *out = fields.optional("out"))
    readResults(*out, node);
  if (fields.optional("args"))
    for (const Json &argument : fields.list("args"))
      node.args.push_back(toArgument(argument));
  if (const Json *kwargs = fields.optional("kwargs"))
    for (const auto &[key, value] : expect<Json::Object>(*kwargs, "'kwargs'"))
      node.kwargs.push_back({key, toArgument(value)});
  if (const Json *autocast = fields.optional("autocast"))
    node.autocast = expect<bool>(*autocast, "'autocast'");
  return node;
}

OutputDecl toOutput(const Json &json) {
  if (!json.as<Json::Object>())
    return {.value = toWord(json, "an output, unless it is an object,")};
  Fields fields(json, "an output", {"value", "name", "strides"});
  OutputDecl output{
      .value = fields.word("value"), .strides = fields.sizes("strides"), .meta = fields.meta()};
  if (fields.optional("name"))
    output.name = fields.word("name");
  return output;
}

SubgraphDecl toSubgraph(const JsonMember &member) {
  Fields fields(member.value, "a subgraph", {"inputs", "nodes", "outputs"});
  SubgraphDecl subgraph{.name = member.key, .meta = fields.meta()};
  for (const Json &input : fields.list("inputs"))
    subgraph.inputs.push_back(toWord(input, "a subgraph's input"));
  for (const Json &node : fields.list("nodes"))
    subgraph.nodes.push_back(toNode(node));
  for (const Json &output : fields.list("outputs"))
    subgraph.outputs.push_back(toWord(output, "a subgraph's output"));
  return subgraph;
}

/// What a graph and an entry both have. A graph with entries needs none of the lists.
OpGraph toBody(const Fields &fields) {
  const auto items = [&](std::string_view key) -> std::span<const Json> {
    if (fields.optional("entries") && !fields.optional(key))
      return {};
    return fields.list(key);
  };
  OpGraph graph{.meta = fields.meta()};
  if (const Json *symbols = fields.optional("symbols"))
    for (const JsonMember &member : expect<Json::Object>(*symbols, "'symbols'"))
      graph.symbols.push_back(toSymbol(member));
  for (const Json &input : items("inputs"))
    graph.inputs.push_back(toInput(input));
  for (const Json &node : items("nodes"))
    appendNode(graph, toNode(node));
  for (const Json &output : items("outputs"))
    graph.outputs.push_back(toOutput(output));
  return graph;
}

/// Comes before the check of the keys, since another version has other keys.
void checkVersion(const Json &root) {
  for (const auto &[key, value] : expect<Json::Object>(root, "a graph"))
    if (key.text == "version" && !value.isNull() && toInteger(toArgument(value), "'version'") != 1)
      fail(value.loc, "this fusec reads graphs of version 1, not {}", value.spelling);
}

} // namespace

Argument toArgument(const Json &json) {
  Argument argument{.loc = json.loc};
  if (const auto *flag = json.as<bool>()) {
    argument.value = *flag;
  } else if (const auto *integer = json.as<int64_t>()) {
    argument.value = *integer;
  } else if (const auto *real = json.as<double>()) {
    if (json.spelling.find_first_of(".eE") == std::string_view::npos)
      fail(json.loc, "this integer does not fit in 64 bits");
    argument.value = *real;
  } else if (const auto *text = json.as<std::string>()) {
    argument.value = *text;
  } else if (const auto *array = json.as<Json::Array>()) {
    auto &items = argument.value.emplace<Argument::List>();
    items.reserve(array->size());
    for (const Json &item : *array)
      items.push_back(toArgument(item));
  } else if (!json.isNull()) {
    Fields parts(json, "a complex number", {"re", "im"});
    argument.value = std::complex<double>{toComplexPart(parts.required("re")),
                                          toComplexPart(parts.required("im"))};
  }
  return argument;
}

OpGraph readJson(std::string_view source) {
  Json root = parseJson(graphText(source));
  checkVersion(root);
  Fields fields(
      root, "a graph",
      {"version", "name", "symbols", "subgraphs", "inputs", "nodes", "outputs", "entries"});
  OpGraph graph = toBody(fields);
  if (fields.optional("name"))
    graph.name = fields.word("name").text;
  if (const Json *subgraphs = fields.optional("subgraphs"))
    for (const JsonMember &member : expect<Json::Object>(*subgraphs, "'subgraphs'"))
      graph.subgraphs.push_back(toSubgraph(member));
  if (const Json *entries = fields.optional("entries"))
    for (const auto &[name, entry] : expect<Json::Object>(*entries, "'entries'"))
      appendEntry(graph, name,
                  toBody(Fields(entry, "an entry", {"symbols", "inputs", "nodes", "outputs"})));
  return graph;
}

} // namespace fusec
