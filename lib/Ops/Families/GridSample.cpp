// Sampling an image at the places that a tensor gives.
#include "Families.h"
#include "Interpolation.h"
#include "fusec/Ops/Maths.h"

namespace fusec {
namespace {

enum class Filter : uint8_t { Linear, Nearest, Cubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

/// One element along one axis. Outside the image it counts as zero.
struct Tap {
  Expr source;
  Val weight, isInside;
};

struct Sampler {
  /// In elements, from a place between -1 and 1.
  Val unnormalized(const Val &place, const Val &size) const {
    if (!alignsCorners)
      return ((place + 1) * size - 1) * 0.5;
    Val share = (place + 1) * 0.5;
    return share * (size - 1);
  }

  Val padded(Val place, const Val &size) const {
    if (padding == Padding::Reflection) {
      double edge = alignsCorners ? 0 : -0.5;
      Val span = alignsCorners ? size - 1 : size;
      Val phase = abs(place - edge);
      phase = pointwise(ScalarOp::Rem, {phase, span + span});
      place = minimum(phase, span + span - phase) + edge;
    }
    if (padding == Padding::Zeros)
      return place;
    Val last = size - 1;
    return minimum(where(gt(place, 0), place, 0), last); // NaN becomes 0.
  }

  std::vector<Tap> taps(Grid &grid, const Val &normalized, const Expr &extent) const {
    Val size = cast(normalized.trace().scalar(extent), normalized.type());
    Val place = unnormalized(normalized, size);
    // The cubic filter pads each tap, and the others their sample.
    if (filter != Filter::Cubic)
      place = padded(place, size);
    Val cell = filter == Filter::Nearest ? roundEven(place) : floor(place);
    Vals weights = filter == Filter::Nearest  ? Vals{1}
                   : filter == Filter::Linear ? linearWeights(place - cell)
                                              : cubicWeights(place - cell);
    std::vector<Tap> taps;
    for (const Val &weight : weights) {
      Val at = cell + (std::ssize(taps) - (filter == Filter::Cubic ? 1 : 0));
      if (filter == Filter::Cubic)
        at = padded(at, size);
      Val isInside = ge(at, 0);
      isInside = isInside & lt(at, size);
      DType type = always(le(extent, INT32_MAX)) ? DType::I32 : DType::I64;
      taps.push_back({grid.lookUp(cast(at, type), extent), weight, isInside});
    }
    return taps;
  }

  Filter filter;
  Padding padding;
  bool alignsCorners;
};

/// The weighted sum over the taps of the axes that `source` does not yet name.
Val blend(const Val &x, const Grid &grid, Coordinates source,
          std::span<const std::vector<Tap>> taps) {
  if (taps.empty())
    return grid.read(x, source);
  Val total;
  source.emplace_back();
  for (const Tap &tap : taps.front()) {
    source.back() = tap.source;
    Val term = where(tap.isInside, scaled(blend(x, grid, source, taps.subspan(1)), tap.weight), 0);
    total = total.isDefined() ? total + term : term;
  }
  return total;
}

Val sample(Trace &trace, Val x, Val places, int64_t filter, int64_t padding, bool alignsCorners) {
  expectRank(expectFloat(x), 4, 5);
  int count = x.rank() - 2;
  if (filter < 0 || filter > (count == 2 ? 2 : 1))
    trace.fail("interpolation_mode",
               "expected 0 (linear), 1 (nearest) or, for two axes, 2 (cubic)");
  if (padding < 0 || padding > 2)
    trace.fail("padding_mode", "expected 0 (zeros), 1 (border) or 2 (reflection)");
  expectRank(places, x.rank(), x.rank());
  expect(places, places.type() == x.type(), "the dtype of input");
  Shape shape = places.shape();
  shape.front() = x.size(0);
  shape.back() = count;
  places = unsqueeze(widen(withShape(places, shape)), 1);
  shape.pop_back();
  shape.insert(shape.begin() + 1, x.size(1));

  Sampler sampler{Filter(filter), Padding(padding), alignsCorners};
  Grid grid(trace, shape);
  std::vector<std::vector<Tap>> taps;
  for (int axis = 2; axis < x.rank(); ++axis) {
    expect(x, gt(x.size(axis), 0), "spatial axes that are not empty");
    taps.push_back(
        sampler.taps(grid, selectAt(places, x.rank(), x.rank() - 1 - axis), x.size(axis)));
  }
  return narrowTo(blend(widen(x), grid, {grid[0], grid[1]}, taps), x.type());
}

} // namespace

void addGridSampleOps(OpTable &ops) {
  const char *parameters =
      "(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners)";
  ops.add(fmt::format("grid_sampler{}", parameters), Promote::None, Autocast::Promote, sample);
  for (int count : {2, 3})
    ops.add(fmt::format("grid_sampler_{}d{}", count, parameters),
            [count](Trace &trace, Val x, Val places, int64_t filter, int64_t padding, bool aligns) {
              expectRank(x, count + 2, count + 2);
              return sample(trace, x, places, filter, padding, aligns);
            });
}

} // namespace fusec
