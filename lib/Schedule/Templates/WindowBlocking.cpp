// Counts the instructions and the cache's cycles of one step of a thread's loop over the taps. A
// run of 8 results under 7 taps loads and converts 14 elements, and not 56.
#include "WindowBlocking.h"

#include "../Emit/Tiling.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Form.h"
#include "fusec/Kernel/Plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusec {
namespace {

constexpr int lineBytes = 128;
constexpr int mostResults = 64, mostUnrolledTaps = 32, longestRun = 8;

/// For one warp of an H100, in the time of one instruction.
struct Costs {
  static constexpr double access = 3; ///< With its address and mask.
  static constexpr double cacheLine = 5;
  static constexpr double step = 12, start = 100;

  static constexpr double mostRegisters = 120, mostInstructions = 2000;
  static constexpr double threadsThatFill = typicalMultiprocessors * 512;
};

struct Work {
  double instructions = 0, cacheLines = 0, registers = 0;

  double time() const { return std::max(instructions, cacheLines * Costs::cacheLine); }
};

class BlockingChooser {
public:
  BlockingChooser(const Nest &nest, const SlidingWindow &window, int along, bool withVectors,
                  const std::vector<NestTensor> &tensors)
      : nest(nest), window(window), along(along), withVectors(withVectors),
        slidesWhole(nest.ops.size()), best(nest.extents.size(), 1) {
    for (const Expr &extent : nest.extents)
      extents.push_back(std::max<int64_t>(atHints(extent), 1));
    for (size_t number = 0; number < nest.ops.size(); ++number) {
      const NestOp &op = nest.ops[number];
      slidesWhole[number] =
          op.as<nest::Load>()
              ? includes(op.axes, nest.ops[window.load].axes)
              : std::ranges::all_of(inputsOf(op), [&](int input) {
                  return slidesWhole[input] || (nest.ops[input].axes & window.taps) == 0;
                });
      if (const auto *reduce = op.as<nest::Reduce>())
        masksTaps &= op.types.size() == 1 && reduce->combiner != Combiner::Welford;
      if (const auto *load = op.as<nest::Load>())
        movesBack &= std::ranges::none_of(nest.sinks, [&](const Sink &sink) {
          return sink.isStore() && tensors[sink.tensor].overwrites == load->tensor;
        });
    }
    forEachAccess(nest, [&](int, const Expr &offset, const Expr &) { noteAccess(offset); });
  }

  Blocking run() && {
    Blocking blocking(nest.extents.size(), 1);
    search(blocking, 0);
    return std::move(best);
  }

private:
  struct Stride {
    int64_t along = 0;
    int64_t alignment = 0; ///< Divides those of the other axes.
  };

  const Slide *slideAt(int position) const {
    const auto slide = std::ranges::find(window.slides, position, &Slide::position);
    return slide == window.slides.end() ? nullptr : &*slide;
  }

  void noteAccess(const Expr &offset) {
    Stride &noted = strides[offset];
    const Shape all = linearStrides(offset, extents.size());
    for (int axis = 0; axis < std::ssize(all); ++axis)
      if (axis == along)
        noted.along = std::abs(atHints(all[axis]));
      else if (!slideAt(along) || axis != slideAt(along)->tap)
        noted.alignment = std::gcd(noted.alignment, atHints(all[axis]));
  }

  bool isEven(int axis, int length) const {
    return exactDiv(nest.extents[axis], length) ||
           (withVectors && axis == along && extents[axis] % length == 0);
  }

  std::vector<int> lengthsOf(int axis) const {
    const int64_t whole = nest.extents[axis].constant().value_or(0);
    std::vector<int> lengths{1};
    if (has(window.taps, axis)) {
      if (whole > 1 && whole <= mostUnrolledTaps)
        lengths.push_back(static_cast<int>(whole));
      for (int length : {4, longestRun})
        if (extents[axis] > longestRun && (isEven(axis, length) || masksTaps))
          lengths.push_back(length);
      return lengths;
    }
    const bool sharesLoads = slideAt(axis) || !has(nest.ops[window.load].axes, axis);
    for (int length = 2; length <= longestRun && length <= extents[axis]; ++length) {
      const bool isUsual = (length & (length - 1)) == 0;
      if (isEven(axis, length) ? sharesLoads || (isUsual && axis == along && withVectors)
                               : sharesLoads && isUsual && movesBack)
        lengths.push_back(length);
    }
    return lengths;
  }

  void search(Blocking &blocking, int axis) {
    if (points(blocking, ~window.taps) > mostResults)
      return;
    if (axis == std::ssize(blocking)) {
      if (const double time = timeOf(blocking); time < bestTime) {
        best = blocking;
        bestTime = time;
      }
      return;
    }
    for (int length : lengthsOf(axis)) {
      blocking[axis] = length;
      search(blocking, axis + 1);
    }
    blocking[axis] = 1;
  }

  static double points(const Blocking &blocking, AxisSet axes) {
    double count = 1;
    for (size_t axis = 0; axis < blocking.size(); ++axis)
      count *= has(axes, axis) ? blocking[axis] : 1;
    return count;
  }

  /// The different coordinates that a slide reaches.
  static int reach(const Blocking &blocking, const Slide &slide) {
    const int64_t positions = blocking[slide.position], taps = blocking[slide.tap];
    const int64_t repeats =
        std::max<int64_t>(positions - slide.dilation, 0) * std::max<int64_t>(taps - slide.step, 0);
    return static_cast<int>(positions * taps - repeats);
  }

  /// How many different values the op has in one step.
  double valuesOf(const Blocking &blocking, size_t number) const {
    const AxisSet axes = nest.ops[number].axes;
    double count = points(blocking, axes);
    for (const Slide &slide : window.slides)
      if (const AxisSet both = only(slide.position) | only(slide.tap);
          slidesWhole[number] && includes(axes, both))
        count *= reach(blocking, slide) / points(blocking, both);
    return count;
  }

  Work accessWork(const Blocking &blocking, const Expr &offset, DType type, double elements,
                  bool slides) const {
    const Stride &stride = strides.at(offset);
    const int64_t size = byteSize(type), run = blocking[along] * stride.along;
    const bool isVector =
        withVectors && isEven(along, blocking[along]) && (stride.along == 1 || slides);
    const int64_t lanes =
        isVector ? std::gcd(std::gcd(run, stride.alignment), mostVectorBytes / size) : 1;
    double accesses = elements / static_cast<double>(lanes);
    // The taps that reach past a vector's ends take short loads.
    if (slides && lanes > 1)
      accesses += 2 * elements / reach(blocking, *slideAt(along));
    const double lines = std::clamp(static_cast<double>(warpSize * run * size) / lineBytes, 1.0,
                                    static_cast<double>(warpSize));
    return {accesses * Costs::access, accesses * lines,
            std::max(accesses, elements * static_cast<double>(size) / 4)};
  }

  double timeOf(const Blocking &blocking) const {
    Work step{Costs::step}, rest{Costs::start};
    auto add = [](Work &to, const Work &more) {
      to = {to.instructions + more.instructions, to.cacheLines + more.cacheLines,
            to.registers + more.registers};
    };
    const double results = points(blocking, ~window.taps);
    for (size_t number = 0; number < nest.ops.size(); ++number) {
      const NestOp &op = nest.ops[number];
      const double values = valuesOf(blocking, number);
      const bool isInLoop = (op.axes & window.taps) != 0;
      if (const auto *load = op.as<nest::Load>()) {
        const bool slides = isInLoop && slidesWhole[number] && slideAt(along);
        add(isInLoop ? step : rest,
            accessWork(blocking, load->offset, op.types[0], values, slides));
        // Widened weights stay in registers for all the results.
        step.registers += isInLoop && !slidesWhole[number] ? values : 0;
      } else if (op.combinedAxes() != 0) {
        const bool isFused = !operandsOf(nest, op.operands[0], ScalarOp::Mul).empty();
        const auto parts = static_cast<double>(op.types.size());
        add(step,
            {isFused ? 0 : parts * parts * points(blocking, nest.allAxes()), 0, parts * values});
      } else {
        (isInLoop ? step : rest).instructions += values * instructionCount(op);
      }
    }
    // What follows the loop loads all its operands while it holds the results.
    const double registers = std::max(step.registers, results + rest.registers);
    for (const Sink &sink : nest.sinks)
      if (sink.isStore())
        add(rest, accessWork(blocking, sink.offset, nest.type(sink.value), results, false));
    if (registers > Costs::mostRegisters ||
        step.instructions + rest.instructions > Costs::mostInstructions)
      return INFINITY;

    double steps = 1, threads = 1;
    for (size_t axis = 0; axis < blocking.size(); ++axis)
      (has(window.taps, axis) ? steps : threads) *=
          std::ceil(static_cast<double>(extents[axis]) / blocking[axis]);
    return (steps * step.time() + rest.time()) * std::max(threads, Costs::threadsThatFill);
  }

  const Nest &nest;
  const SlidingWindow &window;
  const int along;
  const bool withVectors;
  std::vector<int64_t> extents; ///< At the hints.
  std::map<Expr, Stride> strides;
  /// By op: whether it sees positions and taps only as the coordinates that they reach together.
  std::vector<bool> slidesWhole;
  bool movesBack = true, masksTaps = true; ///< Whether uneven runs of each kind are legal.
  Blocking best;
  double bestTime = INFINITY;
};

} // namespace

Blocking chooseBlocking(const Nest &nest, const SlidingWindow &window, int along, bool withVectors,
                        const std::vector<NestTensor> &tensors) {
  return BlockingChooser(nest, window, along, withVectors, tensors).run();
}

} // namespace fusec
