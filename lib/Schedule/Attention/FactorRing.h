// The stages of shared memory through which TMA brings one factor of an attention.
#pragma once

#include "../Emit/Pipeline.h"
#include "Context.h"

namespace fusec {

/// For boxes of so many `lines`, or nothing if TMA cannot move them.
std::optional<TiledTensor> tileFactor(const Attention &attention, const Matmul &product,
                                      const Operand &factor, int lines);

class FactorRing {
public:
  FactorRing(const AttentionContext &context, const Matmul &product, const Operand &factor,
             int lines, int stages);

  /// Only after all rings have their memory, which must stay aligned.
  void addPipeline() { barriers.emplace(b, stages, context.tiling.multiplyingWarps(), 1, false); }
  Pipeline &pipeline() { return barriers.value(); }
  void initialize();

  OperandTile tile(const Expr &step) const;
  /// Where in the tensor a batch lies.
  Coordinates placeOf(const Expr &batch) const;
  void fetch(const Expr &step, const Coordinates &place, const Expr &firstLine);

private:
  int bytes() const { return lines * width * byteSize(factor.type); }

  const AttentionContext &context;
  KernelBuilder &b;
  const Operand &factor;
  const int lines, stages, width;
  const Expr start;
  const TensorCopier copier;
  std::optional<Pipeline> barriers;
};

} // namespace fusec
