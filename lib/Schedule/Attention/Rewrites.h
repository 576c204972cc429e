// Changes to an attention's nest that let some kernel run it.
#pragma once

#include "Attention.h"

#include "fusec/Fusion/NestBuilder.h"

namespace fusec {

/// A copy of an attention's ops, to which more can be added.
struct AttentionEditor {
  /// May give a value to use in place of the op with that number.
  using Replace = std::function<Value(NestBuilder &builder, int number)>;

  explicit AttentionEditor(const Attention &original, const Replace &replace = {});
  /// With the original's sinks, unless the builder has been given others.
  Attention finish() &&;

  NestBuilder builder;
  Attention attention; ///< Its values are the builder's.
};

/// An attention, and the nests that must run before and after it.
struct AttentionChain {
  std::vector<Nest> before;
  Attention attention;
  std::vector<Nest> after;
  std::vector<Expr> required;
};

/// Adds a nest that stores one of the attention's values where `place` loads.
void storeFirst(AttentionChain &chain, Value value, AxisSet axes, const nest::Load &place);

enum class AttentionFactor : uint8_t { Query, SecondQuery, Key, Value };
/// Stores the factor with its heads contiguous, and loads it from there.
void copyFactor(AttentionChain &chain, AttentionFactor factor, Buffers &buffers);

/// The attention stores the peak, the total and the sums of each of `parts` parts of the keys,
/// which are merged after it. All parts together have at most `mostRows`.
void splitKeys(AttentionChain &chain, const Expr &parts, const Expr &mostRows, Buffers &buffers);

/// A first or last key that is the same for all rows.
std::optional<Expr> fixedBound(const Nest &nest, Value bound);
} // namespace fusec
