// Fusion's model of time, with products at the speed of the units that run them.
#include "Estimate.h"

#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/Matmul.h"

#include <algorithm>

namespace fusec {
namespace {

/// What an H100 sustains, in flops for the time of one ordinary instruction.
constexpr double narrowTensorFlops = 24, tf32TensorFlops = 12, plainFlops = 2;

struct Work {
  double launches = 0;
  double productSpeed = plainFlops;
};

bool usesTensorCores(const Kernel &kernel) {
  bool found = false;
  forEachInstr(kernel.body, [&](const Instr &instr) {
    found |= std::holds_alternative<instr::WarpgroupMultiply>(instr) ||
             std::holds_alternative<instr::MultiplyFragments>(instr);
  });
  return found;
}

void addWork(const Plan &plan, std::span<const Step> steps, double times, Work &work) {
  for (const Step &step : steps) {
    if (const auto *launch = std::get_if<Launch>(&step)) {
      work.launches += atHints(launch->blocks) > 0 ? times : 0;
      if (usesTensorCores(plan.kernels[launch->kernel]))
        work.productSpeed = narrowTensorFlops;
    } else if (const auto *call = std::get_if<MatrixProduct>(&step)) {
      work.launches += times;
      work.productSpeed = isNarrowFloat(call->type) ? narrowTensorFlops
                          : call->allowsTf32        ? tf32TensorFlops
                                                    : plainFlops;
    } else if (const auto *choice = std::get_if<Choice>(&step)) {
      addWork(plan, variantAtHints(*choice).steps, times, work);
    } else if (const auto *repeat = std::get_if<Repeat>(&step)) {
      addWork(plan, repeat->steps, times * static_cast<double>(atHints(repeat->count)), work);
    } else if (const auto *loop = std::get_if<While>(&step)) {
      addWork(plan, loop->steps, times, work);
    } else {
      work.launches += times;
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

/// A while loop counts as one round.
double roundsOf(const Nest &nest, const NestProgram &program) {
  double rounds = 1;
  for (const NestLoop &loop : program.loops)
    if (loop.flag < 0 && nest.stage >= loop.firstStage && nest.stage <= loop.lastStage)
      rounds *= static_cast<double>(atHints(loop.count));
  return rounds;
}

double flopsOf(const Nest &nest) {
  double flops = 0;
  for (const NestOp &op : nest.ops)
    flops += flopsOf(op) * pointsOf(nest, op.axes | op.combinedAxes());
  return flops;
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

std::vector<const Nest *> nestsOf(const NestProgram &program, const ScheduledGroup &group) {
  if (group.joined)
    return {&*group.joined};
  std::vector<const Nest *> nests;
  for (int nest : group.nests)
    nests.push_back(&program.nests[nest]);
  return nests;
}

Estimate estimate(const NestProgram &program, const Plan &plan, const ScheduledGroup &group) {
  Work work;
  addWork(plan, std::span(plan.steps).subspan(group.firstStep, group.stepCount), 1, work);

  const double launchTime = Cost().microseconds();
  Estimate total{.launches = work.launches, .microseconds = work.launches * launchTime};
  for (const Nest *nest : nestsOf(program, group)) {
    const double bytes = bytesTouched(*nest, program.tensors);
    const double flops = flopsOf(*nest);
    const Cost cost = hasContraction(*nest) || group.joined ? Cost{bytes, flops / work.productSpeed}
                                                            : costOf(*nest, program.tensors);
    const double rounds = roundsOf(*nest, program);
    total += {0, rounds * bytes, rounds * flops, rounds * (cost.microseconds() - launchTime)};
  }
  return total;
}

} // namespace fusec
