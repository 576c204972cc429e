// The parts of a merge sort: keys paired with their positions, merges of runs, and a block's sort.
#pragma once

#include "Fold.h"
#include "Tile.h"

namespace fusec {

/// An item is a key with its i32 position, which settles ties: so any way of sorting is stable.
/// Both share one i64 if the key is an i32.
class ItemFormat {
public:
  explicit ItemFormat(DType keyType);

  /// Where `exists` is false, an item that sorts after all others.
  Tuple pack(KernelBuilder &b, Reg key, Reg position, Reg exists) const;
  Tuple padding(KernelBuilder &b) const;
  int bytes() const;

  /// The position is the low 32 bits of the last.
  std::vector<DType> types;
};

Tuple selectItem(KernelBuilder &b, Reg mask, const Tuple &whenTrue, const Tuple &whenFalse);

/// Items in memory, with an array for each of their parts. Indices are i32.
class ItemArray {
public:
  ItemArray(KernelBuilder &b, std::vector<Address> parts) : b(b), parts(std::move(parts)) {}
  /// One for each team of the block. The item after the last may be read, but means nothing.
  static ItemArray inSharedMemory(KernelBuilder &b, const ItemFormat &format, int count,
                                  const Team &team);

  Tuple load(Reg index, Reg mask = {}) const;
  void store(Reg index, const Tuple &item, Reg mask = {}) const;
  void storeRun(Reg first, std::span<const Tuple> items) const;

private:
  Address at(Address part, Reg index) const;

  KernelBuilder &b;
  std::vector<Address> parts;
};

/// Two sorted runs that meet at `middle`.
struct RunPair {
  Reg begin, middle, end;
};

/// How far a merge has got in the first run when it comes to write at `place`. The search takes
/// `steps`, which must be at least the number of bits in the shorter run's length.
Reg mergePath(KernelBuilder &b, const ItemArray &items, const RunPair &runs, Reg place,
              const Expr &steps);

/// Merges the runs in shared memory, of which this thread writes `count` items from `place` on.
/// All of the block's threads take part, and find the result complete.
void mergeInPlace(KernelBuilder &b, const ItemArray &items, const RunPair &runs, Reg place,
                  int count, const Expr &steps);

/// Sorts the items that a team of a power of two of threads holds.
ItemArray sortInTeam(KernelBuilder &b, const ItemFormat &format, const Team &team,
                     std::vector<Tuple> items);

/// A point of a row that is sorted.
struct SortPoint {
  Reg key, position;
  Reg exists;
};

/// For each of a thread's points, the i64 position of the key that belongs there.
std::vector<Reg> sortTile(KernelBuilder &b, const Team &team, std::span<const SortPoint> points);

} // namespace fusec
