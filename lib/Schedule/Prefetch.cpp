// With few rows a model is bound by reading its weights, and memory idles between its kernels.
// Prefetches into L2 slow down a kernel's own loads, so they are of weights that TMA or a later
// kernel reads.
#include "Prefetch.h"

#include "EarlyLoads.h"

#include "fusec/Fusion/Form.h"

#include <algorithm>

namespace fusec {
namespace {

/// Of the bytes that a weight's nests touch.
constexpr double leastShare = 0.25;
/// A block's own loads queue behind its prefetches.
constexpr int64_t mostBytesPerBlock = 128 << 10;

using WeightBytes = std::map<BufferRef, Expr>;

bool dependsOnData(const Expr &offset) {
  bool depends = false;
  forEachAtom(offset, [&](const AtomRef &atom) {
    depends |= atom->kind == AtomKind::Index && atom->family == dataFamily;
  });
  return depends;
}

/// The bytes of each weight that the nests read whole, if it is a large part of their work.
WeightBytes findLargeWeights(std::span<const int> nests, const NestProgram &program,
                             const Buffers &buffers) {
  double touched = 0;
  for (int number : nests)
    touched += bytesTouched(program.nests[number], program.tensors);
  WeightBytes weights;
  for (int number : nests) {
    const Nest &nest = program.nests[number];
    for (const NestOp &op : nest.ops) {
      const auto *load = op.as<nest::Load>();
      if (!load || dependsOnData(load->offset))
        continue;
      const NestTensor &tensor = program.tensors[load->tensor];
      const Expr elements = product(tensor.shape), bytes = elements * byteSize(tensor.type);
      const std::optional<BufferRef> buffer = buffers.find(load->tensor);
      if (buffer && tensor.role == NestTensor::Role::Input &&
          program.interface.inputs[tensor.index].role == InputRole::Weight &&
          buffers.span(load->tensor) == elements &&
          atHints(nest.size(op.axes)) >= atHints(elements) &&
          static_cast<double>(atHints(bytes)) >= leastShare * touched)
        weights.emplace(*buffer, bytes);
    }
  }
  return weights;
}

/// If the first group moves so little that memory idles: the weights of the next two groups that
/// are too large for those to load early.
WeightBytes findWeightsAhead(std::span<const ScheduledGroup> groups, const NestProgram &program,
                             const Buffers &buffers, int64_t mostBytes) {
  const ScheduledGroup &first = groups.front();
  double touched = first.joined ? bytesTouched(*first.joined, program.tensors) : 0;
  for (int number : first.nests)
    touched += first.joined ? 0 : bytesTouched(program.nests[number], program.tensors);
  if (touched >= static_cast<double>(mostBytes) ||
      !findLargeWeights(first.nests, program, buffers).empty())
    return {};
  for (const ScheduledGroup &group : groups.subspan(1, std::min<size_t>(groups.size() - 1, 2))) {
    WeightBytes weights = findLargeWeights(group.nests, program, buffers);
    if (weights.empty())
      break;
    std::erase_if(weights,
                  [&](const auto &weight) { return atHints(weight.second) < 2 * mostBytes; });
    if (!weights.empty())
      return weights;
  }
  return {};
}

/// The last launch of each variant that has several. It only waits while the one before it runs.
std::vector<const Launch *> findFinishingLaunches(std::span<const Step> steps) {
  std::vector<const Launch *> launches;
  for (const Step &step : steps)
    if (const auto *choice = std::get_if<Choice>(&step))
      for (const Variant &variant : choice->variants)
        if (variant.steps.size() > 1 && std::holds_alternative<Launch>(variant.steps.back()))
          launches.push_back(&std::get<Launch>(variant.steps.back()));
  return launches;
}

bool reads(const Launch &launch, BufferRef buffer) {
  return std::ranges::any_of(launch.arguments, [&](const LaunchArgument &argument) {
    const BufferRef *pointer = bufferOf(argument);
    return pointer && *pointer == buffer;
  });
}

struct Site {
  Launch *launch = nullptr;
  std::vector<std::pair<BufferRef, Expr>> weights;
};

/// By kernel. A loop finds its weights in L2 from the second iteration on.
void collectSites(std::span<Step> steps, const WeightBytes &weights,
                  std::map<int, std::vector<Site>> &sites) {
  for (Step &step : steps) {
    if (auto *launch = std::get_if<Launch>(&step)) {
      Site &site = sites[launch->kernel].emplace_back(Site{launch, {}});
      for (const auto &weight : weights)
        if (reads(*launch, weight.first))
          site.weights.emplace_back(weight);
    } else if (auto *choice = std::get_if<Choice>(&step)) {
      for (Variant &variant : choice->variants)
        collectSites(variant.steps, weights, sites);
    } else if (auto *repeat = std::get_if<Repeat>(&step)) {
      collectSites(repeat->steps, {}, sites);
    } else if (auto *loop = std::get_if<While>(&step)) {
      collectSites(loop->steps, {}, sites);
    }
  }
}

/// Those that point to a weight in all of the kernel's launches.
std::set<int> findWeightParameters(const Plan &plan, const Kernel &kernel,
                                   std::span<const Site> launches) {
  std::set<int> found;
  size_t argument = 0;
  for (int number = 0; number < std::ssize(kernel.params); ++number) {
    auto isWeight = [&](const Site &site) {
      const auto *pointer = std::get_if<BufferRef>(&site.launch->arguments[argument]);
      const Buffer *buffer = pointer ? &plan.buffers[pointer->index] : nullptr;
      return buffer && buffer->kind == Buffer::Kind::Input &&
             plan.interface.inputs[buffer->index].role == InputRole::Weight;
    };
    if (kernel.params[number].arrayLength == 0 && std::ranges::all_of(launches, isWeight))
      found.insert(number);
    argument += kernel.params[number].itemCount();
  }
  return found;
}

/// Adds the parameters `blocks`, and a pointer and the bytes of a block for each of `count`
/// weights.
void addPrefetches(Kernel &kernel, size_t count) {
  Body start;
  auto newReg = [&](DType type) {
    kernel.regTypes.push_back(type);
    return Reg{static_cast<int>(kernel.regTypes.size()) - 1};
  };
  auto emit = [&](auto instruction) {
    start.emplace_back(instruction);
    return instruction.result;
  };
  auto parameter = [&](std::string name, DType type) {
    kernel.params.push_back({.name = std::move(name), .type = type});
    return emit(instr::Param{newReg(type), static_cast<int>(kernel.params.size()) - 1, {}});
  };
  auto compute = [&](ScalarOp op, DType type, Reg a, Reg b) {
    return emit(instr::Compute{newReg(type), op, Accuracy::Full, {a, b}});
  };
  using enum ScalarOp;
  const Reg zero = emit(instr::Constant{newReg(DType::I32), Literal::ofInt(DType::I32, 0)});
  const Reg block = emit(instr::Special{newReg(DType::I32), instr::Special::Kind::Block});
  const Reg thread = emit(instr::Special{newReg(DType::I32), instr::Special::Kind::Thread});
  const Reg isEarly = compute(Lt, DType::Bool, block, parameter("prefetching_blocks", DType::I32));
  const Reg takesPart = compute(And, DType::Bool, isEarly, compute(Eq, DType::Bool, thread, zero));
  Body prefetches;
  for (size_t number = 0; number < count; ++number) {
    const Reg pointer = parameter(fmt::format("weight{}", number), DType::I64);
    const Reg bytes = parameter(fmt::format("weight{}_bytes", number), DType::I32);
    prefetches.emplace_back(instr::Prefetch{pointer, compute(Mul, DType::I32, block, bytes), bytes,
                                            compute(Lt, DType::Bool, zero, bytes)});
  }
  start.emplace_back(instr::If{takesPart, std::move(prefetches)});
  kernel.body.insert(kernel.body.begin(), start.begin(), start.end());
}

/// The first blocks to start share the start of each weight, which is also read first.
void addArguments(const Site &site, size_t count, int64_t mostBytes) {
  constexpr int grain = instr::Prefetch::alignment;
  std::vector<LaunchArgument> &arguments = site.launch->arguments;
  const Expr blocks = max(min(site.launch->blocks, smCount()), 1);
  arguments.emplace_back(blocks);
  for (const auto &[buffer, bytes] : site.weights) {
    const Expr wanted = min(bytes, mostBytes / std::ssize(site.weights));
    arguments.emplace_back(buffer);
    arguments.emplace_back(floorDiv(min(floorDiv(wanted, blocks), mostBytesPerBlock), grain) *
                           grain);
  }
  arguments.resize(arguments.size() + 2 * (count - site.weights.size()), Expr(0));
}

} // namespace

void prefetchWeights(Schedule &schedule, const NestProgram &program, const Buffers &buffers,
                     int64_t mostBytes) {
  Plan &plan = schedule.plan;
  std::map<int, std::vector<Site>> sites;
  std::map<const Launch *, WeightBytes> weightsAhead;
  for (std::span groups(schedule.groups); !groups.empty(); groups = groups.subspan(1)) {
    const ScheduledGroup &group = groups.front();
    const std::span steps = std::span(plan.steps).subspan(group.firstStep, group.stepCount);
    collectSites(steps, findLargeWeights(group.nests, program, buffers), sites);
    for (const Launch *launch : findFinishingLaunches(steps))
      weightsAhead[launch] = findWeightsAhead(groups, program, buffers, mostBytes);
  }
  for (auto &[number, launches] : sites) {
    Kernel &kernel = plan.kernels[number];
    if (!kernel.launchesEarly || mostBytes == 0)
      continue;
    kernel.streamsWeights =
        std::ranges::any_of(launches, [](const Site &site) { return !site.weights.empty(); });
    const bool looksAhead = !kernel.hasTensorMaps();
    if (looksAhead) {
      loadBeforeWaiting(kernel, findWeightParameters(plan, kernel, launches));
      for (Site &site : launches)
        site.weights.assign(weightsAhead[site.launch].begin(), weightsAhead[site.launch].end());
    }
    size_t count = 0;
    for (const Site &site : launches)
      count = std::max(count, site.weights.size());
    const auto addedBytes = static_cast<int64_t>(16 * (count + 1));
    if (count == 0 || kernel.parameterBytes() + addedBytes > maxParameterBytes)
      continue;
    addPrefetches(kernel, count);
    // Prefetching more for a later kernel would delay the kernels in between.
    for (const Site &site : launches)
      addArguments(site, count, looksAhead ? mostBytes / 2 : mostBytes);
  }
}

} // namespace fusec
