// Prints kernels. Two that print alike are compiled once, so every field must show.
#include "fusec/Kernel/Kernel.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace fusec {
namespace {

template <typename Enum> const char *spell(Enum value, std::initializer_list<const char *> names) {
  return names.begin()[static_cast<int>(value)];
}

std::string name(Reg reg) { return fmt::format("%{}", reg.id); }

std::string names(const std::vector<Reg> &regs) {
  std::string text;
  for (Reg reg : regs)
    text += (text.empty() ? "" : ", ") + name(reg);
  return text;
}

std::string place(const Address &address) {
  std::string index = address.offset ? name(address.offset) : "";
  if (!address.offset)
    index = std::to_string(address.displacement);
  else if (address.displacement != 0)
    index += fmt::format(" + {}", address.displacement);
  return fmt::format("{}{} {} {}[{}]", spell(address.space, {"global", "shared"}),
                     address.clusterRank ? "@" + name(address.clusterRank) : "",
                     toString(address.type), address.base ? name(address.base) : "", index);
}

std::string modifiers(Reg mask, Reuse reuse = Reuse::Unknown) {
  return (mask ? " if " + name(mask) : "") + spell(reuse, {"", " reuse=never", " reuse=soon"});
}

std::string optional(const char *label, Reg reg) {
  return reg ? fmt::format(" {}={}", label, name(reg)) : "";
}

std::string variables(const std::vector<int> &list) {
  return list.empty() ? "" : fmt::format("v{}", fmt::join(list, ", v"));
}

std::string factor(const instr::SharedMatrix &matrix) {
  if (!matrix.isKMajor)
    return fmt::format("{} mn_major panel={}", place(matrix.start), matrix.panelBytes);
  return place(matrix.start) +
         (matrix.rowBytes == 128 ? "" : fmt::format(" row={}", matrix.rowBytes));
}

struct InstrPrinter {
  const Kernel &kernel;

  std::string define(Reg reg) const {
    return fmt::format("{}: {}", name(reg), toString(kernel.type(reg)));
  }

  /// With its number, as names may repeat.
  std::string map(int param) const {
    return fmt::format("{}#{}", kernel.params[param].name, param);
  }

  std::string operator()(const instr::Constant &i) const {
    // NaNs differ in sign and payload, which a bitcast or copysign can reveal.
    const bool isNan = isFloat(i.value.type) && std::isnan(i.value.toFloat());
    return fmt::format("{} = {}{}", define(i.result), toString(i.value),
                       isNan ? fmt::format("({:#x})", i.value.bits) : "");
  }
  std::string operator()(const instr::Param &i) const {
    return fmt::format("{} = param {}{}", define(i.result), kernel.params[i.index].name,
                       i.element ? "[" + name(i.element) + "]" : "");
  }
  std::string operator()(const instr::Special &i) const {
    return fmt::format("{} = {}", define(i.result), spell(i.kind, {"thread", "block"}));
  }
  std::string operator()(const instr::Elect &i) const { return define(i.result) + " = elect"; }
  std::string operator()(const instr::Compute &i) const {
    return fmt::format("{} = {}{} {}", define(i.result), info(i.op).name,
                       spell(i.accuracy, {"", ".relaxed", ".fast"}), names(i.operands));
  }
  std::string operator()(const instr::Load &i) const {
    return fmt::format("{} = load{}{} {}{}", names(i.results), i.isUnaligned ? ".unaligned" : "",
                       i.isEarly ? ".early" : "", place(i.address), modifiers(i.mask, i.reuse));
  }
  std::string operator()(const instr::Store &i) const {
    return fmt::format("store {} = {}{}{}", place(i.address), names(i.values),
                       optional("mbarrier", i.mbarrier), modifiers(i.mask, i.reuse));
  }
  std::string operator()(const instr::Atomic &i) const {
    return fmt::format("atomic.{} {} = {}{}", toString(i.combiner), place(i.address),
                       names(i.values), modifiers(i.mask));
  }
  std::string operator()(const instr::AsyncCopy &i) const {
    return fmt::format("async_copy {} = {} x {}{}", place(i.to), place(i.from), i.count,
                       modifiers(i.mask));
  }
  std::string operator()(const instr::TensorCopy &i) const {
    const std::string box = fmt::format("{}[{}]", map(i.map), names(i.coordinates)) +
                            (i.taps.empty() ? "" : fmt::format(" taps=[{}]", names(i.taps)));
    return fmt::format("tensor_copy {} = {}{}{}", i.mbarrier ? place(i.shared) : box,
                       i.mbarrier ? box : place(i.shared), optional("mbarrier", i.mbarrier),
                       optional("multicast", i.multicast));
  }
  std::string operator()(const instr::Prefetch &i) const {
    return fmt::format("prefetch {}[{}] bytes={}{}", name(i.pointer), name(i.offset), name(i.bytes),
                       optional("mask", i.mask));
  }
  std::string operator()(const instr::PrefetchTensorMap &i) const {
    return "prefetch_tensor_map " + map(i.map);
  }
  std::string operator()(const instr::Shuffle &i) const {
    return fmt::format("{} = shuffle.{} {}, {}", define(i.result),
                       spell(i.kind, {"xor", "up", "from"}), name(i.value), name(i.lane));
  }
  std::string operator()(const instr::LoadFragments &i) const {
    return fmt::format("{} = load_fragments{} {}", names(i.results),
                       i.transposes ? ".transposed" : "", place(i.address));
  }
  std::string operator()(const instr::StoreFragments &i) const {
    return fmt::format("store_fragments{} {} = {}", i.transposes ? ".transposed" : "",
                       place(i.address), names(i.values));
  }
  std::string operator()(const instr::MultiplyFragments &i) const {
    return fmt::format("{} = multiply_fragments ({}), ({}), ({})", names(i.results), names(i.left),
                       names(i.right), names(i.sums));
  }
  std::string operator()(const instr::WarpgroupMultiply &i) const {
    return fmt::format("{} += warpgroup_multiply {}, {}{}", variables(i.sums),
                       i.leftFragments.empty() ? factor(i.left)
                                               : "(" + variables(i.leftFragments) + ")",
                       factor(i.right), optional("accumulates", i.accumulates));
  }
  std::string operator()(const instr::WarpgroupWait &i) const {
    return fmt::format("warpgroup_wait pending={} ({})", i.pending, variables(i.sums));
  }
  std::string operator()(const instr::SetRegisters &i) const {
    return fmt::format("{}_registers {}", i.increases ? "increase" : "decrease", i.count);
  }
  std::string operator()(const instr::Sync &i) const {
    return fmt::format(
        "sync.{}{}",
        spell(i.kind, {"warp", "block", "cluster_arrive", "cluster_started", "cluster_wait",
                       "prior_kernels", "release_next", "mbarrier_fence", "proxy_fence",
                       "async_copies", "commit_copies", "copy_groups", "commit_stores",
                       "store_groups", "warpgroup_fence", "commit_products"}),
        i.pending ? fmt::format(" pending={}", i.pending) : "");
  }
  std::string operator()(const instr::NamedBarrier &i) const {
    return fmt::format("barrier{} {} threads={}", i.waits ? "" : ".arrive", name(i.number),
                       i.threads);
  }
  std::string operator()(const instr::InitMbarrier &i) const {
    return fmt::format("mbarrier.init {} arrivals={}", name(i.mbarrier), i.arrivals);
  }
  std::string operator()(const instr::Arrive &i) const {
    return fmt::format("mbarrier.arrive {}{}{}{}", name(i.mbarrier),
                       optional("rank", i.clusterRank), optional("bytes", i.expectedBytes),
                       modifiers(i.mask));
  }
  std::string operator()(const instr::Wait &i) const {
    return fmt::format("mbarrier.wait{} {} parity={}", i.acquiresCluster ? ".cluster" : "",
                       name(i.mbarrier), name(i.parity));
  }
  std::string operator()(const instr::Read &i) const {
    return fmt::format("{} = v{}", define(i.result), i.variable);
  }
  std::string operator()(const instr::Write &i) const {
    return fmt::format("v{} = {}", i.variable, name(i.value));
  }
  std::string operator()(const instr::If &i) const { return "if " + name(i.condition); }
  std::string operator()(const instr::Loop &i) const {
    return fmt::format("for {} from {} to {} by {}", define(i.counter), name(i.begin), name(i.end),
                       name(i.step));
  }
  std::string operator()(const instr::Repack &i) const {
    return fmt::format("{} = repack.{} {}", names(i.results), toString(kernel.type(i.results[0])),
                       names(i.operands));
  }
  std::string operator()(const instr::Assembly &i) const {
    std::vector<std::string> results;
    for (Reg result : i.results)
      results.push_back(define(result));
    return fmt::format("{} = assembly {:?}, {}", fmt::join(results, ", "), i.text,
                       names(i.operands));
  }

  std::string operator()(const instr::Exit &) const { return "exit"; }
  std::string operator()(const instr::Trap &i) const { return fmt::format("trap {:?}", i.message); }
};

void printBody(std::string &text, const Kernel &kernel, const Body &body, size_t indent) {
  for (const Instr &instr : body) {
    text.append(indent, ' ') += toString(kernel, instr);
    if (const Body *nested = nestedBody(instr)) {
      text += " {\n";
      printBody(text, kernel, *nested, indent + 2);
      text.append(indent, ' ') += '}';
    }
    text += '\n';
  }
}

std::string declaration(const KernelParam &param) {
  std::string text = fmt::format("{}: {}", param.name, toString(param.type));
  if (param.arrayLength)
    text += fmt::format("[{}]", param.arrayLength);
  if (param.box)
    text += fmt::format(" box={} swizzle={}", fmt::join(param.box->extents, "x"),
                        param.box->swizzleBytes);
  if (param.box && !param.box->pixelSteps.empty())
    text += fmt::format(" im2col={}", fmt::join(param.box->pixelSteps, "x"));
  return text;
}

std::string signature(const Kernel &kernel) {
  std::vector<std::string> params;
  for (const KernelParam &param : kernel.params)
    params.push_back(declaration(param));
  std::string text =
      fmt::format("kernel {}({}) threads={}", kernel.name, fmt::join(params, ", "), kernel.threads);
  if (kernel.minBlocksPerSm > 1)
    text += fmt::format(" blocks_per_sm={}", kernel.minBlocksPerSm);
  if (kernel.clusterSize > 1)
    text += fmt::format(" cluster={}", kernel.clusterSize);
  if (kernel.maxSharedBytes > 0)
    text += fmt::format(" shared={}", kernel.maxSharedBytes);
  return text + (kernel.launchesEarly ? " launches_early" : "") +
         (kernel.streamsWeights ? " streams_weights" : "");
}

} // namespace

std::string toString(const Kernel &kernel, const Instr &instr) {
  return std::visit(InstrPrinter{kernel}, instr);
}

std::string toString(const Kernel &kernel) {
  std::string text = signature(kernel) + " {\n";
  for (size_t i = 0; i < kernel.variableTypes.size(); ++i)
    text += fmt::format("  var v{}: {}\n", i, toString(kernel.variableTypes[i]));
  printBody(text, kernel, kernel.body, 2);
  return text + "}\n";
}

} // namespace fusec
