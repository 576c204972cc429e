// A tile is a box for each panel and each sharer.
#include "OperandFetcher.h"

namespace fusec {

bool canFetch(const Matmul &matmul, const Operand &operand, int rows, int parts) {
  if (tileOperand(matmul, operand, rows, parts))
    return true;
  return isWindowTileable(matmul, operand) &&
         operand.isKMajor == operand.window.value().sumsLines &&
         (operand.isKMajor || rows % operand.panelWidth() == 0);
}

OperandFetcher::OperandFetcher(const MatmulContext &context, const Operand &operand, int rows,
                               Sharers sharing)
    : context(context), operand(operand), rows(rows), sharers(std::move(sharing)),
      allRows(context.matmul.size(operand.rows)) {
  const int lines = (operand.isKMajor ? rows : context.tiling.k) / sharers.count;
  const std::optional<TiledTensor> tiled =
      tileOperand(context.matmul, operand, rows, sharers.count);
  if (!tiled) {
    windows.emplace(context.b, context.buffers, context.matmul, operand, lines);
    return;
  }
  whole.emplace(context.b, context.buffers, *tiled);
  clips = !operand.isKMajor || tiled->outerPieces.size() == 1;
  if (operand.isKMajor && clips && !always(eq(mod(allRows, lines), 0)))
    edge.emplace(context.b, context.buffers, *tiled, mod(allRows - 1, lines) + 1);
}

void OperandFetcher::prefetchMaps() const {
  if (windows)
    windows->prefetchMap();
  if (whole)
    whole->prefetchMap();
  if (edge)
    edge->prefetchMap();
}

void OperandFetcher::moveTo(const Expr &tileBatch, const Expr &firstRow) {
  batch = tileBatch;
  row = firstRow;
  if (whole)
    others = atBatch(context, whole->tensor.others, batch);
  else if (operand.isKMajor)
    corner = windows.value().cornerOf(row + sharers.own * (rows / sharers.count));
}

Expr OperandFetcher::bytes() const {
  // A box of windows is never cut short.
  const int grain = !operand.isKMajor ? operand.panelWidth() : windows ? rows / sharers.count : 1;
  const Expr left = ceilDiv(allRows, grain) * grain - row;
  return (clips ? max(min(left, rows), 0) : rows) * context.tiling.k * byteSize(operand.type);
}

void OperandFetcher::send(const Expr &condition, instr::TensorCopy copy, Reg mbarrier) const {
  KernelBuilder &b = context.b;
  copy.mbarrier = mbarrier;
  int ranks = 0;
  for (int i = 0; i < sharers.count; ++i)
    ranks |= 1 << (i * sharers.rankStep);
  if (sharers.count > 1)
    copy.multicast = b.apply(ScalarOp::Shl, {b.i32(ranks), b.i32(sharers.firstRank)});
  b.when(b.mask(condition), [&] { b.emit(copy); });
}

void OperandFetcher::fetchWindows(const OperandTile &tile, const Expr &k, Reg mbarrier) const {
  const WindowCopier &copier = windows.value();
  const Expr line = sharers.own * (tile.memory.lines / sharers.count);
  const bool isKMajor = operand.isKMajor;
  const std::vector<Reg> pixel = isKMajor ? corner : copier.cornerOf(k + line);
  for (int first = 0; first < (isKMajor ? context.tiling.k : rows); first += operand.panelWidth())
    send(lt(row + (isKMajor ? line : first), allRows),
         copier.copy(tile.memory.unswizzled(context.b, line, first), batch, pixel,
                     (isKMajor ? k : row) + first),
         mbarrier);
}

void OperandFetcher::fetch(const OperandTile &tile, const Expr &k, Reg mbarrier) const {
  if (!whole)
    return fetchWindows(tile, k, mbarrier);
  const int lines = tile.memory.lines / sharers.count;
  const Expr line = sharers.own * lines;
  if (!operand.isKMajor) {
    for (int first = 0; first < rows; first += operand.panelWidth())
      send(lt(row + first, allRows),
           whole->copy(tile.memory.unswizzled(context.b, line, first), row + first, k + line,
                       others),
           mbarrier);
    return;
  }
  const Expr fits = clips ? le(row + line + lines, allRows) : 1;
  for (int first = 0; first < context.tiling.k; first += operand.panelWidth()) {
    const Address place = tile.memory.unswizzled(context.b, line, first);
    send(fits, whole->copy(place, k + first, row + line, others), mbarrier);
    if (edge)
      send(!fits && lt(row + line, allRows), edge->copy(place, k + first, row + line, others),
           mbarrier);
  }
}

} // namespace fusec
