// Pooling and its gradients, as reductions over the axes of a window.
#include "../Strides.h"
#include "Chain.h"
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <numeric>

namespace fusec {
namespace {

/// The windows along one axis. Adaptive ones share the input out among the outputs.
struct Window {
  Expr input, output;
  Expr taps; ///< The most elements in a window.
  bool isAdaptive = false;
  Expr stride = 1, padding = 0, dilation = 1;

  Expr span() const { return (taps - 1) * dilation + 1; }
  Expr start(const Expr &o) const {
    return isAdaptive ? floorDiv(o * input, output) : o * stride - padding;
  }
  Expr end(const Expr &o) const {
    return isAdaptive ? ceilDiv((o + 1) * input, output) : start(o) + span();
  }
  /// How many elements an average takes.
  Expr count(const Expr &o, bool countsPadding) const {
    if (isAdaptive)
      return end(o) - start(o);
    Expr margin = countsPadding ? padding : 0;
    if (always(le(end(output - 1), input + margin) && ge(start(0), -margin)))
      return taps;
    return min(end(o), input + margin) - max(start(o), -margin);
  }
};

using Windows = std::vector<Window>;

/// Checks for channels and `count` spatial axes, after an optional batch axis.
void expectImage(const Val &x, int count) {
  expectRank(expectNotBool(expectReal(x)), count + 1, count + 2);
  for (int axis = -count; axis < 0; ++axis)
    expect(x, gt(x.size(axis), 0), "spatial axes that are not empty");
}

Windows slidingWindows(const Val &x, int count, Shape kernel, Shape stride, Shape padding,
                       Shape dilation, bool roundsUp) {
  Trace &trace = x.trace();
  expectImage(x, count);
  expect(x, gt(x.size(-count - 1), 0), "at least one channel");
  kernel = perAxis(trace, kernel, count, "kernel_size", 1);
  stride = perAxis(trace, stride.empty() ? kernel : stride, count, "stride", 1);
  padding = perAxis(trace, padding, count, "padding", 0);
  dilation = perAxis(trace, dilation, count, "dilation", 1);

  Windows windows;
  for (int k = 0; k < count; ++k) {
    Window w{x.size(k - count), 0, kernel[k], false, stride[k], padding[k], dilation[k]};
    trace.require(le(2 * w.padding, w.taps), "padding",
                  "expected padding of at most half the kernel size");
    Expr room = w.input + 2 * w.padding - w.span();
    // Rounding up never adds a window that starts in the padding.
    Expr spare = roundsUp ? min(w.stride, w.span() - w.padding) - 1 : 0;
    w.output = floorDiv(room + spare, w.stride) + 1;
    expect(x, gt(w.output, 0), "spatial axes that hold at least one window");
    windows.push_back(w);
  }
  return windows;
}

Windows adaptiveWindows(const Val &x, int count, const Shape &sizes) {
  expectImage(expectFloat(x), count);
  Windows windows;
  for (const Expr &output : perAxis(x.trace(), sizes, count, "output_size", 0)) {
    const Expr &input = x.size(int(windows.size()) - count);
    std::optional<Expr> share = output == 0 ? 1 : exactDiv(input, output);
    int64_t grain = std::gcd(input.knownDivisor(), output.knownDivisor());
    if (share)
      windows.push_back({input, output, *share, false, *share});
    else
      windows.push_back({input, output, ceilDiv(input + output - grain, output), true});
  }
  return windows;
}

/// `x`'s leading axes, followed by `size` for each window.
Shape imageShape(const Val &x, const Windows &windows, Expr Window::*size) {
  Shape shape(x.shape().begin(), x.shape().end() - std::ssize(windows));
  for (const Window &window : windows)
    shape.push_back(window.*size);
  return shape;
}

/// A grid over an image's elements, and then over the neighbours that each one combines.
struct Neighbourhood {
  Neighbourhood(Trace &trace, const Shape &shape, const Shape &counts)
      : grid(trace, chain({shape, counts})), source(axisIndices(shape)), axes(counts.size()) {
    std::iota(axes.begin(), axes.end(), int(source.size()));
  }

  /// The element's coordinate along the spatial axis `k`, and the neighbour's number there.
  const Expr &own(size_t k) const { return grid[axes[k] - int(axes.size())]; }
  const Expr &step(size_t k) const { return grid[axes[k]]; }
  Expr &sourceAt(size_t k) { return source[axes[k] - axes.size()]; }

  Val read(const Val &x, const Val &fill) const {
    Val elements = grid.readOr(x, source, fill);
    return always(belongs) ? elements : where(grid.holds(belongs), elements, cast(fill, x.type()));
  }

  Grid grid;
  Coordinates source;
  std::vector<int> axes; ///< Those that run over the neighbours.
  Expr belongs = 1;      ///< Whether the neighbour counts, provided that it exists.
};

/// For each output, the inputs in its window.
Neighbourhood windowContents(const Val &x, const Windows &windows) {
  Shape counts;
  for (const Window &window : windows)
    counts.push_back(window.taps);
  Neighbourhood around(x.trace(), imageShape(x, windows, &Window::output), counts);
  for (size_t k = 0; k < windows.size(); ++k) {
    const Window &window = windows[k];
    around.sourceAt(k) = window.start(around.own(k)) + around.step(k) * window.dilation;
    if (window.isAdaptive)
      around.belongs = around.belongs && lt(around.sourceAt(k), window.end(around.own(k)));
  }
  return around;
}

/// For each input, the outputs whose sliding windows span it.
Neighbourhood windowsOver(const Val &x, const Windows &windows) {
  Shape counts;
  for (const Window &window : windows)
    counts.push_back(ceilDiv(window.span(), window.stride));
  Neighbourhood around(x.trace(), x.shape(), counts);
  for (size_t k = 0; k < windows.size(); ++k) {
    const Window &window = windows[k];
    Expr padded = around.own(k) + window.padding, back = counts[k] - 1 - around.step(k);
    around.sourceAt(k) = floorDiv(padded, window.stride) - back;
    around.belongs =
        around.belongs && lt(mod(padded, window.stride) + back * window.stride, window.span());
  }
  return around;
}

/// The position that `coordinates` have within a channel of `x`.
Expr positionInChannel(const Val &x, const Coordinates &coordinates, size_t count) {
  auto first = x.rank() - std::ptrdiff_t(count);
  return linearize({coordinates.begin() + first, coordinates.begin() + x.rank()},
                   {x.shape().begin() + first, x.shape().end()});
}

/// The first of equal maxima wins, but the last of several NaNs.
Vals maximaWithPositions(const Val &x, const Val &elements, Val positions,
                         const std::vector<int> &axes) {
  Val maxima = narrowTo(reduce(Combiner::Max, elements, axes), x.type());
  positions = where(isNan(elements), ~positions, positions);
  Val best = reduce(Combiner::ArgMax, {elements, positions}, axes)[1];
  return {withFormatOf(maxima, x), withFormatOf(cast(maximum(best, ~best), DType::I64), x)};
}

Vals maxPool(const Val &x, const Windows &windows) {
  Neighbourhood around = windowContents(x, windows);
  Val wide = widen(x);
  Val elements = around.read(wide, Val(Literal::lowest(wide.type())));
  Expr position = positionInChannel(x, around.source, windows.size());
  DType type = narrowestType(position);
  Val exists = around.grid.holds(around.belongs && contains(x.shape(), around.source));
  Val positions = where(exists, around.grid.value(position, type), Val(Literal::highest(type)));
  return maximaWithPositions(x, elements, positions, around.axes);
}

Val expectGradient(const Val &gradient, const Val &x, const Windows &windows) {
  expect(gradient, gradient.type() == expectFloat(x).type(), "the dtype of self");
  return widen(withShape(gradient, imageShape(x, windows, &Window::output)));
}

Val maxPoolBackward(const Val &gradient, const Val &x, const Windows &windows, const Val &indices) {
  Val wide = expectGradient(gradient, x, windows);
  Neighbourhood around = windowsOver(x, windows);
  Val winners = around.read(withShape(expectLongIndices(indices), wide.shape()), -1);
  Val own = around.grid.value(positionInChannel(x, around.grid.coordinates(), windows.size()));
  Val total = sum(where(eq(winners, own), around.read(wide, 0), 0), around.axes);
  return withFormatOf(narrowTo(total, x.type()), x);
}

/// `totals`, which has an element for each window, divided as averages are.
Val averaged(const Val &totals, const Windows &windows, bool countsPadding,
             const std::optional<Expr> &divisor) {
  Trace &trace = totals.trace();
  Grid i(trace, totals.shape());
  Expr count = 1;
  for (int k = 0; k < std::ssize(windows); ++k)
    count = count * windows[k].count(i[k - int(windows.size())], countsPadding);
  if (divisor)
    trace.require(ne(*divisor, 0), "divisor_override", "expected a divisor other than 0");
  count = divisor.value_or(count);
  Val counts = count.hasIndices() ? i.value(count, narrowestType(count)) : trace.scalar(count);
  return pointwise(ScalarOp::Div, {totals, counts});
}

Val averagePool(const Val &x, const Windows &windows, bool countsPadding = false,
                const std::optional<Expr> &divisor = {}) {
  expect(x, isFloat(x.type()) || x.type() == DType::I64, "a float tensor");
  Neighbourhood around = windowContents(x, windows);
  Val totals = sum(around.read(widen(x), 0), around.axes);
  return withFormatOf(narrowTo(averaged(totals, windows, countsPadding, divisor), x.type()), x);
}

/// The outputs whose windows hold an input are that input's own window when the output is pooled
/// back to the input's size.
Val adaptiveAverageBackward(const Val &gradient, const Val &x, int count) {
  auto spatialSizes = [count](const Val &image) {
    expectImage(image, count);
    return Shape(image.shape().end() - count, image.shape().end());
  };
  Windows windows = adaptiveWindows(x, count, spatialSizes(gradient));
  Val shares = averaged(expectGradient(gradient, x, windows), windows, false, {});
  Neighbourhood around = windowContents(shares, adaptiveWindows(shares, count, spatialSizes(x)));
  return withFormatOf(narrowTo(sum(around.read(shares, 0), around.axes), x.type()), x);
}

Windows averagingWindows(const Val &x, int count, const Shape &kernel, const Shape &stride,
                         const Shape &padding, bool roundsUp) {
  Windows windows = slidingWindows(x, count, kernel, stride, padding, {1}, roundsUp);
  if (count == 3)
    for (const Window &window : windows)
      expect(x, ge(window.input, window.taps), "spatial axes no shorter than the kernel");
  return windows;
}

/// Windows of one size, which start at irregular places that `samples` choose for each channel.
Vals fractionalMaxPool(const Val &x, Shape kernel, Shape sizes, const Val &samples, int count) {
  Trace &trace = x.trace();
  expectImage(expectFloat(x), count);
  kernel = perAxis(trace, kernel, count, "kernel_size", 1);
  sizes = perAxis(trace, sizes, count, "output_size", 0);
  Shape channels(x.shape().begin(), x.shape().end() - count);
  bool hasBatch = channels.size() == 2;
  expectRank(samples, 3, 3);
  expect(samples, samples.type() == x.type(), "the dtype of self");
  expect(samples,
         ge(samples.size(0), hasBatch ? channels[0] : 1) && eq(samples.size(1), channels.back()) &&
             eq(samples.size(2), count),
         fmt::format("{} numbers for each channel of each image", count));

  Neighbourhood around(trace, chain({channels, sizes}), kernel);
  Grid &grid = around.grid;
  Val position = 0;
  for (int k = 0; k < count; ++k) {
    const Expr &input = x.size(k - count);
    expect(x, le(sizes[k] + kernel[k] - (count == 2 ? 1 : 0), input),
           "spatial axes with room for the windows");
    Val u = widen(
        grid.read(samples, {hasBatch ? grid[0] : 0, grid[int(hasBatch)], count == 2 ? 1 - k : k}));
    Val last = trace.scalar(input - kernel[k]);
    Val stride = cast(last, u.type());
    stride = stride / trace.scalar(sizes[k] - 1);
    Val start = cast((grid.value(around.own(k), u.type()) + u) * stride, DType::I64);
    start = start - cast(u * stride, DType::I64);
    start = where(grid.holds(eq(around.own(k), sizes[k] - 1)), last, start);
    Val at = start + grid.value(around.step(k));
    around.sourceAt(k) = grid.lookUp(at, input);
    position = position * trace.scalar(input) + at;
  }
  return maximaWithPositions(x, grid.read(widen(x), around.source), position, around.axes);
}

/// Sums overlapping patches into an image, which is the gradient of cutting it into them.
Val foldPatches(Trace &trace, Val patches, Shape sizes, Shape kernel, Shape dilation, Shape padding,
                Shape stride) {
  expectRank(patches, 2, 3);
  expect(patches, !isInteger(patches.type()), "a float, complex or bool dtype");
  sizes = perAxis(trace, sizes, 2, "output_size", 0);
  kernel = perAxis(trace, kernel, 2, "kernel_size", 1);
  dilation = perAxis(trace, dilation, 2, "dilation", 1);
  padding = perAxis(trace, padding, 2, "padding", 0);
  stride = perAxis(trace, stride, 2, "stride", 1);
  Shape image(patches.shape().begin(), patches.shape().end() - 1);
  expect(patches, gt(image.back(), 0) && eq(mod(image.back(), product(kernel)), 0),
         "a row for each place of the kernel in each channel");
  image.back() = floorDiv(image.back(), product(kernel));

  Neighbourhood around(trace, chain({image, sizes}), kernel);
  Coordinates source(around.source.begin(), around.source.end() - 2), patch;
  Shape counts;
  for (size_t k : {0, 1}) {
    counts.push_back(
        floorDiv(sizes[k] + 2 * padding[k] - (kernel[k] - 1) * dilation[k] - 1, stride[k]) + 1);
    trace.require(gt(counts[k], 0), "output_size", "expected room for at least one patch");
    Expr corner = around.own(k) + padding[k] - around.step(k) * dilation[k];
    around.belongs = around.belongs && eq(mod(corner, stride[k]), 0);
    source.back() = source.back() * kernel[k] + around.step(k);
    patch.push_back(floorDiv(corner, stride[k]));
  }
  expect(patches, eq(patches.size(-1), product(counts)),
         fmt::format("{} patches", toString(product(counts))));
  around.source = chain({source, patch});
  Val grid = reshape(widen(patches),
                     chain({Shape(patches.shape().begin(), patches.shape().end() - 1), counts}));
  return narrowTo(sum(around.read(grid, false), around.axes), patches.type());
}

void addMaxPools(OpTable &ops, int n) {
  auto signature = [n](const char *suffix, const char *results) {
    return fmt::format("max_pool{0}d{1}(Tensor self, int[{0}] kernel_size, int[{0}] stride=[], "
                       "int[{0}] padding=0, int[{0}] dilation=1, bool ceil_mode=False){2}",
                       n, suffix, results);
  };
  for (bool hasIndices : {false, true})
    ops.add(hasIndices ? signature("_with_indices", " -> (Tensor, Tensor)") : signature("", ""),
            [=](Val x, Shape kernel, Shape stride, Shape padding, Shape dilation, bool roundsUp) {
              Vals results =
                  maxPool(x, slidingWindows(x, n, kernel, stride, padding, dilation, roundsUp));
              return hasIndices ? Results(results) : Results(results[0]);
            });
}

void addOtherMaxPools(OpTable &ops, int n) {
  ops.add(fmt::format("max_pool{0}d_with_indices_backward(Tensor grad_output, Tensor self, "
                      "int[{0}] kernel_size, int[{0}] stride, int[{0}] padding, int[{0}] dilation, "
                      "bool ceil_mode, Tensor indices)",
                      n),
          [n](Val gradient, Val x, Shape kernel, Shape stride, Shape padding, Shape dilation,
              bool roundsUp, Val indices) {
            Windows windows = slidingWindows(x, n, kernel, stride, padding, dilation, roundsUp);
            return maxPoolBackward(gradient, x, windows, indices);
          });
  ops.add(fmt::format(
              "adaptive_max_pool{0}d(Tensor self, int[{0}] output_size) -> (Tensor, Tensor)", n),
          [n](Val x, Shape sizes) { return maxPool(x, adaptiveWindows(x, n, sizes)); });
  ops.add(fmt::format(
              "fractional_max_pool{0}d(Tensor self, int[{0}] kernel_size, int[{0}] output_size, "
              "Tensor random_samples) -> (Tensor, Tensor)",
              n),
          [n](Val x, Shape kernel, Shape sizes, Val samples) {
            return fractionalMaxPool(x, kernel, sizes, samples, n);
          });
}

void addAveragePools(OpTable &ops, int n) {
  ops.add(fmt::format("avg_pool{0}d(Tensor self, int[{0}] kernel_size, int[{0}] stride=[], "
                      "int[{0}] padding=0, bool ceil_mode=False, bool count_include_pad=True, "
                      "int? divisor_override=None)",
                      n),
          [n](Val x, Shape kernel, Shape stride, Shape padding, bool roundsUp, bool countsPadding,
              std::optional<Expr> divisor) {
            Windows windows = averagingWindows(x, n, kernel, stride, padding, roundsUp);
            return averagePool(x, windows, countsPadding, divisor);
          });
  ops.add(
      fmt::format("avg_pool{0}d_backward(Tensor grad_output, Tensor self, int[{0}] kernel_size, "
                  "int[{0}] stride, int[{0}] padding, bool ceil_mode, bool count_include_pad, "
                  "int? divisor_override)",
                  n),
      [n](Val gradient, Val x, Shape kernel, Shape stride, Shape padding, bool roundsUp,
          bool countsPadding, std::optional<Expr> divisor) {
        Windows windows = averagingWindows(x, n, kernel, stride, padding, roundsUp);
        Val shares =
            averaged(expectGradient(gradient, x, windows), windows, countsPadding, divisor);
        Neighbourhood around = windowsOver(x, windows);
        return withFormatOf(narrowTo(sum(around.read(shares, 0), around.axes), x.type()), x);
      });
  std::string adaptive =
      fmt::format("adaptive_avg_pool{0}d(Tensor self, SymInt[{0}] output_size)", n);
  ops.add({adaptive, "_" + adaptive},
          [n](Val x, Shape sizes) { return averagePool(x, adaptiveWindows(x, n, sizes)); });
  ops.add(fmt::format("_adaptive_avg_pool{}d_backward(Tensor grad_output, Tensor self)", n),
          [n](Val gradient, Val x) { return adaptiveAverageBackward(gradient, x, n); });
}

} // namespace

void addPoolOps(OpTable &ops) {
  ops.add("avg_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=0, "
          "bool ceil_mode=False, bool count_include_pad=True)",
          [](Val x, Shape kernel, Shape stride, Shape padding, bool roundsUp, bool countsPadding) {
            return averagePool(x, averagingWindows(x, 1, kernel, stride, padding, roundsUp),
                               countsPadding);
          });
  ops.add("adaptive_avg_pool1d(Tensor self, int[1] output_size)",
          [](Val x, Shape sizes) { return averagePool(x, adaptiveWindows(x, 1, sizes)); });
  ops.add("col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, "
          "int[2] padding, int[2] stride)",
          foldPatches);
  for (int spatialAxes : {1, 2, 3})
    addMaxPools(ops, spatialAxes);
  for (int spatialAxes : {2, 3}) {
    addOtherMaxPools(ops, spatialAxes);
    addAveragePools(ops, spatialAxes);
  }
}

} // namespace fusec
