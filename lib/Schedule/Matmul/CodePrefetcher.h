// Loads the codes and scales of the right factors straight to registers, one step ahead.
#pragma once

#include "../Emit/Carried.h"
#include "Points.h"

namespace fusec {

/// Each lane takes a quarter of a step along K, for one of every eight columns.
class CodePrefetcher {
public:
  /// Loads the first step. Steps count from the start of K.
  CodePrefetcher(const MatmulContext &context, Expr batch, Expr column, const Expr &firstStep);

  /// Starts loading the next step, and gives the points of this one, with their loads known.
  std::unique_ptr<Points> take(const Expr &step);
  /// At the end of each step.
  void advance() { carried.write(next); }

private:
  std::unique_ptr<Points> pointsAt(const Expr &step) const;
  std::vector<Reg> load(const Expr &step);

  const MatmulContext &context;
  Expr batch, column;
  /// For each register, the loads and points whose value it is.
  std::vector<std::vector<std::pair<int, Point>>> readers;
  Carried carried;
  std::vector<Reg> next;
};

} // namespace fusec
