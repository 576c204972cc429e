// Fusion's model of time, with products at the speed of the units that run them.
#include "Estimate.h"

#include "fusec/Fusion/Form.h"

#include <algorithm>

namespace fusec {
namespace {

/// What an H100 sustains, in flops for the time of one ordinary instruction.
constexpr double narrowTensorFlops = 24, tf32TensorFlops = 12, plainFlops = 2;

struct Work {
  double launches = 0;
  std::optional<double> productSpeed; ///< Unless generated code runs the products term by term.
};

void addWork(std::span<const Step> steps, double times, Work &work) {
  for (const Step &step : steps) {
    if (const auto *launch = std::get_if<Launch>(&step)) {
      work.launches += atHints(launch->blocks) > 0 ? times : 0;
    } else if (const auto *call = std::get_if<MatrixProduct>(&step)) {
      work.launches += times;
      work.productSpeed = isNarrowFloat(call->type) ? narrowTensorFlops
                          : call->allowsTf32        ? tf32TensorFlops
                                                    : plainFlops;
    } else if (const auto *choice = std::get_if<Choice>(&step)) {
      addWork(variantAtHints(*choice).steps, times, work);
    } else if (const auto *repeat = std::get_if<Repeat>(&step)) {
      addWork(repeat->steps, times * static_cast<double>(atHints(repeat->count)), work);
    } else {
      addWork(std::get<While>(step).steps, times, work);
    }
  }
}

double pointsOf(const Nest &nest, AxisSet axes) {
  double points = 1;
  for (size_t axis = 0; axis < nest.extents.size(); ++axis)
    if (has(axes, axis))
      points *= static_cast<double>(atHints(nest.extents[axis]));
  return points;
}

/// A function such as `exp` counts as one.
int flopsOf(const NestOp &op) {
  if (!isFloat(op.types[0]))
    return 0;
  const auto *compute = op.as<nest::Compute>();
  if (!compute)
    return op.combinedAxes() != 0 ? 1 : 0;
  if (isCast(compute->op) || compute->op == ScalarOp::Select)
    return 0;
  return compute->op == ScalarOp::Fma ? 2 : 1;
}

double flopsOf(const Nest &nest) {
  double flops = 0;
  for (const NestOp &op : nest.ops)
    flops += flopsOf(op) * pointsOf(nest, op.axes | op.combinedAxes());
  return flops;
}

bool runsJoined(const Plan &plan, const ScheduledGroup &group) {
  const auto *choice = group.joined ? std::get_if<Choice>(&plan.steps[group.firstStep]) : nullptr;
  return choice && variantAtHints(*choice).label == group.joined->label;
}

} // namespace

Estimate &Estimate::operator+=(const Estimate &other) {
  launches += other.launches;
  bytes += other.bytes;
  flops += other.flops;
  microseconds += other.microseconds;
  return *this;
}

const Variant &variantAtHints(const Choice &choice) {
  auto holds = [](const Expr &condition) { return atHints(condition) == 1; };
  return *std::find_if(
      choice.variants.begin(), choice.variants.end() - 1, [&](const Variant &variant) {
        return holds(variant.preferred) && std::ranges::all_of(variant.required, holds);
      });
}

std::vector<const Nest *> nestsAtHints(const NestProgram &program, const Plan &plan,
                                       const ScheduledGroup &group) {
  if (runsJoined(plan, group))
    return {&group.joined->nest};
  std::vector<const Nest *> nests;
  for (int nest : group.nests)
    nests.push_back(&program.nests[nest]);
  return nests;
}

Estimate estimate(const NestProgram &program, const Plan &plan, const ScheduledGroup &group) {
  Work work;
  addWork(std::span(plan.steps).subspan(group.firstStep, group.stepCount), 1, work);
  if (runsJoined(plan, group))
    work.productSpeed = narrowTensorFlops;

  const double launchTime = Cost().microseconds();
  Estimate total{.launches = work.launches, .microseconds = work.launches * launchTime};
  for (const Nest *nest : nestsAtHints(program, plan, group)) {
    const double bytes = bytesTouched(*nest, program.tensors);
    const double flops = flopsOf(*nest);
    const bool isProduct = std::ranges::any_of(nest->ops, [](const NestOp &op) {
      return op.as<nest::Reduce>() && op.as<nest::Reduce>()->libraryType;
    });
    const Cost cost = work.productSpeed && (isProduct || runsJoined(plan, group))
                          ? Cost{bytes, flops / *work.productSpeed}
                          : costOf(*nest, program.tensors);
    total += {0, bytes, flops, cost.microseconds() - launchTime};
  }
  return total;
}

} // namespace fusec
