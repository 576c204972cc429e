// Checks on the axes and shapes of operands.
#include "ValAccess.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

int wrapAxis(Trace &trace, int rank, int64_t dim, std::string_view parameter,
             const std::string &context) {
  rank = std::max(rank, 1);
  if (dim < -rank || dim >= rank)
    trace.fail(parameter, fmt::format("expected an axis from {} to {}{}, not {}", -rank, rank - 1,
                                      context, dim));
  return int(dim < 0 ? dim + rank : dim);
}

} // namespace

int axisOf(const Val &x, int64_t dim, std::string_view parameter) {
  return wrapAxis(x.trace(), x.rank(), dim, parameter, " of " + describe(x));
}

int axisAmong(Trace &trace, int rank, int64_t dim, std::string_view parameter) {
  return wrapAxis(trace, rank, dim, parameter, "");
}

std::vector<int> axesOf(const Val &x, const std::vector<int64_t> &dims,
                        std::string_view parameter) {
  std::vector<int> axes;
  for (int64_t dim : dims) {
    int axis = axisOf(x, dim, parameter);
    if (std::ranges::count(axes, axis))
      x.trace().fail(parameter, fmt::format("axis {} appears twice", axis));
    axes.push_back(axis);
  }
  return axes;
}

std::vector<int> allAxes(const Val &x) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

void expect(const Val &x, bool holds, std::string_view what) {
  if (!holds)
    x.trace().fail(x, fmt::format("expected {}", what));
}

void expect(const Val &x, const Expr &condition, std::string_view what) {
  if (!always(condition))
    x.trace().require(condition, x, fmt::format("expected {}", what));
}

void expectRank(const Val &x, int least, int most) {
  if (x.rank() < least)
    expect(x, false, fmt::format("a rank of {}{}", least == most ? "" : "at least ", least));
  if (x.rank() > most)
    expect(x, false, fmt::format("a rank of {}{}", least == most ? "" : "at most ", most));
}

void expectSizes(Trace &trace, const Shape &sizes, std::string_view parameter) {
  for (const Expr &size : sizes)
    if (Expr holds = ge(size, 0); !always(holds))
      trace.require(holds, parameter, fmt::format("{} must not be negative", toString(size)));
}

Shape perAxis(Trace &trace, Shape values, int count, const char *parameter, int least) {
  if (values.size() == 1)
    values.resize(count, Expr(values[0]));
  if (std::ssize(values) != count)
    trace.fail(parameter, fmt::format("expected 1 or {} values for '{}'", count, parameter));
  for (const Expr &value : values)
    trace.require(ge(value, least), parameter,
                  fmt::format("expected '{}' to be at least {}", parameter, least));
  return values;
}

Val withShape(const Val &x, const Shape &shape) {
  if (x.shape() == shape)
    return x;
  std::string what = "the shape " + toString(shape);
  expect(x, x.shape().size() == shape.size(), what);
  for (int axis = 0; axis < x.rank(); ++axis)
    expect(x, eq(x.size(axis), shape[axis]), what);
  return expand(x, shape);
}

Shape broadcastShape(const Vals &operands) {
  Shape shape;
  for (const Val &x : operands) {
    Shape before = shape;
    if (x.shape().size() > shape.size())
      shape.insert(shape.begin(), x.shape().size() - shape.size(), 1);
    for (int axis = -x.rank(); axis < 0; ++axis) {
      Expr &common = shape.end()[axis];
      const Expr &own = x.size(axis);
      if (own == common || own == 1)
        continue;
      if (common != 1)
        expect(x, eq(common, own), "a shape that broadcasts with " + toString(before));
      if (common == 1 || own.isConstant())
        common = own;
    }
  }
  return shape;
}

} // namespace fusec
