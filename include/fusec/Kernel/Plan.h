// The launch plan: a tree of guarded kernel launches that the runtime follows.
// Its expressions are over the interface's symbols, `smCount()` and the counters of `Repeat`.
#pragma once

#include "fusec/Graph/Callee.h"
#include "fusec/Graph/Interface.h"
#include "fusec/Kernel/Kernel.h"
#include "fusec/Kernel/Target.h"

namespace fusec {

/// A place in device memory.
struct Buffer {
  enum class Kind : uint8_t {
    Input,
    Output,
    Workspace,
    Constant,     ///< In the device's copy of `Plan::constants`.
    DeviceOffset, ///< The caller's optional pointers, which may be null.
    DeviceStatus,
    Subview, ///< A part of an earlier buffer, at an offset that may use counters.
  };
  Kind kind = Kind::Input;
  int index = 0; ///< Of the input, the output, or a subview's parent.
  Expr offset;   ///< Bytes into the parent, or a multiple of 256 into the workspace or constants.
  Expr bytes;    ///< Of a workspace buffer, a constant or a subview.
  std::string name;
};

struct BufferRef {
  int index = 0; ///< Into `Plan::buffers`.
  auto operator<=>(const BufferRef &) const = default;
};

/// A strided tensor for a parameter with a `TensorBox`, counted in elements and innermost first.
/// Wherever its launch has blocks, its extents are from 1 to 2^31, the first stride is 1, and its
/// address and other strides are multiples of 16 bytes, from 0 to below 2^40.
struct TensorMap {
  BufferRef buffer;
  Expr start;
  Shape extents, strides;
  Shape box; ///< Optional: a box with fewer lines than the parameter's.
  /// In im2col mode, for each spatial dimension: the windows' positions run from the lower corner
  /// to below the extent plus the upper corner.
  Shape lowerCorner, upperCorner;

  bool operator==(const TensorMap &) const = default;
};

/// An integer is truncated to its parameter's type.
using LaunchArgument = std::variant<BufferRef, Expr, HostValue, TensorMap>;

/// The buffer that a `LaunchArgument` points to or maps, or else null.
template <typename Argument> auto *bufferOf(Argument &argument) {
  auto *map = std::get_if<TensorMap>(&argument);
  return map ? &map->buffer : std::get_if<BufferRef>(&argument);
}

/// Nothing is enqueued when `blocks` is 0.
struct Launch {
  int kernel = 0;
  Expr blocks; ///< A multiple of the kernel's cluster size.
  Expr sharedBytes;
  std::vector<LaunchArgument> arguments; ///< One for each scalar and each element of an array.
};

/// A batch of matrices whose rows are contiguous, or whose columns are if it is transposed.
/// All is counted in elements.
struct Matrix {
  BufferRef buffer;
  Expr start;
  Expr leading; ///< From one contiguous line to the next.
  Expr batchStride;
  bool isTransposed = false;
};

/// `result = left * right + bias` as a call of cuBLASLt. A variant has at most one, directly,
/// and requires its sizes to be positive.
struct MatrixProduct {
  DType type = DType::F32; ///< Of the factors.
  DType resultType = DType::F32;
  bool allowsTf32 = false;
  Expr batch, rows, columns, depth;
  Matrix left, right, result;
  std::optional<Matrix> bias; ///< One row, of the result's type.
  BufferRef scratch;

  std::vector<const Matrix *> matrices() const;
};

struct Step;
using Steps = std::vector<Step>;

struct Alignment {
  BufferRef buffer;
  int bytes = 16;
};

/// One way of doing a piece of work. It is legal if its alignments and `required` conditions hold
/// and, outside nested choices, the device can run its kernels and the library its products.
struct Variant {
  std::string label;
  std::vector<Alignment> alignments;
  std::vector<Expr> required;
  Expr preferred = 1; ///< Where it is expected to be fast.
  Steps steps;

  /// The one among `steps`, if there is one.
  const MatrixProduct *product() const;
};

/// Runs the first variant that is legal and preferred. The last is both, on every device.
struct Choice {
  std::vector<Variant> variants;
};

/// Runs `steps` with the symbol named `counter` going from 0 to below `count`.
struct Repeat {
  std::string counter; ///< Starts with `$`.
  Expr count;
  Steps steps;
};

/// Runs `steps` for as long as the byte at `flag` is not 0. The host waits for the device to tell.
/// It stands outside any choice.
struct While {
  BufferRef flag;
  Steps steps;
};

/// Calls other code, which enqueues its own work. It stands outside any choice.
struct HostCall {
  /// A contiguous tensor.
  struct Operand {
    BufferRef buffer;
    DType type = DType::F32;
    Shape shape;
  };
  Callee callee;
  std::vector<Operand> inputs, outputs;
};

struct Step : std::variant<Launch, MatrixProduct, Choice, Repeat, While, HostCall> {
  using variant::variant;
};

struct Plan {
  Interface interface;
  Target target;
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  Steps steps;
  Expr workspaceBytes; ///< Never falls as a symbol grows.
  std::string constants;

  bool callsLibrary() const;
  /// Whether the variant is legal and preferred at all sizes, on any device that can load the plan.
  bool alwaysRuns(const Variant &variant) const;
  /// Whether any such device can run the kernels of `steps`, those of nested choices aside.
  bool isPortable(const Steps &steps) const;
};

/// The buffers and steps, followed by each kernel.
std::string toString(const Plan &plan);
void verify(const Plan &plan);

} // namespace fusec
