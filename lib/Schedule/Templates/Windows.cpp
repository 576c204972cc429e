// Pools, depthwise convolutions and stencils. A thread has a block of neighbouring results, which
// share the inputs in its registers, and loops over the taps that it does not hold.
#include "Templates.h"
#include "WindowBlocking.h"

#include "../Rewrite/Rewrite.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Strided.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

constexpr int blockThreads = 128, blocksPerSm = 3;
constexpr int longestChain = 128;

class WindowPlanner {
public:
  WindowPlanner(Nest given, SlidingWindow sliding, Offers &offers)
      : nest(std::move(given)), window(std::move(sliding)), offers(offers),
        buffers(offers.planner.buffers),
        strides(
            linearStrides(nest.ops[window.load].as<nest::Load>()->offset, nest.extents.size())) {
    // The axes that the window's load lacks come last in the order of strides, but cannot lead.
    order = byStride(nest.allAxes() & ~window.taps, strides);
    std::ranges::stable_partition(order, [&](int axis) { return strides[axis] == 0; });
    along = order.back();
  }

  void run() {
    std::vector<Nest> copies;
    const Nest packed = slides(along) ? nest : withWeightsAlong(copies);
    const bool isSymbolic = !nest.extents[along].isConstant();
    for (bool withVectors : {true, false}) {
      if (!withVectors && !isSymbolic)
        break;
      const Candidate candidate =
          blocked(packed, chooseBlocking(packed, window, along, withVectors, buffers.tensors()),
                  withVectors);
      offers.add(candidate.label, candidate.required, 1, [&] {
        Steps steps;
        for (const Nest &copy : copies)
          std::ranges::move(offers.planner.plan(copy), std::back_inserter(steps));
        steps.emplace_back(Choice{{offers.planner.compile(candidate)}});
        return steps;
      });
    }
    Candidate fallback = blocked(nest, Blocking(nest.extents.size(), 1), false);
    fallback.label = "windows, any size";
    fallback.tiling.vectorBytes = 0;
    fallback.tiling.fitsAnySize = true;
    offers.add(fallback);
  }

private:
  bool slides(int axis) const {
    return std::ranges::count(window.slides, axis, &Slide::position) > 0;
  }

  /// Each lane would read a cache line of its own from weights whose channels lie apart.
  Nest withWeightsAlong(std::vector<Nest> &copies) const {
    Nest packed = nest;
    for (NestOp &op : packed.ops) {
      const auto *load = op.as<nest::Load>();
      if (!load || !inputsOf(op).empty() || (op.axes & window.taps) == 0 || !has(op.axes, along) ||
          std::ranges::any_of(window.slides,
                              [&](const Slide &slide) { return has(op.axes, slide.position); }) ||
          linearStrides(load->offset, strides.size())[along] == 1)
        continue;
      AxisRun axes = byStride(op.axes & ~only(along), contiguousStrides(nest.extents));
      axes.push_back(along);
      copies.push_back(transposeLoad(nest, op, axes, buffers));
    }
    return packed;
  }

  /// Enough to fill cache lines, and so few that a block also spans rows that share their inputs.
  static int threadsAlong(int64_t runs) {
    return std::ranges::min(std::array{16, 8, 32}, {},
                            [&](int threads) { return divideUp(runs, threads) * threads; });
  }

  Candidate blocked(Nest made, const Blocking &blocking, bool withVectors) const {
    Candidate candidate;
    Tiling &tiling = candidate.tiling;
    std::vector<TileDim> held;
    AxisRun looped, spread;
    if (withVectors && atHints(mod(made.extents[along], blocking[along])) == 0) {
      candidate.required.push_back(eq(mod(made.extents[along], blocking[along]), 0));
      made = assumingMultiple(made, along, blocking[along]);
    }
    AxisRun axes = order;
    std::ranges::copy(byStride(window.taps, strides), std::back_inserter(axes));
    for (int axis : axes) {
      const int length = blocking[axis];
      const bool isWhole = made.extents[axis] == length;
      if (!isWhole)
        (has(window.taps, axis) ? looped : spread).push_back(axis);
      if (length > 1 && !isWhole) {
        if (!exactDiv(made.extents[axis], length))
          candidate.required.push_back(ge(made.extents[axis], length));
        made = inRuns(made, axis, length);
      }
      if (length > 1 || isWhole)
        held.insert(held.begin(), {{isWhole ? axis : int(made.extents.size()) - 1}, length});
    }

    const int64_t runs = atHints(made.extents[along]);
    if (!slides(along) && !spread.empty() && spread.back() == along && runs > 16) {
      tiling.dims.push_back({{along}, 1, threadsAlong(runs)});
      spread.pop_back();
    }
    // Threads are neighbours along the positions that registers share least.
    if (!slides(along))
      std::ranges::stable_partition(
          spread, [&](int axis) { return slides(axis) ? blocking[axis] > 1 : axis != along; });
    tiling.dims.push_back({spread, 1, blockThreads / tiling.threads()});
    if (!looped.empty())
      tiling.dims.push_back({.axes = looped, .blocks = 1, .loops = true});
    tiling.dims.insert(tiling.dims.end(), held.begin(), held.end());
    tiling.mayRequireStrides = withVectors;
    tiling.chainsProducts = always(le(nest.size(window.taps), longestChain));
    tiling.minBlocksPerSm = blocksPerSm;
    candidate.nest = std::move(made);
    candidate.label = label(blocking, withVectors);
    return candidate;
  }

  std::string label(const Blocking &blocking, bool withVectors) const {
    std::array<int, 2> counts{1, 1};
    for (size_t axis = 0; axis < blocking.size(); ++axis)
      counts[has(window.taps, axis)] *= blocking[axis];
    return fmt::format("windows, {} results and {} taps to a thread{}", counts[0], counts[1],
                       withVectors ? "" : ", scalar");
  }

  const Nest nest;
  const SlidingWindow window;
  Offers &offers;
  Buffers &buffers;
  const Shape strides; ///< Of the window's load.
  AxisRun order;       ///< The results' axes, outermost first.
  int along = 0;
};

} // namespace

bool offerWindows(const Nest &original, Offers &offers) {
  if (!findSlidingWindow(original))
    return false;
  // Few results of many taps each are better shared among threads, as rows are.
  constexpr int64_t manyTaps = 128, fewResults = typicalMultiprocessors * 64;
  const Nest nest = withZeroFilledLoads(original).value_or(original);
  std::optional<SlidingWindow> window = findSlidingWindow(nest);
  if (!window || (atHints(nest.size(window->taps)) > manyTaps &&
                  atHints(nest.size(nest.allAxes() & ~window->taps)) < fewResults))
    return false;
  WindowPlanner(nest, std::move(*window), offers).run();
  return true;
}

} // namespace fusec
