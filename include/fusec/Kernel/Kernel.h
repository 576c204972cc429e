// The kernel IR: what one thread of a one-dimensional grid of one-dimensional blocks executes.
#pragma once

#include "fusec/Graph/Combiner.h"

#include <functional>
#include <string>
#include <variant>

namespace fusec {

/// A scalar, assigned once and visible to the end of the body that defines it.
struct Reg {
  int id = -1;

  explicit operator bool() const { return id >= 0; }
  auto operator<=>(const Reg &) const = default;
};

enum class Space : uint8_t { Global, Shared };

/// The address `base + (offset + displacement) * sizeof(type)`. An access to n elements covers a
/// power of two of at most 16 bytes, and is aligned to it.
struct Address {
  Space space = Space::Global;
  DType type = DType::F32; ///< A bool takes one byte.
  Reg base;                ///< Global: an i64 pointer. Shared: an i32 count of bytes.
  Reg offset;              ///< Signed i32 or i64; optional.
  int64_t displacement = 0;
  Reg clusterRank; ///< Optional i32: reach the shared memory of that block of the cluster.
};

/// A cache hint. `Never`: the data will not be wanted again. `Soon`: the rest of its line will be.
enum class Reuse : uint8_t { Unknown, Never, Soon };

struct Instr;
using Body = std::vector<Instr>;

/// Wherever an instruction has a `mask`, it is an optional bool, and false turns the access off.
namespace instr {

struct Constant {
  Reg result;
  Literal value;
};

struct Param {
  Reg result;
  int index = 0;
  Reg element; ///< i32, for a parameter that is an array.
};

struct Special {
  enum class Kind : uint8_t { Thread, Block };
  Reg result; ///< i32. A block's rank in its cluster is its index modulo the cluster's size.
  Kind kind = Kind::Thread;
};

struct Compute {
  Reg result;
  ScalarOp op = ScalarOp::Add;
  Accuracy accuracy = Accuracy::Full;
  std::vector<Reg> operands;
};

/// As `prim::Assembly`. Only a GPU can run it.
struct Assembly {
  std::vector<Reg> results;
  std::string text;
  std::vector<Reg> operands;
};

/// Consecutive elements; zeros when masked off.
struct Load {
  std::vector<Reg> results;
  Address address;
  Reg mask;
  Reuse reuse = Reuse::Unknown;
  /// Only the base is aligned. The elements, of 4 bytes or more together, are picked from the
  /// aligned vector in which they start and the next, so both must be readable.
  bool isUnaligned = false;
};

struct Store {
  std::vector<Reg> values;
  Address address;
  Reg mask;
  Reuse reuse = Reuse::Unknown;
  /// Optional, for one value of 4 or 8 bytes with a rank: that block's mailbox counts it on
  /// arrival.
  Reg mailbox;
};

/// Merges each value into its element of global memory atomically, without ordering. Takes Sum,
/// Product, Max and Min, of any real type.
struct Atomic {
  Combiner combiner = Combiner::Sum;
  std::vector<Reg> values;
  Address address;
  Reg mask;
};

/// Starts copying 4, 8 or 16 bytes from global to shared memory; zeros when masked off.
struct AsyncCopy {
  Address to, from;
  int count = 1;
  Reg mask;
};

/// Reads `value`, of any type, from another lane. All 32 lanes of the warp take part.
struct Shuffle {
  enum class Kind : uint8_t {
    Xor,  ///< From this lane's number xor `lane`.
    Up,   ///< From `lane` lanes below; lanes that have none keep their own value.
    From, ///< From the lane of that number.
  };
  Reg result;
  Kind kind = Kind::Xor;
  Reg value;
  Reg lane; ///< i32
};

/// A fragment is a matrix of 8 x 8 that a warp holds: lane `4 * r + c` has the elements `2 * c` and
/// `2 * c + 1` of row `r`. All 32 lanes take part in the two instructions on fragments.
constexpr int fragmentSide = 8;

/// Loads four fragments of f16 or bf16 from shared memory. Lane `8 * f + r` gives the address of
/// row `r` of fragment `f` or, if it transposes, of that column.
struct LoadFragments {
  std::vector<Reg> results; ///< Two for each fragment.
  Address address;
  bool transposes = false;
};

/// `results = sums + left * right` on tensor cores, for a left of 16 x 16 and a right of 16 x 8.
/// The terms are exact, and their sum in f32 may be truncated.
struct MultiplyFragments {
  std::vector<Reg> results, sums; ///< Two fragments of f32: the upper and the lower.
  std::vector<Reg> left;          ///< Four of f16 or bf16: upper left, lower left, then the right.
  std::vector<Reg> right;         ///< Two, each transposed: the upper and the lower.
};

/// A mailbox is 8 aligned bytes of shared memory, named by their i32 offset. Unlike a cluster's
/// barrier, it does not make a thread wait for its earlier stores to global memory.
constexpr int mailboxBytes = 8;

struct Sync {
  enum class Kind : uint8_t {
    Block,          ///< A barrier for the block's threads, which orders their memory accesses.
    ClusterArrive,  ///< Releases this thread's writes to the cluster.
    ClusterStarted, ///< An arrival that releases nothing: it tells that this block is running.
    ClusterWait,    ///< Waits for the arrival of all the cluster's threads, and acquires.
    AsyncCopies,    ///< Waits for this thread's copies.
    PriorKernels,   ///< Waits for earlier kernels; see `Kernel::launchesEarly`.
    ReleaseNext,    ///< Lets the next kernel be launched early.
    OpenMailbox,    ///< By one thread, before `ClusterStarted`.
    Mail,           ///< All the cluster's threads wait until their block has received `bytes`.
  };
  Kind kind = Kind::Block;
  Reg mailbox;
  Reg parity; ///< i32: 0 for a mailbox's first wait, then 1, then 0...
  int bytes = 0;
};

/// Variables carry values out of conditions and around loops.
struct Read {
  Reg result;
  int variable = 0;
};

struct Write {
  int variable = 0;
  Reg value;
};

struct If {
  Reg condition;
  Body body;
};

/// Runs `body` for `counter` from `begin` to below `end` by a positive `step`. It is not unrolled.
struct Loop {
  Reg counter, begin, end, step; ///< All i32 or all i64.
  Body body;
};

/// A device-side assertion failure.
struct Trap {
  std::string message;
};

} // namespace instr

struct Instr
    : std::variant<instr::Constant, instr::Param, instr::Special, instr::Compute, instr::Assembly,
                   instr::Load, instr::Store, instr::Atomic, instr::AsyncCopy, instr::Shuffle,
                   instr::LoadFragments, instr::MultiplyFragments, instr::Sync, instr::Read,
                   instr::Write, instr::If, instr::Loop, instr::Trap> {
  using variant::variant;

  int origin = -1; ///< Into the graph's origins, for profilers. The kernel's text leaves it out.
};

/// Of all of a kernel's parameters, each aligned to its type.
constexpr int maxParameterBytes = 32764;

struct KernelParam {
  std::string name;        ///< For people only.
  DType type = DType::I64; ///< i32, i64 (pointers too) or f64; a bool travels as i32.
  int arrayLength = 0;     ///< 0 for a scalar.
};

struct Kernel {
  std::string name; ///< A C identifier, unique in the plan.
  std::vector<KernelParam> params;
  std::vector<DType> regTypes;
  std::vector<DType> variableTypes;
  Body body;

  int threads = 256;      ///< In a block; a multiple of 32.
  int minBlocksPerSm = 1; ///< Bounds the registers of a thread.
  int clusterSize = 1;    ///< Above 8 it needs the driver's non-portable attribute.
  int maxSharedBytes = 0; ///< All shared memory is dynamic and 16-byte aligned.
  /// Launched with programmatic stream serialization: it may start before earlier kernels finish,
  /// and executes `Sync::PriorKernels` before it touches global memory.
  bool launchesEarly = false;

  DType type(Reg reg) const { return regTypes[reg.id]; }
};

/// Calls `visit` on each instruction in order, on a condition or loop before its body.
void forEachInstr(const Body &body, const std::function<void(const Instr &)> &visit);

/// One line, without the body of a condition or loop.
std::string toString(const Kernel &kernel, const Instr &instr);
std::string toString(const Kernel &kernel);
void verify(const Kernel &kernel);

} // namespace fusec
