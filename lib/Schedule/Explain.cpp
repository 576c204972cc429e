// Tells what each kernel does, how it was scheduled, and why the kernels are not fewer.
#include "fusec/Schedule/Schedule.h"

#include "fusec/Fusion/Form.h"

#include <algorithm>

namespace fusec {
namespace {

class Explainer {
public:
  Explainer(const NestProgram &program, const Plan &plan,
            const std::map<std::string, std::string> &resources)
      : program(program), plan(plan), resources(resources) {}

  void describe(const ScheduledGroup &group, size_t number) {
    std::set<int> origins;
    double bytes = 0;
    for (int nest : group.nests) {
      origins.insert(program.nests[nest].origins.begin(), program.nests[nest].origins.end());
      bytes += costOf(program.nests[nest], program.tensors).bytes;
    }
    text += fmt::format("kernel {}\n  ops:", number);
    for (int origin : origins) {
      const Origin &op = program.origins[origin];
      text += fmt::format("{} {}{}{}", origin == *origins.begin() ? "" : ",", op.result,
                          op.result.empty() ? "" : " = ", op.op);
    }
    text += origins.empty() ? " a copy\n" : "\n";
    if (group.nests.size() == 1)
      text += fmt::format("  loops: {}\n", toString(program.nests[group.nests[0]].extents));
    text += fmt::format("  bytes moved at the hints: {:.0f}\n  variants (* runs at the hints):\n",
                        bytes);
    describe(std::span(plan.steps).subspan(group.firstStep, group.stepCount), 4, true);
  }

  void describe(const Cut &cut) {
    text += fmt::format("cut at {}: {}\n", program.tensors[cut.tensor].name, cut.reason);
  }

  std::string text;

private:
  void describe(std::span<const Step> steps, int indent, bool runs) {
    for (const Step &step : steps) {
      if (const auto *launch = std::get_if<Launch>(&step)) {
        describe(*launch, indent);
      } else if (const auto *call = std::get_if<MatrixProduct>(&step)) {
        describe(*call, indent);
      } else if (const auto *choice = std::get_if<Choice>(&step)) {
        describe(*choice, indent, runs);
      } else if (const auto *loop = std::get_if<While>(&step)) {
        text += fmt::format("{:{}}while {}:\n", "", indent, plan.buffers[loop->flag.index].name);
        describe(loop->steps, indent + 2, runs);
      } else {
        const auto &repeat = std::get<Repeat>(step);
        text += fmt::format("{:{}}{} times:\n", "", indent, toString(repeat.count));
        describe(repeat.steps, indent + 2, runs);
      }
    }
  }

  void describe(const Choice &choice, int indent, bool runs) {
    auto holds = [](const Expr &condition) { return atHints(condition) == 1; };
    for (const Variant &variant : choice.variants) {
      bool isChosen =
          runs && holds(variant.preferred) && std::ranges::all_of(variant.required, holds);
      runs = runs && !isChosen;
      text += fmt::format("{:{}}{} {}\n", "", indent, isChosen ? '*' : '-', variant.label);
      describe(variant.steps, indent + 4, isChosen);
    }
  }

  void describe(const Launch &launch, int indent) {
    const Kernel &kernel = plan.kernels[launch.kernel];
    auto assembled = resources.find(kernel.name);
    text += fmt::format("{:{}}{}: {} blocks of {} threads{}\n", "", indent, kernel.name,
                        atHints(launch.blocks), kernel.threads,
                        assembled == resources.end() ? "" : ", " + assembled->second);
  }

  void describe(const MatrixProduct &call, int indent) {
    text += fmt::format("{:{}}cublasLtMatmul: {} of {} x {} by {} x {}, {} to {}{}\n", "", indent,
                        atHints(call.batch), atHints(call.rows), atHints(call.depth),
                        atHints(call.depth), atHints(call.columns), toString(call.type),
                        toString(call.resultType), call.bias ? ", with a bias" : "");
  }

  const NestProgram &program;
  const Plan &plan;
  const std::map<std::string, std::string> &resources;
};

} // namespace

std::string explain(const NestProgram &program, const Schedule &schedule,
                    const std::map<std::string, std::string> &resources) {
  Explainer explainer(program, schedule.plan, resources);
  for (size_t number = 0; number < schedule.groups.size(); ++number)
    explainer.describe(schedule.groups[number], number + 1);
  for (const Cut &cut : program.cuts)
    explainer.describe(cut);
  return explainer.text +
         fmt::format("workspace at the hints: {} bytes\n", atHints(schedule.plan.workspaceBytes));
}

} // namespace fusec
