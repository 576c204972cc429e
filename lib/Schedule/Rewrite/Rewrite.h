// Changes that schedules make to a nest, each for the sizes at which it pays.
#pragma once

#include "../Emit/Buffers.h"

#include "fusec/Fusion/Online.h"
#include "fusec/Fusion/Strided.h"

namespace fusec {

/// The nest with `replace` applied to the symbols of its extents and expressions.
Nest withSizesReplaced(const Nest &nest, const Replacement &replace);

/// The nest in a form that shows `axis` to be a multiple of `lanes`; right where it is one.
Nest assumingMultiple(const Nest &nest, int axis, int lanes);

/// The nest in which loads give the zeros that it selects beside them, if there are any. That is
/// right only in a kernel: the nest must not be fused again.
std::optional<Nest> withZeroFilledLoads(const Nest &nest);

/// The nest with `axis` cut into runs of `length`, which are a new last axis. If the runs do not
/// fit evenly, the last moves back, and the points that it repeats are masked. There must be a
/// whole run.
Nest inRuns(const Nest &nest, int axis, int length);

/// Makes `op`, a load of the nest that uses no other op, read a copy with its axes in `order`.
/// Gives the nest that copies.
Nest transposeLoad(const Nest &nest, NestOp &op, const AxisRun &order, Buffers &buffers);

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
