// Reductions, scans, selections by order, and losses.
#include "Shared.h"

#include <algorithm>

namespace fusec::onnx {
namespace {

class Reduction {
public:
  explicit Reduction(Site &node)
      : x(node[0]), axes(node.constants(1, "axes")), keepsAxes(node.flag("keepdims", true)) {
    if (!node.flag("noop_with_empty_axes") && axes.empty())
      axes = axisRange(0, x.rank());
  }

  /// PyTorch reads an empty list as all axes, so no op sees one.
  Var apply(const char *op, const Var &terms) const {
    return axes.empty() ? terms : call(op, {terms, axes, keepsAxes});
  }

  Var sum(const Var &terms) const { return apply("sum", terms).to(terms.type()); }
  /// In a float wide enough for a square, or for any integer's logarithm.
  Var wide() const { return x.to(isFloat(x.type()) ? opmathType(x.type()) : DType::F64); }

  Var extreme(const char *op, Literal ofNothing) const {
    if (std::ranges::none_of(axes, [&](int64_t axis) { return x.size(axis) == 0; }))
      return apply(op, x);
    return x.emitter().full(sum(x).shape(), ofNothing, x.type());
  }

  Var product() const {
    Var result = x;
    for (const int64_t axis : axes)
      result = call("prod", {result, axis, true}).to(x.type());
    return keepsAxes || axes.empty() ? result : call("squeeze", {result, axes});
  }

  const Var x;

private:
  Integers axes;
  bool keepsAxes;
};

Var positionOfExtreme(Site &node, const char *op) {
  const Var x = node[0];
  const int axis = x.axis(node.integer("axis", 0));
  const bool keepsAxis = node.flag("keepdims", true);
  if (!node.flag("select_last_index"))
    return call(op, {x, axis, keepsAxis});
  return call("rsub", {call(op, {call("flip", {x, {axis}}), axis, keepsAxis}), x.size(axis) - 1});
}

Var scan(Site &node, const char *op, int identity) {
  Var x = node[0];
  const int axis = x.axis(node.constant(1));
  const bool isReversed = node.flag("reverse");
  if (isReversed)
    x = call("flip", {x, {axis}});
  if (node.flag("exclusive")) {
    Shape before(x.rank()), after(x.rank());
    before[axis] = 1;
    after[axis] = -1;
    x = padAxes(x, before, after, identity);
  }
  x = call(op, {x, axis}).to(x.type());
  return isReversed ? call("flip", {x, {axis}}) : x;
}

Bindings topK(Site &node) {
  node.ignore({"sorted"});
  const Expr count = node.opset < 10 ? node.integer("k") : node.size(1);
  const Vars results =
      callMany("topk", {node[0], count, node.integer("axis", -1), node.flag("largest", true)});
  return {results[0], results[1]};
}

/// Before opset 13, softmax and its like take all axes from the given one on as one.
Var alongAxis(Site &node, Var (*function)(const Var &, int axis)) {
  const Var x = node[0];
  const int axis = x.axis(node.integer("axis", node.opset < 13 ? 1 : -1));
  if (node.opset >= 13 || axis == x.rank() - 1)
    return function(x, axis);
  return function(call("flatten", {x, axis}), axis).reshape(x.shape());
}

Var hardmax(const Var &x, int axis) {
  const Var positions = x.emitter().iota(x.size(axis)).along(axis, x.rank());
  return call("eq", {positions, call("argmax", {x, axis, true})}).to(x.type());
}

Var likelihoodLoss(Site &node, const Var &logs) {
  const std::string name = node.choice("reduction", {"mean", "sum", "none"});
  const int reduction = name == "none" ? 0 : name == "mean" ? 1 : 2;
  return call("nll_loss_nd", {logs, node[1].to(DType::I64), node.optional(2), reduction,
                              node.integer("ignore_index", -100)});
}

void addReduceOps(Records &ops) {
  ops.add("ReduceSum", [](Site &node) { return Reduction(node).sum(node[0]); });
  ops.add("ReduceProd", [](Site &node) { return Reduction(node).product(); });
  ops.add("ReduceL1", [](Site &node) { return Reduction(node).sum(call("abs", {node[0]})); });
  ops.add("ReduceSumSquare", [](Site &node) { return Reduction(node).sum(node[0] * node[0]); });
  ops.add("ReduceMax", [](Site &node) {
    return Reduction(node).extreme("amax", Literal::lowest(node[0].type()));
  });
  ops.add("ReduceMin", [](Site &node) {
    return Reduction(node).extreme("amin", Literal::highest(node[0].type()));
  });
  ops.add("ReduceMean", [](Site &node) {
    const Reduction r(node);
    return r.apply("mean", isFloat(r.x.type()) ? r.x : r.wide()).to(r.x.type());
  });
  ops.add("ReduceL2", [](Site &node) {
    const Reduction r(node);
    return call("sqrt", {r.sum(call("square", {r.wide()}))}).to(r.x.type());
  });
  ops.add("ReduceLogSum", [](Site &node) {
    const Reduction r(node);
    return call("log", {r.sum(r.wide())}).to(r.x.type());
  });
  ops.add("ReduceLogSumExp", [](Site &node) {
    const Reduction r(node);
    return r.apply("logsumexp", r.wide()).to(r.x.type());
  });
}

} // namespace

Var logSoftmax(const Var &x, int axis) {
  if (x.size(axis) == 0)
    return x;
  const Var wide = x.to(opmathType(x.type()));
  const Var shifted = wide - call("amax", {wide, axis, true});
  // Each maximum adds exactly 1 to the sum. log1p supplies one of those, and `ties` the others.
  const Var isPeak = call("eq", {shifted, 0});
  const Var ties = call("sum", {isPeak.to(wide.type()), axis, true}) - 1;
  const Var rest = call("sum", {call("where", {isPeak, 0, call("exp", {shifted})}), axis, true});
  return (shifted - call("log1p", {rest + ties})).to(x.type());
}

void addReductions(Records &ops) {
  addReduceOps(ops);
  ops.add("ArgMax", [](Site &node) { return positionOfExtreme(node, "argmax"); });
  ops.add("ArgMin", [](Site &node) { return positionOfExtreme(node, "argmin"); });
  ops.add("TopK", topK);
  ops.add("CumSum", [](Site &node) { return scan(node, "cumsum", 0); });
  ops.add("CumProd", [](Site &node) { return scan(node, "cumprod", 1); });
  ops.add("LogCumSumExp",
          [](Site &node) { return call("logcumsumexp", {node[0], node.integer("axis", 0)}); });
  ops.add("Softmax", [](Site &node) {
    return alongAxis(node, [](const Var &x, int axis) { return call("softmax", {x, axis}); });
  });
  ops.add("LogSoftmax", [](Site &node) { return alongAxis(node, logSoftmax); });
  ops.add("Hardmax", [](Site &node) { return alongAxis(node, hardmax); });
  ops.add("NegativeLogLikelihoodLoss", [](Site &node) { return likelihoodLoss(node, node[0]); });
  ops.add("SoftmaxCrossEntropyLoss", [](Site &node) {
    const Var logs = logSoftmax(node[0], node[0].axis(1));
    return Bindings{likelihoodLoss(node, logs), logs};
  });
}

} // namespace fusec::onnx
