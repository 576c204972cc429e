// Mbarriers and asynchronous copies on a GPU.
#include "InlinePtx.h"
#include "NvptxMachine.h"

#include <fmt/core.h>

namespace fusec::codegen {

std::string NvptxMachine::mbarrierAddress(InlinePtx &ptx, Value *mbarrier, Value *clusterRank) {
  return address(ptx, {.space = Space::Shared, .base = mbarrier, .clusterRank = clusterRank});
}

void NvptxMachine::initMbarrier(const Instr &init, Value *mbarrier) {
  InlinePtx ptx(builder);
  ptx.emitOrdered(fmt::format("mbarrier.init.shared.b64 {}, {}", mbarrierAddress(ptx, mbarrier),
                              std::get<instr::InitMbarrier>(init).arrivals));
}

void NvptxMachine::arrive(const Instr &, Value *mbarrier, Value *bytes, Value *clusterRank,
                          Value *mask) {
  InlinePtx ptx(builder);
  ptx.predicate(mask);
  const std::string at = mbarrierAddress(ptx, mbarrier, clusterRank);
  // Even a remote arrival releases only to its own block. Releasing to the cluster would wait for
  // all of the thread's stores.
  if (bytes)
    ptx.emitOrdered(
        fmt::format("mbarrier.arrive.expect_tx.shared.b64 _, {}, {}", at, ptx.input(bytes)));
  else
    ptx.emitOrdered(
        fmt::format("mbarrier.arrive.shared{}.b64 _, {}", clusterRank ? "::cluster" : "", at));
}

void NvptxMachine::wait(const Instr &wait, Value *mbarrier, Value *parity) {
  // The loop stays inside the PTX. If LLVM saw it, it would move selects across it, away from the
  // sums that they mask.
  InlinePtx ptx(builder);
  const std::string at = mbarrierAddress(ptx, mbarrier);
  const char *scope = std::get<instr::Wait>(wait).acquiresCluster ? "cluster" : "cta";
  ptx.emitOrderedScope(fmt::format(".reg .pred done;\nagain:\n"
                                   "mbarrier.try_wait.parity.acquire.{}.shared.b64 done, {}, {};\n"
                                   "@!done bra again;",
                                   scope, at, ptx.input(parity)));
}

void NvptxMachine::asyncCopy(const Access &to, const Access &from) {
  InlinePtx ptx(builder);
  // Only a copy of 16 bytes can bypass the L1 cache.
  std::string text =
      fmt::format("cp.async.{}.shared.global {}", to.bytes == 16 ? "cg" : "ca", address(ptx, to));
  text += fmt::format(", {}, {}", address(ptx, from), to.bytes);
  if (from.mask)
    text += ", " + ptx.input(builder.CreateNot(from.mask));
  ptx.emitOrdered(text);
}

Value *NvptxMachine::tensorMapAddress(int param) {
  return builder.CreatePtrToInt(function->getArg(param), builder.getInt64Ty());
}

void NvptxMachine::tensorCopy(const Access &shared, ValueList coordinates, Value *multicast) {
  InlinePtx ptx(builder);
  const auto &copy = std::get<instr::TensorCopy>(*shared.instr);
  Values taps;
  for (Value *tap : coordinates.take_back(copy.taps.size()))
    taps.push_back(builder.CreateTrunc(tap, builder.getInt16Ty()));
  coordinates = coordinates.drop_back(taps.size());
  const std::string opcode = fmt::format("cp.async.bulk.tensor.{}d", coordinates.size());
  const std::string place = address(ptx, shared);
  const std::string map = ptx.input(tensorMapAddress(copy.map));
  auto inBraces = [&](ValueList list) {
    return list.size() == 1 ? "{" + ptx.inputs(list) + "}" : ptx.inputs(list);
  };
  const std::string box = fmt::format("[{}, {}]", map, inBraces(coordinates));
  if (!shared.mbarrier) {
    ptx.emitOrdered(fmt::format("{}.global.shared::cta.bulk_group {}, {}", opcode, box, place));
    return;
  }
  std::string text =
      fmt::format("{}.shared::cluster.global{}.mbarrier::complete_tx::bytes{} {}, {}, {}", opcode,
                  taps.empty() ? "" : ".im2col", multicast ? ".multicast::cluster" : "", place, box,
                  mbarrierAddress(ptx, shared.mbarrier));
  if (!taps.empty())
    text += ", " + inBraces(taps);
  if (multicast)
    text += ", " + ptx.input(builder.CreateTrunc(multicast, builder.getInt16Ty()));
  ptx.emitOrdered(text);
}

void NvptxMachine::prefetch(Value *pointer, Value *offset, Value *bytes, Value *mask) {
  Value *aligned = builder.CreateAnd(pointer, ~uint64_t{instr::Prefetch::alignment - 1});
  InlinePtx ptx(builder);
  ptx.predicate(mask);
  const std::string at = address(ptx, {.base = aligned, .offset = offset});
  ptx.emitOrdered(fmt::format("cp.async.bulk.prefetch.L2.global {}, {}", at, ptx.input(bytes)));
}

void NvptxMachine::prefetchTensorMap(int param) {
  InlinePtx ptx(builder);
  ptx.emitOrdered(fmt::format("prefetch.tensormap [{}]", ptx.input(tensorMapAddress(param))));
}

} // namespace fusec::codegen
