// The meaning of small graphs: views, writes in place, promotion, scalars and autocast.
#include "Catch.h"
#include "fusec/Frontend/Frontend.h"
#include "fusec/Run/Reference.h"
#include "fusec/Support/Files.h"
#include "fusec/Support/Safetensors.h"
#include "fusec/Transforms/Decompose.h"
#include "fusec/Transforms/Passes.h"

using namespace fusec;

namespace {

/// M is 2, N is 3, other integers are 1, other host scalars 0.1, and a tensor holds 0, 1, 2, ...
RunArguments argumentsFor(const Interface &interface) {
  RunArguments arguments;
  for (const Symbol &symbol : interface.symbols)
    arguments.symbols[symbol.name] = symbol.name == "M" ? 2 : symbol.name == "N" ? 3 : 1;
  for (const Parameter &input : interface.inputs)
    if (input.isHostScalar && input.type == DType::I64)
      arguments.symbols[input.name] = 1;
  for (const Parameter &input : interface.inputs) {
    std::vector<int64_t> shape;
    for (const Expr &size : input.shape)
      shape.push_back(evaluate(size, arguments.symbols));
    Tensor tensor = Tensor::zeros(input.type, shape);
    double first = !input.isHostScalar ? 0 : input.type == DType::I64 ? 1 : 0.1;
    for (int64_t i = 0; i < tensor.count(); ++i)
      tensor.set(i, Literal::ofFloat(realType(input.type), first + double(i)));
    arguments.inputs.push_back(tensor);
  }
  return arguments;
}

std::string show(const std::string &name, const Tensor &tensor) {
  std::string text = fmt::format("{}: {}{}", name, toString(tensor.type),
                                 toString(Shape(tensor.shape.begin(), tensor.shape.end())));
  for (int64_t i = 0; i < tensor.count(); ++i)
    text += " " + toString(tensor.get(i));
  return text;
}

/// The outputs and then the updated inputs, or the first requirement that fails.
std::string run(const Graph &graph) {
  verify(graph);
  RunArguments arguments = argumentsFor(graph.interface);
  for (const Requirement &requirement : graph.interface.requirements)
    if (evaluate(requirement.condition, arguments.symbols) == 0)
      return requirement.message;
  Outcome outcome = interpret(graph, arguments);
  std::string text;
  for (size_t i = 0; i < outcome.outputs.size(); ++i)
    text += show(graph.interface.outputs[i].name, outcome.outputs[i]) + "; ";
  for (const auto &[input, tensor] : outcome.updatedInputs)
    text += show(graph.interface.inputs[input].name, tensor) + "; ";
  return text.substr(0, text.size() - 2);
}

/// Semicolons stand for line ends.
OpGraph parse(std::string source) {
  for (size_t at = 0; (at = source.find("; ", at)) != std::string::npos;)
    source.replace(at, 2, "\n");
  return readText(source);
}

struct Case {
  const char *source;
  const char *expected;
};

/// Each case also runs simplified, and from the dumps of both forms.
void checkAll(std::initializer_list<Case> cases, const Options &options = {}) {
  for (const Case &test : cases) {
    INFO(test.source);
    Graph graph = decompose(parse(test.source), options)[0];
    for (bool isSimplified : {false, true}) {
      if (isSimplified)
        simplify(graph);
      std::string dump = toText(toOpGraph(graph));
      INFO(dump);
      CHECK(run(graph) == test.expected);
      CHECK(run(decompose(readText(dump))[0]) == test.expected);
    }
  }
}

/// `line:column: message`
std::string errorOf(const std::string &source, const SymbolValues &defines = {}) {
  try {
    decompose(parse(source), {}, defines);
  } catch (const Error &error) {
    return fmt::format("{}:{}: {}", error.loc.line, error.loc.column, error.what());
  }
  return "no error";
}

template <typename P>
std::vector<Node> nodesOf(const std::string &source, const Options &options = {}) {
  Graph graph = decompose(parse(source), options)[0];
  std::erase_if(graph.nodes, [](const Node &node) { return !node.as<P>(); });
  return graph.nodes;
}

} // namespace

TEST_CASE("views show the right elements") {
  checkAll({
      {"input x: i32[M, N]; y = reshape(t(x), [-1]); output y", "y: i32[6] 0 3 1 4 2 5"},
      {"input x: i32[M, N]; y = x[:, 1:]; z = x[-1, ::2]; e = x[5:]; output y, z, e",
       "y: i32[2, 2] 1 2 4 5; z: i32[2] 3 5; e: i32[0, 3]"},
      {"input x: i32[2, 1, 2]; a = reshape(expand(x, [2, 3, 2]), [2, 2, 3]); "
       "y = reshape(transpose(a, 0, 1), [4, 3]); output y",
       "y: i32[4, 3] 0 1 0 2 3 2 1 0 1 3 2 3"},
      {"input x: i32[M, M]; y = flip(repeat_interleave(flatten(x), 2), [0]); output y",
       "y: i32[8] 3 3 2 2 1 1 0 0"},
      {"input x: i32[N]; a, b = chunk(x, 2); y = cat([b, a, b]); output y", "y: i32[4] 2 0 1 2"},
      {"input x: i32[2 * N]; a, b = split(x, N); y = stack([a, b], 1); output y",
       "y: i32[3, 2] 0 3 1 4 2 5"},
      {"input x: i32[N]; y = roll(x, -4); z = repeat(x, [1, 2]); output y, z",
       "y: i32[3] 1 2 0; z: i32[1, 6] 0 1 2 0 1 2"},
      {"input x: i32[M, N]; y = diagonal(x, 1); z = unfold(x[1], 0, 2, 1); output y, z",
       "y: i32[2] 1 5; z: i32[2, 2] 3 4 4 5"},
      {"input x: i32[M, N]; input i: i64; y = select(x, 1, i - 3); z = x[i:]; output y, z",
       "y: i32[2] 1 4; z: i32[1, 3] 3 4 5"},
      {"input x: i32[N]; input s: i64[]; y = narrow(x, 0, s - 2, 2); z = repeat_interleave(x, "
       "constant([2, 0, 1]), output_size=3); output y, z",
       "y: i32[2] 1 2; z: i32[3] 0 0 2"},
      {"y = pad(exp(zeros([2])), [1, 1]); output y", "y: f32[4] 0 1 1 0"},
      {"input x: i32[1, N]; a = pad(x, [2, 1], reflect); b = pad(x, [2, -1], replicate); "
       "c = pad(x, [1, 2], circular); output a, b, c",
       "a: i32[1, 6] 2 1 0 1 2 1; b: i32[1, 4] 0 0 0 1; c: i32[1, 6] 2 0 1 2 0 1"},
      {"x = constant([513, -1], i16); y = view(x, u8); z = view(y, i32); output y, z",
       "y: u8[4] 1 2 255 255; z: i32[1] -65023"},
      {"input z: c64[2]; a = view_as_real(conj(z)); b = imag(z); c = view(z, f32); output a, b, c",
       "a: f32[2, 2] 0 -1 2 -3; b: f32[2] 1 3; c: f32[4] 0 1 2 3"},
  });
}

TEST_CASE("as_strided and sym_stride see eager's strides") {
  checkAll({
      {"input x: i32[M, N]; y = as_strided(t(x) + 1, [2, 2], [1, 2]); output y",
       "y: i32[2, 2] 1 3 2 4"},
      {"input x: i32[M, N]; y = as_strided(x[1], [2], [2], 1); output y", "y: i32[2] 1 3"},
      {"input x: i32[2, 3] with strides=[1, 2]; y = as_strided(x, [6], [1]); output y",
       "y: i32[6] 0 3 1 4 2 5"},
      {"input x: i32[M, N]; a, b = sym_stride(clone(t(x))); c = sym_stride(contiguous(t(x)), 0); "
       "output a, b, c",
       "a: i64[] 1; b: i64[] 3; c: i64[] 2"},
  });
}

TEST_CASE("writes in place reach every alias, and nothing else") {
  checkAll({
      {"input x: i32[M, N]; row = x[1]; old = clone(row); x[:, 1:] += 10; output row, old",
       "row: i32[3] 3 14 15; old: i32[3] 3 4 5; x: i32[2, 3] 0 11 12 3 14 15"},
      {"input x: i32[2, 2]; copy_(x, t(x))", "x: i32[2, 2] 0 2 1 3"},
      {"input x: i32[M, N]; mul_(view(x, [-1])[::4], -1); add_(t(x), arange(M))",
       "x: i32[2, 3] 0 1 2 4 -3 6"},
      {"input x: i32[2, 3]; y = reshape(t(x), [6]); y += 1; z = contiguous(x); z -= 1; output y",
       "y: i32[6] 1 4 2 5 3 6; x: i32[2, 3] -1 0 1 2 3 4"},
      {"input x: f32[2]; a = to(x, f32); b = to(x, f64); a += 1; output b, x",
       "b: f64[2] 0 1; x_out: f32[2] 1 2; x: f32[2] 1 2"},
      {"input a: i32[2]; input b: i32[3]; s = clone(a); copy_(a, b[1:]); copy_(b[1:], s)",
       "a: i32[2] 1 2; b: i32[3] 0 0 1"},
      {"input s: f32[]; s += 2; y = ones([3]) * s; output y", "y: f32[3] 2 2 2; s: f32[] 2"},
      {"input z: c64[2]; fill_(imag(z)[1], 7); mul_(conj(z)[0], 1j)", "z: c64[2] 1 -0 2 7"},
      {"input x: i16[2]; fill_(view(x, u8)[1], 1)", "x: i16[2] 256 1"},
      {"input x: i32[M, N]; y = t_(x); zero_(x[0]); output y",
       "y: i32[3, 2] 0 0 1 4 2 5; x: i32[2, 3] 0 1 2 0 4 5"},
      {"input x: i32[2, 2]; fill_(diagonal(x), 9)", "x: i32[2, 2] 9 1 2 9"},
  });
}

TEST_CASE("a write costs only the part written, and always rounds") {
  std::vector<Node> scatters =
      nodesOf<prim::Scatter>("input x: f32[M, N, 8]; zero_(permute(x, [2, 0, 1])[2:][1, 0])");
  REQUIRE(scatters.size() == 1);
  CHECK(toString(scatters[0].as<prim::Scatter>()->target) == "[0, i0, 3]");
  CHECK(nodesOf<prim::Scatter>("input x: f32[M, N]; zero_(t(view(x, [N, M])))").empty());

  for (const char *write : {"x *= 3", "copy_(x, flip(x * 3, [0]))"}) {
    Graph graph = decompose(parse(std::string("input x: bf16[M]; ") + write))[0];
    const auto *last = graph[graph.updates.at(0).value].as<prim::Pointwise>();
    CHECK((last && last->op == ScalarOp::Convert));
  }
}

TEST_CASE("types promote as in PyTorch") {
  checkAll({
      {"input x: u8[2]; a = x + 255; b = x * 0.5; c = x + ones([1], dtype=i8); d = x / 2; "
       "output a, b, c, d",
       "a: u8[2] 255 0; b: f32[2] 0 0.5; c: i16[2] 1 2; d: f32[2] 0 0.5"},
      {"input x: f16[2]; input s: f64[]; a = x + s; b = x[1] + s; c = x + ones([1], dtype=bf16); "
       "d = x * 1j; output a, b, c, d",
       "a: f16[2] 0 1; b: f64[] 1; c: f32[2] 1 2; d: c64[2] 0 0 0 1"},
      {"input x: bool[2]; a = x + x; b = x + 1; c = where(x, 1, 2.5); output a, b, c",
       "a: bool[2] false true; b: i64[2] 1 2; c: f32[2] 2.5 1"},
      {"x = full([1], 0.1, dtype=bf16); a = x == 0.1; b = full([1], 0.5, dtype=f16) * 100000; "
       "output a, b",
       "a: bool[1] true; b: f16[1] 49984"},
      {"y = to(to(constant([2049.0, 70000.0]), f16), f32); output y", "y: f32[2] 2048 inf"},
  });
}

TEST_CASE("host scalars compute as Python numbers, and integer ones are sizes") {
  checkAll({
      {"input lr: f64; input x: f16[2]; k = 1 - lr * 2; y = x * k; output k, y",
       "k: f64[] 0.8; y: f16[2] 0 0.8"},
      {"input n: i64; input x: f32[M, N]; k = mul(sym_size(x, 1), add(n, 1)); "
       "y = arange(floor_divide(k, 2)); c = gt(k, 5); output k, y, c, n",
       "k: i64[] 6; y: i64[3] 0 1 2; c: bool[] true; n_out: i64[] 1"},
      {"input z: c128; input on: bool; y = where(on, z * 2, z); output y", "y: c128[] 0.2 2.2"},
      {"input i0: i64; input \"a b\": f32[-1]; input v1: f32[N]; y = cat([\"a b\", v1[i0:]]); "
       "output y, y",
       "y: f32[3] 0 1 2; y_2: f32[3] 0 1 2"},
  });
}

TEST_CASE("factories") {
  checkAll({
      {"a = arange(N, -2, -2); b = arange(0, 1, 0.25); c = linspace(0, 1, N); d = eye(M, N, "
       "dtype=u8); "
       "output a, b, c, d",
       "a: i64[3] 3 1 -1; b: f32[4] 0 0.25 0.5 0.75; c: f32[3] 0 0.5 1; d: u8[2, 3] 1 0 0 0 1 0"},
      {"a = arange(0, 5, 1.5, dtype=i64); b = arange(0, 5, 1.5, dtype=i32); c = arange(1.1, 1.1, "
       "-1); output a, b, c",
       "a: i64[5] 0 1 2 3 4; b: i32[4] 0 1 2 3; c: f32[0]"},
      {"a = constant([[1, 2.5], [inf, true]]); b = constant([1, 2j], c128, [2, 1]); output a, b",
       "a: f32[2, 2] 1 2.5 inf 1; b: c128[2, 1] 1 0 0 2"},
  });
}

TEST_CASE("a constant can come from a file beside the graph") {
  TempDirectory directory;
  std::string path = directory.file("w.safetensors");
  writeFiles({{path, toSafetensors({{"scale", Tensor::of(Literal::ofInt(DType::I16, 7))}})}});
  std::vector<std::string> read;
  OpGraph graph = parse("y = constant(\"w.safetensors\", scale); output y");
  CHECK(run(decompose(graph, {}, {}, directory.path(), &read)[0]) == "y: i16[] 7");
  CHECK(read == std::vector{path});
}

TEST_CASE("the launch refuses the sizes that PyTorch refuses") {
  checkAll({
      {"input x: f32[M]; input y: f32[N]; z = x + y; output z",
       "add: expected a shape that broadcasts with [M]; 'y' (other) is f32[N]"},
      {"input x: f32[N]; y = view(x, [2, -1]); output y",
       "view: the sizes [2, -1] do not fit f32[N]"},
      {"input x: f32[M]; y = x[2]; output y",
       "select: the index 2 is out of range for axis 0 of f32[M]"},
      {"input x: f32[N]; a, b = split(x, N // 2); output a",
       "split: expected 2 pieces, as there are results; 'x' (self) is f32[N]"},
      {"symbol n with min=2; input n: i64; y = zeros([n]); output y", "'n' must be at least 2"},
      {"input x: f32[M, N]; y = zeros([M - N]); output y", "zeros: M - N must not be negative"},
  });
}

TEST_CASE("-D fixes a symbol") {
  Graph graph = decompose(parse("input x: f32[M, 2 * N]; output x"), {}, {{"N", 4}})[0];
  CHECK(toString(graph.interface.inputs[0].shape) == "[M, 8]");
  CHECK(graph.interface.symbols.size() == 1);
  CHECK(errorOf("symbol M with multiple_of=8; input x: f32[M]", {{"M", 4}}) ==
        "1:8: -D sets 'M' to 4, but it must be at least 0 and a multiple of 8");
  CHECK(errorOf("input x: f32[rows]", {{"row", 4}}) ==
        "0:0: -D sets 'row', which is no symbol of the graph; did you mean 'rows'?");
}

TEST_CASE("autocast applies each op's policy") {
  Options options{.autocast = DType::BF16};
  checkAll(
      {{"input x: bf16[1]; input d: f64[1]; input f: f32[1, 1]; a = exp(x); b = exp(d); "
        "c = exp(x) with autocast=false; e = sum(x); g = sum(x, dtype=f16); h = prelu(f, f[0]); "
        "i = addcmul(x, x, f[0, 0]); j = addcmul(x, x, x); exp_(x); output a, b, c, e, g, h, i, j",
        "a: f32[1] 1; b: f64[1] 1; c: bf16[1] 1; e: f32[] 0; g: f16[] 0; h: bf16[1, 1] 0; "
        "i: f32[1] 0; j: bf16[1] 0; x: bf16[1] 1"}},
      options);
  // One cast, and the two functions.
  CHECK(nodesOf<prim::Pointwise>("input x: bf16[M]; a = exp(x); b = log(x)", options).size() == 3);
}

TEST_CASE("errors point at the operand and say what was expected") {
  const Case cases[] = {
      {"y = rsqr(x)", "3:5: unknown op 'rsqr'; did you mean 'rsqrt'?"},
      {"y = aten.add.Tensr(x, x)", "3:5: 'add' has no overload 'Tensr'; did you mean 'Tensor'?"},
      {"y = add(x, wieght)", "3:12: unknown name 'wieght'; did you mean 'weight'?"},
      {"y = add(x, z); z = neg(x)", "3:12: 'z' is used before it is defined"},
      {"y = sum(x, [0], keepdims=true)",
       "3:17: sum: unknown keyword 'keepdims'; did you mean 'keepdim'?"},
      {"y = unsqueeze(x)",
       "3:5: unsqueeze: the argument 'dim' is missing from unsqueeze(Tensor(a) self, int dim)"},
      {"y = t(x, 1)", "3:10: t: too many arguments for t(Tensor(a) self)"},
      {"y = unsqueeze(x, 0.5)", "3:18: unsqueeze: expected an integer for 'dim', not float"},
      {"y = unsqueeze(x, M)", "3:18: unsqueeze: 'dim' must be known at compile time"},
      {"y = _to_copy(x, dtype=f33)", "3:23: _to_copy: expected a dtype for 'dtype', not 'f33'"},
      {"y = transpose(x, 0, 2)",
       "3:21: transpose: expected an axis from -2 to 1 of f32[M, 4], not 2"},
      {"y = mul(x, weight)",
       "3:12: mul: expected a shape that broadcasts with [M, 4]; 'weight' (other) is i32[3]"},
      {"y = cat([x, weight])", "3:13: cat: expected a rank of 2; 'weight' (tensors) is i32[3]"},
      {"y = reshape(weight, [2, 2])", "3:21: reshape: the sizes [2, 2] do not fit i32[3]"},
      {"y = zeros([\"M / 2\"])", "3:12: in the size 'M / 2', expected '//' for division at '/ 2'"},
      {"y = zeros([4611686018427387904, 4]); output y", "4:8: a size overflows 64 bits"},
      {"a, b = split(x, 1, 1)", "3:1: split gives 4 results, not 2"},
      {"a, b = unbind(x)", "3:15: unbind: expected an axis whose size fixes the number of results "
                           "at compile time; 'x' (self) is f32[M, 4]"},
      {"M = neg(x)", "3:1: 'M' is already a symbol"},
      {"mul_(weight, 0.5)",
       "3:6: mul_: its result, f32[3], does not fit in place; 'weight' (self) is i32[3]"},
      {"e = expand(weight, [2, 3]); add_(e, 1)",
       "4:6: add_: expected a tensor to write to whose elements do not share memory; 'e' (self) is "
       "i32[2, 3]"},
      {"input r: f32[4] with strides=[0]; e = r[:1]; neg_(e)",
       "5:6: neg_: expected a part of a tensor whose elements do not share memory; 'e' (self) is "
       "f32[1]"},
      {"c = contiguous(t(x)); neg_(c)",
       "4:6: neg_: cannot write through a reshape or contiguous that is a view at some sizes and a "
       "copy at others; use view or clone; 'c' (self) is f32[4, M]"},
      {"c = reshape(t(x), [-1]); neg_(x); output c",
       "5:8: this value comes from a reshape or contiguous that is a view at some sizes and a copy "
       "at others, and its source was written since; use view or clone"},
      {"y = neg(x); output y as x", "4:13: an output cannot be called 'x': the name is taken"},
      {"y = fusec.add(x, weight)",
       "3:5: fusec.add: this breaks the rule that pointwise operands share a dtype"},
  };
  for (const Case &test : cases)
    CHECK(errorOf(std::string("input x: f32[M, 4]; input weight: i32[3]; ") + test.source) ==
          test.expected);
  CHECK(errorOf("y = ones(" + toString(Shape(65, 1)) + ")") ==
        "1:5: a tensor has at most 64 axes, not 65");
}

TEST_CASE("the dump of every kind of primitive reads back as itself") {
  Graph graph = decompose(parse(
      "symbol M with min=1, hint=64; input x: bf16[M, 8] with strides=[16, 1]; input lr: f64; "
      "v, i = max(softmax(x, -1), 1); r = rand([M]) * lr + constant([0.5]); x[:, :2] += 1; "
      "s = fusec.scan([i], sum, 0); o = fusec.argsort(s); a, b = fusec.reduce([i], topk, [0]); "
      "g = fusec.reindex(v, [M], [d0], indices=[o], extents=[M]); fusec.assert(i < 8, \"bad\"); "
      "output g, b; output r with strides=[2]"))[0];
  simplify(graph);
  std::string dump = toText(toOpGraph(graph));
  Graph again = decompose(readText(dump))[0];
  simplify(again);
  CHECK(toText(toOpGraph(again)) == dump);
  CHECK(run(again) == run(graph));
}

TEST_CASE("a launch refuses a stride of 0 in a tensor that is written") {
  auto resultOf = [](const char *source) { return run(decompose(parse(source))[0]); };
  CHECK(resultOf("input x: f32[M] with strides=[S]; x += 1") == "x: f32[2] 1 2");
  CHECK(resultOf("symbol S; input x: f32[M] with strides=[S - 1]; x += 1") ==
        "a stride of 0 makes elements of 'x' share memory");
  CHECK(resultOf("input x: f32[M] with strides=[S]; y = -x; output y with strides=[S - 1]") ==
        "a stride of 0 makes elements of 'y' share memory");
}
