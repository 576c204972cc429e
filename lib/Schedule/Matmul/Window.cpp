// The guard shows the coordinates of the padded axes. Those of the others follow from the strides:
// any way to account for the whole offset reads the right elements.
#include "Window.h"

#include "../Emit/KernelBuilder.h"
#include "../Rewrite/Rewrite.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace fusec {
namespace {

/// The shortest panel of TMA.
constexpr int64_t longRun = 16;

/// The terms of `expr` that hold an index.
Expr indexedPart(const Expr &expr) {
  Expr part = 0;
  for (const auto &[indices, stride] : stridesByIndices(expr))
    if (!indices.isConstant())
      part = part + indices * stride;
  return part;
}

class WindowMatcher {
public:
  WindowMatcher(const Matmul &matmul, const nest::Load &load, AxisRun pixels, AxisRun lines,
                bool sumsLines)
      : matmul(matmul), nest(matmul.nest), load(load), pixels(std::move(pixels)),
        lines(std::move(lines)), indices(axisIndices(nest.extents)),
        strides(linearStrides(load.offset, indices.size())),
        window{.tensor = load.tensor, .start = load.offset, .sumsLines = sumsLines} {}

  std::optional<Window> run() && {
    for (int axis : pixels)
      window.axes.push_back({.position = axis, .stride = strides[axis]});
    bounds.resize(pixels.size());
    if (!coordinatesIn(load.offset + load.guard).empty() || !readGuard())
      return std::nullopt;
    for (const Window::Axis &axis : window.axes)
      window.start = window.start - axis.stride * (axis.step * indices[axis.position] + axis.tap);
    takeTaps(true);
    if (!takeChannel())
      return std::nullopt;
    takeTaps(false);
    if ((axesOf(window.start, nest.ops) & ~toSet(matmul.batch)) != 0 || !setBounds())
      return std::nullopt;
    return std::move(window);
  }

private:
  struct Bounds {
    std::optional<Expr> first, end;
  };

  AxisSet axesIn(const Expr &expr) const { return axesOf(expr, nest.ops); }

  bool readGuard() {
    if (always(load.guard))
      return true;
    const std::span<const Term> terms = load.guard.terms();
    if (terms.size() != 1 || terms[0].coefficient != 1 || load.guard.constantTerm() != 0)
      return false;
    return std::ranges::all_of(terms[0].factors, [&](const AtomRef &atom) {
      const Expr condition = toExpr(atom);
      const AxisSet tested = axesIn(condition) & toSet(pixels);
      if (tested != 0)
        return std::has_single_bit(tested) && readBound(atom, std::countr_zero(tested));
      if (atom->hasIndices)
        lineConditions.push_back(atom);
      else
        window.sizeGuard = window.sizeGuard && condition;
      return true;
    });
  }

  bool readBound(const AtomRef &atom, int position) {
    if (atom->kind != AtomKind::NonNegative)
      return false;
    const Expr &slack = atom->operands[0];
    const Expr varying = indexedPart(slack), room = slack - varying;
    const int64_t slope = linearStrides(varying, indices.size())[position].constant().value_or(0);
    const int64_t scale = slope < 0 ? -varying.knownDivisor() : varying.knownDivisor();
    const std::optional<Expr> coordinate = slope == 0 ? std::nullopt : exactDiv(varying, scale);
    if (!coordinate || slope % scale != 0)
      return false;
    const int64_t step = slope / scale;
    const Expr tap = *coordinate - step * indices[position];
    const size_t number = std::ranges::find(pixels, position) - pixels.begin();
    Window::Axis &axis = window.axes[number];
    const std::optional<Expr> stride = exactDiv(strides[position], step);
    if (!stride || has(axesIn(tap), position) ||
        (axis.guard != 1 && (axis.step != step || axis.tap != tap)))
      return false;
    axis = {position, step, tap, *stride, 0, 0, axis.guard && toExpr(atom)};
    auto &[first, end] = bounds[number];
    if (slope > 0)
      first = max(ceilDiv(-room, scale), first.value_or(ceilDiv(-room, scale)));
    else
      end = min(floorDiv(room, -scale) + 1, end.value_or(floorDiv(room, -scale) + 1));
    window.repeatsOrPads = true;
    return true;
  }

  /// Gives the terms that vary with the lines to axes without padding.
  void takeTaps(bool mustOverlap) {
    for (const auto &[term, stride] : stridesByIndices(window.start)) {
      if ((axesIn(term) & toSet(lines)) == 0)
        continue;
      std::optional<Window::Axis> best;
      for (const Window::Axis &axis : window.axes)
        if (auto wider = withTap(axis, term, stride, mustOverlap);
            wider &&
            (!best || wider->step * wider->tap.range().max < best->step * best->tap.range().max))
          best = wider;
      if (!best)
        continue;
      *std::ranges::find(window.axes, best->position, &Window::Axis::position) = *best;
      window.start = window.start - term * stride;
      window.repeatsOrPads |= mustOverlap;
    }
  }

  std::optional<Window::Axis> withTap(Window::Axis axis, const Expr &term, const Expr &stride,
                                      bool mustOverlap) const {
    if (axis.guard != 1 || axis.tap != 0)
      return std::nullopt;
    for (int64_t step = 1; step <= mostPixelStep; ++step) {
      const std::optional<Expr> unit = exactDiv(axis.stride, step);
      const std::optional<Expr> dilation = unit ? exactDiv(stride, *unit) : std::nullopt;
      if (!dilation || !dilation->isConstant())
        continue;
      // A long line on whole vectors is better taken for channels, though it overlaps the next.
      if (stride == 1 && step == mostPixelStep && term.range().max + 1 >= longRun)
        return std::nullopt;
      const Expr tap = term * *dilation;
      const Interval range = tap.range();
      if (range.min == -Interval::infinity || range.max == Interval::infinity ||
          std::abs(dilation->constantTerm()) >= step * atHints(nest.extents[axis.position]) ||
          (mustOverlap && range.max - range.min < step))
        return std::nullopt;
      return Window::Axis{axis.position, step, tap, *unit};
    }
    return std::nullopt;
  }

  bool takeChannel() {
    const Shape left = linearStrides(window.start, indices.size());
    auto rank = [&](int axis) {
      const int64_t extent = atHints(nest.extents[axis]);
      return std::pair(left[axis] == 1 && extent >= longRun, extent);
    };
    for (int axis : lines)
      if (left[axis] != 0 && (!window.channel || rank(axis) >= rank(*window.channel)))
        window.channel = axis;
    if (window.channel) {
      window.channelStride = left[*window.channel];
      window.channels = nest.extents[*window.channel];
      window.start = window.start - window.channelStride * indices[*window.channel];
    }
    return std::ranges::all_of(lineConditions, [&](const AtomRef &atom) { return readEnd(atom); });
  }

  /// For a condition that ends the channels, or all lines.
  bool readEnd(const AtomRef &atom) {
    const AxisSet tested = axesIn(toExpr(atom)) & toSet(lines);
    AxisRun taps = lines;
    std::erase(taps, window.channel);
    const Expr all = matmul.size(lines);
    Expr used = toExpr(atom) * all;
    if (tested != 0) {
      const int axis = std::countr_zero(tested);
      const Expr end = atom->operands[0] + indices[axis] + 1;
      if (atom->kind != AtomKind::NonNegative || (axesIn(end) & ~toSet(matmul.batch)) != 0)
        return false;
      if (axis == window.channel && !end.hasIndices()) {
        window.channels = min(window.channels, end);
        return true;
      }
      if (taps != AxisRun{axis})
        return false;
      used = min(max(end, 0), nest.extents[axis]) * nest.size(toSet(lines) & ~only(axis));
    }
    window.usedLines = min(window.usedLines.value_or(all), used);
    window.lineGuard = window.lineGuard && toExpr(atom);
    window.repeatsOrPads = true;
    return window.sumsLines;
  }

  /// Moves each axis so that its least tap is 0.
  bool setBounds() {
    for (size_t number = 0; number < bounds.size(); ++number) {
      Window::Axis &axis = window.axes[number];
      const Interval taps = axis.tap.range();
      if (taps.min == -Interval::infinity || taps.max == Interval::infinity)
        return false;
      const Expr span = (nest.extents[axis.position] - 1) * axis.step + taps.max - taps.min + 1;
      axis.tap = axis.tap - taps.min;
      window.start = window.start + taps.min * axis.stride;
      axis.first = bounds[number].first ? max(*bounds[number].first - taps.min, 0) : 0;
      axis.end = bounds[number].end ? min(*bounds[number].end - taps.min, span) : span;
    }
    return true;
  }

  const Matmul &matmul;
  const Nest &nest;
  const nest::Load &load;
  const AxisRun pixels, lines;
  const Coordinates indices;
  const Shape strides;
  Window window;
  std::vector<Bounds> bounds;
  std::vector<AtomRef> lineConditions;
};

} // namespace

std::optional<Window> findWindow(const Matmul &matmul, Value factor, const AxisRun &rows) {
  const Nest &nest = matmul.nest;
  const Value value = beforeWidening(nest, factor, matmul.type);
  const auto *load = nest[value].as<nest::Load>();
  if (!load || nest.type(value) != matmul.type || rows.size() + matmul.k.size() < 3)
    return std::nullopt;
  std::optional<Window> forward = WindowMatcher(matmul, *load, rows, matmul.k, true).run();
  std::optional<Window> backward = WindowMatcher(matmul, *load, matmul.k, rows, false).run();
  // Each is the other with the taps for positions. The right one has the longer positions.
  auto longestTap = [](const Window &window) {
    int64_t longest = 0;
    for (const Window::Axis &axis : window.axes)
      longest = std::max(longest, axis.tap.range().max);
    return longest;
  };
  if (!backward || !backward->repeatsOrPads || !forward)
    return backward && backward->repeatsOrPads ? backward : forward;
  // Rows that merely overlap are a view, though they look like very long taps.
  const int64_t limit =
      forward->repeatsOrPads ? longestTap(*forward) : atHints(matmul.size(matmul.k));
  return longestTap(*backward) < limit ? backward : forward;
}

Matmul withPlainWindows(const Matmul &original, const std::vector<NestTensor> &tensors) {
  Matmul matmul = original;
  if (const std::optional<Nest> filled = withZeroFilledLoads(original.nest))
    if (auto found = asMatmul(*filled, tensors); std::holds_alternative<Matmul>(found))
      matmul = std::get<Matmul>(std::move(found));
  for (auto [factor, rows] : {std::pair(matmul.left, &matmul.m), {matmul.rights[0], &matmul.n}}) {
    const std::optional<Window> window = findWindow(matmul, factor, *rows);
    if (window && window->repeatsOrPads)
      std::ranges::stable_partition(window->sumsLines ? matmul.k : *rows,
                                    [&](int axis) { return axis != window->channel; });
  }
  return matmul;
}

} // namespace fusec
