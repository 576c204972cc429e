// Arithmetic on shapes and coordinates.
#include "fusec/Expr/Shape.h"

#include "Internal.h"

namespace fusec {

Expr product(std::span<const Expr> sizes) {
  Expr result = 1;
  for (const Expr &size : sizes)
    result = result * size;
  return result;
}

Shape contiguousStrides(const Shape &shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Coordinates axisIndices(const Shape &shape) {
  Coordinates indices;
  for (const Expr &extent : shape)
    indices.push_back(Expr::index(axisFamily, static_cast<int>(indices.size()), extent));
  return indices;
}

Expr dot(std::span<const Expr> coordinates, std::span<const Expr> strides) {
  Expr result = 0;
  for (size_t axis = 0; axis < coordinates.size(); ++axis)
    result = result + coordinates[axis] * strides[axis];
  return detail::recombine(result);
}

Expr linearize(const Coordinates &coordinates, const Shape &shape) {
  return dot(coordinates, contiguousStrides(shape));
}

Coordinates delinearize(const Expr &position, const Shape &shape) {
  Coordinates coordinates(shape.size());
  Expr rest = position;
  for (size_t axis = shape.size(); axis-- > 0;) {
    // The outermost axis that is not a literal 1 takes all that is left.
    if (product(std::span(shape).first(axis)) == 1) {
      coordinates[axis] = shape[axis] == 1 ? 0 : rest;
      break;
    }
    coordinates[axis] = shape[axis] == 0 ? 0 : mod(rest, shape[axis]);
    rest = floorDiv(rest, shape[axis]);
  }
  return coordinates;
}

Expr contains(const Shape &shape, const Coordinates &coordinates) {
  Expr condition = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    condition = condition && ge(coordinates[axis], 0) && lt(coordinates[axis], shape[axis]);
  return condition;
}

Expr spannedElements(const Shape &shape, const Shape &strides) {
  Expr span = 1;
  Expr hasElements = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    span = span + (shape[axis] - 1) * strides[axis];
    hasElements = hasElements && gt(shape[axis], 0);
  }
  return span == product(shape) ? span : hasElements * span;
}

} // namespace fusec
