// Finds the contiguous axes, the short ones and the vector widths.
#include "NestLayout.h"

#include "../Rewrite/Rewrite.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace fusec {
namespace {

/// Along a stride above this, neighbouring lanes share no sector.
constexpr double denseStride = 16;

AxisSet axesInConditions(const Nest &nest) {
  AxisSet axes = 0;
  forEachExpr(nest, [&](const Expr &expr) {
    forEachAtom(expr, [&](const AtomRef &atom) {
      bool isCondition = atom->kind == AtomKind::NonNegative || atom->kind == AtomKind::Zero;
      if (AxisSet tested = isCondition ? axesOf(toExpr(atom), nest.ops) : 0;
          std::has_single_bit(tested))
        axes |= tested;
    });
  });
  return axes;
}

/// Whether the rows along `axis` each reduce the same elements of the largest load, as the few rows
/// of a matrix product do.
bool sharesLargestLoad(const NestLayout &layout, int axis) {
  const Form &form = layout.form;
  if (layout.major.empty() || form.rowReductions.empty() || !form.sideReductions.empty() ||
      !form.sweeps.empty() || !has(form.outer, axis))
    return false;
  const Access &largest = layout.major[0];
  return !largest.isStore && includes(largest.axes, form.inner) && !has(largest.axes, axis);
}

/// A short axis is unrolled where that settles a choice, saves loads, or lets vectors run across
/// it.
AxisSet chooseUnrolled(const NestLayout &layout) {
  constexpr int64_t mostPoints = 12;
  const Nest &nest = layout.nest;
  AxisSet tested = axesInConditions(nest);
  AxisSet unrolled = 0;
  int64_t points = 1;
  for (int axis = static_cast<int>(nest.extents.size()); axis-- > 0;) {
    int64_t extent = nest.extents[axis].constant().value_or(mostPoints + 1);
    bool isSwept = !layout.form.sweeps.empty() && has(layout.form.inner, axis);
    if (extent > mostPoints / points || isSwept)
      continue;
    bool splitsVectors = std::ranges::any_of(layout.major, [&](const Access &access) {
      return access.finestAxis(~unrolled) == axis && access.strides[axis] < denseStride &&
             extent * byteSize(access.type) % mostVectorBytes != 0;
    });
    // A thread that stored more than one vector in a row would write half sectors.
    bool splitsSectors = std::ranges::any_of(layout.major, [&](const Access &access) {
      return access.isStore && access.finestAxis(~unrolled) == axis &&
             mostVectorBytes % (extent * byteSize(access.type)) != 0;
    });
    if ((splitsVectors && !splitsSectors) || sharesLargestLoad(layout, axis) ||
        (has(tested, axis) && extent <= 4)) {
      unrolled |= only(axis);
      points *= extent;
    }
  }
  return unrolled;
}

int findCrosswise(const NestLayout &layout) {
  for (const Access &access : layout.major) {
    int finest = access.finestAxis(~layout.unrolled);
    if (finest >= 0 && finest != layout.contiguous && access.strides[finest] < denseStride &&
        access.strides[layout.contiguous] >= denseStride &&
        std::isfinite(access.strides[layout.contiguous]))
      return finest;
  }
  return -1;
}

/// The swept axes count up from 1 for the fastest; the others are 0. Each one's step is the size of
/// those within it. Values would not tell, as at some sizes steps are equal or 0.
std::vector<int> sweepRanks(const Nest &nest, const Form &form) {
  std::vector<int> ranks(nest.extents.size());
  if (form.sweeps.empty())
    return ranks;
  Shape steps = linearStrides(nest.ops[form.sweeps[0]].as<nest::Sweep>()->position, ranks.size());
  Expr within = 1;
  for (int rank = 1; rank <= std::popcount(form.inner); ++rank) {
    size_t axis = std::ranges::find(steps, within) - steps.begin();
    ensure(axis < steps.size(), "a sweep's axes nest within each other");
    ranks[axis] = rank;
    steps[axis] = 0;
    within = within * nest.extents[axis];
  }
  return ranks;
}

/// The product of the innermost extents that are constant and follow on from each other in memory.
int64_t constantRun(const NestLayout &layout, std::span<const int> axes) {
  int64_t run = 1;
  const std::vector<double> &strides = layout.major[0].strides;
  for (size_t i = axes.size(); i-- > 0;) {
    auto extent = layout.nest.extents[axes[i]].constant();
    if (!extent || strides[axes[i]] != strides[axes.back()] * static_cast<double>(run))
      break;
    run *= *extent;
  }
  return std::max(run, layout.nest.extents[axes.back()].constant().value_or(1));
}

/// Where each row starts, if one shift would align every access along it.
std::optional<Expr> commonRowStart(const NestLayout &layout, int axis) {
  std::optional<Expr> start;
  Expr along = Expr::index(axisFamily, axis, layout.nest.extents[axis]);
  for (const Access &access : layout.major) {
    Expr rest = access.offset - along;
    if (has(axesOf(rest, layout.nest.ops), axis) || !coordinatesIn(rest).empty() ||
        rest != start.value_or(rest))
      return std::nullopt;
    start = rest;
  }
  return start;
}

} // namespace

int bytesPerPoint(const Nest &nest, std::span<const int> loads) {
  int bytes = 0;
  for (int load : loads)
    bytes += byteSize(nest.ops[load].types[0]);
  return bytes;
}

int powerOfTwoAtLeast(int64_t value) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(value, 1, 1 << 30))));
}

Tiling Vectors::tiling() const {
  return {.isStaged = isStaged,
          .vectorBytes = isFallback ? 0 : mostVectorBytes,
          .mayRequireStrides = isAligned,
          .fitsAnySize = isFallback};
}

NestLayout::NestLayout(Nest scheduled, const std::vector<NestTensor> &tensors)
    : nest(std::move(scheduled)) {
  auto found = formOf(nest, tensors);
  if (const auto *refusal = std::get_if<std::string>(&found))
    bug("no template takes this nest, as {}:\n{}", *refusal, toString(nest, tensors));
  form = std::get<Form>(found);

  std::vector<Access> accesses = accessesOf(nest, tensors);
  std::ranges::stable_sort(accesses, std::greater(), &Access::bytes);
  for (const Access &access : accesses) {
    // At a hint of few rows, an operand that all rows share is as large as the rest.
    bool isShared = access.axes != accesses[0].axes && includes(accesses[0].axes, access.axes) &&
                    atHints(nest.size(accesses[0].axes & ~access.axes)) < 8;
    if (access.bytes * 8 >= accesses[0].bytes && !isShared)
      major.push_back(access);
    else
      hasMinorRowLoads |= (access.axes & form.inner) != 0;
    if (!access.isStore && access.axes == nest.allAxes())
      loadedBytesPerPoint += byteSize(access.type);
  }
  unrolled = chooseUnrolled(*this);
  contiguous = contiguousAxis(major, nest.allAxes() & ~unrolled);
  if (contiguous < 0)
    return;
  crosswise = findCrosswise(*this);
  std::ranges::stable_partition(
      major, [&](const Access &access) { return access.finestAxis(~unrolled) == contiguous; });
}

std::vector<int> NestLayout::ordered(AxisSet axes) const {
  std::vector<int> order;
  for (int axis = 0; axis < static_cast<int>(nest.extents.size()); ++axis)
    if (has(axes & ~unrolled, axis))
      order.push_back(axis);
  std::vector<int> ranks = sweepRanks(nest, form);
  auto stride = [&](int axis) -> double {
    if (ranks[axis] != 0)
      return ranks[axis];
    if (axis == contiguous || axis == crosswise)
      return axis == contiguous ? -1 : 0;
    return major.empty() || major[0].strides[axis] == 0 ? INFINITY : major[0].strides[axis];
  };
  std::ranges::stable_sort(order, std::greater(), stride);
  return order;
}

int NestLayout::lanesAlong(int axis) const {
  int lanes = mostVectorBytes + 1;
  int narrowest = mostVectorBytes;
  int storeLanes = 4;
  for (const Access &access : major) {
    double stride = axis < 0 ? 0 : access.strides[axis];
    if (stride == 0 || stride > std::max(2, unrolledPoints(access.axes)))
      continue;
    int bytes = byteSize(access.type) * static_cast<int>(std::ceil(stride));
    lanes = std::min(lanes, mostVectorBytes / std::gcd(mostVectorBytes, bytes));
    narrowest = std::min(narrowest, bytes);
    if (access.isStore)
      storeLanes = std::min(storeLanes, mostVectorBytes / std::gcd(mostVectorBytes, bytes));
  }
  if (lanes > mostVectorBytes)
    return 1;
  // Two loads of a wide type cost less than a short access to a narrow type.
  lanes =
      std::max(lanes, std::min(storeLanes, mostVectorBytes / std::gcd(mostVectorBytes, narrowest)));
  while (lanes > 1 && lanes * unrolledPoints(unrolled) > 2 * pointBudget())
    lanes /= 2;
  return lanes;
}

std::vector<Vectors> NestLayout::vectors(AxisSet axisSet, bool mayPeel, int mostPeeledLanes) const {
  std::vector<int> axes = ordered(axisSet);
  int lanes = axes.empty() ? 1 : lanesAlong(axes.back());
  if (lanes == 1 ||
      (!nest.extents[axes.back()].isConstant() && nest.extents[axes.back()].range().max < lanes))
    return {{.label = "scalar", .nest = nest, .isAligned = true}};

  const Expr &extent = nest.extents[axes.back()];
  auto aligned = [&](int width, const Nest &shown, const Expr &required) {
    return Vectors{fmt::format("vectors of {}", width), shown, width, {}, required, true};
  };
  std::vector<Vectors> forms;
  if (extent.isConstant()) {
    int width = static_cast<int>(std::gcd<int64_t>(lanes, constantRun(*this, axes)));
    if (2 * width >= lanes && width > 1)
      return {aligned(width, nest, 1)};
  } else if (Expr divides = eq(mod(extent, lanes), 0); !never(divides)) {
    forms.push_back(aligned(lanes, assumingMultiple(nest, axes.back(), lanes), divides));
    if (always(divides))
      return forms;
  }

  auto start =
      axes.size() == 1 && mayPeel && unrolled == 0 ? commonRowStart(*this, axes[0]) : std::nullopt;
  if (const int peeled = std::min(lanes, mostPeeledLanes); start)
    forms.push_back({fmt::format("peeled vectors of {}", peeled), nest, peeled, start});
  else
    forms.push_back({"scalar", nest});
  return forms;
}

Vectors NestLayout::fallback() const {
  return {.label = "any alignment", .nest = nest, .isFallback = true};
}

void NestLayout::addUnrolled(Tiling &tiling) const {
  for (int axis = 0; axis < static_cast<int>(nest.extents.size()); ++axis)
    if (has(unrolled, axis))
      tiling.dims.push_back({{axis}, static_cast<int>(nest.extents[axis].constantTerm())});
}

int NestLayout::unrolledPoints(AxisSet axes) const {
  return static_cast<int>(nest.size(axes & unrolled).constantTerm());
}

int NestLayout::pointBudget() const {
  constexpr int mostInstructions = 3200;
  int instructions = 1;
  int widest = 4;
  for (const NestOp &op : nest.ops) {
    if (contiguous >= 0 && !has(op.axes | op.combinedAxes(), contiguous))
      continue;
    instructions +=
        op.combinedAxes() != 0 ? 4 * static_cast<int>(op.types.size()) : instructionCount(op);
    widest = std::max(widest, op.types[0] == DType::F64 ? 8 : 4);
  }
  int byRegisters = 128 / std::max(widest, loadedBytesPerPoint);
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(
      std::clamp(std::min(mostInstructions / instructions, byRegisters), 4, 32))));
}

} // namespace fusec
