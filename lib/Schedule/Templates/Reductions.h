// What the templates for rows and for columns share.
#pragma once

#include "Templates.h"

namespace fusec {

/// How a template walks over rows of any length.
struct Streaming {
  std::function<std::vector<Vectors>(const NestLayout &)> vectors;
  /// One of the tiling's reduced dimensions loops.
  std::function<Tiling(const NestLayout &, const Vectors &)> tile;
};

TileDim &loopingDim(Tiling &tiling);
/// How often a row must be read.
int passCount(const NestLayout &layout);
/// The loads that several passes need, which are worth keeping on chip.
std::vector<int> loadsToStash(const NestLayout &layout);

/// Offers rows of up to `longest` points in the registers of one block.
void offerRegisters(const NestLayout &layout, int64_t longest, Offers &offers);
/// Offers one block or cluster for each tile of rows, which reads them again in each pass.
void offerStreams(const NestLayout &layout, const Streaming &streaming, Offers &offers,
                  int cluster = 1, const Expr &preferred = 1);
/// The same for any size and alignment.
void offerFallback(const NestLayout &layout, const Streaming &streaming, Offers &offers);

/// Offers clusters that keep their rows in shared memory. Gives the condition that one has room.
Expr offerStashes(const NestLayout &layout, const Streaming &streaming, Offers &offers);

struct Split {
  AxisSet over = 0;
  Expr parts;
  Expr capacity; ///< At least `parts` times the kept points, where `required` holds.
  Expr required = 1;
  Expr preferred = 1;
};

/// Offers the first reductions split across blocks, with later kernels for the rest.
void offerSplit(const NestLayout &layout, const Streaming &streaming, const Split &split,
                Offers &offers);
/// Offers the scans cut into chunks, where `preferred` and the nest allows it.
void offerChunkedScans(const NestLayout &layout, int64_t chunk, const Expr &preferred,
                       Offers &offers);

/// The axes that `over` leaves, in the order of memory.
std::vector<int> keptAxes(const NestLayout &layout, AxisSet over);

} // namespace fusec
