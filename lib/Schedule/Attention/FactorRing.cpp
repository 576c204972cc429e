// A line is one query, key or value, in as many panels as its head needs.
#include "FactorRing.h"

namespace fusec {
namespace {

constexpr int panelWidth = stepBytes / 2;

} // namespace

std::optional<TiledTensor> tileFactor(const Attention &attention, const Matmul &product,
                                      const Operand &factor, int lines) {
  if (!factor.access)
    return std::nullopt;
  return tileTensor(attention.nest, *factor.access, factor.type,
                    {factor.lineAxes(product), panelWidth},
                    {factor.isKMajor ? factor.rows : product.k, lines});
}

FactorRing::FactorRing(const AttentionContext &context, const Matmul &product,
                       const Operand &factor, int lines, int stages)
    : context(context), b(context.b), factor(factor), lines(lines), stages(stages),
      width(lineBytes(context.attention, Engine::Warpgroups, factor.lineAxes(product)[0]) /
            byteSize(factor.type)),
      start(b.allocateShared(stages * bytes())),
      copier(b, context.scoring.buffers,
             tileFactor(context.attention, product, factor, lines).value()) {}

void FactorRing::initialize() {
  copier.prefetchMap();
  pipeline().initialize();
}

OperandTile FactorRing::tile(const Expr &step) const {
  const Expr place = start + context.held(mod(step, stages), stages) * bytes();
  return factor.isKMajor ? OperandTile(factor, place, lines, width)
                         : OperandTile(factor, place, width, lines);
}

Coordinates FactorRing::placeOf(const Expr &batch) const {
  return atBatch(context.scoring, copier.tensor.others, batch);
}

void FactorRing::fetch(const Expr &step, const Coordinates &place, const Expr &firstLine) {
  const Reg full = pipeline().acquire(step, bytes());
  for (int first = 0; first < width; first += panelWidth) {
    instr::TensorCopy copy =
        copier.copy(tile(step).memory.unswizzled(b, 0, first), first, firstLine, place);
    copy.mbarrier = full;
    b.emit(copy);
  }
}

} // namespace fusec
