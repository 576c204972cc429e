// Compares results with the reference interpreter's runs.
#include "fusec/Run/Check.h"

#include "Positions.h"
#include "Rounding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace fusec {
namespace {

using reference::convert;

/// The gap from a finite value of a float type to its neighbour further from zero, or for the
/// type's largest value, to the nearer one.
double unitInLastPlace(Literal value) {
  const Literal size = Literal::ofFloat(value.type, std::fabs(value.toFloat()));
  const double above = Literal{size.type, size.bits + 1}.toFloat();
  return std::isfinite(above) ? above - size.toFloat()
                              : size.toFloat() - Literal{size.type, size.bits - 1}.toFloat();
}

bool isSame(Literal a, Literal b) {
  if (!isFloat(a.type))
    return a == b;
  return a.toFloat() == b.toFloat() || (std::isnan(a.toFloat()) && std::isnan(b.toFloat()));
}

/// One tensor in each of the interpreter's runs.
class Expectation {
public:
  Expectation(const Tensor &wide, std::vector<const Tensor *> runs)
      : wide(wide), witnesses(std::move(runs)) {
    if (!isFloat(realType(wide.type)))
      return;
    for (const Tensor *witness : witnesses)
      for (int64_t i = 0, count = wide.count(); i < count; ++i)
        if (double error = std::fabs(witness->get(i).toFloat() - wide.get(i).toFloat());
            std::isfinite(error))
          eagerError = std::max(eagerError, error);
  }

  std::optional<std::string> findMistake(const Tensor &actual) const {
    const Tensor &eager = *witnesses[0];
    if (actual.type != eager.type || actual.shape != eager.shape)
      return fmt::format("is {}[{}], not {}[{}]", toString(actual.type),
                         fmt::join(actual.shape, ", "), toString(eager.type),
                         fmt::join(eager.shape, ", "));
    int64_t wrong = 0, first = 0;
    for (int64_t i = actual.count(); i-- > 0;) {
      if (!allows(i, actual.get(i))) {
        ++wrong;
        first = i;
      }
    }
    if (wrong == 0)
      return std::nullopt;
    return fmt::format("is wrong in {} of {} places; {}", wrong, actual.count(),
                       describe(first, actual));
  }

private:
  bool allows(int64_t position, Literal value) const {
    const auto agrees = [&](const Tensor *run) { return isSame(value, run->get(position)); };
    const Literal exact = wide.get(position), rounded = convert(exact, value.type);
    if (isSame(value, rounded) || std::any_of(witnesses.begin(), witnesses.end(), agrees))
      return true;
    if (!isFloat(value.type) || !std::isfinite(value.toFloat()))
      return false;
    // Where the wide run overflows the type or has no number, only the eager one can be near.
    const Literal centre = std::isfinite(rounded.toFloat()) ? exact : witnesses[0]->get(position);
    return std::isfinite(centre.toFloat()) &&
           std::fabs(value.toFloat() - centre.toFloat()) <=
               2 * eagerError + unitInLastPlace(convert(centre, value.type));
  }

  std::string describe(int64_t position, const Tensor &actual) const {
    Extents coordinates(actual.shape.size());
    int64_t rest = isComplex(actual.type) ? position / 2 : position;
    for (size_t axis = coordinates.size(); axis-- > 0; rest /= actual.shape[axis])
      coordinates[axis] = rest % actual.shape[axis];
    const char *part = position % 2 == 0 ? ".real" : ".imag";
    std::string text = fmt::format("[{}]{} is {}, not {}", fmt::join(coordinates, ", "),
                                   isComplex(actual.type) ? part : "",
                                   toString(actual.get(position)), toString(wide.get(position)));
    if (isFloat(realType(actual.type)))
      text += fmt::format(" (eager's worst error is {:.3g})", eagerError);
    return text;
  }

  const Tensor &wide;
  std::vector<const Tensor *> witnesses;
  double eagerError = 0;
};

struct Verdict {
  std::vector<std::string> mistakes;
  int64_t smallestWrongCount = Interval::infinity;
};

Verdict judge(const Interface &interface, const Outcome &actual, const Outcome &wide,
              const std::vector<Outcome> &witnesses) {
  Verdict verdict;
  const auto compare = [&](const Parameter &parameter, const auto &select) {
    std::vector<const Tensor *> runs;
    for (const Outcome &witness : witnesses)
      runs.push_back(select(witness));
    if (auto mistake = Expectation(*select(wide), runs).findMistake(*select(actual))) {
      verdict.mistakes.push_back(fmt::format("'{}' {}", parameter.name, *mistake));
      verdict.smallestWrongCount = std::min(verdict.smallestWrongCount, select(wide)->count());
    }
  };
  for (size_t i = 0; i < wide.outputs.size(); ++i)
    compare(interface.outputs[i], [&](const Outcome &run) { return &run.outputs.at(i); });
  for (const auto &update : wide.updatedInputs)
    compare(interface.inputs[update.first],
            [&](const Outcome &run) { return &run.updatedInputs.at(update.first); });
  if (actual.statusSet != wide.statusSet && actual.statusSet != witnesses[0].statusSet)
    verdict.mistakes.emplace_back(actual.statusSet ? "device_status is set, though nothing failed"
                                                   : "device_status is not set");
  return verdict;
}

/// How many perturbed runs to try. A small tensor needs more, since its few elements may all have a
/// small error by luck.
int64_t drawsFor(int64_t elements) {
  return std::clamp<int64_t>((1 << 20) / std::max<int64_t>(elements, 1), 2, 16);
}

} // namespace

Checker::Checker(const Graph &graph, const RunArguments &arguments, Options options)
    : graph(graph), arguments(arguments), options(std::move(options)),
      wide(interpret(graph, arguments, {Arithmetic::Kind::Wide})) {
  witnesses.push_back(interpret(graph, arguments));
}

std::vector<std::string> Checker::findMistakes(const Outcome &actual) {
  for (;;) {
    Verdict verdict = judge(graph.interface, actual, wide, witnesses);
    if (verdict.mistakes.empty() || std::ssize(witnesses) > drawsFor(verdict.smallestWrongCount))
      return verdict.mistakes;
    // A perturbed index or condition may fail an assertion, which tells nothing of the results.
    Graph lenient = graph;
    lenient.assertions.clear();
    witnesses.push_back(
        interpret(lenient, arguments, {Arithmetic::Kind::Perturbed, witnesses.size(), options}));
  }
}

} // namespace fusec
