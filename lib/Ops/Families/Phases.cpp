// A tap reaches a phase where `phase + padding - tap * dilation` is a multiple of the stride.
#include "Phases.h"

#include <numeric>

namespace fusec {
namespace {

/// A longer stride is treated as a symbolic one, to bound the time of the searches here.
constexpr int64_t mostPhases = 1024;

} // namespace

Phases::Phases(Expr taps, const Expr &stride, const Expr &dilation, Expr padding)
    : mostTaps(taps), taps(std::move(taps)), padding(std::move(padding)), inputStep(dilation) {
  if (!dilation.isConstant() || stride.constant().value_or(mostPhases + 1) > mostPhases) {
    spacing = stride;
    return;
  }
  count = stride;
  grain = std::gcd(stride.constantTerm(), dilation.constantTerm());
  tapStep = stride.constantTerm() / grain;
  inputStep = dilation.constantTerm() / grain;
  while (inverse * (inputStep.constantTerm() % tapStep) % tapStep != 1 % tapStep)
    ++inverse;
  mostTaps = ceilDiv(mostTaps, tapStep);
}

Expr Phases::straightened(const Expr &phase,
                          const std::function<Expr(const Expr &)> &formula) const {
  const Expr start = formula(0), slope = formula(1) - start;
  for (int64_t other = 2; other < count.constantTerm(); ++other)
    if (formula(other) != start + slope * other)
      return formula(phase);
  return start + slope * phase;
}

Expr Phases::firstTap(const Expr &phase) const {
  return mod(floorDiv(phase + padding, grain) * inverse, tapStep);
}

bool Phases::areUneven() const { return grain > 1 || !exactDiv(taps, tapStep); }

Expr Phases::tapCount(const Expr &phase) const {
  if (!areUneven())
    return mostTaps;
  return straightened(phase, [&](const Expr &each) {
    return eq(mod(each + padding, grain), 0) * ceilDiv(taps - firstTap(each), tapStep);
  });
}

Expr Phases::lastTap(const Expr &phase) const {
  return firstTap(phase) + (max(tapCount(phase), 1) - 1) * tapStep;
}

Expr Phases::tap(const Expr &phase, const Expr &number) const {
  return straightened(phase, [&](const Expr &each) { return lastTap(each); }) - number * tapStep;
}

Expr Phases::shift(const Expr &phase, const Expr &number) const {
  auto firstShift = [&](const Expr &each) {
    return floorDiv(each + padding - lastTap(each) * inputStep * grain, count);
  };
  return straightened(phase, firstShift) + number * inputStep;
}

PhaseTaps tapsOfPhases(std::span<const Phases> axes, std::span<const Expr> phase,
                       std::span<const Expr> numbers) {
  PhaseTaps made{Coordinates(axes.size()), Coordinates(axes.size())};
  const bool areJoined = numbers.size() < axes.size();
  Expr rest = numbers[0], all = 1;
  for (size_t k = axes.size(); k-- > 0;) {
    const Expr count = axes[k].tapCount(phase[k]), divisor = max(count, 1);
    Expr number = areJoined ? rest : numbers[k];
    if (areJoined) {
      number = k > 0 ? mod(rest, divisor) : min(rest, axes[k].mostTaps - 1);
      rest = floorDiv(rest, divisor);
      all = all * count;
    } else {
      made.exist = made.exist && lt(number, count);
    }
    made.taps[k] = axes[k].tap(phase[k], number);
    made.shifts[k] = axes[k].shift(phase[k], number);
  }
  if (areJoined)
    made.exist = lt(numbers[0], all);
  return made;
}

} // namespace fusec
