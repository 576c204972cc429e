// Changes of a nest's axes that keep its meaning.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// The nest over `extents`, where `axes` gives each old axis in terms of the new ones.
Nest withAxes(const Nest &nest, const Shape &extents, const Coordinates &axes);

/// Repeats the ops and sinks for each point of `axis`, which is left with an extent of 1.
Nest unrolled(const Nest &nest, size_t axis);

/// Drops unused axes, splits those that are divided evenly, and joins those that always go
/// together.
Nest normalizeAxes(Nest nest);

/// Splits axes where a concatenation cuts them into a few equal parts, so that the choice of a
/// part becomes an axis of its own.
Nest splitAtConcatenations(Nest nest);

/// The factor of each axis that `offset` is linear in; 0 for the others.
Shape linearStrides(const Expr &offset, size_t axisCount);

} // namespace fusec
