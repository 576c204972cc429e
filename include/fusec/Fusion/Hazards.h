// When accesses to the same memory can and cannot meet.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// Whether two offsets are known to differ, whatever values the indices of each take.
bool areDisjoint(const Expr &first, const Expr &second);

/// Whether each point of the store overwrites an element that its coordinates alone decide.
bool writesPointByPoint(const Nest &nest, const Sink &store);

/// Whether a thread could overwrite an element that another has yet to read, even in the form that
/// `withExchangesInOnePoint` gives.
bool hasInPlaceHazard(const Nest &nest, const std::vector<NestTensor> &tensors);

/// The nest as it must run. Where a few points read what each other overwrite, as the halves of a
/// rotation do, they become one point with a store for each.
Nest withExchangesInOnePoint(const Nest &nest, const std::vector<NestTensor> &tensors);

} // namespace fusec
