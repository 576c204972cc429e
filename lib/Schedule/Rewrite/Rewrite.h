// Changes that schedules make to a nest, each for the sizes at which it pays.
#pragma once

#include "../Emit/Buffers.h"

namespace fusec {

struct SoftmaxParts {
  Value input, peak;
};

/// For a Sum of exp(x - max(x)): x and the maximum.
std::optional<SoftmaxParts> asSoftmax(const Nest &nest, const NestOp &sum);

/// The nest with `replace` applied to the symbols of its extents and expressions.
Nest withSizesReplaced(const Nest &nest, const Replacement &replace);

/// The nest in a form that shows `axis` to be a multiple of `lanes`; right where it is one.
Nest assumingMultiple(const Nest &nest, int axis, int lanes);

/// Makes a maximum and a sum of exponentials, or a mean and a sum of squared deviations, one pass.
Nest withOnlineReductions(const Nest &nest);

/// How some reductions' results are laid out in a temporary.
struct Spill {
  std::vector<int> reductions;
  AxisSet over = 0;      ///< The axes that the first nest reduces.
  std::vector<int> kept; ///< The other axes, outermost first.
  Expr capacity;         ///< At least the number of results, wherever the nests will run.
};

/// Two nests: the first stores what follows from the reductions alone, and the second does the
/// rest.
std::vector<Nest> cutAfter(const Nest &nest, const Spill &spill, Buffers &buffers);

/// Two or three nests: the first stores each of `parts` blocks' share of the reductions, the next
/// combines those, and the last does what is left along the reduced axes.
std::vector<Nest> splitAcrossBlocks(const Nest &nest, const Spill &spill, const Expr &parts,
                                    Buffers &buffers);

/// Three nests for independent scans along `axis`, which every sink has: the totals of its chunks,
/// their prefixes, and the rest. With `endsApart` those take whole chunks, and so need no masks,
/// and a fourth takes what is left of each row. There must then be a whole chunk.
std::vector<Nest> chunkScans(const Nest &nest, int axis, int64_t chunk, bool endsApart,
                             Buffers &buffers);

} // namespace fusec
