// Loads tiles of a window by TMA, in im2col mode.
#pragma once

#include "../Emit/Buffers.h"
#include "../Emit/KernelBuilder.h"
#include "Operands.h"

namespace fusec {

/// Whether TMA can load the operand in place, at the hints.
bool isWindowTileable(const Matmul &matmul, const Operand &operand);

class WindowCopier {
public:
  /// Adds the map to the kernel's parameters. A box is `pixels` lines of a panel.
  WindowCopier(KernelBuilder &b, Buffers &buffers, const Matmul &matmul, const Operand &operand,
               int pixels);

  /// The coordinates of a pixel's window. Past the last pixel they lie outside the tensor.
  std::vector<Reg> cornerOf(const Expr &pixel) const;
  instr::TensorCopy copy(const Address &shared, const Expr &batch, const std::vector<Reg> &corner,
                         const Expr &line) const;
  void prefetchMap() const { b.emit(instr::PrefetchTensorMap{parameter}); }

private:
  KernelBuilder &b;
  const Matmul &matmul;
  const Operand &operand;
  std::span<const Window::Axis> spatial;
  Expr channelStart;
  int parameter = 0;
};

} // namespace fusec
