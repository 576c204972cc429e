// Follows a launch plan for one call, and finds the runs that cover its variants.
#include "fusec/Kernel/PlanWalker.h"

#include <algorithm>
#include <set>

namespace fusec {
namespace {

/// Collects the launches of one run, and the variants that it could have taken instead.
class Walker {
public:
  Walker(const Plan &plan, const PlanInputs &inputs, const ForcedVariants &forced)
      : plan(plan), inputs(inputs), forced(forced), symbols(inputs.symbols) {}

  void walk(const Steps &steps) {
    for (const Step &step : steps)
      std::visit(*this, step);
  }

  void operator()(const Launch &launch) {
    const Kernel &kernel = plan.kernels[launch.kernel];
    const int64_t blocks = evaluate(launch.blocks, symbols);
    if (blocks == 0)
      return;
    const int64_t sharedBytes = evaluate(launch.sharedBytes, symbols);
    if (blocks < 0 || blocks > std::numeric_limits<int32_t>::max() ||
        blocks % kernel.clusterSize != 0 || sharedBytes < 0 || sharedBytes > kernel.maxSharedBytes)
      bug("kernel {} cannot be launched with {} blocks and {} bytes of shared memory", kernel.name,
          blocks, sharedBytes);
    ResolvedLaunch resolved{&launch, blocks, static_cast<int>(sharedBytes)};
    for (const LaunchArgument &argument : launch.arguments)
      resolved.arguments.push_back(bits(argument));
    result.launches.emplace_back(std::move(resolved));
  }

  void operator()(const MatrixProduct &call) { result.launches.emplace_back(resolveProduct(call)); }

  void operator()(const Choice &choice) {
    const Variant &variant = choose(choice);
    if (std::ranges::find(result.variants, &variant) == result.variants.end())
      result.variants.push_back(&variant);
    for (const Variant &other : choice.variants)
      if (&other != &variant && isLegal(other))
        alternatives.push_back({&choice, &other, path});
    path[&choice] = &variant;
    walk(variant.steps);
    path.erase(&choice);
  }

  void operator()(const Repeat &repeat) {
    const int64_t count = evaluate(repeat.count, symbols);
    for (int64_t i = 0; i < count; ++i) {
      symbols[repeat.counter] = i;
      walk(repeat.steps);
    }
  }

  void operator()(const While &loop) {
    const size_t head = result.launches.size();
    result.launches.emplace_back();
    walk(loop.steps);
    result.launches[head] = ResolvedLoop{loop.flag, result.launches.size() - head - 1};
  }

  /// A legal variant that was passed over, and the enclosing variants that lead to it.
  struct Alternative {
    const Choice *choice;
    const Variant *variant;
    ForcedVariants path;
  };

  ResolvedPlan result;
  std::vector<Alternative> alternatives;

private:
  bool holds(const Expr &condition) const { return evaluate(condition, symbols) != 0; }

  ResolvedProduct resolveProduct(const MatrixProduct &call) const {
    const auto value = [&](const Expr &size) { return evaluate(size, symbols); };
    const auto place = [&](const Matrix &matrix, DType type, const Expr &height,
                           const Expr &width) {
      const uint64_t address =
          inputs.addresses[matrix.buffer.index] + value(matrix.start) * byteSize(type);
      return ResolvedMatrix{matrix.buffer,
                            address,
                            type,
                            value(height),
                            value(width),
                            value(matrix.leading),
                            value(matrix.batchStride),
                            matrix.isTransposed};
    };
    return {&call,
            value(call.batch),
            place(call.left, call.type, call.rows, call.depth),
            place(call.right, call.type, call.depth, call.columns),
            place(call.result, call.resultType, call.rows, call.columns),
            call.bias ? std::optional(place(*call.bias, call.resultType, 1, call.columns))
                      : std::nullopt,
            inputs.addresses[call.scratch.index],
            static_cast<uint64_t>(value(plan.buffers[call.scratch.index].bytes))};
  }

  bool canRun(const Steps &steps) const {
    return std::ranges::all_of(steps, [&](const Step &step) -> bool {
      if (const auto *launch = std::get_if<Launch>(&step))
        return inputs.runnableKernels[launch->kernel];
      if (const auto *call = std::get_if<MatrixProduct>(&step))
        return inputs.canMultiply(resolveProduct(*call));
      const auto *repeat = std::get_if<Repeat>(&step);
      return !repeat || canRun(repeat->steps);
    });
  }

  bool isLegal(const Variant &variant) const {
    const auto isAligned = [&](const Alignment &alignment) {
      return inputs.addresses[alignment.buffer.index] % alignment.bytes == 0;
    };
    return std::ranges::all_of(variant.alignments, isAligned) &&
           std::ranges::all_of(variant.required, [&](const Expr &e) { return holds(e); }) &&
           canRun(variant.steps);
  }

  const Variant &choose(const Choice &choice) const {
    if (auto found = forced.find(&choice); found != forced.end() && isLegal(*found->second))
      return *found->second;
    for (const Variant &variant : choice.variants)
      if (isLegal(variant) && holds(variant.preferred))
        return variant;
    fail({}, "the device can run no variant of the graph's kernels");
  }

  uint64_t bits(const LaunchArgument &argument) const {
    if (const auto *buffer = std::get_if<BufferRef>(&argument))
      return inputs.addresses[buffer->index];
    if (const auto *expr = std::get_if<Expr>(&argument))
      return evaluate(*expr, symbols);
    return inputs.hostValue(std::get<HostValue>(argument));
  }

  const Plan &plan;
  const PlanInputs &inputs;
  const ForcedVariants &forced;
  SymbolValues symbols;
  ForcedVariants path;
};

/// Forces as many of the wanted variants as one run can take.
ForcedVariants forceTogether(const std::vector<Walker::Alternative> &wanted) {
  ForcedVariants forced;
  for (const Walker::Alternative &alternative : wanted) {
    ForcedVariants needed = alternative.path;
    needed[alternative.choice] = alternative.variant;
    const bool agrees = std::ranges::all_of(needed, [&](const auto &entry) {
      const auto found = forced.find(entry.first);
      return found == forced.end() || found->second == entry.second;
    });
    if (agrees)
      forced.merge(needed);
  }
  return forced;
}

} // namespace

void checkSymbols(const Interface &interface, const SymbolValues &symbols) {
  for (const Symbol &symbol : interface.symbols) {
    const auto found = symbols.find(symbol.name);
    if (found == symbols.end())
      fail({}, "the size {} has no value", symbol.name);
    const int64_t value = found->second;
    if (value < symbol.range.min)
      fail({}, "{} is {}, but must be at least {}", symbol.name, value, symbol.range.min);
    if (value > symbol.range.max)
      fail({}, "{} is {}, but must be at most {}", symbol.name, value, symbol.range.max);
    if (value % symbol.multipleOf != 0)
      fail({}, "{} is {}, but must be a multiple of {}", symbol.name, value, symbol.multipleOf);
  }
  for (const Requirement &requirement : interface.requirements)
    if (evaluate(requirement.condition, symbols) == 0)
      throw Error(requirement.message, requirement.loc);
}

ResolvedPlan resolve(const Plan &plan, const PlanInputs &inputs, const ForcedVariants &forced) {
  Walker walker(plan, inputs, forced);
  walker.walk(plan.steps);
  return std::move(walker.result);
}

std::vector<ForcedVariants> coverVariants(const Plan &plan, const PlanInputs &inputs) {
  std::vector<ForcedVariants> runs;
  std::set<const Variant *> covered;
  std::vector<Walker::Alternative> wanted;
  do {
    runs.push_back(forceTogether(wanted));
    Walker walker(plan, inputs, runs.back());
    walker.walk(plan.steps);
    covered.insert(walker.result.variants.begin(), walker.result.variants.end());
    // The first is always forced, even if the counters of enclosing loops then keep it from
    // running.
    if (!wanted.empty())
      covered.insert(wanted.front().variant);
    wanted.insert(wanted.end(), walker.alternatives.begin(), walker.alternatives.end());
    std::erase_if(wanted, [&](const auto &other) { return covered.contains(other.variant); });
  } while (!wanted.empty());
  return runs;
}

} // namespace fusec
