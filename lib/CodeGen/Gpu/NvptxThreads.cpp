// Entry points, thread indices and synchronization on a GPU.
#include "InlinePtx.h"
#include "NvptxMachine.h"

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/Support/NVPTXAddrSpace.h>

namespace fusec::codegen {
namespace {

namespace Intrinsic = llvm::Intrinsic;

/// Keeps an array in the parameter space, where it can be indexed or addressed without a copy.
void passByValue(llvm::Argument &argument, llvm::Type *element, int length, int alignment) {
  llvm::AttrBuilder attributes(argument.getContext());
  attributes.addByValAttr(llvm::ArrayType::get(element, length));
  attributes.addAlignmentAttr(alignment);
  attributes.addAttribute("nvvm.grid_constant");
  argument.addAttrs(attributes);
}

} // namespace

void NvptxMachine::beginKernel(const Kernel &kernel) {
  std::vector<llvm::Type *> types;
  for (const KernelParam &param : kernel.params)
    types.push_back(param.arrayLength > 0 || param.box ? builder.getPtrTy()
                                                       : builder.typeOf(param.type));
  function = llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), types, false),
                                    llvm::Function::ExternalLinkage, kernel.name, builder.module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setDoesNotThrow();
  function->setConvergent();
  function->addFnAttr("nvvm.reqntid", std::to_string(kernel.threads));
  // Even a bound of 1 would tell ptxas to spend registers freely.
  if (kernel.minBlocksPerSm > 1)
    function->addFnAttr("nvvm.minctasm", std::to_string(kernel.minBlocksPerSm));
  if (kernel.clusterSize > 1)
    function->addFnAttr("nvvm.cluster_dim", std::to_string(kernel.clusterSize));
  for (llvm::Argument &argument : function->args()) {
    const KernelParam &param = kernel.params[argument.getArgNo()];
    argument.setName(param.name);
    if (param.box)
      passByValue(argument, builder.getInt8Ty(), tensorMapBytes, tensorMapAlignment);
    else if (param.arrayLength > 0)
      passByValue(argument, builder.typeOf(param.type), param.arrayLength, param.itemBytes());
  }
  usesWarpgroups = isArchitectureSpecific(kernel);
  alignsSharedForSwizzles = usesWarpgroups || kernel.hasTensorMaps();
  warpgroupFence = nullptr;
  builder.SetInsertPoint(llvm::BasicBlock::Create(builder.getContext(), "entry", function));
  if (lineTable)
    lineTable->begin(*function, kernel);
}

void NvptxMachine::locate(int origin) {
  if (lineTable)
    lineTable->locate(origin);
}

Value *NvptxMachine::param(int index, Value *element) {
  llvm::Argument *argument = function->getArg(index);
  if (!element)
    return argument;
  llvm::Type *type = argument->getParamByValType()->getArrayElementType();
  return builder.CreateLoad(type, builder.CreateGEP(type, argument, element));
}

Value *NvptxMachine::special(instr::Special::Kind kind) {
  return builder.CreateIntrinsic(kind == instr::Special::Kind::Thread
                                     ? Intrinsic::nvvm_read_ptx_sreg_tid_x
                                     : Intrinsic::nvvm_read_ptx_sreg_ctaid_x,
                                 {});
}

Value *NvptxMachine::shuffle(const Instr &shuffle, Value *word, Value *lane) {
  const auto call = [&](Intrinsic::ID id, int farthestLane) {
    return builder.CreateIntrinsic(
        id, {builder.getInt32(~0U), word, lane, builder.getInt32(farthestLane)});
  };
  switch (std::get<instr::Shuffle>(shuffle).kind) {
  case instr::Shuffle::Kind::Xor: return call(Intrinsic::nvvm_shfl_sync_bfly_i32, 31);
  case instr::Shuffle::Kind::Up: return call(Intrinsic::nvvm_shfl_sync_up_i32, 0);
  default: return call(Intrinsic::nvvm_shfl_sync_idx_i32, 31);
  }
}

Value *NvptxMachine::elect(const Instr &) {
  return builder.CreateExtractValue(
      builder.CreateIntrinsic(Intrinsic::nvvm_elect_sync, {builder.getInt32(~0U)}), 1);
}

void NvptxMachine::sync(const Instr &sync) {
  using Kind = instr::Sync::Kind;
  const auto call = [&](Intrinsic::ID id, ValueList operands = {}) {
    builder.CreateIntrinsic(id, operands);
  };
  Value *pending = builder.getInt32(std::get<instr::Sync>(sync).pending);
  switch (std::get<instr::Sync>(sync).kind) {
  case Kind::Warp: return call(Intrinsic::nvvm_bar_warp_sync, builder.getInt32(~0U));
  case Kind::Block: return call(Intrinsic::nvvm_barrier_cta_sync_aligned_all, builder.getInt32(0));
  case Kind::ClusterArrive: return call(Intrinsic::nvvm_barrier_cluster_arrive_aligned);
  case Kind::ClusterStarted: return call(Intrinsic::nvvm_barrier_cluster_arrive_relaxed_aligned);
  case Kind::ClusterWait: return call(Intrinsic::nvvm_barrier_cluster_wait_aligned);
  case Kind::PriorKernels: return call(Intrinsic::nvvm_griddepcontrol_wait);
  case Kind::ReleaseNext: return call(Intrinsic::nvvm_griddepcontrol_launch_dependents);
  case Kind::MbarrierFence:
    InlinePtx(builder).emitOrdered("fence.mbarrier_init.release.cluster");
    return;
  case Kind::ProxyFence: InlinePtx(builder).emitOrdered("fence.proxy.async.shared::cta"); return;
  case Kind::AsyncCopies: return call(Intrinsic::nvvm_cp_async_wait_all);
  case Kind::CommitCopies: return call(Intrinsic::nvvm_cp_async_commit_group);
  case Kind::CopyGroups: return call(Intrinsic::nvvm_cp_async_wait_group, pending);
  case Kind::CommitStores: return call(Intrinsic::nvvm_cp_async_bulk_commit_group);
  case Kind::StoreGroups: return call(Intrinsic::nvvm_cp_async_bulk_wait_group_read, pending);
  case Kind::WarpgroupFence: return fenceWarpgroup();
  case Kind::CommitProducts: return call(Intrinsic::nvvm_wgmma_commit_group_sync_aligned);
  }
}

void NvptxMachine::namedBarrier(const Instr &barrier, Value *number) {
  const auto &named = std::get<instr::NamedBarrier>(barrier);
  builder.CreateIntrinsic(named.waits ? Intrinsic::nvvm_barrier_cta_sync_aligned_count
                                      : Intrinsic::nvvm_barrier_cta_arrive_aligned_count,
                          {number, builder.getInt32(named.threads)});
}

Value *NvptxMachine::stringConstant(const std::string &text) {
  Value *&pointer = strings[text];
  if (!pointer)
    pointer = builder.CreateAddrSpaceCast(
        builder.CreateGlobalString(text, ".text", llvm::NVPTXAS::ADDRESS_SPACE_GLOBAL),
        builder.getPtrTy());
  return pointer;
}

void NvptxMachine::failAssertion(const std::string &message) {
  llvm::Type *text = builder.getPtrTy();
  const llvm::FunctionCallee assertFail =
      builder.module.getOrInsertFunction(assertFailName, builder.getVoidTy(), text, text,
                                         builder.getInt32Ty(), text, builder.getInt64Ty());
  // The message, file, line, function and size of a character.
  builder.CreateCall(assertFail,
                     {stringConstant(message), stringConstant("fusec"), builder.getInt32(0),
                      stringConstant(function->getName().str()), builder.getInt64(1)});
}

void NvptxMachine::trap(const Instr &trap) {
  // One call into the driver would make ptxas serialize every wgmma, so the message is given up.
  if (usesWarpgroups)
    builder.CreateIntrinsic(Intrinsic::trap, {});
  else
    failAssertion(std::get<instr::Trap>(trap).message);
  // Since the call never returns, no register has to survive it.
  builder.CreateUnreachable();
  builder.SetInsertPoint(builder.createBlock("trapped"));
}

} // namespace fusec::codegen
