// A tap slides with a position if both move through a tensor by multiples of one unit.
#include "fusec/Fusion/Slides.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

constexpr int64_t longestStep = 8;
/// One thread sums a whole window, which past this length would round more than eager does.
constexpr int64_t mostTaps = 8192;
/// From here on, a reduction along contiguous channels has whole vectors of its own.
constexpr int64_t longRun = 16;

/// The axes that all reductions run over, if no result varies along them or feeds another.
AxisSet axesOfSinglePass(const Nest &nest) {
  const AxisSet over = nest.combinedAxes();
  std::vector<int> reductions;
  for (int number = 0; number < std::ssize(nest.ops); ++number) {
    const NestOp &op = nest.ops[number];
    if (op.combinedAxes() == 0)
      continue;
    const auto *reduce = op.as<nest::Reduce>();
    if (!reduce || reduce->over != over || reduce->factorType || reduce->combiner == Combiner::TopK)
      return 0;
    reductions.push_back(number);
  }
  const std::vector<bool> follows = dependingOn(nest, reductions);
  for (size_t number = 0; number < follows.size(); ++number)
    if (follows[number] && (nest.ops[number].axes & over) != 0)
      return 0;
  auto variesAlongTaps = [&](const Sink &sink) { return (sink.axes & over) != 0; };
  return std::ranges::any_of(nest.sinks, variesAlongTaps) ? 0 : over;
}

std::vector<Slide> slidesOf(const Nest &nest, const nest::Load &load, AxisSet taps) {
  std::vector<int64_t> strides;
  for (const Expr &stride : linearStrides(load.offset, nest.extents.size()))
    strides.push_back(std::abs(atHints(stride)));
  std::vector<Slide> slides;
  for (int tap = 0; tap < std::ssize(strides); ++tap) {
    if (!has(taps, tap) || strides[tap] == 0)
      continue;
    std::optional<Slide> best;
    for (int position = 0; position < std::ssize(strides); ++position) {
      if (has(taps, position) || strides[position] == 0)
        continue;
      const int64_t unit = std::gcd(strides[position], strides[tap]);
      const Slide slide{position, tap, strides[position] / unit, strides[tap] / unit};
      const bool overlaps = slide.step <= longestStep &&
                            slide.dilation < atHints(nest.extents[position]) &&
                            (atHints(nest.extents[tap]) - 1) * slide.dilation >= slide.step;
      if (overlaps && (!best || slide.step * slide.dilation < best->step * best->dilation))
        best = slide;
    }
    if (best && std::ranges::count(slides, best->position, &Slide::position) == 0)
      slides.push_back(*best);
    else if (strides[tap] == 1 && atHints(nest.extents[tap]) >= longRun)
      return {};
  }
  return slides;
}

} // namespace

std::optional<SlidingWindow> findSlidingWindow(const Nest &nest) {
  const AxisSet taps = axesOfSinglePass(nest);
  if (taps == 0 || atHints(nest.size(taps)) > mostTaps)
    return std::nullopt;
  for (int number = 0; number < std::ssize(nest.ops); ++number)
    if (const auto *load = nest.ops[number].as<nest::Load>())
      if (std::vector<Slide> slides = slidesOf(nest, *load, taps); !slides.empty())
        return SlidingWindow{number, taps, std::move(slides)};
  return std::nullopt;
}

} // namespace fusec
