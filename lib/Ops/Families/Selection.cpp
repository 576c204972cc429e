// Checks indices, and turns them into gathers and scatters.
#include "Selection.h"

#include "fusec/Ops/Maths.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

bool isAlwaysTrue(const Val &condition) { return condition.constant() == 1; }

Val both(const Val &a, const Val &b) { return isAlwaysTrue(a) ? b : isAlwaysTrue(b) ? a : a & b; }

/// `x` with axes of 1 around its own, so that it has `rank` axes and its last comes before `end`.
Val placed(const Val &x, int rank, int end) {
  Shape shape(rank, 1);
  std::ranges::copy_backward(x.shape(), shape.begin() + end);
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), end - x.rank());
  return broadcastInDim(x, shape, axes);
}

/// The index tensors of `x[indices]`. Their axes go where they stand if they are adjacent, and
/// otherwise come first.
struct IndexGroup {
  IndexGroup(const Val &x, const OptionalVals &indices) {
    if (std::ssize(indices) > x.rank())
      x.trace().fail("indices", fmt::format("too many indices for {}", describe(x)));
    std::vector<int> axes;
    Vals tensors;
    for (int axis = 0; axis < std::ssize(indices); ++axis) {
      if (indices[axis]) {
        axes.push_back(axis);
        tensors.push_back(*indices[axis]);
      }
    }
    if (axes.empty())
      x.trace().fail("indices", "expected at least one index tensor");
    shape = broadcastShape(tensors);
    first = axes.back() - axes.front() + 1 == std::ssize(axes) ? axes.front() : 0;
    end = first + int(shape.size());
    rank = x.rank() - int(axes.size()) + int(shape.size());
  }

  Shape shape;
  int first, end;
  int rank; ///< Of the selection.
};

} // namespace

Selection::Selection(const Val &x, Shape extents, std::vector<Place> places, int firstPicking,
                     int pickingCount, Bounds bounds, Val mask)
    : trace(&x.trace()), extents(std::move(extents)), places(std::move(places)),
      firstPicking(firstPicking), pickingCount(pickingCount), mask(std::move(mask)) {
  Expr count = product(this->extents);
  if (bounds == Bounds::Trusted || count == 0)
    return;
  for (auto &[extent, axis, index] : this->places) {
    if (!index.isDefined())
      continue;
    if (bounds != Bounds::Clamped && isAlwaysTrue(this->mask))
      expect(x, gt(extent, 0) || eq(count, 0), "elements along the indexed axis");
    if (bounds != Bounds::Strict) {
      index = cast(index, DType::I64);
      index = where(lt(index, 0), index + trace->scalar(extent), index);
    }
    if (bounds == Bounds::Clamped)
      index = clamp(index, 0, trace->scalar(extent - 1));
    else
      isInRange = both(isInRange, checkIndex(index, extent, this->mask));
  }
}

Selection Selection::ofElements(const Val &x, int axis, const Val &index, Bounds bounds,
                                const Val &mask) {
  std::vector<Place> places;
  for (int own = 0; own < x.rank(); ++own)
    places.push_back({x.size(own), own, own == axis ? index : Val()});
  return {x, index.shape(), std::move(places), axis, 1, bounds, mask};
}

Selection Selection::ofSlices(const Val &x, int axis, const Val &index, Bounds bounds,
                              const Val &mask) {
  OptionalVals indices(axis);
  indices.emplace_back(index);
  return advanced(x, indices, bounds, alignedWithIndices(x, indices, mask));
}

Selection Selection::advanced(const Val &x, const OptionalVals &indices, Bounds bounds,
                              const Val &mask) {
  IndexGroup group(x, indices);
  Shape shape;
  std::vector<Place> places;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < std::ssize(indices) && indices[axis]) {
      places.push_back({x.size(axis), 0, placed(*indices[axis], group.rank, group.end)});
      continue;
    }
    int kept = int(shape.size());
    places.push_back(
        {x.size(axis), kept < group.first ? kept : kept + int(group.shape.size()), {}});
    shape.push_back(x.size(axis));
  }
  shape.insert(shape.begin() + group.first, group.shape.begin(), group.shape.end());
  return {x, shape, std::move(places), group.first, int(group.shape.size()), bounds, mask};
}

Val Selection::alignedWithIndices(const Val &x, const OptionalVals &indices, const Val &mask) {
  IndexGroup group(x, indices);
  bool linesUp = mask.rank() > 0 && mask.rank() == std::ssize(group.shape);
  return linesUp ? placed(mask, group.rank, group.end) : mask;
}

Coordinates Selection::coordinates(Grid &grid) const {
  Coordinates at;
  for (const auto &[extent, axis, index] : places)
    at.push_back(index.isDefined() ? grid.lookUp(index, extent) : grid[axis]);
  return at;
}

Val Selection::read(const Val &x) const {
  Grid grid(*trace, extents);
  Val elements = grid.read(x, coordinates(grid));
  bool zeroesErrors = trace->options.indexErrors == IndexErrors::Flag && !isAlwaysTrue(isInRange);
  return zeroesErrors ? where(isInRange, elements, false) : elements;
}

Val Selection::write(const Val &base, const Val &updates, std::optional<Combiner> combiner) const {
  Val fitted = expand(updates, extents);
  if (product(extents) == 0)
    return base;
  if (dependsOnOrder(updates, combiner))
    return writeInOrder(base, fitted, combiner);
  Grid grid(*trace, extents);
  return grid.scatter(base, coordinates(grid), fitted, combiner, both(mask, isInRange));
}

/// Whether updates to one element must be applied in order, since a race would be an error.
bool Selection::dependsOnOrder(const Val &updates, std::optional<Combiner> combiner) const {
  if (always(le(pickCount(), 1)))
    return false;
  if (combiner)
    return trace->options.deterministic && isInexact(updates.type()) &&
           (combiner == Combiner::Sum || combiner == Combiner::Product);
  // The two parts of a complex number must come from the same update.
  return updates.rank() > 0 && (trace->options.deterministic || isComplex(updates.type()));
}

/// Equal along the picking axes for updates to the same element, and -1 for those not written.
Val Selection::destinationKeys(const Val &isWritten) const {
  Val key = 0;
  Expr count = 1;
  for (const auto &[extent, axis, index] : places) {
    if (!index.isDefined())
      continue;
    key = key * trace->scalar(extent) + cast(index, DType::I64);
    count = count * extent;
  }
  return cast(where(isWritten, key, -1), narrowestType(count));
}

/// `x`, of the selection's rank, with all of the picking axes as one last axis.
Val Selection::inOneLine(const Val &x) const {
  Shape shape = x.shape();
  auto picking = std::span(extents).subspan(firstPicking, pickingCount);
  auto first = shape.begin() + firstPicking;
  std::ranges::copy(picking, first);
  Val whole = expand(x, shape);
  shape.insert(shape.erase(first, first + pickingCount), product(picking));
  return moveAxis(reshape(whole, shape), firstPicking, int(shape.size()) - 1);
}

/// Sorts the updates by destination, combines each run of them, and writes only its last.
Val Selection::writeInOrder(const Val &base, const Val &updates,
                            std::optional<Combiner> combiner) const {
  Val keys = inOneLine(destinationKeys(both(mask, isInRange)));
  int last = keys.rank() - 1;
  Val order = argSort(keys);
  keys = takeAlong(keys, last, order);
  // The picking axis returns to its place, so that dense trailing axes stay trailing.
  auto restored = [&](const Val &x) { return moveAxis(x, last, firstPicking); };
  auto sorted = [&](const Val &x) {
    Val line = restored(inOneLine(x));
    Val positions = restored(order);
    Shape shape = broadcastShape({line, positions});
    return takeAlong(expand(line, shape), firstPicking, expand(positions, shape));
  };
  auto differsFromNeighbour = [&](int step) {
    Grid i(*trace, keys.shape());
    Coordinates at = i.coordinates();
    at.back() = at.back() + step;
    return restored(ne(keys, i.readOr(keys, at, -1)));
  };

  Val totals = sorted(updates);
  if (combiner) {
    Combiner segmented =
        combiner == Combiner::Sum ? Combiner::SegmentedSum : Combiner::SegmentedProduct;
    auto combined = [&](const Val &part) {
      return scan(segmented, {part, differsFromNeighbour(-1)}, firstPicking)[0];
    };
    Val re = combined(real(totals));
    totals = isComplex(base.type()) ? makeComplex(re, combined(imag(totals))) : re;
  }

  Grid grid(*trace, totals.shape());
  Coordinates target;
  for (const auto &[extent, axis, index] : places)
    target.push_back(index.isDefined()
                         ? grid.lookUp(sorted(index), extent)
                         : grid[axis < firstPicking ? axis : axis - pickingCount + 1]);
  Val endsRun = differsFromNeighbour(1) & restored(ge(keys, 0));
  return grid.scatter(base, target, cast(totals, base.type()), combiner, endsRun);
}

void reportBadIndices(const Val &isGood, const std::string &message) {
  Trace &trace = isGood.trace();
  IndexErrors policy = trace.options.indexErrors;
  if (policy == IndexErrors::Ignore)
    return;
  bool setsStatus = policy == IndexErrors::Flag;
  trace.builder.interface().usesStatus |= setsStatus;
  trace.assertThat(isGood, message, setsStatus);
}

Val checkIndex(const Val &index, const Expr &extent, const Val &isUsed) {
  Trace &trace = index.trace();
  if (trace.options.indexErrors == IndexErrors::Ignore)
    return true;
  Val wide = cast(index, DType::I64);
  Val isInside = ge(wide, 0) & lt(wide, trace.scalar(extent));
  reportBadIndices(
      isAlwaysTrue(isUsed) ? isInside : isInside | ~isUsed,
      fmt::format("an index is out of range for an axis of size {}", toString(extent)));
  return isInside;
}

DType narrowestType(const Expr &expr) {
  Interval range = expr.range();
  return range.min > INT32_MIN && range.max < INT32_MAX ? DType::I32 : DType::I64;
}

Val positionsAlong(const Val &x, int axis) {
  Grid i(x.trace(), x.shape());
  return i.value(i[axis], narrowestType(i[axis]));
}

const Val &expectIndices(const Val &index) {
  expect(index, index.type() == DType::I32 || index.type() == DType::I64, "i32 or i64 indices");
  return index;
}

const OptionalVals &expectIndices(const OptionalVals &indices) {
  for (const std::optional<Val> &index : indices) {
    if (!index)
      continue;
    expect(
        *index, !isMask(*index),
        "integer indices, since the number of elements that a boolean mask picks depends on data");
    expectIndices(*index);
  }
  return indices;
}

const Val &expectLongIndices(const Val &index) {
  expect(index, index.type() == DType::I64, "i64 indices");
  return index;
}

void expectWithin(const Val &index, const Val &x, std::optional<int> freeAxis, const char *name) {
  expect(index, index.rank() == x.rank(), fmt::format("the rank of {}, {}", name, describe(x)));
  for (int axis = 0; axis < x.rank(); ++axis)
    if (axis != freeAxis)
      expect(index, le(index.size(axis), x.size(axis)) || eq(index.numel(), 0),
             fmt::format("axis {} to be no longer than that of {}, {}", axis, name, describe(x)));
}

} // namespace fusec
