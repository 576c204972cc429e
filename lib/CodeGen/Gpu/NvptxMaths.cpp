// Functions and conversions on a GPU.
#include "../NarrowFloats.h"
#include "Approximations.h"
#include "InlinePtx.h"
#include "NvptxMachine.h"

#include <fmt/core.h>

namespace fusec::codegen {
namespace {

bool convertsFloat8(Target target) { return target.sm >= 89; }

/// The instruction stops at the largest finite e5m2; the code after that is infinity.
Value *overflowE5m2(Builder &b, Value *word, Value *value, int lane) {
  constexpr float leastOverflow = 61440;
  Value *magnitude = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value);
  Value *overflows = b.CreateFCmpOGE(magnitude, b.f32(leastOverflow));
  return b.CreateAdd(word, b.CreateSelect(overflows, b.getInt32(1U << (8 * lane)), b.getInt32(0)));
}

} // namespace

Values NvptxMachine::assemble(const std::string &text, llvm::ArrayRef<llvm::Type *> resultTypes,
                              ValueList operands) {
  InlinePtx ptx(builder, resultTypes);
  ptx.inputs(operands);
  return ptx.emitScope(text);
}

Value *NvptxMachine::tryCompute(ScalarOp op, Accuracy accuracy, DType type, ValueList operands) {
  if (op == ScalarOp::MulHighUnsigned && byteSize(type) >= 4)
    return purePtx(builder, byteSize(type) == 4 ? "mul.hi.u32" : "mul.hi.u64", builder.typeOf(type),
                   operands);
  return type == DType::F32 ? approximate(builder, op, accuracy, operands) : nullptr;
}

Value *NvptxMachine::callMaths(ScalarOp op, DType type, ValueList operands) {
  llvm::Type *real = builder.typeOf(type);
  if (op == ScalarOp::Sigmoid) {
    Value *one = llvm::ConstantFP::get(real, 1);
    Value *exp = callMaths(ScalarOp::Exp, type, builder.CreateFNeg(operands[0]));
    return builder.CreateFDiv(one, builder.CreateFAdd(one, exp));
  }
  // libdevice spells the functions as C does, and so does fusec, but for this one.
  const std::string name = fmt::format("__nv_{}{}", op == ScalarOp::Rem ? "fmod" : info(op).name,
                                       type == DType::F32 ? "f" : "");
  const std::vector<llvm::Type *> parameters(operands.size(), real);
  return builder.CreateCall(
      builder.module.getOrInsertFunction(name, llvm::FunctionType::get(real, parameters, false)),
      operands);
}

Value *NvptxMachine::floatToInt(Value *value, llvm::Type *type) {
  const std::string opcode = fmt::format("cvt.rzi.s{}.f{}", type->getScalarSizeInBits(),
                                         value->getType()->getScalarSizeInBits());
  return purePtx(builder, opcode, type, value);
}

Value *NvptxMachine::maskAndFlip(Value *word, uint32_t mask, uint32_t flips) {
  // Left to itself, ptxas spends an instruction on each constant.
  constexpr uint32_t truthTable = (0xf0 & 0xcc) ^ 0xaa;
  Builder &b = builder;
  InlinePtx ptx(b, b.getInt32Ty(), 1);
  const std::string source = ptx.input(word);
  return ptx.emitPure(
      fmt::format("lop3.b32 $0, {}, {}, {}, {}", source, mask, flips, truthTable))[0];
}

Value *NvptxMachine::join(WordPart low, WordPart high, int bytes) {
  // Each hexadecimal digit picks one of the eight bytes.
  uint32_t selector = 0;
  for (int i = 0; i < bytes; ++i)
    selector |= (low.first + i) << (4 * i) | (4 + high.first + i) << (4 * (bytes + i));
  return purePtx(builder, "prmt.b32", builder.getInt32Ty(),
                 {low.word, high.word, builder.getInt32(selector)});
}

Value *NvptxMachine::roundPair(DType type, Value *low, Value *high) {
  Builder &b = builder;
  if (byteSize(type) == 2 && target.sm >= 80)
    return purePtx(b, fmt::format("cvt.rn.{}x2.f32", toString(type)), b.getInt32Ty(), {high, low});
  if (byteSize(type) == 2 || !convertsFloat8(target))
    return portableRoundPair(b, type, low, high);
  const char *opcode =
      type == DType::F8E4M3 ? "cvt.rn.satfinite.e4m3x2.f32" : "cvt.rn.satfinite.e5m2x2.f32";
  Value *word = b.CreateZExt(purePtx(b, opcode, b.getInt16Ty(), {high, low}), b.getInt32Ty());
  return type == DType::F8E4M3 ? word : overflowE5m2(b, overflowE5m2(b, word, low, 0), high, 1);
}

Value *NvptxMachine::fmaPairs(DType type, Value *a, Value *b, Value *c) {
  if (target.sm < 80)
    return portableFmaPairs(builder, type, a, b, c);
  return purePtx(builder, fmt::format("fma.rn.{}x2", toString(type)), builder.getInt32Ty(),
                 {a, b, c});
}

Value *NvptxMachine::widen(DType type, Value *word, int lane) {
  Builder &b = builder;
  if (byteSize(type) == 2 || !convertsFloat8(target))
    return portableWiden(b, type, word, lane);
  Value *pair = b.CreateTrunc(lane < 2 ? word : b.CreateLShr(word, 16), b.getInt16Ty());
  const char *opcode = type == DType::F8E4M3 ? "cvt.rn.f16x2.e4m3x2" : "cvt.rn.f16x2.e5m2x2";
  return portableWiden(b, DType::F16, purePtx(b, opcode, b.getInt32Ty(), pair), lane % 2);
}

} // namespace fusec::codegen
