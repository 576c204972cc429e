// Rewrites of a nest's sizes.
#include "Rewrite.h"

#include "fusec/Fusion/Axes.h"

#include <numeric>

namespace fusec {

Nest withSizesReplaced(const Nest &original, const Replacement &replace) {
  Nest nest = original;
  auto rewrite = [&](Expr &expr) { expr = substitute(expr, replace); };
  for (Expr &extent : nest.extents)
    rewrite(extent);
  for (NestOp &op : nest.ops)
    forEachExpr(op, rewrite);
  for (Sink &sink : nest.sinks)
    rewrite(sink.offset);
  return nest;
}

Nest assumingMultiple(const Nest &nest, int axis, int lanes) {
  const Expr &extent = nest.extents[axis];
  if (exactDiv(extent, lanes))
    return nest;
  // Strides are mostly made of the same symbol, and then show their alignment too.
  if (auto terms = extent.terms(); terms.size() == 1 && extent.constantTerm() == 0 &&
                                   terms[0].factors.size() == 1 &&
                                   terms[0].factors[0]->kind == AtomKind::Symbol) {
    AtomRef symbol = terms[0].factors[0];
    int64_t unit = lanes / std::gcd<int64_t>(terms[0].coefficient, lanes);
    return withSizesReplaced(nest, [&](const Atom &atom) -> std::optional<Expr> {
      if (atom.hash != symbol->hash)
        return std::nullopt;
      return unit * floorDiv(toExpr(symbol), unit);
    });
  }
  Shape extents = nest.extents;
  extents[axis] = lanes * floorDiv(extent, lanes);
  return withAxes(nest, extents, axisIndices(extents));
}

} // namespace fusec
