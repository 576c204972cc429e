// The reference interpreter, the choice of inputs, and the checker.
#include "fusec/Run/Check.h"
#include "Catch.h"
#include "fusec/Driver/Compile.h"
#include "fusec/Graph/Builder.h"
#include "fusec/Run/Run.h"

#include <cmath>

using namespace fusec;
using enum DType;

namespace {

using Numbers = std::vector<double>;

Tensor tensorOf(DType type, std::vector<int64_t> shape, const Numbers &numbers = {}) {
  Tensor tensor = Tensor::zeros(type, std::move(shape));
  for (int64_t i = 0; i < std::ssize(numbers); ++i)
    tensor.set(i, Literal::ofFloat(realType(type), numbers[i]));
  return tensor;
}

Numbers numbersOf(const Tensor &tensor) {
  Numbers numbers(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i)
    numbers[i] = tensor.get(i).toFloat();
  return numbers;
}

RunReport runReference(const std::string &text, InputOptions inputs) {
  return runGraph({"g.fuse", text}, {.device = Device::Reference, .inputs = std::move(inputs)});
}

std::string errorOf(const std::string &text, InputOptions inputs) {
  try {
    runReference(text, std::move(inputs));
  } catch (const Error &error) {
    return error.what();
  }
  return "no error";
}

struct Subject {
  explicit Subject(const std::string &text, const InputOptions &inputs = {})
      : compilation(compile({"g.fuse", text}, {}, Stage::Decomposed)),
        arguments(makeArguments(compilation.decomposed[0].interface, compilation.opGraph, inputs)) {
  }

  Outcome run(Arithmetic::Kind kind = Arithmetic::Kind::Eager) const {
    return interpret(compilation.decomposed[0], arguments, {kind});
  }
  bool accepts(const Outcome &outcome) const {
    return Checker(compilation.decomposed[0], arguments).findMistakes(outcome).empty();
  }

  Compilation compilation;
  RunArguments arguments;
};

} // namespace

TEST_CASE("Philox gives its published answer for a zero key and counter") {
  Builder builder;
  const Value zero = builder.constant(Literal::ofInt(I64, 0));
  builder.addOutput({"words", I32, {4}, {1}}, builder.random({4}, 0, zero, zero));
  const Tensor words = interpret(std::move(builder).finish(), {}).outputs[0];
  const uint64_t expected[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
  for (int i = 0; i < 4; ++i)
    CHECK(words.get(i).bits == expected[i]);
}

TEST_CASE("the interpreter scans and sorts") {
  Builder builder;
  const Value x = builder.index({7}, mod(axisIndices({7})[0] * 2, 3), I64);
  builder.addOutput({"sums", I64, {7}, {1}}, builder.scan({Combiner::Sum, 0}, {x})[0]);
  builder.addOutput({"order", I64, {7}, {1}}, builder.argSort(x));
  const Outcome outcome = interpret(std::move(builder).finish(), {});
  CHECK(numbersOf(outcome.outputs[0]) == Numbers{0, 2, 3, 3, 5, 6, 6});
  CHECK(numbersOf(outcome.outputs[1]) == Numbers{0, 3, 6, 2, 5, 1, 4});
}

TEST_CASE("the interpreter reduces and maps indices") {
  const auto [formula, expected] = GENERATE(table<std::string, Numbers>({
      {"sum(x, [0])", {5, 3, 8}},
      {"sum(x[:, :0], [1])", {0, 0}},
      {"argmax(x, 1)", {0, 2}},
      {"flip(permute(x, [1, 0]), [0])", {3, 5, 1, 2, 3, 2}},
      {"constant_pad_nd(x[0], [1, 1], 7)", {7, 3, 1, 3, 7}},
  }));
  const NamedTensors inputs{{"x", tensorOf(F32, {2, 3}, {3, 1, 3, 2, 2, 5})}};
  INFO(formula);
  const std::string text = "input x: f32[M, N]\ny = " + formula + "\noutput y";
  CHECK(numbersOf(runReference(text, {inputs}).outputs.at("y")) == expected);
}

TEST_CASE("the wide run skips the rounding of results, but not of casts") {
  const Subject subject("input x: bf16[1]\na = x + 1\nb = _to_copy(a, dtype=f32)\n"
                        "c = _to_copy(b, dtype=bf16)\noutput b, c",
                        {NamedTensors{{"x", tensorOf(BF16, {1}, {256})}}});
  CHECK(numbersOf(subject.run().outputs[0]) == Numbers{256});
  const Outcome wide = subject.run(Arithmetic::Kind::Wide);
  CHECK(numbersOf(wide.outputs[0]) == Numbers{257});
  CHECK(numbersOf(wide.outputs[1]) == Numbers{256});
}

TEST_CASE("sizes come from shapes, then flags, then hints") {
  const Subject subject("symbol K with hint=5\nsymbol L with hint=6\n"
                        "input x: f32[2 * M + 1, M * N] with strides=[pitch, 1]\n"
                        "y = zeros([K, L])\noutput y",
                        {NamedTensors{{"x", tensorOf(F32, {7, 12})}}, {{"L", 2}}});
  CHECK(subject.arguments.symbols ==
        SymbolValues{{"K", 5}, {"L", 2}, {"M", 3}, {"N", 4}, {"pitch", 12}});
}

TEST_CASE("random inputs keep to their ranges and strides") {
  const Subject subject(
      "input x: i64[2, 500] with strides=[0, 1], meta={\"range\": [-1, \"N + 1\"]}\n"
      "y = zeros([N])\noutput y",
      {.sizes = {{"N", 2}}});
  const Numbers x = numbersOf(subject.arguments.inputs[0]);
  CHECK(std::ranges::min(x) == -1);
  CHECK(std::ranges::max(x) == 2);
  CHECK(std::equal(x.begin(), x.begin() + 500, x.begin() + 500));
}

TEST_CASE("inputs that do not fit are refused") {
  const std::string text = "symbol M with max=4\ninput x: f32[M, 2] with strides=[1, 0]\n"
                           "input n: i64\ny = x * n\noutput y";
  const auto with = [](Tensor x, const char *n = "1") {
    return InputOptions{NamedTensors{{"x", std::move(x)}}, {}, {{"n", n}}};
  };
  const std::pair<InputOptions, const char *> cases[] = {
      {with(tensorOf(F16, {1, 2})), "must be f32[1, 2], but the file has f16[1, 2]"},
      {with(tensorOf(F32, {1, 3})), "must be f32[1, 2], but the file has f32[1, 3]"},
      {with(tensorOf(F32, {5, 2})), "must be at most 4"},
      {with(tensorOf(F32, {1, 2}, {1, 2})), "differ in the file"},
      {with(tensorOf(F32, {1, 2}), "1.5"), "is one i64"},
      {with(tensorOf(F32, {1, 2}), "one"), "not a value for the scalar 'n'"},
      {{NamedTensors{}}, "has no tensor"},
      {{.sizes = {{"Q", 1}}}, "has no symbol 'Q'"},
  };
  for (const auto &[inputs, expected] : cases) {
    const std::string message = errorOf(text, inputs);
    INFO(message);
    CHECK(message.find(expected) != std::string::npos);
  }
}

TEST_CASE("the checker accepts rounding and nothing more") {
  const Subject subject("input x: f32[8, 300]\ny = softmax(x, 1)\ni = argmax(x, 1)\noutput y, i");
  const Outcome eager = subject.run();
  const auto changed = [&](int output, double (*change)(double)) {
    Outcome outcome = eager;
    Tensor &tensor = outcome.outputs[output];
    tensor.set(5, Literal::ofFloat(tensor.type, change(tensor.get(5).toFloat())));
    return outcome;
  };
  CHECK(subject.accepts(eager));
  CHECK(subject.accepts(changed(0, [](double y) { return y * (1 + 0x1p-23); })));
  CHECK(!subject.accepts(changed(0, [](double y) { return y + 1e-6; })));
  CHECK(!subject.accepts(changed(0, [](double) { return std::nan(""); })));
  CHECK(!subject.accepts(changed(0, [](double) { return HUGE_VAL; })));
  CHECK(!subject.accepts(changed(1, [](double i) { return i + 1; })));
}

TEST_CASE("the checker accepts a sum in another order, but not one that lacks an element") {
  const Subject subject("input x: f32[200]\ny = sum(x)\noutput y",
                        {.seed = GENERATE(1U, 2U, 3U, 4U)});
  const Numbers x = numbersOf(subject.arguments.inputs[0]);
  float lanes[8] = {}, sum = 0;
  for (size_t i = 0; i < x.size(); ++i)
    lanes[i % 8] += static_cast<float>(x[i]);
  for (float lane : lanes)
    sum += lane;
  CHECK(subject.accepts({{tensorOf(F32, {}, {sum})}}));
  CHECK(!subject.accepts({{tensorOf(F32, {}, {sum - x.back()})}}));
}
