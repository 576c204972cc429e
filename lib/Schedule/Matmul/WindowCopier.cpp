// The map's tensor is just the coordinates that exist, so TMA fills in the padding.
#include "WindowCopier.h"

#include <algorithm>
#include <ranges>

namespace fusec {
namespace {

constexpr size_t mostSpatialAxes = 3;

struct WindowMap {
  TensorMap map;
  std::vector<int> steps;
  Expr channelStart; ///< Varies with the batch.
  std::vector<Expr> required;
};

/// All but an outermost axis without taps, which counts the images.
std::span<const Window::Axis> spatialAxes(const Window &window) {
  const Window::Axis &first = window.axes[0];
  const bool countsImages = window.axes.size() > 1 && first.tap == 0 && first.guard == 1;
  return std::span(window.axes).subspan(countsImages ? 1 : 0);
}

void addDimensions(WindowMap &made, const Window &window, const Nest &nest) {
  TensorMap &map = made.map;
  const std::span<const Window::Axis> spatial = spatialAxes(window);
  const int bits = im2colBits(spatial.size());
  for (const Window::Axis &axis : std::views::reverse(spatial)) {
    map.start = map.start + axis.first * axis.stride;
    map.extents.push_back(axis.end - axis.first);
    map.strides.push_back(axis.stride);
    map.lowerCorner.push_back(-axis.first);
    map.upperCorner.push_back((nest.extents[axis.position] - 1) * axis.step + 1 - axis.end);
    made.steps.push_back(static_cast<int>(axis.step));
    made.required.emplace_back(axis.step <= mostPixelStep && axis.tap.range().max < 1 << bits);
    made.required.push_back(gt(nest.extents[axis.position], 0));
    for (const Expr &corner : {map.lowerCorner.back(), map.upperCorner.back()})
      made.required.insert(made.required.end(),
                           {ge(corner, -(1 << (bits - 1))), lt(corner, 1 << (bits - 1))});
  }
  const bool hasImages = spatial.size() < window.axes.size();
  map.extents.push_back(hasImages ? window.axes[0].end : 1);
  map.strides.push_back(hasImages ? window.axes[0].stride : 0);
}

std::optional<WindowMap> mapWindow(const Matmul &matmul, const Operand &operand) {
  const Nest &nest = matmul.nest;
  if (!operand.window || byteSize(operand.type) != 2 || operand.scale)
    return std::nullopt;
  const Window &window = *operand.window;
  if (window.channelStride != 1 || window.channel != window.lineAxes(matmul, operand.rows).back() ||
      !exactDiv(nest.extents[*window.channel], operand.panelWidth()) ||
      spatialAxes(window).size() > mostSpatialAxes)
    return std::nullopt;

  const int grain = tmaAlignment / byteSize(operand.type);
  WindowMap made;
  for (const auto &[indices, stride] : stridesByIndices(window.start)) {
    if (!indices.isConstant()) {
      made.channelStart = made.channelStart + indices * stride;
      made.required.push_back(eq(mod(stride, grain), 0) && ge(stride, 0));
      made.required.emplace_back(indices.range().min >= 0);
    }
  }
  if (made.channelStart != 0 && window.channels != nest.extents[*window.channel])
    return std::nullopt;
  TensorMap &map = made.map;
  map = {.start = window.start - made.channelStart,
         .extents = {window.channels + maximumOverIndices(made.channelStart)},
         .strides = {1}};
  addDimensions(made, window, nest);

  made.required.push_back(window.sizeGuard);
  requireTensorMap(map.start, map.extents, map.strides, operand.type, made.required);
  return std::ranges::all_of(made.required, atHints) ? std::optional(made) : std::nullopt;
}

} // namespace

bool isWindowTileable(const Matmul &matmul, const Operand &operand) {
  return mapWindow(matmul, operand).has_value();
}

WindowCopier::WindowCopier(KernelBuilder &b, Buffers &buffers, const Matmul &matmul,
                           const Operand &operand, int pixels)
    : b(b), matmul(matmul), operand(operand), spatial(spatialAxes(operand.window.value())) {
  WindowMap made = mapWindow(matmul, operand).value();
  channelStart = made.channelStart;
  made.map.buffer = buffers.of(operand.window.value().tensor);
  b.requireAlignment(made.map.buffer, tmaAlignment);
  for (const Expr &condition : made.required)
    b.require(condition);
  parameter = b.tensorMap(std::move(made.map), operand.type,
                          {{operand.panelWidth(), pixels}, operand.panelBytes, made.steps});
}

std::vector<Reg> WindowCopier::cornerOf(const Expr &pixel) const {
  std::vector<Reg> corner;
  Expr rest = pixel;
  for (const Window::Axis &axis : std::views::reverse(spatial)) {
    const Expr &positions = matmul.nest.extents[axis.position];
    corner.push_back(b.i32(mod(rest, positions) * axis.step - axis.first));
    rest = floorDiv(rest, positions);
  }
  corner.push_back(b.i32(rest));
  return corner;
}

instr::TensorCopy WindowCopier::copy(const Address &shared, const Expr &batch,
                                     const std::vector<Reg> &corner, const Expr &line) const {
  const Window &window = operand.window.value();
  Coordinates at(matmul.nest.extents.size());
  placeAlong(matmul.nest, matmul.batch, batch, at);
  placeAlong(matmul.nest, window.lineAxes(matmul, operand.rows), line, at);
  instr::TensorCopy made{.map = parameter, .coordinates = corner, .shared = shared};
  made.coordinates.insert(
      made.coordinates.begin(),
      b.i32(at[window.channel.value()] + substitute(channelStart, axisFamily, at)));
  for (const Window::Axis &axis : std::views::reverse(spatial))
    made.taps.push_back(b.i32(substitute(axis.tap, axisFamily, at)));
  return made;
}

} // namespace fusec
