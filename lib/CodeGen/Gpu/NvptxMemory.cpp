// Memory accesses on a GPU. Each is one line of PTX, so that it keeps its width, its place in the
// program and its predicate, which LLVM would turn into a branch.
#include "../Elements.h"
#include "InlinePtx.h"
#include "NvptxMachine.h"

#include <fmt/core.h>
#include <llvm/Support/NVPTXAddrSpace.h>

namespace fusec::codegen {
namespace {

const char *loadHint(const Access &access) {
  if (access.space != Space::Global || access.reuse == Reuse::Unknown)
    return "";
  return access.reuse == Reuse::Never ? ".cs" : ".L2::128B";
}

const char *storeHint(const Access &access) {
  return access.space == Space::Global && access.reuse == Reuse::Never ? ".cs" : "";
}

const char *stateSpace(const Access &access) {
  if (access.space == Space::Global)
    return "global";
  return access.clusterRank ? "shared::cluster" : "shared";
}

std::string vectorOf(int count) { return count > 1 ? fmt::format(".v{}", count) : ""; }

std::string dataType(const Access &access) {
  return access.bytes < 4 ? fmt::format(".u{}", 8 * access.bytes)
                          : vectorOf(access.words()) + ".b32";
}

/// Both names stand for the start of dynamic shared memory.
Value *sharedMemoryStart(Builder &b, bool isSwizzled) {
  const char *name = isSwizzled ? "fusec$swizzled" : "fusec$shared";
  llvm::GlobalVariable *memory = b.module.getNamedGlobal(name);
  if (!memory) {
    memory = new llvm::GlobalVariable(b.module, llvm::ArrayType::get(b.getInt8Ty(), 0), false,
                                      llvm::GlobalValue::ExternalLinkage, nullptr, name, nullptr,
                                      llvm::GlobalValue::NotThreadLocal,
                                      llvm::NVPTXAS::ADDRESS_SPACE_SHARED);
    memory->setAlignment(llvm::Align(isSwizzled ? swizzleAlignment : 16));
  }
  return b.CreatePtrToInt(memory, b.getInt32Ty());
}

/// What follows `red.global`, if there is such an instruction.
std::optional<std::string> reduction(Target target, const Access &access, Combiner combiner,
                                     DType type) {
  const bool isScalar = access.bytes == byteSize(type);
  if ((type == DType::I32 || type == DType::I64) && isScalar && combiner != Combiner::Product) {
    const char *extreme = combiner == Combiner::Max ? ".max.s" : ".min.s";
    return (combiner == Combiner::Sum ? ".add.u" : extreme) + std::to_string(8 * access.bytes);
  }
  const bool hasVectors = target.sm >= 90;
  if (combiner != Combiner::Sum)
    return {};
  if (type == DType::F64 && isScalar)
    return ".add.f64";
  if (access.words() > 1 && !hasVectors)
    return {};
  if (type == DType::F32)
    return ".add" + vectorOf(access.words()) + ".f32";
  if (type == DType::F16 || (type == DType::BF16 && hasVectors))
    return fmt::format(".add.noftz{}.{}{}", vectorOf(access.words()), toString(type),
                       isScalar ? "" : "x2");
  return {};
}

} // namespace

Value *NvptxMachine::undisplaced(const Access &access) {
  Builder &b = builder;
  Value *address = access.base;
  if (access.space == Space::Shared) {
    address = b.CreateAdd(sharedMemoryStart(b, alignsSharedForSwizzles), address);
    if (access.clusterRank)
      address =
          purePtx(b, "mapa.shared::cluster.u32", b.getInt32Ty(), {address, access.clusterRank});
  }
  if (!access.offset)
    return address;
  llvm::Type *type = address->getType();
  if (type->isIntegerTy(64) && access.offset->getType()->isIntegerTy(32))
    return purePtx(b, "mad.wide.s32", type, {access.offset, b.getInt32(access.scale), address});
  Value *offset = b.CreateTrunc(access.offset, type);
  return b.CreateAdd(address, b.CreateMul(offset, llvm::ConstantInt::get(type, access.scale)));
}

std::string NvptxMachine::address(InlinePtx &ptx, const Access &access) {
  Value *start = undisplaced(access);
  if (access.space == Space::Global && !llvm::isInt<32>(access.displacement))
    return "[" + ptx.input(builder.CreateAdd(start, builder.getInt64(access.displacement))) + "]";
  const auto immediate = static_cast<int32_t>(access.displacement);
  return fmt::format("[{}{}]", ptx.input(start), immediate ? fmt::format("+{}", immediate) : "");
}

Values NvptxMachine::load(const Access &access) {
  InlinePtx ptx(builder, builder.getInt32Ty(), access.words());
  ptx.predicate(access.mask);
  const std::string from = address(ptx, access);
  return ptx.emitOrdered(fmt::format("ld.{}{}{} {}, {}", stateSpace(access), loadHint(access),
                                     dataType(access), ptx.results(), from));
}

void NvptxMachine::store(const Access &access, ValueList words) {
  InlinePtx ptx(builder);
  ptx.predicate(access.mask);
  std::string operands = address(ptx, access);
  operands += ", " + ptx.inputs(words);
  if (access.mbarrier)
    ptx.emitOrdered(fmt::format("st.async.shared::cluster.mbarrier::complete_tx::bytes{} {}, {}",
                                dataType(access), operands,
                                mbarrierAddress(ptx, access.mbarrier, access.clusterRank)));
  else
    ptx.emitOrdered(fmt::format("st.{}{}{} {}", stateSpace(access), storeHint(access),
                                dataType(access), operands));
}

bool NvptxMachine::tryAtomic(const Access &access, Combiner combiner, DType type, ValueList words) {
  const std::optional<std::string> operation = reduction(target, access, combiner, type);
  if (!operation)
    return false;
  Values operands(words);
  if (access.bytes == byteSize(type))
    operands = {unpack(builder, type, words, 1)[0].value};
  InlinePtx ptx(builder);
  ptx.predicate(access.mask);
  const std::string to = address(ptx, access);
  ptx.emitOrdered(fmt::format("red.global{} {}, {}", *operation, to, ptx.inputs(operands)));
  return true;
}

Machine::Exchange NvptxMachine::compareAndSwap(const Access &access, Value *expected,
                                               Value *desired) {
  if (access.bytes == 1)
    return compareAndSwapByte(access, expected, desired);
  InlinePtx ptx(builder, expected->getType(), 1);
  std::string text =
      fmt::format("atom.global.cas.b{} $0, {}", 8 * access.bytes, address(ptx, access));
  for (Value *operand : {expected, desired})
    text += ", " + ptx.input(operand);
  Value *found = ptx.emitOrdered(text)[0];
  return {found, builder.CreateICmpEQ(found, expected)};
}

Machine::Exchange NvptxMachine::compareAndSwapByte(const Access &access, Value *expected,
                                                   Value *desired) {
  // The narrowest exchange covers two bytes; the neighbour goes back as it was found.
  Builder &b = builder;
  llvm::Type *pairType = b.getInt16Ty();
  Value *byte = b.CreateAdd(undisplaced(access), b.getInt64(access.displacement));
  const Access pair{.bytes = 2, .base = b.CreateAnd(byte, ~uint64_t{1})};
  Value *shift = b.CreateShl(b.CreateAnd(b.CreateTrunc(byte, pairType), 1), 3);

  InlinePtx ptx(b, pairType, 1);
  Value *both = ptx.emitOrdered("ld.volatile.global.b16 $0, " + address(ptx, pair))[0];
  Value *neighbour = b.CreateAnd(both, b.CreateLShr(b.getInt16(0xff00), shift));
  const auto withNeighbour = [&](Value *value) {
    return b.CreateOr(neighbour, b.CreateShl(b.CreateZExt(value, pairType), shift));
  };
  Value *expectedPair = withNeighbour(expected);
  const Exchange exchange = compareAndSwap(pair, expectedPair, withNeighbour(desired));
  return {b.CreateTrunc(b.CreateLShr(exchange.found, shift), b.getInt8Ty()), exchange.succeeded};
}

} // namespace fusec::codegen
