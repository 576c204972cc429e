// The launch plan: a tree of guarded kernel launches that the C stub and the runners all follow.
// Its expressions are over the interface's symbols, `smCount()` and the counters of `Repeat`.
#pragma once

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
  };
  Kind kind = Kind::Input;
  int index = 0; ///< Of the input or output.
  Expr offset;   ///< Bytes into the workspace or the constants; a multiple of 256.
  Expr bytes;    ///< Of a workspace or constant buffer.
  std::string name;
};

struct BufferRef {
  int index = 0; ///< Into `Plan::buffers`.
  auto operator<=>(const BufferRef &) const = default;
};

/// An integer is truncated to its parameter's type.
using LaunchArgument = std::variant<BufferRef, Expr, HostValue>;

/// Nothing is enqueued when `blocks` is 0.
struct Launch {
  int kernel = 0;
  Expr blocks; ///< A multiple of the kernel's cluster size.
  Expr sharedBytes;
  std::vector<LaunchArgument> arguments; ///< One for each scalar and each element of an array.
};

struct Step;
using Steps = std::vector<Step>;

struct Alignment {
  BufferRef buffer;
  int bytes = 16;
};

/// One way of doing a piece of work. It is legal if its alignments and `required` conditions hold
/// and the device can run the kernels that it launches outside nested choices.
struct Variant {
  std::string label;
  std::vector<Alignment> alignments;
  std::vector<Expr> required;
  Expr preferred = 1; ///< Where it is expected to be fast.
  Steps steps;
};

/// Runs the first variant that is legal and preferred. The last is always both.
struct Choice {
  std::vector<Variant> variants;
};

/// Runs `steps` with the symbol named `counter` going from 0 to below `count`.
struct Repeat {
  std::string counter; ///< Starts with `$`.
  Expr count;
  Steps steps;
};

struct Step : std::variant<Launch, Choice, Repeat> {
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
};

/// The buffers and steps, followed by each kernel.
std::string toString(const Plan &plan);
void verify(const Plan &plan);

} // namespace fusec
