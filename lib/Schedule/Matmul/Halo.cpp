// K must end with the last axis's taps and then the channels.
#include "Halo.h"

#include <algorithm>

namespace fusec {
namespace {

/// A longer line would not fit in a stage, even with the fewest channels.
constexpr int64_t mostTaps = 64, mostChannels = 1 << 16;

void requireWholeVectors(const Expr &offset, int lanes, std::vector<Expr> &required) {
  for (const auto &[indices, stride] : stridesByIndices(offset))
    required.push_back(eq(mod(stride, lanes), 0));
}

/// For taps that are an axis of the nest.
bool describeTaps(Halo &halo, const Matmul &matmul, const Window &window) {
  const Nest &nest = matmul.nest;
  const Window::Axis &last = window.axes.back();
  const int axis = matmul.k.end()[-2];
  auto usesTaps = [&](const Window::Axis &other) { return has(axesOf(other.tap, nest.ops), axis); };
  const int64_t taps = nest.extents[axis].constant().value_or(mostTaps + 1);
  if (taps > mostTaps || window.channels != halo.line ||
      (axesOf(last.tap, nest.ops) & toSet(matmul.k)) != only(axis) ||
      std::ranges::count_if(window.axes, usesTaps) != 1)
    return false;
  halo.step = static_cast<int>(last.step);
  halo.stride = last.stride;
  halo.channels = halo.line;
  halo.taps = static_cast<int>(taps);
  halo.reach = static_cast<int>(std::min(last.tap.range().max, mostChannels));
  halo.tapAxis = axis;
  halo.line *= halo.taps;
  halo.usedLine = halo.line;
  halo.first = last.first * halo.channels;
  halo.end = last.end * halo.channels;
  return true;
}

/// For a line of channels that is longer than the distance between pixels.
bool describeOverlap(Halo &halo, const Window &window) {
  const Window::Axis &last = window.axes.back();
  halo.stride = last.stride * last.step;
  const int64_t distance = halo.stride.constant().value_or(0);
  const int64_t used = window.channels.constant().value_or(0);
  if (last.guard != 1 || distance <= 0 || used <= distance || used > mostTaps * distance)
    return false;
  halo.channels = static_cast<int>(distance);
  halo.usedLine = static_cast<int>(used);
  halo.taps = (halo.usedLine + halo.channels - 1) / halo.channels;
  halo.reach = halo.taps - 1;
  halo.end = (halo.width - 1) * distance + used;
  return true;
}

std::optional<Halo> haloOf(const Matmul &matmul, const Operand &image, size_t number) {
  if (!image.window || !image.isWindowed || image.scale || matmul.k.size() < 2)
    return std::nullopt;
  const Window &window = *image.window;
  const int64_t channels = matmul.nest.extents[matmul.k.back()].constant().value_or(0);
  if (!window.sumsLines || window.usedLines || window.channel != matmul.k.back() ||
      window.channelStride != 1 || channels == 0 || channels > mostChannels)
    return std::nullopt;
  Halo halo{.operand = number,
            .width = matmul.nest.extents[window.axes.back().position],
            .line = static_cast<int>(channels)};
  if (!(window.axes.back().tap == 0 ? describeOverlap(halo, window)
                                    : describeTaps(halo, matmul, window)))
    return std::nullopt;

  const int lanes = lanesOf(image.type);
  requireWholeVectors(window.start, lanes, halo.required);
  for (const Window::Axis &axis : window.axes) {
    const Expr &stride = &axis == &window.axes.back() ? halo.stride : axis.stride;
    halo.required.push_back(eq(mod(stride, lanes), 0) && ge(stride, 0));
  }
  const bool suits = halo.taps > halo.step && halo.channels % lanes == 0 &&
                     halo.line % lanes == 0 && atHints(halo.width) > 0 &&
                     std::ranges::all_of(halo.required, atHints);
  return suits ? std::optional(halo) : std::nullopt;
}

} // namespace

int Halo::crossings(int pixels) const {
  return static_cast<int>(atHints(ceilDiv((pixels - 1) * (width.isConstant() ? 1 : 2), width)));
}

std::optional<Halo> findHalo(const Matmul &matmul, std::span<const Operand> operands) {
  if (operands.size() > 2 || (operands[0].type != DType::F32 && byteSize(operands[0].type) != 2))
    return std::nullopt;
  for (size_t number = 0; number < operands.size(); ++number)
    if (std::optional<Halo> halo = haloOf(matmul, operands[number], number);
        halo && !operands[1 - number].isWindowed)
      return halo;
  return std::nullopt;
}

std::optional<std::vector<Expr>> requireDenseWeights(const Matmul &matmul, const Operand &weights) {
  if (!weights.access || weights.access->strideAlong(matmul.k, matmul.nest.extents) != Expr(1))
    return std::nullopt;
  std::vector<Expr> required;
  requireWholeVectors(weights.access->start, lanesOf(weights.type), required);
  for (int axis : toRun(toSet(weights.rows) | toSet(matmul.batch)))
    requireWholeVectors(weights.access->strides[axis], lanesOf(weights.type), required);
  return std::ranges::all_of(required, atHints) ? std::optional(required) : std::nullopt;
}

} // namespace fusec
