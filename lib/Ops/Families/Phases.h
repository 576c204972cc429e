// A transposed convolution as an ordinary one for each phase of its stride.
#pragma once

#include "fusec/Expr/Shape.h"

namespace fusec {

/// Along one axis, the output `position * count + phase` is reached by only some of the taps.
/// With 3 taps, a stride of 2 and a padding of 1:
///
///     phase 0:  y[2p]     = x[p] * w[1]
///     phase 1:  y[2p + 1] = x[p] * w[2] + x[p + 1] * w[0]
class Phases {
public:
  Phases(Expr taps, const Expr &stride, const Expr &dilation, Expr padding);

  /// Whether some have fewer than `mostTaps`.
  bool areUneven() const;
  Expr tapCount(const Expr &phase) const;
  /// The phase's tap of that number, counted in the order of the inputs that they read.
  Expr tap(const Expr &phase, const Expr &number) const;
  /// That tap reads the input `(position + shift) / spacing`.
  Expr shift(const Expr &phase, const Expr &number) const;

  Expr count = 1;
  /// A symbolic stride or dilation leaves one phase, over inputs that lie this far apart.
  Expr spacing = 1;
  Expr mostTaps;

private:
  Expr lastTap(const Expr &phase) const;
  /// `formula(phase)`, as a linear expression if it is linear over the phases that exist.
  Expr straightened(const Expr &phase, const std::function<Expr(const Expr &)> &formula) const;
  Expr firstTap(const Expr &phase) const;

  Expr taps, padding;
  Expr inputStep;      ///< From one tap of a phase to the next, in the input...
  int64_t tapStep = 1; ///< ...and in the weights.
  int64_t grain = 1;   ///< gcd(stride, dilation). Only one phase in this many has taps.
  int64_t inverse = 0; ///< Of `inputStep`, modulo `tapStep`.
};

/// For each axis, one term's place in the weights and its shift.
struct PhaseTaps {
  Coordinates taps, shifts;
  Expr exist = 1;
};

/// `numbers` has one for each axis, or one that counts the phase's taps along all axes.
PhaseTaps tapsOfPhases(std::span<const Phases> axes, std::span<const Expr> phase,
                       std::span<const Expr> numbers);

} // namespace fusec
