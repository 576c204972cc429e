// How a nest meets memory, and what it costs, at the hints.
#include "fusec/Fusion/Form.h"

#include "fusec/Fusion/Matmul.h"
#include "fusec/Fusion/Slides.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

double pointCount(const Nest &nest, AxisSet axes) {
  double count = 1;
  for (size_t axis = 0; axis < nest.extents.size(); ++axis)
    if (has(axes, axis))
      count *= static_cast<double>(std::max<int64_t>(atHints(nest.extents[axis]), 1));
  return count;
}

double elementCount(const NestTensor &tensor) {
  double count = 1;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis)
    if (tensor.strides[axis] != 0)
      count *= static_cast<double>(std::max<int64_t>(atHints(tensor.shape[axis]), 1));
  return count;
}

/// Measured and not derived, so that quotients, remainders and clamps need no cases of their own.
double meanStride(const Nest &nest, const Expr &offset, size_t axis, int64_t largestHint) {
  constexpr int64_t sampleLength = 8;
  int64_t steps = std::clamp<int64_t>(nest.extents[axis].range().max - 1, 1, sampleLength);
  auto offsetAt = [&](int64_t position) {
    return static_cast<double>(evaluate(offset, [&](const Atom &atom) -> int64_t {
      if (atom.kind == AtomKind::Symbol) // A hint of 1 would hide which axis is the outer one.
        return std::clamp<int64_t>(typicalValue(atom.symbol), 2, largestHint);
      return atom.family == axisFamily && atom.number == static_cast<int>(axis) ? position : 0;
    }));
  };
  double travelled = 0;
  for (int64_t step = 0; step < steps; ++step)
    travelled += std::abs(offsetAt(step + 1) - offsetAt(step));
  return std::max(travelled / static_cast<double>(steps), 1.0 / sampleLength);
}

double meanStride(const Nest &nest, const Expr &offset, size_t axis) {
  try {
    return meanStride(nest, offset, axis, Interval::infinity);
  } catch (const Error &) { // Many hints may multiply to more than any tensor holds.
    return meanStride(nest, offset, axis, 2);
  }
}

Access measure(const Nest &nest, const NestTensor &tensor, const Expr &offset, bool isStore) {
  Access access{offset, tensor.type, axesOf(offset, nest.ops), isStore};
  access.bytes =
      std::min(pointCount(nest, access.axes), elementCount(tensor)) * byteSize(tensor.type);
  AxisSet gathered = 0;
  for (int coordinate : coordinatesIn(offset))
    gathered |= nest.ops[coordinate].axes;
  for (size_t axis = 0; axis < nest.extents.size(); ++axis) {
    if (!has(access.axes, axis))
      access.strides.push_back(0);
    else
      access.strides.push_back(has(gathered, axis) ? INFINITY : meanStride(nest, offset, axis));
  }
  return access;
}

/// The templates for rows and columns walk along one axis, and transpose nothing.
bool walksOneAxis(const Nest &nest) {
  std::set<AxisSet> combined;
  for (const NestOp &op : nest.ops)
    if (AxisSet over = op.combinedAxes())
      combined.insert(over);
  return combined.size() > 1 || (combined.size() == 1 && *combined.begin() != nest.allAxes() &&
                                 !hasContraction(nest) && !findSlidingWindow(nest));
}

/// If rows along `axis` are walked one at a time, an access across them uses little of each sector.
double wastedBytes(std::span<const Access> accesses, int axis) {
  constexpr double sectorBytes = 32;
  double wasted = 0;
  for (const Access &access : accesses)
    if (double size = byteSize(access.type), stride = access.strides[axis];
        stride * size >= sectorBytes && std::isfinite(stride) &&
        access.strides[access.finestAxis(access.axes)] * size < sectorBytes)
      wasted += access.bytes * (sectorBytes / size - 1);
  return wasted;
}

} // namespace

int Access::finestAxis(AxisSet among) const {
  int finest = -1;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    if (has(among & axes, axis) && (finest < 0 || strides[axis] <= strides[finest]))
      finest = static_cast<int>(axis);
  return finest;
}

std::vector<Access> accessesOf(const Nest &nest, const std::vector<NestTensor> &tensors) {
  std::vector<Access> accesses;
  for (const Sink &sink : nest.sinks)
    if (sink.isStore())
      accesses.push_back(measure(nest, tensors[sink.tensor], sink.offset, true));
  for (const NestOp &op : nest.ops)
    if (const auto *load = op.as<nest::Load>())
      accesses.push_back(measure(nest, tensors[load->tensor], load->offset, false));
  return accesses;
}

int contiguousAxis(std::span<const Access> accesses, AxisSet among) {
  std::vector<double> votes(maxAxes);
  for (const Access &access : accesses) {
    // A scattered store costs more than a scattered load, which the cache may serve.
    double weight = access.isStore ? 1.25 : 1;
    if (int axis = access.finestAxis(among); axis >= 0)
      votes[axis] += access.bytes * weight * (access.strides[axis] < 16 ? 1 : 1e-3);
  }
  int best = -1;
  for (int axis = 0; axis < maxAxes; ++axis)
    if (has(among, axis) && (best < 0 || votes[axis] >= votes[best]))
      best = axis;
  return best;
}

int instructionCount(const NestOp &op) {
  if (const auto *compute = op.as<nest::Compute>()) {
    constexpr int doublePenalty = 3;
    return info(compute->op).cost * (op.types[0] == DType::F64 ? doublePenalty : 1);
  }
  if (op.as<nest::Constant>() || op.as<nest::Host>())
    return 0;
  if (op.as<nest::Random>() || op.as<nest::Assembly>())
    return 12;
  return op.combinedAxes() != 0 ? 2 * static_cast<int>(op.types.size() * op.types.size()) : 1;
}

int indexInstructions(const Expr &index) {
  constexpr int division = 4;
  std::set<size_t> seen;
  int count = 0;
  forEachAtom(index, [&](const AtomRef &atom) {
    if (atom->hasIndices && atom->kind != AtomKind::Index && seen.insert(atom->hash).second)
      count += atom->kind == AtomKind::FloorDiv || atom->kind == AtomKind::Mod ? division : 1;
  });
  return count;
}

double Cost::microseconds() const {
  constexpr double launch = 2;
  constexpr double bytesPerMicrosecond = 3e6;
  constexpr double instructionsPerMicrosecond = 2.5e7;
  return launch + std::max(bytes / bytesPerMicrosecond, instructions / instructionsPerMicrosecond);
}

double bytesTouched(const Nest &nest, const std::vector<NestTensor> &tensors) {
  std::map<int, double> touched;
  for (const NestOp &op : nest.ops)
    if (const auto *load = op.as<nest::Load>())
      touched[load->tensor] += pointCount(nest, op.axes);
  for (const Sink &sink : nest.sinks)
    if (sink.isStore())
      touched[sink.tensor] += pointCount(nest, sink.axes);
  double bytes = 0;
  for (auto [tensor, count] : touched)
    bytes += std::min(count, elementCount(tensors[tensor])) * byteSize(tensors[tensor].type);
  return bytes;
}

Cost costOf(const Nest &nest, const std::vector<NestTensor> &tensors) {
  Cost cost{bytesTouched(nest, tensors)};
  AxisSet combined = nest.combinedAxes();
  std::vector<Access> accesses = accessesOf(nest, tensors);
  if (walksOneAxis(nest))
    cost.bytes += wastedBytes(accesses, contiguousAxis(accesses, nest.allAxes()));

  // A thread computes a value once for all its points that agree along the value's axes.
  int lanesAxis = contiguousAxis(accesses, nest.allAxes());
  AxisSet threadAxes = combined | (lanesAxis < 0 ? 0 : only(lanesAxis));
  double points = pointCount(nest, nest.allAxes());
  double rowShare = std::max(pointCount(nest, combined) / 64, 32.0);
  const bool slides = findSlidingWindow(nest).has_value();
  for (const NestOp &op : nest.ops) {
    // The results in a thread's registers share all work on a window's taps but their own sums.
    if (constexpr double neighbours = 4;
        slides && includes(op.axes | op.combinedAxes(), combined)) {
      cost.instructions += instructionCount(op) * points / neighbours;
      continue;
    }
    AxisSet varying = (op.axes | op.combinedAxes()) & threadAxes;
    double sharing = varying == threadAxes ? 1 : (varying != 0 || combined == 0 ? 8 : rowShare);
    cost.instructions +=
        instructionCount(op) * std::max(points / sharing, pointCount(nest, op.axes));
  }
  return cost;
}

} // namespace fusec
