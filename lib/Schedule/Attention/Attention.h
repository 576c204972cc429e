// A product, a softmax and a product as one kernel, whose scores never leave the registers.
#pragma once

#include "../Planner.h"

namespace fusec {

/// The three nests as one. It weights the values by the exponentials, and divides afterwards.
struct Attention {
  /// The axes are the batch's, and then the four below.
  Nest nest;
  DType type = DType::BF16; ///< Of the factors.
  Value query, key, value;
  Value product;       ///< Of a query and a key.
  Value score;         ///< What the softmax takes, wherever the limits hold.
  Value peak, total;   ///< The largest score, and the sum of the exponentials.
  Value weighted;      ///< The sum of the values times the exponentials.
  Accuracy accuracy{}; ///< Of the exponentials.
  /// A query sees a key only where none is negative. Each is linear, and steps by 1 or -1 in keys.
  std::vector<Expr> limits;

  int queryAxis() const { return static_cast<int>(nest.extents.size()) - 4; }
  int keyAxis() const { return queryAxis() + 1; }
  int depthAxis() const { return queryAxis() + 2; }
  int columnAxis() const { return queryAxis() + 3; }
};

/// For nests that each read the one store of the nest before, which no other nest does.
std::optional<Attention> asAttention(const Nest &scoring, const Nest &softmax, const Nest &mixing,
                                     const Planner &planner);

constexpr const char *fusedAttentionLabel = "fused attention";

void offerAttention(const Attention &attention, Offers &offers);

} // namespace fusec
