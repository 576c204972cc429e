// The elements of a tensor that index tensors pick, for gathers to read and scatters to write.
#pragma once

#include "fusec/Ops/Trace.h"

namespace fusec {

using OptionalVals = std::vector<std::optional<Val>>;

/// What an op makes of an index that is negative or too large.
enum class Bounds : uint8_t {
  Strict,  ///< Both are errors.
  Wrapped, ///< A negative one counts from the end, once.
  Clamped, ///< As Wrapped, but what is still outside moves to the nearer end.
  Trusted, ///< fusec computed it, and it is in range.
};

class Selection {
public:
  /// As `gather` picks: `index` has the rank of `x`, and gives the coordinate along `axis`.
  static Selection ofElements(const Val &x, int axis, const Val &index, Bounds bounds,
                              const Val &mask = true);
  /// As `x[:, index]` picks: the axes of `index` take the place of `axis`.
  static Selection ofSlices(const Val &x, int axis, const Val &index, Bounds bounds,
                            const Val &mask = true);
  /// As `x[indices]` picks, where no value stands for `:`. `mask` broadcasts to the selection.
  static Selection advanced(const Val &x, const OptionalVals &indices, Bounds bounds,
                            const Val &mask = true);
  /// `mask`, which lines up with `indices`, lined up with what they select from `x`.
  static Val alignedWithIndices(const Val &x, const OptionalVals &indices, const Val &mask);

  const Shape &shape() const { return extents; }
  /// `x` has the shape that the selection was made for. Masked-off elements hold any value.
  Val read(const Val &x) const;
  /// `updates` broadcasts to the selection. Masked-off elements are not written.
  Val write(const Val &base, const Val &updates, std::optional<Combiner> combiner = {}) const;

  /// As `write`, but sums and products of narrow floats run in f32 and round once. `updates` may
  /// be f32 already.
  Val accumulate(const Val &base, const Val &updates, std::optional<Combiner> combiner) const;
  /// Gives `start` with `updates` merged in at `places`, and leaves its other elements as they are.
  using Merge = std::function<Val(const Selection &places, const Val &start, const Val &updates)>;
  /// `base` after `merge`, which sees narrow floats as f32. The cost is in proportion to the
  /// selection, however large `base` is.
  Val mergeInOpmath(const Val &base, const Val &updates, const Merge &merge) const;

private:
  /// Where one coordinate in the tensor comes from.
  struct Place {
    Expr extent;
    int axis = 0; ///< Of the selection, if there is no index.
    Val index;    ///< Of the selection's rank.
  };

  Selection(const Val &x, Shape extents, std::vector<Place> places, int firstPicking,
            int pickingCount, Bounds bounds, Val mask);
  Coordinates coordinates(Grid &grid) const;
  bool dependsOnOrder(const Val &updates, std::optional<Combiner> combiner) const;
  Val destinationKeys(const Val &isWritten) const;
  Val inOneLine(const Val &x) const;
  Val writeInOrder(const Val &base, const Val &updates, std::optional<Combiner> combiner) const;
  Val isWritten() const;
  Expr pickCount() const;
  Selection firstPicks(const Expr &count) const;
  Val cutToFit(const Val &x) const;
  Val firstDuplicates() const;
  Val mergeIntoPicked(const Val &base, const Val &updates, const Merge &merge) const;
  Val mergeIntoAllIf(const Expr &condition, const Expr &longest, const Val &base,
                     const Val &updates, const Merge &merge) const;

  Trace *trace;
  Shape extents;
  std::vector<Place> places;
  /// The picking axes: the run of axes along which two picks may be the same element.
  int firstPicking, pickingCount;
  Val mask;
  Val isInRange = true;
};

/// Reports `message` on the device, as `--index-errors` says, unless all of `isGood` is true.
void reportBadIndices(const Val &isGood, const std::string &message);
/// Reports, as the options say, the indices outside `extent` where `isUsed` holds. Gives which are
/// inside, or just true where errors are ignored.
Val checkIndex(const Val &index, const Expr &extent, const Val &isUsed = true);

/// The elements of `x` at `positions` along `axis`, which fusec computed.
inline Val takeAlong(const Val &x, int axis, const Val &positions) {
  return Selection::ofElements(x, axis, positions, Bounds::Trusted).read(x);
}

/// i32 if that holds every value of `expr`, else i64.
DType narrowestType(const Expr &expr);
/// Each element's index along `axis`, in the narrowest type.
Val positionsAlong(const Val &x, int axis);

/// Ops that take an axis treat a 0-d tensor as a vector of one element.
inline Val atLeastVector(const Val &x) { return x.rank() ? x : expand(x, {1}); }
inline bool isAlwaysEmpty(const Val &x) { return x.numel() == 0; }
inline bool isMask(const Val &index) { return index.type() <= DType::U8; }

const Val &expectIndices(const Val &index);
const OptionalVals &expectIndices(const OptionalVals &indices);
const Val &expectLongIndices(const Val &index);
/// Checks that `index` has the rank of `x`, and is no larger but along `freeAxis`.
void expectWithin(const Val &index, const Val &x, std::optional<int> freeAxis, const char *name);

} // namespace fusec
