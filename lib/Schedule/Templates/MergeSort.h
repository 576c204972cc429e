// Sorts of rows of any length, in global memory.
#pragma once

#include "../Planner.h"

namespace fusec {

struct MergeSort {
  Steps steps;
  int positions = 0; ///< The tensor that ends up with them, in the low 32 bits of its elements.
};

/// For the `rows` rows of `length` that follow each other in the tensor `keys`.
MergeSort planMergeSort(int keys, const Expr &rows, const Expr &length, Planner &planner);

} // namespace fusec
