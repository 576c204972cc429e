// Ops that cut, join and pad tensors.
#include "Patterns.h"
#include "Shared.h"

#include <algorithm>

namespace fusec::onnx {
namespace {

/// A position of Slice on an axis, counted from the start and brought within `least` and `most`.
Expr clampedPosition(const Expr &position, const Expr &size, const Expr &least, const Expr &most) {
  // Exporters write the ends of int32 and of int64 for "as far as it goes".
  constexpr int64_t far = int64_t{1} << 48;
  const int64_t known = position.constant().value_or(0);
  if (known >= far || known == INT32_MAX)
    return most;
  if (known <= -far || known == INT32_MIN || known == -INT32_MAX)
    return least;
  return min(max(position + lt(position, 0) * size, least), most);
}

Var sliceAxis(const Var &x, int axis, const Expr &start, const Expr &end, int64_t step) {
  const Expr &size = x.size(axis);
  if (step == 0 || step == INT64_MIN)
    fail({}, "a step cannot be {}", step);
  if (step < 0) {
    const Expr last = size - 1;
    return sliceAxis(call("flip", {x, {axis}}), axis, last - clampedPosition(start, size, 0, last),
                     last - clampedPosition(end, size, -1, last), -step);
  }
  const Expr first = clampedPosition(start, size, 0, size);
  const Expr stop = clampedPosition(end, size, 0, size);
  // Only a literal 1 broadcasts, so `x[:1]` and `x[-1:]` require their element to exist.
  if (!size.isConstant() && start == -1 && stop == size)
    return x.narrow(axis, start, 1);
  if (!size.isConstant() && start != -1 && start != INT64_MAX && end == start + 1) {
    x.emitter().require(ne(start, -1), "the element that a Slice takes must exist");
    return x.narrow(axis, start, 1);
  }
  if (first == 0 && stop == size && step == 1)
    return x;
  // The op clamps too. Given a plain position, it finds a simpler length.
  const auto plain = [](const Expr &given, const Expr &clamped) {
    return clamped.atom() && clamped.atom()->kind == AtomKind::Min ? given : clamped;
  };
  return call("slice", {x, axis, plain(start, first), plain(end, stop), step});
}

Var slice(Site &node) {
  Var x = node[0];
  const Shape starts = node.sizes(1, "starts"), ends = node.sizes(2, "ends");
  Integers axes = node.constants(3, "axes"), steps = node.constants(4);
  if (axes.empty())
    axes = axisRange(0, std::ssize(starts));
  if (steps.empty())
    steps.resize(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail({}, "its starts, ends, axes and steps must be equally many");
  for (size_t i = 0; i < axes.size(); ++i)
    x = sliceAxis(x, x.axis(axes[i]), starts[i], ends[i], steps[i]);
  return x;
}

Bindings split(Site &node) {
  const Var x = node[0];
  const int axis = x.axis(node.integer("axis", 0));
  const auto count = std::max<int64_t>(int64_t(node.outputCount()), 1);
  node.expectDefault("num_outputs", count);
  Shape lengths = node.sizes(1, "split");
  if (lengths.empty()) {
    lengths.assign(count, ceilDiv(x.size(axis), count));
    lengths.back() = x.size(axis) - lengths[0] * (count - 1);
  }
  const Vars pieces = callMany("split_with_sizes", {x, lengths, axis});
  return {pieces.begin(), pieces.end()};
}

Var concat(Site &node) {
  const Vars pieces = node.allInputs();
  const int axis = pieces[0].axis(node.integer("axis"));
  return pieces.size() == 1 ? pieces[0] : call("cat", {pieces, axis});
}

/// As PyTorch lists them: in pairs from the last axis backwards, as far as any is not 0.
Shape padList(const Shape &before, const Shape &after) {
  Shape amounts;
  for (size_t axis = before.size(); axis-- > 0;)
    amounts.insert(amounts.end(), {before[axis], after[axis]});
  while (!amounts.empty() && amounts.back() == 0 && amounts.end()[-2] == 0)
    amounts.resize(amounts.size() - 2);
  return amounts;
}

Var padWithValue(Site &node, const Shape &before, const Shape &after) {
  const Var x = node[0], value = node.optional(2);
  if (!value || product(value.shape()) == 0)
    return padAxes(x, before, after, node.real("value", 0));
  if (const std::optional<Literal> known = scalarOf(value))
    return padAxes(x, before, after, *known);
  const Var isInside = padAxes(node.emit.full(x.shape(), true, DType::Bool), before, after, false);
  return call("where", {isInside, padAxes(x, before, after, 0), value.reshape({})});
}

Var pad(Site &node) {
  const Var x = node[0];
  const Shape amounts = node.sizes(1, "pads");
  const Integers axes = node.optional(3) ? node.constants(3) : axisRange(0, x.rank());
  if (amounts.size() != 2 * axes.size())
    fail({}, "it must have two amounts for each axis");
  Shape before(x.rank()), after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[x.axis(axes[i])] = amounts[i];
    after[x.axis(axes[i])] = amounts[axes.size() + i];
  }
  const std::string mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant")
    return padWithValue(node, before, after);

  node.optional(2);
  node.ignore({"value"});
  Shape cutBefore, cutAfter;
  for (int axis = 0; axis < x.rank(); ++axis) {
    cutBefore.push_back(min(before[axis], 0));
    cutAfter.push_back(min(after[axis], 0));
    before[axis] = max(before[axis], 0);
    after[axis] = max(after[axis], 0);
  }
  return call("pad", {padAxes(x, cutBefore, cutAfter, 0), padList(before, after),
                      mode == "edge"   ? "replicate"
                      : mode == "wrap" ? "circular"
                                       : "reflect"});
}

Var centerCropPad(Site &node) {
  const Var x = node[0];
  const Shape sizes = node.sizes(1);
  const Integers axes = node.integers("axes", axisRange(0, x.rank()));
  if (sizes.size() != axes.size())
    fail({}, "it must have a size for each axis");
  Shape before(x.rank()), after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = x.axis(axes[i]);
    const Expr growth = sizes[i] - x.size(axis);
    before[axis] = floorDiv(max(growth, 0), 2) - floorDiv(max(-growth, 0), 2);
    after[axis] = growth - before[axis];
  }
  return padAxes(x, before, after, 0);
}

Var triangle(Site &node) {
  const Var x = node[0], shift = node.optional(1);
  const bool isUpper = node.flag("upper", true);
  if (!shift || shift.elements())
    return call(isUpper ? "triu" : "tril", {x, shift ? node.size(1) : Expr()});
  const Var diagonals = node.emit.iota(x.size(-1)) - node.emit.iota(x.size(-2)).unsqueeze(1);
  const Var isKept = call(isUpper ? "ge" : "le", {diagonals, shift.reshape({})});
  return call("where", {isKept, x, node.emit.full({}, 0, x.type())});
}

} // namespace

Var padAxes(const Var &x, const Shape &before, const Shape &after, const Operand &value) {
  const Shape amounts = padList(before, after);
  return amounts.empty() ? x : call("constant_pad_nd", {x, amounts, value});
}

void addSlices(Records &ops) {
  ops.add("Slice", slice);
  ops.add("Split", split);
  ops.add("Concat", concat);
  ops.add("Pad", pad);
  ops.add("CenterCropPad", centerCropPad);
  ops.add("Trilu", triangle);
}

} // namespace fusec::onnx
