// Tensor cores on a GPU: fragments, mma.sync and wgmma.
#include "InlinePtx.h"
#include "NvptxMachine.h"

#include <fmt/core.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace fusec::codegen {
namespace {

const char *ptxSumName(const MmaType &type) { return type.sum == DType::F32 ? "f32" : "s32"; }

/// Runs the instruction that `write` spells on the values of variables, in place.
void updateInPlace(Builder &b, ValueList slots,
                   llvm::function_ref<std::string(InlinePtx &)> write) {
  Values values;
  for (Value *slot : slots)
    values.push_back(b.CreateLoad(llvm::cast<llvm::AllocaInst>(slot)->getAllocatedType(), slot));
  InlinePtx ptx = InlinePtx::updating(b, values);
  values = ptx.emitConvergent(write(ptx));
  for (auto [value, slot] : llvm::zip(values, slots))
    b.CreateStore(value, slot);
}

} // namespace

Values NvptxMachine::loadFragments(const Access &row, bool transposes) {
  InlinePtx ptx(builder, builder.getInt32Ty(), 4);
  const std::string from = address(ptx, row);
  return ptx.emitConvergent(fmt::format("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {}, {}",
                                        transposes ? ".trans" : "", ptx.results(), from));
}

void NvptxMachine::storeFragments(const Access &row, bool transposes, ValueList words) {
  InlinePtx ptx(builder);
  const std::string to = address(ptx, row);
  ptx.emitConvergent(fmt::format("stmatrix.sync.aligned.m8n8.x4{}.shared.b16 {}, {}",
                                 transposes ? ".trans" : "", to, ptx.inputs(words)));
}

Values NvptxMachine::multiplyFragments(const Instr &, DType type, ValueList factors,
                                       ValueList sums) {
  const MmaType &mma = *findMmaType(type);
  InlinePtx ptx(builder, builder.typeOf(mma.sum), 4);
  std::string text =
      fmt::format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{2}.{1} {3}",
                  mmaKBytes / byteSize(type), ptxSumName(mma), mma.ptxName, ptx.results());
  for (ValueList operand : {factors.take_front(4), factors.drop_front(4), sums})
    text += ", " + ptx.inputs(operand);
  return ptx.emitConvergent(text);
}

/// Addresses and offsets count 16 bytes each, in fields of 14 bits.
Value *NvptxMachine::matrixDescriptor(const instr::SharedMatrix &matrix, const Access &start) {
  constexpr int unit = 16, fieldMask = 0x3fff, leadingOffsetShift = 16;
  const uint32_t rowGroupStride = 8 * matrix.rowBytes / unit;
  const uint32_t swizzle = (1 + llvm::Log2_32(128 / matrix.rowBytes)) << 30;
  Builder &b = builder;
  const int leadingOffset = matrix.isKMajor ? 1 : matrix.panelBytes / unit;
  Value *low = b.CreateAnd(b.CreateLShr(undisplaced(start), llvm::Log2_32(unit)), fieldMask);
  // Adding this last lets the steps along K share all that comes before.
  low = b.CreateAdd(low, b.getInt32(static_cast<uint32_t>((leadingOffset << leadingOffsetShift) +
                                                          start.displacement / unit)));
  InlinePtx ptx(b, b.getInt64Ty(), 1);
  return ptx.emitPure(
      fmt::format("mov.b64 $0, {{{}, {:#x}}}", ptx.input(low), swizzle | rowGroupStride))[0];
}

/// The fence has no operands, so LLVM could otherwise compute the first sums below it.
void NvptxMachine::settleAboveFence(ValueList sums) {
  Values unsettled;
  for (Value *slot : sums)
    if (settledSums.insert(slot).second)
      unsettled.push_back(slot);
  if (!warpgroupFence || unsettled.empty())
    return;
  const Builder::InsertPointGuard guard(builder);
  builder.SetInsertPoint(warpgroupFence);
  updateInPlace(builder, unsettled, [](InlinePtx &) { return std::string(); });
}

void NvptxMachine::fenceWarpgroup() {
  warpgroupFence = builder.CreateIntrinsic(llvm::Intrinsic::nvvm_wgmma_fence_sync_aligned, {});
  settledSums.clear();
}

void NvptxMachine::warpgroupMultiply(const WarpgroupOperands &operands) {
  const auto &[left, leftFragments, right, sums, accumulates] = operands;
  const auto &multiply = std::get<instr::WarpgroupMultiply>(*right.instr);
  const MmaType &rightType = *findMmaType(multiply.right.start.type);
  const MmaType &leftType = left ? *findMmaType(multiply.left.start.type) : rightType;
  settleAboveFence(sums);
  settleAboveFence(leftFragments);
  Values lefts;
  if (left)
    lefts.push_back(matrixDescriptor(multiply.left, *left));
  for (Value *slot : leftFragments)
    lefts.push_back(builder.CreateLoad(builder.getInt32Ty(), slot));
  const Values others{matrixDescriptor(multiply.right, right),
                      accumulates ? accumulates : builder.getTrue()};
  updateInPlace(builder, sums, [&](InlinePtx &ptx) {
    std::string text =
        fmt::format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {}", 2 * sums.size(),
                    mmaKBytes / byteSize(leftType.factor), ptxSumName(leftType), leftType.ptxName,
                    rightType.ptxName, ptx.results());
    text += ", " + (left ? ptx.input(lefts[0]) : ptx.inputs(lefts));
    for (Value *operand : others)
      text += ", " + ptx.input(operand);
    if (isFloat(leftType.factor))
      text += ", 1, 1"; // Neither factor is negated.
    if (byteSize(leftType.factor) == 2 && left)
      text += fmt::format(", {:d}", !multiply.left.isKMajor);
    if (byteSize(leftType.factor) == 2)
      text += fmt::format(", {:d}", !multiply.right.isKMajor);
    return text;
  });
}

void NvptxMachine::warpgroupWait(const Instr &wait, ValueList sums) {
  // LLVM's intrinsic has no operands, so arithmetic on the sums could move above it.
  updateInPlace(builder, sums, [&](InlinePtx &) {
    return fmt::format("wgmma.wait_group.sync.aligned {}",
                       std::get<instr::WarpgroupWait>(wait).pending);
  });
}

void NvptxMachine::setRegisters(const Instr &set) {
  const auto [count, increases] = std::get<instr::SetRegisters>(set);
  // ptxas ignores the instruction unless it knows how many registers a thread starts with.
  if (!function->hasFnAttribute("nvvm.minctasm"))
    function->addFnAttr("nvvm.minctasm", "1");
  builder.CreateIntrinsic(increases ? llvm::Intrinsic::nvvm_setmaxnreg_inc_sync_aligned_u32
                                    : llvm::Intrinsic::nvvm_setmaxnreg_dec_sync_aligned_u32,
                          {builder.getInt32(count)});
}

} // namespace fusec::codegen
