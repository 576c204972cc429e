// The readers and writers of both forms.
#include "fusec/Frontend/Frontend.h"
#include "Catch.h"
#include "fusec/Support/Files.h"

#include <filesystem>

using namespace fusec;

namespace {

struct Case {
  std::string source;
  std::string expected;
};

/// `line:column: message`
std::string errorOf(OpGraph (*read)(std::string_view), const std::string &source) {
  try {
    read(source);
  } catch (const Error &error) {
    return fmt::format("{}:{}: {}", error.loc.line, error.loc.column, error.what());
  }
  return "no error";
}

/// The nodes that the statements become, as flat calls between semicolons.
std::string flattened(const std::string &statements) {
  OpGraph graph = readText("input x: f32[M]\ninput n: i64\ninput s: f64\n" + statements);
  graph.inputs.clear();
  std::string text = toText(graph).substr(std::string_view("graph\n\n").size());
  text.pop_back();
  for (size_t at = 0; (at = text.find('\n')) != std::string::npos;)
    text.replace(at, 1, "; ");
  return text;
}

std::string repeated(const std::string &text, size_t count) {
  std::string result;
  while (count-- > 0)
    result += text;
  return result;
}

std::string withNode(const std::string &node) {
  return "{\"inputs\": [], \"outputs\": [], \"nodes\": [\n" + node + "]}";
}

std::string withInput(const std::string &input) {
  return "{\"nodes\": [], \"outputs\": [], \"inputs\": [\n" + input + "]}";
}

} // namespace

TEST_CASE("every sample survives both forms") {
  int jsonSamples = 0;
  for (const auto &entry :
       std::filesystem::recursive_directory_iterator(FUSEC_SOURCE_DIR "/samples")) {
    std::string extension = entry.path().extension();
    if (extension != ".json" && extension != ".fuse")
      continue;
    INFO(entry.path());
    std::string source = readFile(entry.path());
    std::string json = toJson(readGraph(source));
    CHECK(toJson(readText(toText(readJson(json)))) == json);
    if (extension == ".json") {
      CHECK(json == source);
      ++jsonSamples;
    }
  }
  CHECK(jsonSamples >= 36);
}

TEST_CASE("odd names, literals and meta survive both forms") {
  std::string json = R"({
  "version": 1,
  "name": "with",
  "symbols": {"M": {"min": -1, "max": 9, "multiple_of": 2, "hint": 4, "meta": null}, "N": {}},
  "inputs": [
    {"name": "layers.0.weight", "dtype": "torch.half", "shape": ["M*2", -1], "strides": [0, 1]},
    {"name": "θ \"#\n", "dtype": "f32", "shape": [], "meta": {"a, b": [1e99, -1, "x:y"]}},
    {"name": "input", "dtype": "i64", "meta": -1.50}
  ],
  "nodes": [
    {"out": "_", "op": "min", "args": ["M", 4], "autocast": false, "meta": "note"},
    {"out": "output", "op": "a b", "args": [2, 2.0, -0.0, 1e+300, 5e-324, -9223372036854775808]},
    {"out": ["true"], "op": "f", "args": [null, true, "true", "none", "-inf", "nan", "", "2"]},
    {"out": [null, "graph"], "op": "f", "kwargs": {"as": [[], [[1]]], "k": "M + 1"}},
    {"out": [], "op": "f", "args": [{"re": -0.0, "im": -0.0}, {"re": 1.5, "im": 1e+30}]},
    {"op": "symbol", "args": [{"re": "nan", "im": "-inf"}]}
  ],
  "outputs": ["_", {"value": "input", "name": "as", "strides": ["N"], "meta": [true]}],
  "meta": {"big": 123456789012345678901234567890}
}
)";
  CHECK(toJson(readJson(json)) == json);
  CHECK(toJson(readText(toText(readJson(json)))) == json);
  CHECK(toJson(readText(toText({}))) == toJson(OpGraph{}));
}

TEST_CASE("files are read as people save them") {
  std::string expected = toJson(readText("input x: f32[4096]\noutput x\n"));
  for (const char *source :
       {"\xEF\xBB\xBFinput\tx : f32[4096.0] # é\r\n\r\noutput x",
        "\xEF\xBB\xBF{\r\n\t\"inputs\":[{\"name\":\"x\",\"dtype\":\"f32\",\"shape\":[4.096e3],"
        "\"strides\":null}],\"nodes\":[],\"outputs\":[\"x\"],\"version\":1.0}"})
    CHECK(toJson(readGraph(source)) == expected);
}

TEST_CASE("values know where they stand") {
  OpNode node = readJson(withNode(R"({"op": "a\"b", "args": [-1.5e3,[ "x"]]})")).nodes.at(0);
  CHECK(node.op.loc.line == 2);
  CHECK(node.op.loc.column == 8);
  CHECK(node.args.at(0).loc.column == 25);
  CHECK(std::get<Argument::List>(node.args.at(1).value).at(0).loc.column == 34);

  node = readText("\ny = f(a,\n  M * 2)").nodes.at(0);
  CHECK(node.op.loc.column == 5);
  CHECK(node.args.at(1).loc.line == 3);
  CHECK(node.args.at(1).loc.column == 3);
}

TEST_CASE("expressions become nodes and sizes") {
  const Case cases[] = {
      {"y = 1 - x", "y = sub(1, x)"},
      {"y = 2 / x", "y = div(2, x)"},
      {"y = x + x * 2", "y.1 = mul(x, 2); y = add(x, y.1)"},
      {"y = x - 1 - s", "y.1 = sub(x, 1); y = sub(y.1, s)"},
      {"y = (x + 1) *\n  2", "y.1 = add(x, 1); y = mul(y.1, 2)"},
      {"y = -x ** -2", "y.1 = pow(x, -2); y = neg(y.1)"},
      {"y = -2 ** x ** 3", "y.1 = pow(x, 3); y.2 = pow(2, y.1); y = neg(y.2)"},
      {"y = ~(x > 0) | x & 1",
       "y.1 = gt(x, 0); y.2 = bitwise_not(y.1); y.3 = bitwise_and(x, 1); y = bitwise_or(y.2, y.3)"},
      {"y = f(x) + g(x)", "y.1 = f(x); y.2 = g(x); y = add(y.1, y.2)"},
      {"y = f([M*2, (n+1)//2, -M, M-(n-1), max(M,1)])",
       R"z(y = f(["M * 2", "(n + 1) // 2", "-M", "M - (n - 1)", "max(M, 1)"]))z"},
      {"y = x * (M - 1)", R"z(y = mul(x, "(M - 1)"))z"},
      {"y = f(M / 2, s * 2, M * 2.0)",
       "y.1 = div(M, 2); y.2 = mul(s, 2); y.3 = mul(M, 2.0); y = f(y.1, y.2, y.3)"},
      {"y = f(max(x, 1))", "y.1 = max(x, 1); y = f(y.1)"},
      {"h = M // 2\ny = f(h * 2)", "h = floor_divide(M, 2); y.1 = mul(h, 2); y = f(y.1)"},
      {"y = f(-inf, .5, 1e-5, 1-2j, None, True, dtype=f32,)",
       R"(y = f("-inf", 0.5, 1e-05, 1.0-2j, none, true, dtype=f32))"},
      {"y = x[0, 1:, :, none]",
       "y.1 = select(x, 0, 0); y.2 = slice(y.1, 0, 1, none); y = unsqueeze(y.2, 2)"},
      {"y = x[..., ::2, -1, :]", "y.1 = select(x, -2, -1); y = slice(y.1, -2, none, none, 2)"},
      {"x[0] += x * s", "t.1 = select(x, 0, 0); t.2 = mul(x, s); add_(t.1, t.2)"},
      {"y = x", "y = alias(x)"},
      {"a, = f(x)\n_, b = f(x)\n_ = f(x)", "[a] = f(x); _, b = f(x); f(x)"},
      {"y = f(g(x))\ny.1 = h(x)", "y.2 = g(x); y = f(y.2); y.1 = h(x)"},
      {"y = f(g(x)) with autocast=false",
       "y.1 = g(x) with autocast=false; y = f(y.1) with autocast=false"},
  };
  for (const Case &test : cases)
    CHECK(flattened(test.source) == test.expected);
}

TEST_CASE("bad JSON gets a located error") {
  const Case cases[] = {
      {"", "1:1: invalid JSON: unexpected end of input; expected '[', '{', or a literal"},
      {"[]", "1:1: a graph must be an object, not a list"},
      {"{\"a\": [1 22]}", "1:10: invalid JSON: unexpected number literal; expected ']'"},
      {"{\"a\": [1,\n]}", "2:1: JSON allows no comma after the last item"},
      {"{ // why\n}", "1:3: JSON has no comments; use \"meta\", or the text form"},
      {"{\"a\": NaN}", R"(1:7: JSON has no such number; write "nan", "inf" or "-inf")"},
      {"{\"a\": 1e999}", "1:7: invalid JSON: this number is too large"},
      {"{\"a\": \"b\xFF\"}", "1:9: invalid JSON: invalid string: ill-formed UTF-8 byte"},
      {std::string("{  }\0x", 6), "1:5: invalid JSON: unexpected zero byte"},
      {"\xFF\xFE{", "1:1: this file is UTF-16 or binary; save the graph as UTF-8"},
      {R"({"name": "a", "name": "b"})", "1:15: duplicate key 'name'"},
      {R"({"version": 2, "new": 1})", "1:13: this fusec reads graphs of version 1, not 2"},
      {R"({"inputs": [], "nodes": []})", "1:1: a graph needs the key 'outputs'"},
      {R"({"ouputs": []})", "1:2: unknown key 'ouputs' in a graph; did you mean 'outputs'?"},
      {withNode(R"({"op": 3})"), "2:8: 'op' must be a string, not an integer"},
      {withNode(R"({"op": "f", "args": [9223372036854775808]})"),
       "2:22: this integer does not fit in 64 bits"},
      {withNode(R"({"op": "f", "args": [{"re": 1}]})"),
       "2:22: a complex number needs the key 'im'"},
      {withInput(R"({"size": 1})"),
       "2:2: unknown key 'size' in an input; its keys are name, dtype, shape, strides, role, "
       "aliases, meta"},
      {withInput(R"({"name": "x", "dtype": "f32", "shape": [1.5]})"),
       "2:41: a size must be an integer"},
      {repeated("[", 100'000), "1:101: nested deeper than the limit of 100 levels"},
  };
  for (const Case &test : cases)
    CHECK(errorOf(readJson, test.source) == test.expected);
}

TEST_CASE("bad text gets a located error") {
  const Case cases[] = {
      {"# nothing\n", "1:1: this file holds no graph"},
      {"inptu x: f32", "1:1: unknown statement 'inptu'; did you mean 'input'?"},
      {"input x f32", "1:9: expected ':', not 'f32'"},
      {"input x: f32[M / 2]",
       "1:16: a declaration cannot call 'div'; sizes have + - * // %, min and max, over symbols"},
      {"symbol M\nsymbol M", "2:8: the symbol 'M' is already declared"},
      {"symbol M with hnt=1",
       "1:15: unknown attribute 'hnt'; this statement takes min, max, multiple_of, hint, meta"},
      {"symbol M with meta={\"a\" 1}",
       "1:25: invalid JSON: unexpected number literal; expected ':'"},
      {"y = f(x)\ngraph g", "2:1: 'graph' must be the first statement"},
      {"y = f(x", "1:6: this '(' is never closed"},
      {"y = f(x) g", "1:10: expected the end of the line, not 'g'"},
      {"y =\n", "1:4: expected an expression before the end of the line"},
      {"y = f(a=1, a=2)", "1:12: duplicate keyword 'a'"},
      {"y = f(a=1, 2)", "1:12: a positional argument cannot follow a keyword argument"},
      {"y = f(x, (1, 2))", "1:12: lists go in square brackets"},
      {"y = f('a')", "1:7: strings go in double quotes"},
      {"y = 0 < x < 1", "1:11: comparisons do not chain; write (a < b) & (b < c)"},
      {"y = 2x", "1:5: '2x' is not a number"},
      {"y = 9223372036854775808", "1:5: this number does not fit in 64 bits"},
      {"true = f(x)", "1:1: 'true' is a keyword; as a name, write \"true\""},
      {"y = " + repeated("-", 100'000) + "x", "1:105: nested deeper than the limit of 100 levels"},
      {repeated("f()\n", maxNodes + 1),
       "100001:1: the graph has more than the limit of 100000 nodes"},
  };
  for (const Case &test : cases)
    CHECK(errorOf(readText, test.source) == test.expected);
}
