// Everything is done in the first pass that can do it, except for writes in place.
#include "RowPasses.h"

#include <algorithm>

namespace fusec {

std::vector<int> RowPass::roots(const Nest &nest) const {
  std::vector<int> ops;
  for (const std::vector<int> &numbers : {reductions, sideReductions})
    for (int reduction : numbers)
      std::ranges::copy(inputsOf(nest.ops[reduction]), std::back_inserter(ops));
  for (const Sink *sink : sinks)
    std::ranges::copy(inputsOf(*sink), std::back_inserter(ops));
  return ops;
}

RowPasses::RowPasses(const Nest &nest, const std::vector<NestTensor> &tensors, AxisSet sideAxes) {
  for (const NestOp &op : nest.ops)
    if (op.combinedAxes() != sideAxes)
      rowAxes |= op.combinedAxes();
  std::vector<int> phases = phasesOf(nest, rowAxes);
  int last = *std::ranges::max_element(phases);
  alongRow.resize(last + 1);
  int lastAlongRow = 0;
  for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
    if (!nest.ops[number].as<nest::Reduce>())
      continue;
    bool isRow = nest.ops[number].combinedAxes() == rowAxes;
    (isRow ? alongRow[phases[number] - 1] : side).reductions.push_back(number);
    if (!isRow)
      alongRow[phases[number]].sideReductions.push_back(number);
    lastAlongRow = std::max(lastAlongRow, isRow ? phases[number] - 1 : last);
  }
  auto phaseOf = [&](const Sink &sink) {
    int phase = 0;
    for (int input : inputsOf(sink))
      phase = std::max(phase, phases[input]);
    return phase;
  };
  for (const Sink &sink : nest.sinks)
    if ((sink.axes & rowAxes) != 0)
      lastAlongRow = std::max(lastAlongRow, phaseOf(sink));

  std::vector<bool> afterSide = dependingOn(nest, side.reductions);
  for (const Sink &sink : nest.sinks) {
    // What is written in place waits until no pass can read the old elements again.
    bool isInPlace = sink.isStore() && tensors[sink.tensor].overwrites >= 0;
    if (usesAny(sink, afterSide))
      side.sinks.push_back(&sink);
    else if ((sink.axes & rowAxes) == 0)
      perRow.sinks.push_back(&sink);
    else
      alongRow[isInPlace ? lastAlongRow : phaseOf(sink)].sinks.push_back(&sink);
  }
}

std::vector<int> phasesOf(const Nest &nest, AxisSet axes) {
  std::vector<int> phases;
  for (const NestOp &op : nest.ops) {
    int phase = 0;
    for (int input : inputsOf(op))
      phase = std::max(phase, phases[input]);
    phases.push_back(phase + (op.as<nest::Reduce>() && op.combinedAxes() == axes ? 1 : 0));
  }
  return phases;
}

} // namespace fusec
