// Runs one-line formulas on literal tensors, for tables of expected results.
#pragma once

#include "Catch.h"
#include "fusec/Run/Run.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <sstream>

namespace fusec {

using Texts = std::vector<std::string>;

/// `f32[2, 2] 1 nan -0 4`. Too few numbers repeat, and a complex element is two.
inline Tensor parseTensor(std::string text) {
  size_t open = text.find('['), close = text.find(']');
  std::ranges::replace(text, ',', ' ');
  std::istringstream sizes(text.substr(open + 1)), numbers(text.substr(close + 1));
  Tensor tensor = Tensor::zeros(parseDType(text.substr(0, open)).value(),
                                {std::istream_iterator<int64_t>(sizes), {}});
  Texts words{std::istream_iterator<std::string>(numbers), {}};
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const std::string &word = words[i % words.size()];
    tensor.set(i, isInteger(tensor.type)
                      ? Literal::ofInt(tensor.type, std::stoll(word))
                      : Literal::ofFloat(realType(tensor.type), std::stod(word)));
  }
  return tensor;
}

/// Tells -0 from 0, but no NaN from another.
inline std::string spell(const Tensor &tensor) {
  std::string text = fmt::format("{}{}", toString(tensor.type), tensor.shape);
  for (int64_t i = 0; i < tensor.count(); ++i)
    text += " " + (std::isnan(tensor.get(i).toFloat()) ? "nan" : toString(tensor.get(i)));
  return text;
}

/// Runs `y = formula`, or statements that define `y`, on the inputs `a`, `b` and so on.
inline RunReport runFormula(RunOptions options, const Texts &inputs, const std::string &formula) {
  NamedTensors &tensors = options.inputs.tensors.emplace();
  std::string text = formula.find(" = ") == std::string::npos ? "y = " + formula : formula;
  std::string declarations;
  for (const std::string &input : inputs) {
    std::string name(1, char('a' + tensors.size()));
    tensors[name] = parseTensor(input);
    declarations += fmt::format("input {}: {}\n", name, input.substr(0, input.find(']') + 1));
  }
  return runGraph({"test.fuse", declarations + text + "\noutput y\n"}, options);
}

/// The formula must fail, in the compiler or in the interpreter, with `reason` in its message.
inline void checkRefusal(const Texts &inputs, const std::string &formula, std::string_view reason) {
  INFO(formula);
  RunOptions options;
  options.device = Device::Reference;
  try {
    runFormula(options, inputs, formula);
    FAIL_CHECK("it was accepted");
  } catch (const Error &error) {
    INFO(error.what());
    CHECK(std::string_view(error.what()).find(reason) != std::string_view::npos);
  }
}

struct Row {
  Texts inputs;
  std::string formula;
  std::string expected;
};

inline void checkRows(const std::vector<Row> &rows, RunOptions options = {}) {
  for (const Row &row : rows)
    for (Device device : {Device::Reference, Device::Emulator}) {
      INFO(row.formula << (device == Device::Reference ? ", interpreted" : ", emulated"));
      options.device = device;
      Tensor y = runFormula(options, row.inputs, row.formula).outputs.at("y");
      CHECK(spell(y) == spell(parseTensor(row.expected)));
    }
}

} // namespace fusec
