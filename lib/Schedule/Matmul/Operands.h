// A product's factors as a kernel reads them.
#pragma once

#include "../Emit/SwizzledTile.h"
#include "../Emit/TensorCopier.h"
#include "Window.h"

#include "fusec/Fusion/Matmul.h"

namespace fusec {

/// The instructions that multiply.
enum class Engine : uint8_t {
  Warpgroups, ///< wgmma, fed by TMA.
  Warps,      ///< mma.sync.
  Threads,    ///< FMA, on the CUDA cores.
};

/// In shared memory a factor's lines are usually this long, and a step takes as many bytes along K.
constexpr int stepBytes = 128;

struct Operand {
  Value value; ///< Of `type`, or else to be rounded to it.
  DType type = DType::BF16;
  Value scale;  ///< Optional: multiplies the value, and is the same for a whole step along K.
  AxisRun rows; ///< M or N.
  bool isKMajor = true;
  bool isSummedBothWays = false; ///< Another product sums along its rows.
  /// If the value is a plain load. Its start may depend on the batch in any way.
  std::optional<StridedAccess> access;
  /// Of memory, for each element at the hints. For packed weights it is less than the type's size.
  double bytes = 0;
  /// Also set for some plain loads, which TMA may be able to read only this way.
  std::optional<Window> window;
  /// Whether a copy of the matrix would repeat elements of an image, or hold its padding.
  bool isWindowed = false;
  /// Of the lines that TMA loads. A window's channels may need shorter ones, along K.
  int panelBytes = stepBytes;

  int panelWidth() const { return panelBytes / byteSize(type); }
  bool isDecoded() const { return !access && bytes > 0 && bytes < byteSize(type); }
  /// The axes along a line of shared memory.
  const AxisRun &lineAxes(const Matmul &matmul) const { return isKMajor ? matmul.k : rows; }
};

/// Sets all that follows from the operand's value, type and rows. Its largest load decides.
void describeLoads(Operand &operand, const Matmul &matmul, const std::vector<NestTensor> &tensors);

/// The left, and then the rights, in the narrowest type that the engine takes and that holds them
/// exactly.
std::vector<Operand> operandsFor(const Matmul &matmul, Engine engine,
                                 const std::vector<NestTensor> &tensors);

/// The elements along K that warpgroups take in one step.
int warpgroupStep(const Matmul &matmul, std::span<const Operand> operands);

/// For tiles of `rows` by one panel along K, which `parts` blocks each load a part of.
std::optional<TiledTensor> tileOperand(const Matmul &matmul, const Operand &operand, int rows,
                                       int parts = 1);

/// An operand's tile in shared memory.
struct OperandTile {
  OperandTile(const Operand &operand, Expr start, int rows, int k);

  Address at(KernelBuilder &b, const Expr &row, const Expr &k) const {
    return isKMajor ? memory.at(b, row, k) : memory.at(b, k, row);
  }
  Address unswizzled(KernelBuilder &b, const Expr &row, const Expr &k) const {
    return isKMajor ? memory.unswizzled(b, row, k) : memory.unswizzled(b, k, row);
  }

  /// The same memory, with the rows and K changing places.
  OperandTile transposed() const {
    OperandTile other = *this;
    other.isKMajor = !isKMajor;
    return other;
  }
  /// For wgmma.
  instr::SharedMatrix matrix(KernelBuilder &b, const Expr &row, const Expr &k) const {
    return {unswizzled(b, row, k), isKMajor, isKMajor ? 0 : memory.lines * memory.panelBytes,
            memory.panelBytes};
  }

  bool isKMajor;
  SwizzledTile memory;
};

} // namespace fusec
