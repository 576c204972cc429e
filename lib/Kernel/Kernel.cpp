// Walks kernels, and answers questions about them.
#include "fusec/Kernel/Kernel.h"

#include <algorithm>
#include <numeric>

namespace fusec {

int64_t TensorBox::elements() const {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

int64_t Kernel::parameterBytes() const {
  int64_t bytes = 0;
  for (const KernelParam &param : params) {
    const int64_t alignment = param.box ? tensorMapAlignment : param.itemBytes();
    bytes = (bytes + alignment - 1) / alignment * alignment;
    bytes += int64_t{param.itemBytes()} * param.itemCount();
  }
  return bytes;
}

bool Kernel::hasTensorMaps() const {
  return std::ranges::any_of(params,
                             [](const KernelParam &param) { return param.box.has_value(); });
}

const Body *nestedBody(const Instr &instr) {
  if (const auto *condition = std::get_if<instr::If>(&instr))
    return &condition->body;
  if (const auto *loop = std::get_if<instr::Loop>(&instr))
    return &loop->body;
  return nullptr;
}

void forEachInstr(const Body &body, const std::function<void(const Instr &)> &visit) {
  for (const Instr &instr : body) {
    visit(instr);
    if (const Body *nested = nestedBody(instr))
      forEachInstr(*nested, visit);
  }
}

bool isWarpgroupInstr(const Instr &instr) {
  using Kind = instr::Sync::Kind;
  if (const auto *sync = std::get_if<instr::Sync>(&instr))
    return sync->kind == Kind::WarpgroupFence || sync->kind == Kind::CommitProducts;
  return std::holds_alternative<instr::WarpgroupMultiply>(instr) ||
         std::holds_alternative<instr::WarpgroupWait>(instr) ||
         std::holds_alternative<instr::SetRegisters>(instr);
}

bool isArchitectureSpecific(const Kernel &kernel) {
  bool found = false;
  forEachInstr(kernel.body, [&](const Instr &instr) { found = found || isWarpgroupInstr(instr); });
  return found;
}

} // namespace fusec
