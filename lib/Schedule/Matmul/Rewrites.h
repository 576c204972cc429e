// Changes to a product's nest that let some kernel run it.
#pragma once

#include "../Emit/Buffers.h"
#include "MatmulTiling.h"

namespace fusec {

/// A product, and the nests that must run before and after it.
struct MatmulChain {
  std::vector<Nest> before;
  Matmul matmul;
  std::vector<Nest> after;
  std::vector<Expr> required;
};

/// Shows that the innermost of `axes` has whole vectors, and requires that, if it does at the
/// hints.
void assumeWholeVectors(MatmulChain &chain, const AxisRun &axes, int lanes, const Buffers &buffers);

/// What brings the image behind a window to shared memory.
enum class ImageReader : uint8_t { Tma, Threads, Halo };

inline Engine engineOf(ImageReader reader) {
  return reader == ImageReader::Tma ? Engine::Warpgroups : Engine::Warps;
}

/// Copies the images behind windows that the reader cannot take in whole lines, where that helps.
/// Gives whether there were any. It finds the product anew, so it must come before a swap.
bool copyWindows(MatmulChain &chain, ImageReader reader, Buffers &buffers);

/// Copies what a kernel with a `Halo` cannot read in place. Gives false if there is no halo.
bool prepareForHalo(MatmulChain &chain, Engine engine, Buffers &buffers);

/// Copies the operands that TMA cannot read in place, unless moving axes to the batch helps. Gives
/// false if one of them is a window, whose patches are never stored.
bool prepareForTma(MatmulChain &chain, Buffers &buffers);

/// A window's channels decide the order of K. This copies the operands that have another.
void alignBesideWindows(MatmulChain &chain, Engine engine, Buffers &buffers);

/// For a single product.
void swapFactors(Matmul &matmul);

/// The product stores the sums of each of `splits` parts of K, and the epilogue comes after.
void splitK(MatmulChain &chain, const Expr &splits, const Expr &mostSums, Buffers &buffers);

/// Merges `reader` into the last nest after the product, if it can.
bool mergeReader(MatmulChain &chain, const Nest &reader, const Buffers &buffers);

/// The product stores `parts` partial results of each reduction, which are combined after it.
void splitReductions(MatmulChain &chain, const Expr &parts, Buffers &buffers);

/// A nest for each product, with at most a bias and a rounding, and then one for all else.
std::vector<Nest> separateEpilogue(const Matmul &matmul, Buffers &buffers);

} // namespace fusec
