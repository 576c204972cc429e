// Literal results of the arithmetic ops, where compilers tend to get them wrong.
#include "Formulas.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace fusec {
namespace {

std::vector<double> valuesOf(const Tensor &tensor) {
  std::vector<double> values;
  for (int64_t i = 0; i < tensor.count(); ++i)
    values.push_back(tensor.get(i).toFloat());
  return values;
}

Tensor run(Device device, const Texts &inputs, const std::string &formula, uint64_t offset = 0) {
  RunOptions options;
  options.device = device;
  options.inputs.offset = offset;
  return runFormula(options, inputs, formula).outputs.at("y");
}

TEST_CASE("NaN survives extremes") {
  Texts x{"f32[3] 1 nan 3"};
  checkRows({
      {x, "max(a)", "f32[] nan"},
      {x, "amin(a)", "f32[] nan"},
      {x, "relu(a)", "f32[3] 1 nan 3"},
      {x, "clamp(a, 2, 2.5)", "f32[3] 2 nan 2.5"},
      {x, "clamp(a, nan)", "f32[3] nan"},
      {x, "argmax(a)", "i64[] 1"},
      {x, "argmin(a)", "i64[] 1"},
      {{x[0], "f32[3] nan 2 1"}, "fmin(a, b)", "f32[3] 1 2 1"},
      {x, "sign(a)", "f32[3] 1 0 1"},
      {{"f16[3] nan inf -inf"}, "nan_to_num(a)", "f16[3] 0 65504 -65504"},
  });
}

TEST_CASE("Integers that become floats take the default dtype") {
  const std::string inDoubles = "set_default_dtype(f64)\ny = ";
  checkRows({
      {{"i64[1] 1"}, inDoubles + "div(a, 3, rounding_mode=None)", "f64[1] 0.3333333333333333"},
      {{"i64[2] 16777216 16777217"}, inDoubles + "isin(a, 16777216.0)", "bool[2] 1 0"},
  });
}

TEST_CASE("Extreme arguments that PyTorch takes") {
  checkRows({
      {{}, "linspace(2, inf, 1)", "f32[1] 2"},
      {{"f32[2, 2] 1 2 3 4"}, "tril(a, 9223372036854775807)", "f32[2, 2] 1 2 3 4"},
      {{"f32[2, 2] 1 2 3 4"}, "triu(a, -9223372036854775807)", "f32[2, 2] 1 2 3 4"},
  });
}

TEST_CASE("Reductions start from their identity and break ties by position") {
  checkRows({
      {{"f32[4] 5 1 1 5"}, "argmax(a)", "i64[] 0"},
      {{"f32[4] 5 1 1 5"}, "_, y = min(a, 0)", "i64[] 1"},
      {{"f32[70001] 1 5 5"}, "argmax(a)", "i64[] 1"},
      {{"bf16[3000] 1 2 9 9 nan 7 nan"}, "stack([argmax(a), argmin(a)])", "i64[2] 4"},
      {{"bf16[3000] 3 1 9 9 1 7"}, "stack([argmax(a), argmin(a)])", "i64[2] 2 1"},
      {{"bf16[3000] 3 1 9 9 1 7"}, "argmax(flip(a, [0]))", "i64[] 2"},
      {{"i16[2000, 45] 3 1 9 9 1"}, "argmax(a, 1)", "i64[2000] 2"},
      {{"f32[2, 3] 0 9 1 2 3 4"}, "argmax(t(a))", "i64[] 2"},
      {{"f32[4] -inf"}, "max(a)", "f32[] -inf"},
      {{"f32[4] -inf"}, "argmax(a)", "i64[] 0"},
      {{"i8[4] -128"}, "max(a)", "i8[] -128"},
      {{"f32[5, 0]"}, "sum(a, 1)", "f32[5] 0"},
      {{"f32[5, 0]"}, "mean(a, 1)", "f32[5] nan"},
      {{"f32[5, 0]"}, "prod(a, 1)", "f32[5] 1"},
      {{"f32[5, 0]"}, "all(a, 1)", "bool[5] 1"},
      {{"f32[5, 0]"}, "logsumexp(a, 1)", "f32[5] -inf"},
      {{"f32[] 1"}, "sum(expand(a, [2, 3]), 0)", "f32[3] 2"},
      {{"bool[300] 1"}, "sum(a)", "i64[] 300"},
      {{"bf16[1024] 1"}, "sum(a)", "bf16[] 1024"},
      {{"u8[2] 0 7"}, "any(a)", "u8[] 1"},
      {{"i32[3] 1 3 6"}, "xor_sum(a, [0])", "i32[] 4"},
  });
}

TEST_CASE("Softmax and variance are stable") {
  Texts masked{"f32[32768] -inf"};
  checkRows({
      {masked, "softmax(where(arange(32768) < 32766, a, 0), 0)[-4:]", "f32[4] 0 0 0.5 0.5"},
      {{"f32[2] -inf"}, "softmax(a, 0)", "f32[2] nan"},
      {{"f32[3] 1e10 2e10 3e10"}, "softmax(a * 0.7, 0)", "f32[3] 0 0 1"},
      {{"f32[2] -1000 1000"}, "log_softmax(a, 0)", "f32[2] -2000 0"},
      {{"f32[2, 2] -inf -inf inf 1"}, "logsumexp(a, 1)", "f32[2] -inf inf"},
      {{"f32[2] -inf inf"}, "logaddexp(a, a)", "f32[2] -inf inf"},
      {{"f32[4] 10000 10001 10002 10003"}, "var(a, correction=0)", "f32[] 1.25"},
      {{"f32[1] 3"}, "var(a)", "f32[] nan"},
      {{"c64[2] 1 1 -1 -1"}, "var(a)", "f32[] 4"},
      {{"f32[2] -100 100"}, "gelu(a, approximate=tanh)", "f32[2] -0 100"},
  });
}

TEST_CASE("Floats follow IEEE rules, not those of algebra") {
  Texts divisors{"f32[4] 41 47 55 61", "f32[4] 41 47 55 61"};
  checkRows({
      {{"f32[3] nan inf -2"}, "a * 0", "f32[3] nan nan -0"},
      {{"f16[2] 1 2"}, "a * item(a[1:])", "f16[2] 2 4"},
      {{"f32[2] inf -0"}, "a - a", "f32[2] nan 0"},
      {{"f32[1] -0"}, "a + 0", "f32[1] 0"},
      {{"f32[2] 2049 70000"}, "to(to(a, f16), f32)", "f32[2] 2048 inf"},
      {divisors, "trunc(a / b)", "f32[4] 1"},
      {{"f32[2] 41 82"}, "trunc(a / 41)", "f32[2] 1 2"},
      {{"f32[4] 0.5 1.5 2.5 -0.5"}, "round(a)", "f32[4] 0 2 2 -0"},
      {{"f32[1] 0x1p-149"}, "ldexp(a, 200)", "f32[1] 0x1p51"},
      {{"f32[3] 0x1p-149 -6 0"}, "_, y = frexp(a)", "i32[3] -148 3 0"},
      {{"bf16[3] 1 0 -1", "bf16[3] 2 -1 0"},
       "nextafter(a, b)",
       "bf16[3] 0x1.02p0 -0x1p-133 -0x1.fep-1"},
      {{"f32[2] 0", "f32[2] 0 nan"}, "xlogy(a, b)", "f32[2] 0 nan"},
  });
}

TEST_CASE("Division rounds as Python's or as C's, by the op") {
  for (std::string type : {"i32", "f32"}) {
    Texts x{type + "[2] -7 7", type + "[2] 2 -2"};
    checkRows({
        {x, "a // b", type + "[2] -4 -4"},
        {x, "a % b", type + "[2] 1 -1"},
        {x, "div(a, b, rounding_mode=trunc)", type + "[2] -3 -3"},
        {x, "fmod(a, b)", type + "[2] -1 1"},
        {x, "a / b", "f32[2] -3.5"},
    });
  }
  checkRows({
      {{"i32[2] -7 7"}, "prims.div(a, 2)", "i32[2] -3 3"},
      {{"f32[1] 1"}, "a // 0.1", "f32[1] 9"},
  });
}

TEST_CASE("Integers wrap, and promotion follows PyTorch") {
  checkRows({
      {{"u8[2] 128 200"}, "to(a + a, i16)", "i16[2] 0 144"},
      {{"i8[1] -128"}, "abs(a)", "i8[1] -128"},
      {{"i64[1] 3"}, "a ** 39", "i64[1] 4052555153018976267"},
      {{"i32[3] 2 1 -1", "i32[3] -1"}, "a ** b", "i32[3] 0 1 -1"},
      {{"u8[1] 200", "i8[1] 100"}, "a + b", "i16[1] 300"},
      {{"f16[1] 1", "f64[] 2"}, "a + b", "f16[1] 3"},
      {{"i32[2] 1 5"}, "clamp(a, 1.5)", "f32[2] 1.5 5"},
      {{"bool[2] 1 0"}, "a + a", "bool[2] 1 0"},
      {{"bf16[1] 0.1"}, "a == 0.1", "bool[1] 1"},
  });
}

TEST_CASE("Complex functions keep their branch cuts and special values") {
  checkRows({
      {{"c64[3] -4 0 -4 -0 nan inf"}, "sqrt(a)", "c64[3] 0 2 0 -2 inf inf"},
      {{"c64[2] -1 -0 0 0"}, "log(a)", "c64[2] 0 -3.14159265 -inf 0"},
      {{"c64[2] inf 0 1000 -0"}, "exp(a)", "c64[2] inf 0 inf -0"},
      {{"c64[1] 1000 1"}, "tanh(a)", "c64[1] 1 0"},
      {{"c64[1] 0x3p100 0x4p100"}, "abs(a)", "f32[1] 0x5p100"},
      {{"c64[1] 0x1p100 0x1p100"}, "a / a", "c64[1] 1 0"},
  });
}

TEST_CASE("Norms give their statistics and update the running ones") {
  Texts batch{"f32[2, 1] 1 5", "f32[1] 1", "f32[1] 2"};
  std::string train = "n = batch_norm(a, none, none, b, c, true, 0.5, 0, false)\n";
  checkRows({
      {{"bf16[1, 2] 1 5"}, "_, y, _ = native_layer_norm(a, [2], none, none, 0)", "f32[1, 1] 3"},
      {{"bf16[1, 4, 1] 1 5 8 0", "bf16[4] 1 2 3 4"},
       "group_norm(a, 2, b, b, 0)",
       "bf16[1, 4, 1] 0 4 6 0"},
      {batch, train + "y = cat([b, c])", "f32[2] 2 5"},
      {{"f32[0, 1]", batch[1], batch[2]}, train + "y = cat([b, c])", "f32[2] 1 2"},
  });
}

TEST_CASE("Random ops have their distribution, whatever the schedule") {
  struct Moments {
    std::string formula;
    double mean, variance;
  };
  constexpr int count = 1 << 15;
  for (const Moments &row : std::vector<Moments>{{"rand_like(a)", 0.5, 1.0 / 12},
                                                 {"rand_like(a, dtype=f64)", 0.5, 1.0 / 12},
                                                 {"uniform(a, -1, 5)", 2, 3},
                                                 {"normal(a, 2)", 1, 4},
                                                 {"exponential(a, 4)", 0.25, 1.0 / 16},
                                                 {"bernoulli(a, 0.3)", 0.3, 0.21},
                                                 {"bernoulli(a * 0.3)", 0.3, 0.21},
                                                 {"randint_like(a, -2, 3)", 0, 2},
                                                 {"dropout(a, 0.2, true)", 1, 0.25}}) {
    INFO(row.formula);
    Texts ones{fmt::format("f32[{}] 1", count)};
    std::vector<double> values = valuesOf(run(Device::Reference, ones, row.formula));
    std::vector<double> emulated = valuesOf(run(Device::Emulator, ones, row.formula));
    double sum = 0, squares = 0, disagreement = 0;
    for (int i = 0; i < count; ++i) {
      sum += values[i];
      squares += (values[i] - row.mean) * (values[i] - row.mean);
      disagreement = std::max(disagreement, std::abs(values[i] - emulated[i]));
    }
    CHECK(std::abs(sum / count - row.mean) < 5 * std::sqrt(row.variance / count));
    CHECK(std::abs(squares / count / row.variance - 1) < 0.08);
    CHECK(disagreement < 1e-5);
  }
}

TEST_CASE("The tail of gelu is within a unit of f16") {
  constexpr int count = 2048;
  const std::string x = fmt::format("to(arange({}) / -256, f16)", count);
  const std::vector<double> values = valuesOf(run(Device::Emulator, {}, "gelu(" + x + ")"));
  for (int i = 1; i < count; ++i) {
    const double exact = i / -512.0 * std::erfc(i / 256.0 / std::numbers::sqrt2);
    const double unit = std::ldexp(1, std::max(std::ilogb(exact), -14) - 10);
    CAPTURE(i);
    REQUIRE(std::abs(values[i] - std::round(exact / unit) * unit) <= unit);
  }
}

TEST_CASE("mish keeps its digits in both tails") {
  const std::vector<double> values =
      valuesOf(run(Device::Emulator, {}, "mish((arange(400) - 160) / 2)"));
  for (int i = 0; i < std::ssize(values); ++i) {
    const double x = (i - 160) / 2.0, exact = x * std::tanh(std::log1p(std::exp(x)));
    CAPTURE(x);
    REQUIRE(std::abs(values[i] - exact) <= 0x1p-21 * std::abs(exact));
  }
}

TEST_CASE("A random value is drawn once, and uniform ones stay below 1") {
  checkRows({
      {{"f32[4, 4] 1"}, "r = rand([4]) * a\ny = all(r == r[0])", "bool[] 1"},
      {{}, "any(rand([64]) == rand([64]))", "bool[] 0"},
      {{}, "max(rand([65536], dtype=f16))", "f16[] 0x1.ffcp-1"},
      {{}, "max(rand([65536], dtype=bf16))", "bf16[] 0x1.fep-1"},
      {{"f32[2] 1 nan"}, "dropout(a, 1, true)", "f32[2] 0 nan"},
      {{"f32[2] 0 1"}, "bernoulli(a)", "f32[2] 0 1"},
  });
  CHECK(run(Device::Reference, {}, "rand([4])", 0) != run(Device::Reference, {}, "rand([4])", 1));
}

TEST_CASE("A bad call is refused at the argument to blame") {
  struct Refusal {
    Texts inputs;
    std::string formula;
    std::string culprit; ///< The rest of the line from where the error points.
    std::string message;
  };
  Texts matrix{"f32[2, 6] 1", "f32[4] 1"};
  for (const Refusal &row : std::vector<Refusal>{
           {{"i32[2] 1"}, "softmax(a, 0)", "a, 0)", "expected a float dtype; 'a' (self) is i32[2]"},
           {{"i32[2] 1"}, "mean(a)", "a)", "expected a float or complex dtype"},
           {{"bool[2] 1"}, "neg(a)", "a)", "expected a dtype other than bool"},
           {{"f32[2] 1", "bool[2] 1"}, "sub(a, b)", "b)", "expected a dtype other than bool"},
           {{"f32[2] 1", "f16[2] 1"}, "lerp(a, b, 0.5)", "b, 0.5)", "expected the dtype of self"},
           {{"c64[2] 1"}, "lt(a, 0)", "a, 0)", "expected a real dtype"},
           {{"i32[2] 1"}, "add(a, a, alpha=0.5)", "0.5)", "expected an integer"},
           {{"i32[2] 1"}, "pow(a, -1)", "-1)", "no negative power of an integer"},
           {{"f32[2, 0]"}, "amax(a, 1)", "a, 1)", "expected elements along axis 1"},
           {matrix, "sum(a, 2)", "2)", "expected an axis from -2 to 1"},
           {matrix, "sum(a, [1, -1])", "[1, -1])", "axis 1 appears twice"},
           {matrix, "gelu(a, approximate=fast)", "fast)", "expected 'none' or 'tanh'"},
           {matrix, "where(a, a, a)", "a, a, a)", "expected a bool tensor"},
           {matrix, "layer_norm(a, [4])", "a, [4])", "expected a shape that ends with [4]"},
           {matrix, "layer_norm(a, [6], b)", "b)", "expected the shape [6]"},
           {matrix, "group_norm(a, 4)", "a, 4)", "expected a multiple of 4 channels"},
           {matrix, "randn([2, -1])", "[2, -1])", "-1 must not be negative"},
           {matrix, "randint(3, [-1])", "[-1])", "-1 must not be negative"},
           {matrix, "dropout(a, 1.5, true)", "1.5, true)", "a probability between 0 and 1"},
       }) {
    INFO(row.formula);
    try {
      run(Device::Reference, row.inputs, row.formula);
      FAIL_CHECK("it was accepted");
    } catch (const Error &error) {
      INFO(error.what());
      CHECK(std::string_view(error.what()).find(row.message) != std::string_view::npos);
      CHECK(("y = " + row.formula).substr(error.loc.column - 1) == row.culprit);
    }
  }
}

} // namespace
} // namespace fusec
