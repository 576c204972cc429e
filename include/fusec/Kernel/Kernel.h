// The kernel IR: what one thread of a one-dimensional grid of one-dimensional blocks executes.
#pragma once

#include "fusec/Graph/Combiner.h"
#include "fusec/Kernel/Async.h"
#include "fusec/Kernel/Mma.h"

#include <functional>
#include <optional>
#include <string>
#include <variant>

namespace fusec {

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

/// True in one lane, which is always the same. All 32 lanes take part.
struct Elect {
  Reg result;
};

struct Compute {
  Reg result;
  ScalarOp op = ScalarOp::Add;
  Accuracy accuracy = Accuracy::Full;
  std::vector<Reg> operands;
};

/// The same four bytes as elements of another type. It is free, and lets a variable carry several
/// narrow elements in one register.
struct Repack {
  std::vector<Reg> results, operands;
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
  bool isEarly = false; ///< No launch writes the elements, so it need not wait for prior kernels.
};

struct Store {
  std::vector<Reg> values;
  Address address;
  Reg mask;
  Reuse reuse = Reuse::Unknown;
  /// Optional, for one value of 4 or 8 bytes with a rank: the mbarrier in that block that counts
  /// its bytes. Unlike a cluster's barrier, that waits for no earlier stores to global memory.
  Reg mbarrier;
};

/// Merges each value into its element of global memory atomically, without ordering. Takes Sum,
/// Product, Max and Min, of any real type.
struct Atomic {
  Combiner combiner = Combiner::Sum;
  std::vector<Reg> values;
  Address address;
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

/// Ends the thread.
struct Exit {};

/// A device-side assertion failure.
struct Trap {
  std::string message;
};

} // namespace instr

struct Instr
    : std::variant<instr::Constant, instr::Param, instr::Special, instr::Elect, instr::Compute,
                   instr::Repack, instr::Assembly, instr::Load, instr::Store, instr::Atomic,
                   instr::Shuffle, instr::Sync, instr::NamedBarrier, instr::InitMbarrier,
                   instr::Arrive, instr::Wait, instr::AsyncCopy, instr::TensorCopy, instr::Prefetch,
                   instr::PrefetchTensorMap, instr::LoadFragments, instr::StoreFragments,
                   instr::MultiplyFragments, instr::WarpgroupMultiply, instr::WarpgroupWait,
                   instr::SetRegisters, instr::Read, instr::Write, instr::If, instr::Loop,
                   instr::Exit, instr::Trap> {
  using variant::variant;

  int origin = -1; ///< Into the graph's origins, for profilers. The kernel's text leaves it out.
};

/// Of all of a kernel's parameters, each aligned to its type.
constexpr int maxParameterBytes = 32764;

struct KernelParam {
  std::string name;        ///< For people only.
  DType type = DType::I64; ///< i32, i64 (pointers too) or f64; a bool travels as i32.
  int arrayLength = 0;     ///< 0 for a scalar.
  /// If set, the parameter is a tensor map of 128 bytes, and `type` is that of its elements.
  std::optional<TensorBox> box;

  /// Of one scalar, array element or tensor map.
  int itemBytes() const { return box ? tensorMapBytes : byteSize(type); }
  int itemCount() const { return arrayLength > 0 ? arrayLength : 1; }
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
  /// All shared memory is dynamic. It starts on 16 bytes, and on `swizzleAlignment` in a kernel
  /// with tensor maps or warpgroup instructions.
  int maxSharedBytes = 0;
  /// Launched with programmatic stream serialization: it may start before earlier kernels finish,
  /// and executes `Sync::PriorKernels` before it touches global memory, but for early loads.
  bool launchesEarly = false;
  /// Weights are much of what it reads, so its early loads are worth more than a launch's latency.
  bool streamsWeights = false;

  DType type(Reg reg) const { return regTypes[reg.id]; }
  /// Padding included.
  int64_t parameterBytes() const;
  bool hasTensorMaps() const;
};

/// That of a condition or loop, or else null.
const Body *nestedBody(const Instr &instr);
/// Calls `visit` on each instruction in order, on a condition or loop before its body.
void forEachInstr(const Body &body, const std::function<void(const Instr &)> &visit);

/// wgmma, its fences and setmaxnreg.
bool isWarpgroupInstr(const Instr &instr);
/// Whether it has instructions that later architectures lack, such as those of sm_90a.
bool isArchitectureSpecific(const Kernel &kernel);

/// One line, without the body of a condition or loop.
std::string toString(const Kernel &kernel, const Instr &instr);
std::string toString(const Kernel &kernel);
void verify(const Kernel &kernel);

} // namespace fusec
