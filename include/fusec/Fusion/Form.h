// The forms of nest that schedules accept, and how a nest meets memory.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// A load or store, measured at the hints.
struct Access {
  Expr offset;
  DType type = DType::F32;
  AxisSet axes = 0;
  bool isStore = false;
  double bytes = 0;
  /// The mean step along each axis in elements: 0 where it is constant, infinite where data
  /// decides.
  std::vector<double> strides;

  /// The axis of `among` with the least stride, or -1.
  int finestAxis(AxisSet among) const;
};

std::vector<Access> accessesOf(const Nest &nest, const std::vector<NestTensor> &tensors);
/// The axis of `among` along which the most bytes are contiguous, or -1 if `among` is empty.
int contiguousAxis(std::span<const Access> accesses, AxisSet among);

/// A nest is rows. Its reductions and sweeps all run along a row, but for side reductions, which
/// run across all rows and whose results no row uses.
struct Form {
  AxisSet inner = 0; ///< The axes of one row; none in a pointwise nest.
  AxisSet outer = 0;
  std::vector<int> rowReductions, sweeps, sideReductions;
  std::vector<int> sorts; ///< Those of the sweeps that are no scans.
};

/// The form, or why there is none.
std::variant<Form, std::string> formOf(const Nest &nest, const std::vector<NestTensor> &tensors);

/// An H100's. Choices that no launch can revisit are made for so many.
constexpr int64_t typicalMultiprocessors = 132;

struct Cost {
  double bytes = 0;
  double instructions = 0;

  /// A launch, and then the slower of memory and arithmetic.
  double microseconds() const;
};

/// At the hints.
Cost costOf(const Nest &nest, const std::vector<NestTensor> &tensors);
/// Of the elements that the nest reads or writes at the hints, each counted once.
double bytesTouched(const Nest &nest, const std::vector<NestTensor> &tensors);
/// Roughly, for one point.
int instructionCount(const NestOp &op);
/// Likewise for the divisions, clamps and comparisons in an index. Sums cost next to nothing.
int indexInstructions(const Expr &index);

} // namespace fusec
