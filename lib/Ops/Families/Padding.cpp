// Padding by a constant or by a tensor's own elements, and its gradients.
#include "../Strides.h"
#include "Families.h"

#include <utility>

namespace fusec {
namespace {

/// The shape of `x` after `amounts`, which come in pairs from the last axis backwards.
Shape paddedShape(const Val &x, const Shape &amounts) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * x.rank())
    x.trace().fail(
        "pad", fmt::format("expected a pair of amounts for at most each axis of {}", describe(x)));
  Shape shape = x.shape();
  for (size_t k = 0; k < amounts.size(); ++k)
    shape.rbegin()[k / 2] = shape.rbegin()[k / 2] + amounts[k];
  expectSizes(x.trace(), shape, "pad");
  return shape;
}

Val padWithConstant(const Val &x, const Shape &amounts, const Val &value) {
  Grid i(x.trace(), paddedShape(x, amounts));
  Coordinates source = i.coordinates();
  for (size_t k = 0; k < amounts.size(); k += 2)
    source.rbegin()[k / 2] = source.rbegin()[k / 2] - amounts[k];
  return withFormatOf(i.readOr(x, source, value), x);
}

/// Where a padding mode reads for `position`, which counts from the first element of the axis.
Expr paddingSource(const Val &x, const std::string &mode, const Expr &position, const Expr &size,
                   const Expr &before, const Expr &after) {
  Expr widest = max(before, after), last = size - 1;
  if (mode == "reflect") {
    expect(x, lt(widest, size), "axes that are longer than their padding");
    Expr mirrored = max(position, -position);
    return min(mirrored, 2 * last - mirrored);
  }
  if (mode == "replicate") {
    expect(x, gt(size, 0), "axes that are not empty");
    return min(max(position, 0), last);
  }
  if (mode != "circular")
    x.trace().fail(
        "mode", fmt::format("expected constant, reflect, replicate or circular, not '{}'", mode));
  Expr first = max(-before, 0), kept = size - first - max(-after, 0);
  expect(x, le(widest, kept), "axes that are at least as long as their padding");
  return first + mod(position - first, kept);
}

Val pad(const Val &x, const Shape &amounts, const std::string &mode,
        const std::optional<Val> &value) {
  if (mode == "constant")
    return padWithConstant(x, amounts, value.value_or(0));
  if (value && value->constant() != 0)
    x.trace().fail("value", "only the mode 'constant' takes a value");
  Grid i(x.trace(), paddedShape(x, amounts));
  Coordinates source = i.coordinates();
  for (int k = 0, axis = x.rank() - 1; k < int(amounts.size()); k += 2, --axis)
    source[axis] =
        paddingSource(x, mode, i[axis] - amounts[k], x.size(axis), amounts[k], amounts[k + 1]);
  return i.read(x, source);
}

/// Sums the gradients of each element's copies along one axis, which had `size` elements.
Val gatherCopies(const Val &gradient, int axis, bool isReflected, const Expr &size,
                 const Expr &before) {
  Shape shape = gradient.shape();
  const Expr length = std::exchange(shape[axis], size), last = size - 1;
  Grid i(gradient.trace(), shape);
  auto copyAt = [&](const Expr &position) {
    Coordinates source = i.coordinates();
    source[axis] = before + position;
    return i.readOr(gradient, source, 0);
  };
  auto within = [&](const Expr &position) { return min(max(before + position, 0), length); };
  auto margin = [&](const Expr &from, const Expr &to) {
    return sum(slice(gradient, axis, from, to - from), {axis}, true);
  };
  Val left = isReflected ? copyAt(-i[axis]) : margin(0, within(0));
  Val right = isReflected ? copyAt(2 * last - i[axis]) : margin(within(size), length);
  // Reflection copies all but the element at an end, and replication that one alone.
  auto isCopied = [&](const Expr &end) {
    return i.holds(isReflected ? ne(i[axis], end) : eq(i[axis], end));
  };
  Val total = copyAt(i[axis]);
  total = total + where(isCopied(0), left, 0);
  return total + where(isCopied(last), right, 0);
}

Val padBackward(const Val &gradient, const Val &x, const Shape &amounts, const std::string &mode) {
  expect(gradient, gradient.type() == x.type(), "the dtype of self");
  Val total = widen(withShape(gradient, pad(x, amounts, mode, {}).shape()));
  for (int k = 0, axis = x.rank() - 1; k < int(amounts.size()); k += 2, --axis)
    total = gatherCopies(total, axis, mode == "reflect", x.size(axis), amounts[k]);
  return narrowTo(total, x.type());
}

void expectPadding(const Val &x, const Shape &amounts, int count) {
  expectRank(x, count + 1, count + 2);
  expect(x, gt(x.size(-count - 1), 0), "at least one channel");
  if (std::ssize(amounts) != 2 * count)
    x.trace().fail("padding", fmt::format("expected {} amounts", 2 * count));
}

/// The op that pads `count` spatial axes in one mode, and its gradient.
void addPadding(OpTable &ops, const char *name, const char *mode, int count) {
  ops.add(fmt::format("{}_pad{}d(Tensor self, SymInt[{}] padding)", name, count, 2 * count),
          [=](Val x, Shape amounts) {
            expectPadding(x, amounts, count);
            return pad(x, amounts, mode, {});
          });
  ops.add(fmt::format("{}_pad{}d_backward(Tensor grad_output, Tensor self, SymInt[{}] padding)",
                      name, count, 2 * count),
          [=](Val gradient, Val x, Shape amounts) {
            expectPadding(x, amounts, count);
            return padBackward(gradient, x, amounts, mode);
          });
}

} // namespace

void addPaddingOps(OpTable &ops) {
  ops.add("constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0)",
          [](Val x, Shape amounts, Val value) { return padWithConstant(x, amounts, value); });
  ops.add("pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None)",
          [](Val x, Shape amounts, std::string mode, std::optional<Val> value) {
            return pad(x, amounts, mode, value);
          });

  for (int count : {1, 2, 3}) {
    addPadding(ops, "reflection", "reflect", count);
    addPadding(ops, "replication", "replicate", count);
  }
}

} // namespace fusec
