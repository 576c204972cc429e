// Lists of sizes, and positions within them.
#pragma once

#include "fusec/Expr/Expr.h"

namespace fusec {

using Shape = std::vector<Expr>;
using Coordinates = std::vector<Expr>;

/// The family of the variables `i0, i1, ...` that run over a shape.
constexpr char axisFamily = 'i';
/// The family of the variables `d0, d1, ...` whose values come from data.
constexpr char dataFamily = 'd';

Expr product(std::span<const Expr> sizes);
Shape contiguousStrides(const Shape &shape);
/// The variables of `shape`'s axes.
Coordinates axisIndices(const Shape &shape);
Expr dot(std::span<const Expr> coordinates, std::span<const Expr> strides);
/// The row-major position of `coordinates` in `shape`, and its inverse for positions in range.
Expr linearize(const Coordinates &coordinates, const Shape &shape);
Coordinates delinearize(const Expr &position, const Shape &shape);
/// The condition that `coordinates` lie within `shape`.
Expr contains(const Shape &shape, const Coordinates &coordinates);
/// Elements from a strided tensor's first to its last, both counted; 0 if it is empty.
Expr spannedElements(const Shape &shape, const Shape &strides);

/// `[M, 4096]`
std::string toString(std::span<const Expr> shape);

} // namespace fusec
