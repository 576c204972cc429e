// Moves tiles of a strided tensor by TMA.
#pragma once

#include "Buffers.h"
#include "KernelBuilder.h"

#include "fusec/Fusion/Strided.h"

namespace fusec {

/// In bytes, of a map's start and strides.
constexpr int tmaAlignment = 16;

/// Adds the conditions under which TMA can describe such a tensor, whose first stride is 1.
void requireTensorMap(const Expr &start, const Shape &extents, const Shape &strides, DType type,
                      std::vector<Expr> &required);

/// `length` points along some flattened axes. A tile starts at a multiple of that.
struct BoxSide {
  AxisRun axes;
  int length = 0;
};

/// A tensor as TMA sees it. A box is `outer.length` swizzled lines of `inner.length` elements.
struct TiledTensor {
  int tensor = 0;
  DType type = DType::BF16;
  Expr start;
  Shape extents, strides;
  TensorBox box;
  /// The map has a dimension for each piece of a side that steps evenly, outermost first here...
  Shape innerPieces, outerPieces;
  /// ...and then one for each of these expressions in the nest's other axes.
  Coordinates others;
  std::vector<Expr> required;
};

/// Nothing if TMA cannot move such boxes at the hints.
std::optional<TiledTensor> tileTensor(const Nest &nest, const StridedAccess &access, DType type,
                                      const BoxSide &inner, const BoxSide &outer);

/// The parts of `run` along which the access steps evenly, outermost first.
std::vector<AxisRun> evenPieces(const Nest &nest, const StridedAccess &access, const AxisRun &run);

class TensorCopier {
public:
  /// Adds the map to the kernel's parameters. With `lines`, its boxes have only so many, and the
  /// outer side must be one piece.
  TensorCopier(KernelBuilder &b, Buffers &buffers, TiledTensor tensor,
               const std::optional<Expr> &lines = {});

  /// The copy of the box at those positions. `others` are the values of the tensor's.
  instr::TensorCopy copy(const Address &shared, const Expr &inner, const Expr &outer,
                         const Coordinates &others) const;
  void prefetchMap() const { b.emit(instr::PrefetchTensorMap{parameter}); }

  const TiledTensor tensor;

private:
  KernelBuilder &b;
  int parameter = 0;
};

} // namespace fusec
