// The copy is about as large as the image: it holds no patches. Where a pixel is too short for a
// line of TMA, the taps along the last axis and their channels make one line, which overlaps the
// next pixel's. That axis then has its padding in the copy.
#include "ChannelsLast.h"

#include "../Emit/Tiling.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace fusec {
namespace {

using enum ScalarOp;

Expr roundedUp(const Expr &count, int64_t grain) { return ceilDiv(count, grain) * grain; }

/// Shorter panels need fewer zeros, but TMA and the tensor cores take more steps over them.
Expr inWholePanels(const Expr &elements) {
  constexpr std::array<std::pair<int, double>, 3> slowdowns{{{64, 1}, {32, 1.1}, {16, 1.5}}};
  return roundedUp(elements,
                   std::ranges::min(slowdowns, {}, [&](const auto &panel) {
                     return static_cast<double>(atHints(roundedUp(elements, panel.first))) *
                            panel.second;
                   }).first);
}

class ImageCopier {
public:
  ImageCopier(const Matmul &matmul, const Operand &operand, ImageReader reader)
      : matmul(matmul), nest(matmul.nest), operand(operand), window(operand.window.value()),
        last(window.axes.back()), lanes(mostVectorBytes / byteSize(operand.type)) {
    const Atom *tap = last.tap.atom();
    const int mostJoined = reader == ImageReader::Tma    ? lanes
                           : byteSize(operand.type) == 2 ? lanes / 2
                                                         : 0;
    if (reader == ImageReader::Threads) {
      pitch = roundedUp(window.channels, std::bit_ceil<uint64_t>(std::clamp<int64_t>(
                                             atHints(window.channels), 1, lanes)));
    } else if (window.sumsLines && always(le(window.channels, mostJoined)) && !window.usedLines &&
               !window.start.hasIndices() && tap && tap->kind == AtomKind::Index &&
               has(toSet(matmul.k), tap->number)) {
      joinedTap = tap->number;
      pitch = roundedUp(window.channels, lanes / std::gcd<int64_t>(lanes, last.step));
      line = inWholeLines(taps() * pitch, reader);
    } else {
      pitch = inWholeLines(window.channels, reader);
    }
  }

  /// The gradient of the weights has no room for more channels in its result.
  bool helps() const {
    return joinedTap || (window.channel && (window.sumsLines || pitch == window.channels));
  }

  /// The copy takes all of the window, even what only the lines' guard keeps inside the tensor.
  Expr staysInside(const Buffers &buffers) const {
    if (!window.usedLines)
      return 1;
    Expr least = -maximumOverIndices(-window.start), most = maximumOverIndices(window.start);
    auto widen = [&](const Expr &first, const Expr &end, const Expr &stride) {
      least = least + min(first * stride, (end - 1) * stride);
      most = most + max(first * stride, (end - 1) * stride);
    };
    widen(0, window.channels, window.channelStride);
    for (const Window::Axis &axis : window.axes)
      widen(axis.first, axis.end, axis.stride);
    return ge(least, 0) && lt(most, buffers.span(window.tensor));
  }

  Nest copy(Buffers &buffers) {
    for (const Window::Axis &axis : window.axes)
      shape.push_back(max(axis.end - axis.first, 0));
    if (joinedTap)
      shape.back() = roundedUp((nest.extents[last.position] - 1) * last.step + taps(),
                               lanes / std::gcd<int64_t>(lanes, pitch.knownDivisor()));
    for (int axis : matmul.batch)
      if (has(axesOf(window.start, nest.ops), axis))
        groups.push_back(axis);
    shape.push_back(matmul.size(groups));
    shape.push_back(pitch);
    tensor = buffers.addTemporary(window.tensor, "channels_last", operand.type, product(shape));

    const Coordinates i = axisIndices(shape);
    Coordinates group(nest.extents.size());
    placeAlong(nest, groups, i.end()[-2], group);
    Expr offset = substitute(window.start, axisFamily, group) + i.back() * window.channelStride;
    Expr guard = window.sizeGuard && lt(i.back(), window.channels);
    for (size_t k = 0; k < window.axes.size(); ++k) {
      const Window::Axis &axis = window.axes[k];
      offset = offset + (i[k] + firstCopied(axis)) * axis.stride;
      if (isJoined(axis))
        guard = guard && ge(i[k], axis.first) && lt(i[k], axis.end);
    }
    NestBuilder builder(shape);
    builder.addSink(
        {.value = builder.add({nest::Load{window.tensor, offset, guard}, {}, {operand.type}}),
         .axes = builder.peek().allAxes(),
         .tensor = tensor,
         .offset = linearize(i, shape),
         .origin = nest[operand.value].origin});
    return normalizeAxes(std::move(builder).finish());
  }

  /// The product's nest, reading the copy.
  Nest reader(bool isLeft) const {
    const int lineAxis = joinedTap.value_or(window.channel.value_or(0));
    const std::optional<int> dropped = joinedTap ? window.channel : std::nullopt;
    Shape extents = nest.extents;
    extents[lineAxis] = joinedTap ? line : pitch;
    if (dropped)
      extents.erase(extents.begin() + *dropped);
    Coordinates axes = axisIndices(extents);
    if (dropped)
      axes.insert(axes.begin() + *dropped, 0);

    const Expr place = axes[lineAxis], channel = joinedTap ? mod(place, pitch) : place;
    const Expr isInLine = joinedTap ? lt(place, taps() * pitch) : 1;
    const Expr exists = isInLine && lt(channel, window.channels);
    NestOp load = loadOfCopy(axes, place, isInLine);
    if (joinedTap)
      axes[lineAxis] = min(floorDiv(place, pitch), taps() - 1);
    if (window.channel)
      axes[*window.channel] = min(channel, window.channels - 1);

    NestBuilder builder(extents);
    NestCopier copy(nest, builder, axes);
    copy.copyAll([&](int number, NestOp op) -> std::vector<Value> {
      const auto product = std::ranges::find(matmul.products, Value{number});
      if (product == matmul.products.end())
        return {};
      const DType type = op.types[0];
      const Value other = isLeft ? matmul.rights[product - matmul.products.begin()] : matmul.left;
      const Value padded = builder.compute(Select, type,
                                           {builder.add({nest::Index{exists}, {}, {DType::Bool}}),
                                            copy(other), builder.constant({type, 0})});
      op.operands = {builder.compute(
          Mul, type, {builder.compute(Convert, type, {builder.add(load)}), padded})};
      return {builder.add(std::move(op))};
    });
    return std::move(builder).finish();
  }

private:
  Expr inWholeLines(const Expr &elements, ImageReader reader) const {
    return reader == ImageReader::Tma ? inWholePanels(elements) : roundedUp(elements, lanes);
  }
  const Expr &taps() const { return nest.extents[joinedTap.value()]; }
  bool isJoined(const Window::Axis &axis) const { return joinedTap && &axis == &last; }
  Expr firstCopied(const Window::Axis &axis) const { return isJoined(axis) ? 0 : axis.first; }

  NestOp loadOfCopy(const Coordinates &axes, const Expr &place, const Expr &isInLine) const {
    const Coordinates old = axisIndices(nest.extents);
    Coordinates at;
    Expr guard = window.lineGuard;
    for (const Window::Axis &axis : window.axes) {
      at.push_back(axis.step * old[axis.position] + (isJoined(axis) ? 0 : axis.tap - axis.first));
      guard = guard && (isJoined(axis) ? 1 : axis.guard);
    }
    at.insert(at.end(), {positionAlong(nest, groups), 0});
    return {nest::Load{tensor, substitute(linearize(at, shape), axisFamily, axes) + place,
                       substitute(guard, axisFamily, axes) && isInLine},
            {},
            {operand.type}};
  }

  const Matmul &matmul;
  const Nest &nest;
  const Operand &operand;
  const Window &window;
  const Window::Axis &last;
  const int lanes;
  Expr pitch; ///< The channels of a pixel in the copy.
  std::optional<int> joinedTap;
  Expr line; ///< With a joined tap: all its channels, and zeros.
  AxisRun groups;
  Shape shape; ///< Of the copy: the window's axes, the groups and the channels.
  int tensor = 0;
};

} // namespace

bool copyChannelsLast(MatmulChain &chain, bool isLeft, ImageReader reader, Buffers &buffers) {
  const std::vector<Operand> operands =
      operandsFor(chain.matmul, engineOf(reader), buffers.tensors());
  const Operand &operand = operands[isLeft ? 0 : 1];
  if (!operand.window || (!isLeft && operands.size() > 2))
    return false;
  ImageCopier copier(chain.matmul, operand, reader);
  const Expr staysInside = copier.staysInside(buffers);
  if (!copier.helps() || atHints(staysInside) == 0)
    return false;
  Nest copy = copier.copy(buffers);
  const auto found = asMatmul(copier.reader(isLeft), buffers.tensors());
  if (!std::holds_alternative<Matmul>(found))
    return false;
  chain.required.push_back(staysInside);
  chain.before.push_back(std::move(copy));
  chain.matmul = withPlainWindows(std::get<Matmul>(found), buffers.tensors());
  return true;
}

} // namespace fusec
