// Attention and its gradient, which all the ops for them are made of.
#pragma once

#include "Product.h"

namespace fusec {

/// Which of an attention's weights are dropped. A gradient needs the same seed and offset.
struct AttentionDropout {
  Val probability = 0.0;
  Val seed, offset; ///< 0-d i64.

  /// With a seed of its own, unless nothing is dropped.
  static AttentionDropout draw(Trace &trace, const Val &probability);
};

struct AttentionOperands {
  Val query, key, value;
  std::optional<Val> mask;
  AttentionDropout dropout;
  /// If causal, query `i` sees the keys up to `i + diagonal`.
  std::optional<Expr> diagonal;
  std::optional<Val> scale;
  bool groupsHeads = false;
  /// Optional: changes the scaled scores, before any mask.
  std::function<Val(const Val &)> changeScores;
};

struct Attended {
  Val result;
  /// For each row, in f32 or f64: the log of its sum of exponentials, and its largest score.
  Val logTotal, peak;
};

/// A row that sees no key gives zeros, and `blindLog`.
Attended attend(const AttentionOperands &operands, double blindLog = 0);

struct AttentionGradients {
  Val query, key, value;
  Val scores; ///< Unrounded.
};

/// For operands with a batch and heads. `grad` is the gradient of the `attended` result.
AttentionGradients differentiate(const AttentionOperands &operands, const Attended &attended,
                                 const Val &grad);

} // namespace fusec
