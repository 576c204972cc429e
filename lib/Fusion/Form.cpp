// Which nests can be one kernel.
#include "fusec/Fusion/Form.h"

#include <algorithm>

namespace fusec {
namespace {

/// Whether `omitted` has a point whenever `present` has: a sink runs at the first of those points.
bool isInhabited(const Nest &nest, AxisSet omitted, AxisSet present) {
  for (size_t axis = 0; axis < nest.extents.size(); ++axis) {
    if (!has(omitted, axis) || nest.extents[axis].range().min > 0)
      continue;
    auto multiple = exactDiv(nest.size(present), nest.extents[axis]);
    if (!multiple)
      return false;
  }
  return true;
}

std::optional<std::string> checkSideReductions(const Nest &nest, const Form &form) {
  std::vector<bool> afterSide = dependingOn(nest, form.sideReductions);
  for (size_t number = 0; number < nest.ops.size(); ++number) {
    const NestOp &op = nest.ops[number];
    bool usesSide = std::ranges::any_of(inputsOf(op), [&](int input) { return afterSide[input]; });
    if (usesSide && op.combinedAxes() != 0)
      return "a reduction needs the result of one across other axes";
  }
  for (const Sink &sink : nest.sinks)
    if (usesAny(sink, afterSide) && (sink.axes & form.outer) != 0)
      return "rows need the result of a reduction across all rows";
  if (!form.sweeps.empty())
    return "a scan or sort runs across a reduction's axes";
  return std::nullopt;
}

std::optional<std::string> checkSinks(const Nest &nest, const Form &form) {
  std::vector<bool> afterSide = dependingOn(nest, form.sideReductions);
  std::vector<bool> afterRow = dependingOn(nest, form.rowReductions);
  for (const Sink &sink : nest.sinks) {
    AxisSet omitted = nest.allAxes() & ~sink.axes;
    // Once a long sort is cut out, only a reduction keeps the nest one of rows.
    if (includes(omitted, form.inner) && (form.sorts.empty() || usesAny(sink, afterRow)))
      omitted &= ~form.inner;
    if (usesAny(sink, afterSide))
      omitted &= ~form.outer;
    if (!isInhabited(nest, omitted, sink.axes))
      return "a result or check is needed even when a larger result is empty";
  }
  return std::nullopt;
}

/// A partial sort has kernels of its own, which take nothing but pointwise work for the keys.
bool crowdsPartialSort(const Nest &nest, const Form &form) {
  auto isPartial = [&](int sort) { return nest.ops[sort].as<nest::Sweep>()->kept.has_value(); };
  return std::ranges::any_of(form.sorts, isPartial) &&
         (std::ranges::count_if(nest.ops, &NestOp::combinedAxes) > 1 || nest.sinks.size() > 1 ||
          nest.sinks[0].value.node != form.sorts[0] || !nest.sinks[0].mask ||
          nest.sinks[0].scatters);
}

} // namespace

std::variant<Form, std::string> formOf(const Nest &nest, const std::vector<NestTensor> &tensors) {
  std::set<AxisSet> combined;
  for (const NestOp &op : nest.ops)
    if (AxisSet over = op.combinedAxes())
      combined.insert(over);

  Form form;
  if (!combined.empty())
    form.inner = *combined.begin();
  if (combined.size() > 1) {
    if (combined.size() > 2 || (form.inner ^ *combined.rbegin()) != nest.allAxes())
      return "reductions run over different axes";
    if (!has(form.inner, contiguousAxis(accessesOf(nest, tensors), nest.allAxes())))
      form.inner = *combined.rbegin();
  }
  form.outer = nest.allAxes() & ~form.inner;

  for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
    const NestOp &op = nest.ops[number];
    if (const auto *sweep = op.as<nest::Sweep>()) {
      if (!form.sweeps.empty() &&
          nest.ops[form.sweeps[0]].as<nest::Sweep>()->position != sweep->position)
        return "scans or sorts run in different orders";
      form.sweeps.push_back(number);
      if (!sweep->combiner)
        form.sorts.push_back(number);
    } else if (op.as<nest::Reduce>()) {
      (op.combinedAxes() == form.inner ? form.rowReductions : form.sideReductions)
          .push_back(number);
    }
  }
  if (crowdsPartialSort(nest, form))
    return "a top-k of long rows has kernels of its own";
  if (auto refusal = combined.size() > 1 ? checkSideReductions(nest, form) : std::nullopt)
    return *refusal;
  if (auto refusal = checkSinks(nest, form))
    return *refusal;
  return form;
}

} // namespace fusec
