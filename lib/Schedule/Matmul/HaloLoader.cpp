// Each lane gives ldmatrix the address of its own row, so a tap only adds a constant to that. Rows
// have an odd count of vectors, which spreads any eight neighbours over all banks. With a stride,
// the pixels are sorted by their phase, so that those of one tap stay neighbours.
#include "HaloLoader.h"

namespace fusec {
namespace {

int pitchOf(int elements, int lanes) { return (elements / lanes | 1) * lanes; }

} // namespace

int haloStageBytes(const MatmulTiling &tiling, DType type) {
  const HaloTiling &halo = tiling.halo.value();
  return (halo.loadedPixels * pitchOf(halo.channels, lanesOf(type)) +
          tiling.rowsOf(1 - halo.operand) * pitchOf(tiling.k, lanesOf(type))) *
         byteSize(type);
}

HaloLoader::HaloLoader(const MatmulContext &context, const TilePlace &place)
    : context(context), b(context.b), matmul(context.matmul),
      halo(findHalo(matmul, context.operands).value()), image(context.operands[halo.operand]),
      weights(context.operands[1 - halo.operand]), window(image.window.value()),
      outerAxes(window.axes.begin(), window.axes.end() - 1), lanes(lanesOf(image.type)),
      channels(context.tiling.halo.value().channels), pixels(context.tiling.rowsOf(halo.operand)),
      batch(place.batch), firstPixel(halo.operand == 0 ? place.row : place.column),
      firstWeight(halo.operand == 0 ? place.column : place.row),
      firstColumn(b.hold(mod(firstPixel, halo.width), halo.width)),
      batchAxes(matmul.nest.extents.size()) {
  placeAlong(matmul.nest, matmul.batch, batch, batchAxes);
  for (const std::vector<Expr> &conditions :
       {halo.required, requireDenseWeights(matmul, weights).value()})
    for (const Expr &condition : conditions)
      b.require(condition);
  b.require(ge(halo.width * halo.crossings(pixels), pixels - 1));
  planImage();
  planWeights();
}

Expr HaloLoader::placeOfPixel(const Expr &pixel) const {
  const int perPhase = halo.loadedPixels(pixels) / halo.step;
  return (mod(pixel, halo.step) * perPhase + floorDiv(pixel, halo.step)) * pitchOf(channels, lanes);
}

void HaloLoader::planImage() {
  const AxisRun outerRun(image.rows.begin(), image.rows.end() - 1);
  const Expr rows = matmul.size(outerRun), loadedWidth = (halo.width + halo.gap()) * halo.step;
  const Expr firstRow = b.hold(floorDiv(firstPixel, halo.width), rows);
  const int perPixel = channels / lanes, count = halo.loadedPixels(pixels) * perPixel;
  for (int first = 0; first < count; first += context.tiling.threads()) {
    const Expr number = first + b.thread(), pixel = floorDiv(number, perPixel);
    const Expr channel = mod(number, perPixel) * lanes, along = firstColumn * halo.step + pixel;
    const Expr column = b.hold(mod(along, loadedWidth), loadedWidth);
    const Expr row = firstRow + floorDiv(along, loadedWidth);
    const Expr element = column * halo.channels + channel;
    Piece piece{.place = placeOfPixel(pixel) + channel,
                .offset = column * halo.stride + channel,
                .isInTile = lt(number, count),
                .exists = lt(row, rows) && ge(element, halo.first) && lt(element, halo.end)};
    Coordinates at = batchAxes;
    placeAlong(matmul.nest, outerRun, b.hold(min(row, rows - 1), rows), at);
    for (const Window::Axis &axis : outerAxes) {
      piece.corner.push_back(b.hold(at[axis.position], matmul.nest.extents[axis.position]) *
                             axis.step);
      piece.offset = piece.offset + piece.corner.back() * axis.stride;
    }
    // Each step needs these again.
    piece.offset = b.hold(piece.offset, maximumOverIndices(piece.offset) + 1);
    piece.exists = eq(b.variable(b.index(piece.exists), 2), 1);
    imagePieces.push_back(std::move(piece));
  }
  // The last vector of a row may reach past its last element.
  if (const int excess = (lanes - halo.usedLine % lanes) % lanes; excess != 0) {
    Expr end = maximumOverIndices(window.start) + halo.end + excess;
    for (const Window::Axis &axis : outerAxes)
      end = end + (axis.end - 1) * axis.stride;
    b.require(le(end, context.buffers.span(window.tensor)));
  }
}

void HaloLoader::planWeights() {
  const StridedAccess &access = weights.access.value();
  const int k = context.tiling.k, perRow = k / lanes;
  const int count = context.tiling.rowsOf(1 - halo.operand) * perRow;
  for (int first = 0; first < count; first += context.tiling.threads()) {
    const Expr number = first + b.thread(), row = floorDiv(number, perRow);
    const Expr along = mod(number, perRow) * lanes;
    Piece piece{.place = row * pitchOf(k, lanes) + along,
                .offset = floorDiv(along, channels) * halo.channels + mod(along, channels),
                .isInTile = lt(number, count),
                .exists = lt(firstWeight + row, matmul.size(weights.rows)) && access.guard};
    Coordinates at = batchAxes;
    placeAlong(matmul.nest, weights.rows, firstWeight + row, at);
    for (size_t axis = 0; axis < at.size(); ++axis)
      piece.offset = piece.offset + at[axis] * access.strides[axis];
    weightPieces.push_back(std::move(piece));
  }
}

void HaloLoader::copy(const Piece &piece, const Expr &tile, int tensor, const Expr &added,
                      const Expr &exists) {
  const BufferRef buffer = context.buffers.of(tensor);
  b.requireAlignment(buffer, mostVectorBytes);
  const instr::AsyncCopy made{
      addressIn(tile, piece.place),
      b.global(buffer, image.type, piece.offset + added, context.buffers.span(tensor)), lanes,
      b.mask(piece.exists && exists)};
  b.when(b.mask(piece.isInTile), [&] { b.emit(made); });
}

void HaloLoader::copy(const Expr &stage, const Expr &step) {
  const int panels = halo.channels / channels;
  const Expr lines = floorDiv(matmul.size(matmul.k), halo.line);
  const Expr exists = lt(step, lines * panels) && window.sizeGuard;
  const Expr line = b.hold(min(floorDiv(step, panels), lines - 1), lines) * halo.line;
  const Expr panel = b.hold(mod(step, panels), panels) * channels;

  Coordinates at = batchAxes;
  placeAlong(matmul.nest, matmul.k, line, at);
  Coordinates taps;
  Expr added = substitute(window.start, axisFamily, at) + panel;
  for (const Window::Axis &axis : outerAxes) {
    taps.push_back(b.hold(substitute(axis.tap, axisFamily, at), axis.tap.range().max + 1));
    added = added + taps.back() * axis.stride;
  }
  for (const Piece &piece : imagePieces) {
    Expr isInside = exists;
    for (size_t i = 0; i < taps.size(); ++i)
      if (const Window::Axis &axis = window.axes[i]; axis.guard != 1)
        isInside = isInside && ge(piece.corner[i] + taps[i], axis.first) &&
                   lt(piece.corner[i] + taps[i], axis.end);
    copy(piece, stage, window.tensor, added, isInside);
  }
  const StridedAccess &access = weights.access.value();
  const Expr start = atBatch(context, {access.start}, batch)[0];
  for (const Piece &piece : weightPieces)
    copy(piece, weightsIn(stage), access.tensor, start + line + panel, exists);
}

Address HaloLoader::addressIn(const Expr &tile, const Expr &place) const {
  return b.shared(0, image.type, floorDiv(tile, byteSize(image.type)) + place);
}

Expr HaloLoader::weightsIn(const Expr &stage) const {
  return stage + halo.loadedPixels(pixels) * pitchOf(channels, lanes) * byteSize(image.type);
}

Expr HaloLoader::placeInImage(const Expr &row, const Expr &k) const {
  auto placeOfVector = [&](const Expr &number) {
    Expr tap = min(floorDiv(number * lanes, channels), halo.taps - 1);
    if (halo.tapAxis) {
      Coordinates at = batchAxes;
      at[*halo.tapAxis] = tap;
      tap = substitute(window.axes.back().tap, axisFamily, at);
    }
    return placeOfPixel(tap) + mod(number * lanes, channels);
  };
  // The halves of a warp read neighbouring vectors. Spelled so, most slices share an address.
  const Expr number = floorDiv(k, lanes);
  const Interval range = number.range();
  const Expr along =
      range.max == range.min + 1
          ? placeOfVector(range.min) +
                (number - range.min) * (placeOfVector(range.max) - placeOfVector(range.min))
          : placeOfVector(number);
  const Expr crossed = b.hold(floorDiv(firstColumn + row, halo.width), halo.crossings(pixels) + 1);
  return (row + crossed * halo.gap()) * pitchOf(channels, lanes) + along;
}

std::vector<FactorTile> HaloLoader::tilesIn(const Expr &stage) const {
  const int k = context.tiling.k;
  std::vector<FactorTile> tiles(2, {.type = image.type, .end = k});
  tiles[halo.operand].end = std::min(k, halo.usedLine);
  tiles[halo.operand].at = [=, this](const Expr &row, const Expr &along) {
    return addressIn(stage, placeInImage(row, along));
  };
  tiles[1 - halo.operand].at = [=, this](const Expr &row, const Expr &along) {
    return addressIn(weightsIn(stage), row * pitchOf(k, lanes) + min(along, k - lanes));
  };
  return tiles;
}

} // namespace fusec
