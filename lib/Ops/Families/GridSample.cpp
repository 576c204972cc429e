// Sampling an image at the places that a tensor gives, and the gradients of that.
#include "Families.h"
#include "Interpolation.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

namespace fusec {
namespace {

enum class Filter : uint8_t { Linear, Nearest, Cubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

/// One element along one axis. Outside the image it counts as zero.
struct Tap {
  Val position, weight;
  Val slope; ///< The derivative of the weight by the normalized place.
  Val isInside;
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

  /// The derivative of `padded`.
  Val paddingSlope(const Val &place, const Val &size) const {
    if (padding == Padding::Zeros)
      return 1;
    Val result = padded(place, size), slope = cast(1, place.type());
    if (padding == Padding::Reflection) {
      Val span = alignsCorners ? size - 1 : size, offset = alignsCorners ? place : place + 0.5;
      Val isMirrored = ge(pointwise(ScalarOp::Rem, {abs(offset), span + span}), span);
      slope = where(isMirrored ^ lt(offset, 0), -slope, slope);
    }
    Val isFree = gt(result, 0);
    return where(isFree & lt(result, size - 1), slope, 0);
  }

  std::vector<Tap> taps(const Val &normalized, const Expr &extent) const {
    Val size = cast(normalized.trace().scalar(extent), normalized.type());
    Val place = unnormalized(normalized, size), rate = (alignsCorners ? size - 1 : size) * 0.5;
    // The cubic filter pads each tap, and the others their sample.
    if (filter != Filter::Cubic) {
      rate = rate * paddingSlope(place, size);
      place = padded(place, size);
    }
    Val cell = filter == Filter::Nearest ? roundEven(place) : floor(place);
    Vals weights{1}, slopes{0};
    if (filter != Filter::Nearest) {
      weights = filter == Filter::Linear ? linearWeights(place - cell) : cubicWeights(place - cell);
      slopes = filter == Filter::Linear ? Vals{-1, 1} : cubicSlopes(place - cell);
    }
    std::vector<Tap> taps;
    for (const Val &weight : weights) {
      Val at = cell + (std::ssize(taps) - (filter == Filter::Cubic ? 1 : 0));
      if (filter == Filter::Cubic)
        at = padded(at, size);
      Val isInside = ge(at, 0);
      isInside = isInside & lt(at, size);
      DType type = always(le(extent, INT32_MAX)) ? DType::I32 : DType::I64;
      taps.push_back({cast(at, type), weight, slopes[taps.size()] * rate, isInside});
    }
    return taps;
  }

  Filter filter;
  Padding padding;
  bool alignsCorners;
};

/// The taps of a call. Their tensors broadcast to `shape`, which is the result's.
struct Samples {
  Samples(const Val &x, Val places, int64_t filter, int64_t padding, bool alignsCorners) {
    Trace &trace = x.trace();
    expectRank(expectFloat(x), 4, 5);
    int count = x.rank() - 2;
    if (filter < 0 || filter > (count == 2 ? 2 : 1))
      trace.fail("interpolation_mode",
                 "expected 0 (linear), 1 (nearest) or, for two axes, 2 (cubic)");
    if (padding < 0 || padding > 2)
      trace.fail("padding_mode", "expected 0 (zeros), 1 (border) or 2 (reflection)");
    expectRank(places, x.rank(), x.rank());
    expect(places, places.type() == x.type(), "the dtype of input");
    shape = places.shape();
    shape.front() = x.size(0);
    shape.back() = count;
    places = unsqueeze(widen(withShape(places, shape)), 1);
    shape.pop_back();
    shape.insert(shape.begin() + 1, x.size(1));

    Sampler sampler{Filter(filter), Padding(padding), alignsCorners};
    for (int axis = 2; axis < x.rank(); ++axis) {
      expect(x, gt(x.size(axis), 0), "spatial axes that are not empty");
      taps.push_back(sampler.taps(selectAt(places, x.rank(), x.rank() - 1 - axis), x.size(axis)));
    }
  }

  Shape shape;
  std::vector<std::vector<Tap>> taps; ///< For each spatial axis.
};

/// The weighted sum over the taps of the axes that `source` does not yet name.
Val blend(const Val &x, Grid &grid, Coordinates source, std::span<const std::vector<Tap>> taps) {
  if (taps.empty())
    return grid.read(x, source);
  Val total;
  source.emplace_back();
  for (const Tap &tap : taps.front()) {
    source.back() = grid.lookUp(tap.position, x.size(int(source.size()) - 1));
    Val term = where(tap.isInside, scaled(blend(x, grid, source, taps.subspan(1)), tap.weight), 0);
    total = total.isDefined() ? total + term : term;
  }
  return total;
}

Val blend(const Val &x, const Samples &samples) {
  Grid grid(x.trace(), samples.shape);
  return blend(widen(x), grid, {grid[0], grid[1]}, samples.taps);
}

Val sample(Val x, Val places, int64_t filter, int64_t padding, bool alignsCorners) {
  return narrowTo(blend(x, Samples(x, places, filter, padding, alignsCorners)), x.type());
}

/// Adds each sample's gradient to the elements that it blended.
Val imageGradient(const Val &gradient, const Val &x, const Samples &samples) {
  Trace &trace = x.trace();
  const Expr area = product(std::span(x.shape()).subspan(2));
  std::vector<Tap> corners{{cast(0, narrowestType(area)), 1, {}, true}};
  for (int axis = 2; axis < x.rank(); ++axis) {
    std::vector<Tap> finer;
    for (const Tap &outer : corners)
      for (const Tap &tap : samples.taps[axis - 2]) {
        Val start = outer.position * trace.scalar(x.size(axis));
        finer.push_back({start + cast(tap.position, start.type()),
                         outer.weight * tap.weight,
                         {},
                         outer.isInside & tap.isInside});
      }
    corners = std::move(finer);
  }

  const Shape rows{x.size(0), x.size(1), product(std::span(samples.shape).subspan(2))};
  auto byChannel = [&](const Val &y) { return reshape(expand(y, samples.shape), rows); };
  Val totals = full(trace, {x.size(0), x.size(1), area}, 0, gradient.type());
  for (const Tap &corner : corners) {
    Val places = byChannel(corner.position);
    Selection blended =
        Selection::ofElements(totals, 2, places, Bounds::Trusted, byChannel(corner.isInside));
    totals = blended.write(totals, byChannel(gradient * corner.weight), Combiner::Sum);
  }
  return reshape(totals, x.shape());
}

/// The places list their coordinates from the last axis backwards.
Val placeGradient(const Val &gradient, const Val &x, const Samples &samples) {
  Vals parts;
  for (size_t axis = samples.taps.size(); axis-- > 0;) {
    Samples derivative = samples;
    for (Tap &tap : derivative.taps[axis])
      tap.weight = tap.slope;
    parts.push_back(unsqueeze(sum(gradient * blend(x, derivative), {1}), x.rank() - 1));
  }
  return cat(parts, x.rank() - 1);
}

Vals sampleBackward(Val gradient, Val x, Val places, int64_t filter, int64_t padding,
                    bool alignsCorners, const std::vector<bool> &isWanted) {
  if (isWanted.size() != 2)
    x.trace().fail("output_mask", "expected 2 bools");
  const Samples samples(x, places, filter, padding, alignsCorners);
  expect(gradient, gradient.type() == x.type(), "the dtype of input");
  gradient = widen(withShape(gradient, samples.shape));
  return {isWanted[0] ? narrowTo(imageGradient(gradient, x, samples), x.type()) : Val(),
          Filter(filter) == Filter::Nearest
              ? fullLike(places, 0)
              : narrowTo(placeGradient(gradient, x, samples), x.type())};
}

} // namespace

void addGridSampleOps(OpTable &ops) {
  const char *parameters =
      "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners";
  ops.add(fmt::format("grid_sampler({})", parameters), Promote::None, Autocast::Promote, sample);
  for (int count : {2, 3}) {
    ops.add(fmt::format("grid_sampler_{}d({})", count, parameters),
            [count](Val x, Val places, int64_t filter, int64_t padding, bool aligns) {
              expectRank(x, count + 2, count + 2);
              return sample(x, places, filter, padding, aligns);
            });
    ops.add(fmt::format("grid_sampler_{}d_backward(Tensor grad_output, {}, bool[2] output_mask) -> "
                        "(Tensor, Tensor)",
                        count, parameters),
            [count](Val gradient, Val x, Val places, int64_t filter, int64_t padding, bool aligns,
                    std::vector<bool> isWanted) {
              expectRank(x, count + 2, count + 2);
              return sampleBackward(gradient, x, places, filter, padding, aligns, isWanted);
            });
  }
}

} // namespace fusec
