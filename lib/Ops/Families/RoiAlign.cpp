// torchvision's `roi_align`: each box is cut into bins, and each bin averages bilinear samples.
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <utility>

namespace fusec {
namespace {

/// The two pixels around a sample, and the weight of each.
struct Neighbours {
  Val low, high;
  Val lowWeight, highWeight;
};

/// The bins along one axis of the image. Its tensors broadcast to [boxes, bins, any].
class Bins {
public:
  Bins(const Val &from, const Val &to, const Expr &count, const Expr &extent, int64_t ratio,
       bool isAligned)
      : extent(extent) {
    Trace &trace = from.trace();
    Val width = (isAligned ? to - from : maximum(to - from, 1)) / trace.scalar(count);
    samples = ratio > 0 ? cast(ratio, from.type()) : maximum(ceil(width), 0);
    step = width / maximum(samples, 1);
    start = from + cast(iota(trace, {count, 1}, 0), from.type()) * width;
  }

  /// For a fixed count of samples: the pixels that each bin reads, and their weights.
  std::pair<Val, Val> taps(int64_t ratio) const {
    Grid i(start.trace(), {2 * ratio});
    const Neighbours around = sample(i.value(floorDiv(i[0], 2), start.type()));
    Val isLow = i.holds(eq(mod(i[0], 2), 0));
    Val pixels = cast(where(isLow, around.low, around.high), narrowestType(extent));
    return {pixels, where(isLow, around.lowWeight, around.highWeight)};
  }

  /// For a count that depends on the box: the weight of every pixel in each bin.
  Val weights() const {
    // Samples lie over half a pixel apart, so few reach any one pixel. One more allows for
    // rounding.
    constexpr int mostSamples = 6;
    Val pixel = cast(iota(start.trace(), {extent}, 0), start.type());
    Val first = floor((pixel - 1 - start) / step - 0.5);
    first = where(gt(first, 0), first, 0);
    Val total = 0;
    for (int k = 0; k < mostSamples; ++k) {
      const Neighbours around = sample(first + k);
      Val weight = where(eq(around.low, pixel), around.lowWeight, 0);
      weight = weight + where(eq(around.high, pixel), around.highWeight, 0);
      total = total + where(lt(first + k, samples), weight, 0);
    }
    return total;
  }

private:
  /// A sample more than a pixel outside the image has no weight.
  Neighbours sample(const Val &number) const {
    Val size = cast(start.trace().scalar(extent), start.type());
    Val place = start + (number + 0.5) * step;
    Val isInside = ge(place, -1);
    isInside = isInside & le(place, size);
    Val share = where(isInside, 1 / maximum(samples, 1), 0);
    place = clamp(place, 0, size - 1);
    Val low = floor(place), fraction = place - low;
    return {low, minimum(low + 1, size - 1), (1 - fraction) * share, fraction * share};
  }

  Expr extent;
  Val samples; ///< In each bin.
  Val start;   ///< Of each bin.
  Val step;    ///< Between samples.
};

/// A weight of 0 also discards a NaN, which may lie far from the box.
Val weighted(const Val &values, const Val &weights) {
  return where(eq(weights, 0), 0, values * weights);
}

// In both of these, `images` has an image for each box, and `shape` is the result's.

Val poolSamples(const Val &images, Shape shape, const Bins &rows, const Bins &columns,
                int64_t ratio) {
  shape.insert(shape.end(), 2, 2 * ratio);
  Grid i(images.trace(), shape);
  auto [y, yWeights] = rows.taps(ratio);
  auto [x, xWeights] = columns.taps(ratio);
  Expr row = i.lookUp(broadcastInDim(y, shape, {0, 2, 4}), images.size(2));
  Expr column = i.lookUp(broadcastInDim(x, shape, {0, 3, 5}), images.size(3));
  Val weights = broadcastInDim(yWeights, shape, {0, 2, 4});
  weights = weights * broadcastInDim(xWeights, shape, {0, 3, 5});
  return sum(weighted(i.read(images, {i[0], i[1], row, column}), weights), {4, 5});
}

/// No loop can have a length for each box, so this weighs whole columns and then whole rows.
Val poolImages(Val images, const Shape &shape, const Bins &rows, const Bins &columns) {
  for (int axis : {2, 3}) {
    Shape terms = images.shape();
    terms.push_back(std::exchange(terms[axis], shape[axis]));
    Grid i(images.trace(), terms);
    Coordinates source(i.coordinates().begin(), i.coordinates().end() - 1);
    source[axis] = i[4];
    Val weights = broadcastInDim((axis == 2 ? rows : columns).weights(), terms, {0, axis, 4});
    images = sum(weighted(i.read(images, source), weights), {4});
  }
  return images;
}

Val roiAlign(Trace &trace, Val x, Val boxes, Val scale, Expr height, Expr width, int64_t ratio,
             bool isAligned) {
  expectRank(expectFloat(x), 4, 4);
  expect(x, gt(x.size(2), 0) && gt(x.size(3), 0), "spatial axes that are not empty");
  expect(boxes, boxes.type() == x.type(), "the dtype of input");
  trace.require(gt(height, 0) && gt(width, 0), "pooled_height", "expected sizes above 0");
  constexpr int64_t largestRatio = 1 << 15;
  if (ratio > largestRatio)
    trace.fail("sampling_ratio", fmt::format("expected at most {}", largestRatio));
  boxes = widen(withShape(boxes, {boxes.size(0), 5}));

  auto edge = [&](int column) {
    Val place = selectAt(boxes, 1, column) * scale - (isAligned ? 0.5 : 0);
    return reshape(place, {boxes.size(0), 1, 1});
  };
  const Vals edges{edge(1), edge(2), edge(3), edge(4)};
  const Bins rows(edges[1], edges[3], height, x.size(2), ratio, isAligned);
  const Bins columns(edges[0], edges[2], width, x.size(3), ratio, isAligned);
  Val numbers = cast(selectAt(boxes, 1, 0), DType::I32);
  Val images = widen(Selection::ofSlices(x, 0, numbers, Bounds::Strict).read(x));
  const Shape shape{boxes.size(0), x.size(1), height, width};
  return narrowTo(ratio > 0 ? poolSamples(images, shape, rows, columns, ratio)
                            : poolImages(images, shape, rows, columns),
                  x.type());
}

} // namespace

void addRoiAlignOps(OpTable &ops) {
  ops.add("torchvision.roi_align(Tensor input, Tensor rois, float spatial_scale, "
          "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned)",
          roiAlign);
}

} // namespace fusec
