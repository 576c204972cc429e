// A block's search for the few smallest of many i64 items.
#pragma once

#include "Tile.h"

namespace fusec {

/// Holds the `count` smallest of the items offered so far, in order, one in each of the block's
/// first threads. Items are distinct; the highest i64 is padding and stands for no item.
/// All of the block's threads must make every call.
class Shortlist {
public:
  /// `threads` is a power of two of at least twice `count`. Only items below `limit` are wanted.
  Shortlist(KernelBuilder &b, int threads, int count, Reg limit);

  /// Takes some items from each thread.
  void offer(std::span<const Reg> items);
  /// In each of the first `count` threads, the item whose rank is the thread's number.
  Reg item() const { return b.read(best); }
  /// What an item must be below to enter the list: one more than its last item, once it is full.
  Reg limit() const { return b.read(bound); }

private:
  /// The items below the limit, counted over the block.
  struct Survivors {
    std::vector<Reg> flags;
    Reg inEarlierThreads, total;
  };

  Survivors survivorsOf(std::span<const Reg> items);
  void merge(std::span<const Reg> items, const Survivors &survivors);
  Reg sortAcrossBlock(Reg item);
  void tighten(Reg sorted);
  Address slot(const Expr &region, Reg number) const;
  Reg i32(int64_t value) const { return b.integer(DType::I32, value); }
  Reg thread() const { return b.special(instr::Special::Kind::Thread); }
  Reg padding() const { return b.constant(Literal::highest(DType::I64)); }

  KernelBuilder &b;
  int threads, count;
  int best, bound;
  int held; ///< The threads whose items a merge must keep: none at first, and then `count`.
  Expr newcomers, exchanges, last; ///< Regions of shared memory.
};

} // namespace fusec
