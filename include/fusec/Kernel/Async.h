// The kernel IR's barriers, fences and asynchronous copies.
#pragma once

#include "fusec/Kernel/Operands.h"

#include <vector>

namespace fusec {

/// Swizzled shared memory is rows of 32, 64 or 128 bytes, whose 16-byte chunks are permuted: bit 7
/// of a byte's offset, or bits 7 and 8, or 7 to 9, are XORed into the bits from 4 up. The pattern
/// repeats after this many bytes at the latest.
constexpr int swizzleAlignment = 1024;

/// What one tensor copy moves. In shared memory the box is dense, and starts on a multiple of 128
/// bytes and of eight swizzled rows.
struct TensorBox {
  std::vector<int> extents; ///< One to five, innermost first, each at most 256.
  int swizzleBytes = 0;     ///< The bytes of the innermost extent, or 0 for no swizzle.
  /// Set for TMA's im2col mode, with a step from 1 to 8 for each of one to three spatial
  /// dimensions. The tensor is channels, those dimensions and images. The box is channels by
  /// pixels: it walks over the positions of a window by these steps, on into the next rows and
  /// images.
  std::vector<int> pixelSteps;

  int64_t elements() const;
  /// The tensor's.
  size_t rank() const { return pixelSteps.empty() ? extents.size() : pixelSteps.size() + 2; }
  bool operator==(const TensorBox &) const = default;
};

/// In im2col mode, the bits of each signed corner and of each unsigned tap.
constexpr int im2colBits(size_t spatialRank) { return 16 / static_cast<int>(spatialRank); }
constexpr int mostPixelStep = 8;

constexpr int tensorMapBytes = 128, tensorMapAlignment = 64;

namespace instr {

struct Sync {
  enum class Kind : uint8_t {
    Warp,           ///< A barrier for the warp's lanes, which orders their memory accesses.
    Block,          ///< Likewise for the block's threads.
    ClusterArrive,  ///< Releases this thread's writes to the cluster.
    ClusterStarted, ///< Releases only new mbarriers: it tells that this block is running.
    ClusterWait,    ///< Waits for the arrival of all the cluster's threads, and acquires.
    PriorKernels,   ///< Waits for earlier kernels; see `Kernel::launchesEarly`.
    ReleaseNext,    ///< Lets the next kernel be launched early.

    /// Makes this thread's new mbarriers known to the cluster and to tensor copies, from the next
    /// barrier on.
    MbarrierFence,
    /// Lets tensor copies and warpgroup products see this thread's earlier writes to shared memory.
    ProxyFence,

    AsyncCopies,  ///< Waits for all of this thread's `AsyncCopy`.
    CommitCopies, ///< Closes a group of them.
    CopyGroups,   ///< Waits until at most `pending` of those groups are left.

    CommitStores, ///< Closes a group of this thread's tensor copies to global memory.
    /// Waits until at most `pending` of those groups have yet to read shared memory. A thread must
    /// not end before all have.
    StoreGroups,

    /// The warpgroup's threads have written the registers that its next products use.
    WarpgroupFence,
    CommitProducts, ///< Closes a group of `WarpgroupMultiply`.
  };
  Kind kind = Kind::Block;
  int pending = 0;
};

/// A barrier for some of the block's warps, which orders their memory accesses.
struct NamedBarrier {
  Reg number;        ///< i32, from 1 to 15.
  int threads = 0;   ///< How many take part, those that do not wait included.
  bool waits = true; ///< Otherwise the thread only arrives.
};

/// An mbarrier is 8 aligned bytes of shared memory, named by their i32 offset. It goes through
/// phases. One ends when all its arrivals are in, and all the bytes that they announced.
constexpr int mbarrierBytes = 8;

struct InitMbarrier {
  Reg mbarrier;
  int arrivals = 1; ///< In each phase.
};

/// Releases this thread's earlier accesses to its own block's shared memory.
struct Arrive {
  Reg mbarrier;
  Reg expectedBytes; ///< Optional i32, below 2^20. Only without a rank.
  Reg clusterRank;   ///< Optional i32: arrive in that block of the cluster.
  Reg mask;
};

/// Waits while the current phase has the i32 `parity`, 0 or 1, and acquires. The first phase has 0.
struct Wait {
  Reg mbarrier;
  Reg parity;
  bool acquiresCluster = false; ///< Needed to see what other blocks sent by `Store`.
};

/// Starts copying 4, 8 or 16 bytes from global to shared memory; zeros when masked off.
struct AsyncCopy {
  Address to, from;
  int count = 1;
  Reg mask;
};

/// Starts copying a box between a tensor and shared memory, by TMA. What lies outside the tensor
/// loads as zeros, which is slow, and is not stored. A store has no negative coordinate.
struct TensorCopy {
  int map = 0;                  ///< The parameter.
  std::vector<Reg> coordinates; ///< i32, of the box's corner. The first falls on 16 bytes.
  Address shared;
  /// Counts the whole box's bytes. Without it the copy is a store, and joins the open group.
  Reg mbarrier;
  /// Optional i32 with a bit for each rank of the cluster that gets the box. `shared` and
  /// `mbarrier` then name places in each of those blocks.
  Reg multicast;
  /// In im2col mode, which only loads: an i32 for each spatial dimension, which moves every pixel.
  /// The coordinates are then those of the first pixel's window.
  std::vector<Reg> taps;
};

/// A hint to bring global memory into L2. It starts at the aligned address at or below its own.
struct Prefetch {
  static constexpr int alignment = 16;
  Reg pointer;
  Reg offset, bytes; ///< i32, and multiples of the alignment.
  Reg mask;
};

/// A hint.
struct PrefetchTensorMap {
  int map = 0;
};

} // namespace instr
} // namespace fusec
