// Addresses in swizzled shared memory.
#include "SwizzledTile.h"

namespace fusec {

Address SwizzledTile::unswizzled(KernelBuilder &b, const Expr &line, const Expr &column) const {
  const int width = panelWidth();
  return b.shared(0, type,
                  floorDiv(start, byteSize(type)) +
                      (floorDiv(column, width) * lines + line) * width + mod(column, width));
}

Address SwizzledTile::at(KernelBuilder &b, const Expr &line, const Expr &column) const {
  constexpr int chunkBytes = 16, bankBytes = 128;
  const int perChunk = chunkBytes / byteSize(type), chunks = panelBytes / chunkBytes;
  const Reg chunk = b.index(mod(floorDiv(column, perChunk), chunks));
  const Reg flips = b.index(mod(floorDiv(line, bankBytes / panelBytes), chunks));
  const Expr place = b.variable(b.apply(ScalarOp::Xor, {chunk, flips}), chunks);
  return unswizzled(b, line,
                    floorDiv(column, panelWidth()) * panelWidth() + place * perChunk +
                        mod(column, perChunk));
}

} // namespace fusec
