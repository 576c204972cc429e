// Fills the stages of a tiling that keeps a halo, and says where their elements lie.
#pragma once

#include "Fragments.h"
#include "Halo.h"
#include "Points.h"
#include "TileOrder.h"

namespace fusec {

int haloStageBytes(const MatmulTiling &tiling, DType type);

class HaloLoader {
public:
  HaloLoader(const MatmulContext &context, const TilePlace &place);

  /// Starts the copies of a step, into the stage that starts at byte `stage`.
  void copy(const Expr &stage, const Expr &step);
  /// The left and the right.
  std::vector<FactorTile> tilesIn(const Expr &stage) const;

private:
  /// One vector that this thread copies in every step.
  struct Piece {
    Expr place;  ///< In its tile.
    Expr offset; ///< In its tensor, without what the step adds.
    Expr isInTile, exists;
    Coordinates corner; ///< Of an image's piece, along the axes but the last.
  };

  void planImage();
  void planWeights();
  void copy(const Piece &piece, const Expr &tile, int tensor, const Expr &added,
            const Expr &exists);
  /// Of a pixel of the loaded run.
  Expr placeOfPixel(const Expr &pixel) const;
  Expr placeInImage(const Expr &row, const Expr &k) const;
  /// In the tile that starts at byte `tile`.
  Address addressIn(const Expr &tile, const Expr &place) const;
  Expr weightsIn(const Expr &stage) const;

  const MatmulContext &context;
  KernelBuilder &b;
  const Matmul &matmul;
  const Halo halo;
  const Operand &image, &weights;
  const Window &window;
  const std::span<const Window::Axis> outerAxes; ///< All but the last.
  const int lanes;
  const int channels; ///< Of a step.
  const int pixels;   ///< Of the tile.
  const Expr batch, firstPixel, firstWeight;
  const Expr firstColumn; ///< Of the tile, in its first row of pixels.
  Coordinates batchAxes;
  std::vector<Piece> imagePieces, weightPieces;
};

} // namespace fusec
