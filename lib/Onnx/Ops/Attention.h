// What the attention ops of ONNX and of ONNX Runtime share. Tensors are [batch, head, position, n].
#pragma once

#include "Shared.h"

namespace fusec::onnx {

class Attention {
public:
  Attention(const Var &query, const Var &key, const Var &value);

  void addBias(const Var &term);
  /// Hides the keys for which `condition` is false.
  void keepWhere(const Var &condition);
  /// How far each key lies behind each query, if the first query has the position `offset`.
  Var distances(const Operand &offset) const;
  void keepCausal(const Operand &offset);
  Var keyPositions() const;

  /// The steps on the way to the weights, in order.
  enum class Step : uint8_t { Product, Capped, Masked, Weights };
  Var scores(Step last) const;
  Var result() const;

  const Var query, key, value;
  std::optional<double> scale;
  double softcap = 0;

private:
  Var forEachQueryHead(const Var &shared) const;

  Var bias, isVisible;
  bool isCausal = false; ///< With the first query at the first key.
};

/// From [batch, position, head * n] and back.
Var splitHeads(const Var &x, const Expr &heads);
Var joinHeads(const Var &x);
/// `x` after the positions of `past`, which may be absent.
Var appended(const Var &past, const Var &x);
/// Rotates pairs of the first elements by angles that are [batch, position, pair].
Var rotate(const Var &x, const Var &cos, const Var &sin, bool isInterleaved);

} // namespace fusec::onnx
