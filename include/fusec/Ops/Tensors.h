// What decompositions do to whole tensors: check, make, view, index and reduce them.
#pragma once

#include "fusec/Ops/Val.h"

namespace fusec {

// Checks. Each error names the op and points at the operand that the value came from.

/// `dim` as an axis of `x`; a 0-d tensor has the axis 0. `parameter` is blamed for a bad one.
int axisOf(const Val &x, int64_t dim, std::string_view parameter = "dim");
/// As `axisOf`, among `rank` axes.
int axisAmong(Trace &trace, int rank, int64_t dim, std::string_view parameter = "dim");
/// The axes in the given order; none may repeat.
std::vector<int> axesOf(const Val &x, const std::vector<int64_t> &dims,
                        std::string_view parameter = "dim");
std::vector<int> allAxes(const Val &x);
/// Fails with "expected `what`" unless `holds`: `expect(x, isFloat(x.type()), "a float tensor")`.
void expect(const Val &x, bool holds, std::string_view what);
/// The same for a condition on sizes, which the launch checks unless it is decided now.
void expect(const Val &x, const Expr &condition, std::string_view what);
void expectRank(const Val &x, int least, int most);
/// Requires sizes or strides from the argument for `parameter` not to be negative.
void expectSizes(Trace &trace, const Shape &sizes, std::string_view parameter);
/// One value for each of `count` spatial axes, none below `least`, from as many or from one.
Shape perAxis(Trace &trace, Shape values, int count, const char *parameter, int least);
/// `x` with exactly `shape`; symbolic sizes that differ must be equal at launch.
Val withShape(const Val &x, const Shape &shape);

// Making tensors

Val full(Trace &trace, const Shape &shape, const Val &value, DType type);
inline Val fullLike(const Val &x, const Val &value) {
  return full(x.trace(), x.shape(), value, x.type());
}
/// Each element's index along `axis`, as i64.
Val iota(Trace &trace, const Shape &shape, int axis);
/// Random i32 words, from a stream of their own.
Val randomBits(Trace &trace, const Shape &shape);
/// The words of stream 0 under the given 0-d i64 seed and offset.
Val randomBits(const Shape &shape, const Val &seed, const Val &offset);

// Views. Axes must be in range and not negative, and bounds within their axes.

Shape broadcastShape(const Vals &operands);
/// Broadcasts `x`, aligned at the last axis.
Val expand(const Val &x, const Shape &shape);
/// Broadcasts `x`, whose axes become the ascending `axes` of `shape`.
Val broadcastInDim(const Val &x, const Shape &shape, const std::vector<int> &axes);
Val reshape(const Val &x, const Shape &shape);
Val permute(const Val &x, const std::vector<int> &order);
Val moveAxis(const Val &x, int from, int to);
Val unsqueeze(const Val &x, int axis);
Val slice(const Val &x, int axis, const Expr &start, const Expr &length, const Expr &step = 1);
/// Drops `axis`, keeping the elements at `index`.
Val selectAt(const Val &x, int axis, const Expr &index);
Val flip(const Val &x, const std::vector<int> &axes);
/// The pieces have one dtype, and one shape but for `axis`.
Val cat(const Vals &pieces, int axis);
/// A complex tensor as a real one with a last axis of 2, and back.
Val viewAsReal(const Val &z);
Val viewAsComplex(const Val &x);

/// Tabulates tensors of one shape as functions of their index, for what no view above expresses:
///
///     Grid i(x.trace(), {n + 2});
///     return i.readOr(x, {i[0] - 1}, 0);
class Grid {
public:
  Grid(Trace &trace, Shape shape);

  const Shape &shape() const { return extents; }
  /// A negative axis counts from the end.
  const Expr &operator[](int axis) const;
  const Coordinates &coordinates() const { return axes; }
  /// A variable for the elements of an integer tensor, which broadcasts to the grid. They are
  /// clamped to below `extent`, so checking them is up to the caller. For reads and scatters only.
  Expr lookUp(const Val &indices, const Expr &extent);

  Val value(const Expr &expr, DType type = DType::I64) const;
  Val holds(const Expr &condition) const { return value(condition, DType::Bool); }
  /// The elements of `x` at `source`, which must lie within it.
  Val read(const Val &x, const Coordinates &source) const;
  /// As `read`, but an element outside `x` holds any value, which a `where` must discard.
  Val readPartial(const Val &x, const Coordinates &source) const;
  /// As `read`, but `fill` outside `x`. `source` has no looked-up variables.
  Val readOr(const Val &x, const Coordinates &source, const Val &fill) const;
  /// `base` with `updates` written at `target` where `mask` holds. Both broadcast to the grid, and
  /// `updates` has the dtype of `base`. Complex tensors combine by Sum alone.
  Val scatter(const Val &base, const Coordinates &target, const Val &updates,
              std::optional<Combiner> combiner = {}, const Val &mask = true) const;

private:
  Val reindex(const Val &x, Coordinates source, bool isPartial) const;
  std::vector<Value> takeIndices(Coordinates &coordinates) const;

  Trace *trace;
  Shape extents;
  Coordinates axes;
  std::vector<Value> lookedUp;
};

// Eager's layouts, which aliasing, `as_strided` and `sym_stride` follow. They never decide fusec's.

enum class MemoryFormat : uint8_t { Preserve, Contiguous, ChannelsLast, ChannelsLast3d };

/// The strides of an operand, or of a view of one; otherwise contiguous ones.
Shape eagerStrides(const Val &x);
/// `result` with the strides that eager gives it, where those are not the record's default.
Val withStrides(const Val &result, Shape strides);
/// `result`, of the rank of the operand `model`, laid out as `empty_like(model, format)` would be.
Val laidOutLike(const Val &result, const Val &model, std::optional<MemoryFormat> format = {});
/// Writes `value`, cast and broadcast, into an operand that was not promoted, or into a view of
/// one.
void assign(const Val &target, const Val &value);

// Reductions and scans. Narrow floats give f32; other types stay as they are. Axes come in any
// order, and those of a 0-d tensor are ignored. Complex tensors take Sum and Product.

Vals reduce(Combiner combiner, const Vals &tuple, std::vector<int> axes, bool keepDim = false);
Val reduce(Combiner combiner, const Val &x, std::vector<int> axes, bool keepDim = false);
Val sum(const Val &x, std::vector<int> axes, bool keepDim = false);
Val mean(const Val &x, std::vector<int> axes, bool keepDim = false);
/// How many elements a reduction over `axes` takes for each result.
Expr reducedCount(const Val &x, const std::vector<int> &axes);
/// The `count` largest of integer keys, descending; `count` is a power of two.
Vals largest(const Val &keys, int axis, int count);
Vals scan(Combiner combiner, const Vals &tuple, int axis);
Val scan(Combiner combiner, const Val &x, int axis);
/// The positions that sort i32 or i64 keys along the last axis, ascending and stably.
Val argSort(const Val &keys);

} // namespace fusec
