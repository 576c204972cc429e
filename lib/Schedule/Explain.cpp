// Tells what runs at the hints, what each kernel does, and why the kernels are not fewer. Kernels
// that recur, as in every layer of a model, are told once.
#include "fusec/Schedule/Schedule.h"

#include "Estimate.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace fusec {
namespace {

/// Groups that run the same code on the same sizes, by the first of them.
struct Recurring {
  const ScheduledGroup *group = nullptr;
  std::set<int> origins;
  Estimate each, all;
  int count = 0;
};

/// With three digits and a prefix such as M.
std::string scaled(double value) {
  std::string_view prefixes = " kMGTPE";
  for (; value >= 999.5 && prefixes.size() > 1; value /= 1000)
    prefixes.remove_prefix(1);
  return fmt::format("{:.3g} {}", value, prefixes[0]);
}

std::string andMore(int count) { return count > 1 ? fmt::format(", and {} more", count - 1) : ""; }

void collectCode(std::span<const Step> steps, std::set<int> &kernels, bool &callsLibrary) {
  for (const Step &step : steps) {
    if (const auto *launch = std::get_if<Launch>(&step))
      kernels.insert(launch->kernel);
    else if (const auto *choice = std::get_if<Choice>(&step))
      for (const Variant &variant : choice->variants)
        collectCode(variant.steps, kernels, callsLibrary);
    else if (const auto *repeat = std::get_if<Repeat>(&step))
      collectCode(repeat->steps, kernels, callsLibrary);
    else if (const auto *loop = std::get_if<While>(&step))
      collectCode(loop->steps, kernels, callsLibrary);
    else
      callsLibrary |= std::holds_alternative<MatrixProduct>(step);
  }
}

/// Writes the tree of a group's steps. A variant that does not run at the hints gets one line.
class StepPrinter {
public:
  StepPrinter(const Plan &plan, const std::map<std::string, std::string> &resources)
      : plan(plan), resources(resources) {}

  std::string print(std::span<const Step> steps, int indent) const {
    std::string text;
    auto addLine = [&](std::string_view line) {
      text += fmt::format("{:{}}{}\n", "", indent, line);
    };
    for (const Step &step : steps) {
      if (const auto *choice = std::get_if<Choice>(&step)) {
        for (const Variant &variant : choice->variants) {
          if (&variant != &variantAtHints(*choice)) {
            addLine(fmt::format("- {}: {}", variant.label, summary(variant.steps)));
            continue;
          }
          addLine("* " + variant.label);
          text += print(variant.steps, indent + 4);
        }
      } else if (const auto *loop = std::get_if<While>(&step)) {
        addLine(fmt::format("while {}:", plan.buffers[loop->flag.index].name));
        text += print(loop->steps, indent + 2);
      } else if (const auto *repeat = std::get_if<Repeat>(&step)) {
        addLine(fmt::format("{} times:", atHints(repeat->count)));
        text += print(repeat->steps, indent + 2);
      } else if (const auto *launch = std::get_if<Launch>(&step)) {
        const Kernel &kernel = plan.kernels[launch->kernel];
        addLine(fmt::format("{}: {} blocks of {} threads{}", kernel.name, atHints(launch->blocks),
                            kernel.threads, resourcesOf(kernel)));
      } else if (const auto *call = std::get_if<HostCall>(&step)) {
        addLine("call " + toString(call->callee));
      } else {
        addLine(describe(std::get<MatrixProduct>(step)));
      }
    }
    return text;
  }

private:
  std::string resourcesOf(const Kernel &kernel) const {
    auto assembled = resources.find(kernel.name);
    return assembled == resources.end() ? "" : ", " + assembled->second;
  }

  std::string summary(std::span<const Step> steps) const {
    std::set<int> kernels;
    bool callsLibrary = false;
    collectCode(steps, kernels, callsLibrary);
    std::vector<std::string> parts;
    if (callsLibrary)
      parts.emplace_back("cublasLtMatmul");
    if (kernels.size() > 1)
      parts.push_back(fmt::format("{} kernels", kernels.size()));
    else if (const Kernel *sole = kernels.empty() ? nullptr : &plan.kernels[*kernels.begin()])
      parts.push_back(sole->name + resourcesOf(*sole));
    return fmt::format("{}", fmt::join(parts, " and "));
  }

  static std::string describe(const MatrixProduct &call) {
    return fmt::format("cublasLtMatmul: {} of {} x {} by {} x {}, {} to {}{}", atHints(call.batch),
                       atHints(call.rows), atHints(call.depth), atHints(call.depth),
                       atHints(call.columns), toString(call.type), toString(call.resultType),
                       call.bias ? ", with a bias" : "");
  }

  const Plan &plan;
  const std::map<std::string, std::string> &resources;
};

class Explainer {
public:
  Explainer(const NestProgram &program, const Schedule &schedule,
            const std::map<std::string, std::string> &resources)
      : program(program), plan(schedule.plan), printer(plan, resources) {
    const std::vector<std::set<int>> origins = originsOfNests(program);
    std::map<std::string, size_t> numbers;
    for (const ScheduledGroup &group : schedule.groups) {
      Recurring found{&group, {}, estimate(program, plan, group)};
      for (int nest : group.nests)
        found.origins.insert(origins[nest].begin(), origins[nest].end());
      auto [entry, isNew] = numbers.emplace(opNames(found) + "\n" + details(found), kinds.size());
      if (isNew)
        kinds.push_back(found);
      kinds[entry->second].all += found.each;
      ++kinds[entry->second].count;
      noteTensors(group, entry->second);
    }
  }

  std::string table() const {
    auto row = [](auto kernel, auto count, const Estimate &figures, std::string_view ops) {
      return fmt::format("{:>6} {:>6} {:>9.0f} {:>7} {:>7} {:>10.1f}{}{}\n", kernel, count,
                         figures.launches, scaled(figures.bytes), scaled(figures.flops),
                         figures.microseconds, ops.empty() ? "" : "  ", ops);
    };
    std::string text = fmt::format("what runs at the hints{}\n", hints());
    text += "kernel  times  launches   bytes   flops  est. (us)  ops\n";
    Estimate total;
    int count = 0;
    for (size_t number = 0; number < kinds.size(); ++number) {
      text += row(number + 1, kinds[number].count, kinds[number].all, opNames(kinds[number]));
      total += kinds[number].all;
      count += kinds[number].count;
    }
    return text + row("total", count, total, "") +
           fmt::format("workspace at the hints: {} bytes\n", atHints(plan.workspaceBytes));
  }

  std::string kernels() const {
    std::string text;
    for (size_t number = 0; number < kinds.size(); ++number) {
      std::vector<std::string> ops;
      for (int origin : kinds[number].origins) {
        const Origin &op = program.origins[origin];
        ops.push_back(op.result.empty() ? op.op : op.result + " = " + op.op);
      }
      const int count = kinds[number].count;
      text += fmt::format("\nkernel {}{}\n  ops: {}\n{}", number + 1,
                          count > 1 ? fmt::format(", the first of {}", count) : "",
                          listed(ops, kinds[number]), details(kinds[number]));
    }
    return text;
  }

  /// One line for the cuts that have the same reason and follow the same kernel.
  std::string cuts() const {
    std::map<std::pair<size_t, std::string>, std::vector<int>> tensors;
    for (const Cut &cut : program.cuts)
      if (auto writer = writers.find(cut.tensor);
          writer != writers.end() && crossing.contains(cut.tensor))
        tensors[{writer->second, cut.reason}].push_back(cut.tensor);
    std::string text = tensors.empty() ? "" : "\n";
    for (const auto &[place, cut] : tensors)
      text += fmt::format("cut after kernel {} at {}{}: {}\n", place.first + 1,
                          program.tensors[cut[0]].name, andMore(static_cast<int>(cut.size())),
                          place.second);
    return text;
  }

private:
  void noteTensors(const ScheduledGroup &group, size_t kind) {
    for (int nest : group.nests)
      for (int tensor : tensorsRead(program.nests[nest], program.tensors))
        if (writers.contains(tensor))
          crossing.insert(tensor);
    for (int nest : group.nests)
      for (const Sink &sink : program.nests[nest].sinks)
        writers[sink.tensor] = kind;
  }

  std::string listed(const std::vector<std::string> &ops, const Recurring &kind) const {
    if (kind.group->nests.empty() && kind.group->stepCount > 0)
      if (const auto *call = std::get_if<HostCall>(&plan.steps[kind.group->firstStep]))
        return toString(call->callee);
    return ops.empty() ? "a copy" : fmt::format("{}", fmt::join(ops, ", "));
  }

  std::string hints() const {
    std::string text;
    for (const Symbol &symbol : program.interface.symbols)
      text += fmt::format("{} {}={}", text.empty() ? ":" : ",", symbol.name, typicalValue(symbol));
    return text;
  }

  std::string opNames(const Recurring &kind) const {
    std::vector<std::string> names;
    for (int origin : kind.origins)
      if (const std::string &op = program.origins[origin].op; std::ranges::count(names, op) == 0)
        names.push_back(op);
    return listed(names, kind);
  }

  /// Names no tensor, so it is equal for equal layers.
  std::string details(const Recurring &kind) const {
    const ScheduledGroup &group = *kind.group;
    const std::vector<const Nest *> nests = nestsOf(program, group);
    return fmt::format(
        "{}  bytes moved at the hints: {:.0f}\n  variants (* runs at the hints):\n{}",
        nests.size() == 1 ? fmt::format("  loops: {}\n", toString(nests[0]->extents)) : "",
        kind.each.bytes,
        printer.print(std::span(plan.steps).subspan(group.firstStep, group.stepCount), 4));
  }

  const NestProgram &program;
  const Plan &plan;
  const StepPrinter printer;
  std::vector<Recurring> kinds;
  std::map<int, size_t> writers; ///< For each stored tensor, the kind of group that writes it.
  std::set<int> crossing;        ///< The tensors that a later group reads.
};

} // namespace

std::string explain(const NestProgram &program, const Schedule &schedule,
                    const std::map<std::string, std::string> &resources) {
  const Explainer explainer(program, schedule, resources);
  return explainer.table() + explainer.kernels() + explainer.cuts();
}

} // namespace fusec
