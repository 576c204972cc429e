// The emulator, as the emitter sees it: all but arithmetic becomes a call into fusec.
#include "HostMachine.h"

#include "../NarrowFloats.h"
#include "fusec/CodeGen/HostJit.h"
#include "fusec/Support/Error.h"

#include <cstring>

namespace fusec::codegen {
namespace {

enum Argument : uint8_t { Host, Arguments, Thread, Block };
constexpr int bufferWords = sizeof(FragmentProduct) / sizeof(uint32_t);

/// What compiled kernels call.
namespace runtime {

HostAccess locate(const Access &site, int64_t base, int64_t offset, int64_t rank = 0,
                  int64_t mbarrier = 0) {
  auto address =
      static_cast<int64_t>(uint64_t(base) + uint64_t(offset) * site.scale + site.displacement);
  if (site.space == Space::Shared)
    address = static_cast<int32_t>(address);
  HostAccess access{site.instr, site.space, site.bytes, base, address};
  if (site.clusterRank)
    access.clusterRank = static_cast<int>(rank);
  if (site.mbarrier)
    access.mbarrier = static_cast<int>(mbarrier);
  return access;
}

void load(HostThread *host, const Access *site, int64_t base, int64_t offset, int64_t rank,
          int64_t mbarrier, int64_t isOn, void *buffer) {
  std::memset(buffer, 0, sizeof(Fragments));
  if (isOn)
    host->load(locate(*site, base, offset, rank, mbarrier), buffer);
}

void store(HostThread *host, const Access *site, int64_t base, int64_t offset, int64_t rank,
           int64_t mbarrier, int64_t isOn, const void *buffer) {
  if (isOn)
    host->store(locate(*site, base, offset, rank, mbarrier), buffer);
}

void asyncCopy(HostThread *host, const Access *to, int64_t toBase, int64_t toOffset,
               const Access *from, int64_t fromBase, int64_t fromOffset, int64_t isOn) {
  const HostAccess source = locate(*from, fromBase, fromOffset);
  host->asyncCopy(locate(*to, toBase, toOffset), isOn ? &source : nullptr);
}

void tensorCopy(HostThread *host, const Access *site, int64_t base, int64_t offset,
                int64_t mbarrier, int64_t multicast, const int32_t *corner) {
  host->tensorCopy(locate(*site, base, offset, 0, mbarrier), corner,
                   static_cast<uint32_t>(multicast));
}

uint64_t elect(HostThread *host, const Instr *instr) { return host->elect(*instr); }

uint64_t shuffle(HostThread *host, const Instr *instr, int64_t word, int64_t lane) {
  return host->shuffle(*instr, static_cast<uint32_t>(word), static_cast<int>(lane));
}

void loadFragments(HostThread *host, const Access *site, int64_t base, int64_t offset,
                   Fragments *fragments) {
  *fragments = host->loadFragments(locate(*site, base, offset));
}

void storeFragments(HostThread *host, const Access *site, int64_t base, int64_t offset,
                    const Fragments *fragments) {
  host->storeFragments(locate(*site, base, offset), *fragments);
}

void multiplyFragments(HostThread *host, const Instr *instr, FragmentProduct *product) {
  host->multiplyFragments(*instr, *product);
}

void warpgroupMultiply(HostThread *host, const Access *left, int64_t leftBase, int64_t leftOffset,
                       const Access *right, int64_t rightBase, int64_t rightOffset,
                       int64_t accumulates, const Fragments *leftFragments) {
  host->warpgroupMultiply(*left->instr,
                          {static_cast<int>(locate(*left, leftBase, leftOffset).address),
                           static_cast<int>(locate(*right, rightBase, rightOffset).address)},
                          *leftFragments, accumulates != 0);
}

void warpgroupWait(HostThread *host, const Instr *instr) { host->warpgroupWait(*instr); }
void setRegisters(HostThread *host, const Instr *instr) { host->setRegisters(*instr); }

uint64_t readSum(HostThread *host, int64_t variable) {
  return host->readSum(static_cast<int>(variable));
}

void writeSum(HostThread *host, int64_t variable, int64_t bits) {
  host->writeSum(static_cast<int>(variable), static_cast<uint32_t>(bits));
}

void namedBarrier(HostThread *host, const Instr *instr, int64_t id) {
  host->namedBarrier(*instr, static_cast<int>(id));
}

void initMbarrier(HostThread *host, const Instr *instr, int64_t offset) {
  host->initMbarrier(*instr, static_cast<int>(offset));
}

void arrive(HostThread *host, const Instr *instr, int64_t offset, int64_t bytes, int64_t rank,
            int64_t isOn) {
  std::optional<int> clusterRank;
  if (std::get<instr::Arrive>(*instr).clusterRank)
    clusterRank = static_cast<int>(rank);
  if (isOn)
    host->arrive(*instr, static_cast<int>(offset), static_cast<int>(bytes), clusterRank);
}

void wait(HostThread *host, const Instr *instr, int64_t offset, int64_t parity) {
  host->wait(*instr, static_cast<int>(offset), static_cast<int>(parity));
}

void sync(HostThread *host, const Instr *instr) { host->sync(*instr); }
void trap(HostThread *host, const Instr *instr) { host->trap(*instr); }

uint64_t maths(uint64_t op, uint64_t type, uint64_t arity, uint64_t x, uint64_t y) {
  const Literal operands[] = {{DType(type), x}, {DType(type), y}};
  return evaluate(ScalarOp(op), DType(type), {operands, arity}).bits;
}

} // namespace runtime
} // namespace

Value *HostMachine::pointerTo(const void *object) {
  return builder.getInt64(reinterpret_cast<uintptr_t>(object));
}

template <typename Function> Value *HostMachine::call(Function *callee, ValueList operands) {
  llvm::SmallVector<llvm::Type *, 8> types;
  for (Value *operand : operands)
    types.push_back(operand->getType());
  const bool returns = !std::is_void_v<typename decltype(std::function(callee))::result_type>;
  llvm::Type *result = returns ? builder.getInt64Ty() : builder.getVoidTy();
  Value *address = pointerTo(reinterpret_cast<const void *>(callee));
  return builder.CreateCall(llvm::FunctionType::get(result, types, false),
                            builder.CreateIntToPtr(address, builder.getPtrTy()), operands);
}

template <typename Function>
void HostMachine::callWithAccess(Function *callee, const Access &access) {
  call(callee, {function->getArg(Host), siteOf(access), orZero(access.base), orZero(access.offset),
                orZero(access.clusterRank), orZero(access.mbarrier), isOn(access.mask), buffer});
}

Value *HostMachine::orZero(Value *integer) {
  return integer ? builder.CreateSExt(integer, builder.getInt64Ty()) : builder.getInt64(0);
}

Value *HostMachine::isOn(Value *mask) {
  return mask ? builder.CreateZExt(mask, builder.getInt64Ty()) : builder.getInt64(1);
}

Value *HostMachine::word(int index) {
  return builder.CreateConstGEP1_32(builder.getInt32Ty(), buffer, index);
}

void HostMachine::fillBuffer(ValueList words) {
  for (int i = 0; i < std::ssize(words); ++i)
    builder.CreateStore(words[i], word(i));
}

Values HostMachine::readBuffer(llvm::Type *type, int count) {
  Values words;
  for (int i = 0; i < count; ++i)
    words.push_back(builder.CreateLoad(type, word(i)));
  return words;
}

void HostMachine::beginKernel(const Kernel &newKernel) {
  Builder &b = builder;
  kernel = &newKernel;
  firstArguments = {0};
  for (const KernelParam &param : kernel->params)
    firstArguments.push_back(firstArguments.back() + param.itemCount());
  auto *type = llvm::FunctionType::get(
      b.getVoidTy(), {b.getPtrTy(), b.getPtrTy(), b.getInt32Ty(), b.getInt32Ty()}, false);
  function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, functionName, b.module);
  function->setDoesNotThrow();
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "entry", function));
  buffer = b.createLocal(llvm::ArrayType::get(b.getInt32Ty(), bufferWords));
}

Value *HostMachine::param(int index, Value *element) {
  Builder &b = builder;
  const KernelParam &param = kernel->params[index];
  Value *position = b.getInt32(firstArguments[index]);
  if (element) {
    // An index out of range reads other data on a GPU. Here it is clamped, so that it cannot crash.
    Value *last = b.getInt32(param.arrayLength - 1);
    position = b.CreateAdd(position, b.CreateBinaryIntrinsic(llvm::Intrinsic::umin, element, last));
  }
  Value *slot = b.CreateGEP(b.getInt64Ty(), function->getArg(Arguments), position);
  return b.CreateLoad(b.typeOf(param.type), slot);
}

Value *HostMachine::special(instr::Special::Kind kind) {
  return function->getArg(kind == instr::Special::Kind::Thread ? Thread : Block);
}

Value *HostMachine::elect(const Instr &elect) {
  return builder.CreateIsNotNull(call(runtime::elect, {function->getArg(Host), pointerTo(&elect)}));
}

Values HostMachine::load(const Access &access) {
  callWithAccess(runtime::load, access);
  return readBuffer(builder.getInt32Ty(), access.words());
}

void HostMachine::store(const Access &access, ValueList words) {
  fillBuffer(words);
  callWithAccess(runtime::store, access);
}

void HostMachine::asyncCopy(const Access &to, const Access &from) {
  call(runtime::asyncCopy, {function->getArg(Host), siteOf(to), orZero(to.base), orZero(to.offset),
                            siteOf(from), orZero(from.base), orZero(from.offset), isOn(from.mask)});
}

void HostMachine::tensorCopy(const Access &shared, ValueList coordinates, Value *multicast) {
  fillBuffer(coordinates);
  call(runtime::tensorCopy,
       {function->getArg(Host), siteOf(shared), orZero(shared.base), orZero(shared.offset),
        orZero(shared.mbarrier), orZero(multicast), buffer});
}

Machine::Exchange HostMachine::compareAndSwap(const Access &access, Value *expected,
                                              Value *desired) {
  // A load and a store are atomic here, since threads switch only at barriers and shuffles.
  callWithAccess(runtime::load, access);
  Value *found = builder.CreateAlignedLoad(expected->getType(), buffer, llvm::Align(4));
  Access guarded = access;
  guarded.mask = builder.CreateICmpEQ(found, expected);
  builder.CreateAlignedStore(desired, buffer, llvm::Align(4));
  callWithAccess(runtime::store, guarded);
  return {found, guarded.mask};
}

Value *HostMachine::shuffle(const Instr &shuffle, Value *word, Value *lane) {
  Value *result = call(runtime::shuffle,
                       {function->getArg(Host), pointerTo(&shuffle), orZero(word), orZero(lane)});
  return builder.CreateTrunc(result, builder.getInt32Ty());
}

Values HostMachine::loadFragments(const Access &row, bool) {
  call(runtime::loadFragments,
       {function->getArg(Host), siteOf(row), orZero(row.base), orZero(row.offset), buffer});
  return readBuffer(builder.getInt32Ty(), row.words());
}

void HostMachine::storeFragments(const Access &row, bool, ValueList words) {
  fillBuffer(words);
  call(runtime::storeFragments,
       {function->getArg(Host), siteOf(row), orZero(row.base), orZero(row.offset), buffer});
}

Values HostMachine::multiplyFragments(const Instr &multiply, DType, ValueList factors,
                                      ValueList sums) {
  Values product(sums);
  product.append(factors.begin(), factors.end());
  fillBuffer(product);
  call(runtime::multiplyFragments, {function->getArg(Host), pointerTo(&multiply), buffer});
  return readBuffer(sums[0]->getType(), static_cast<int>(sums.size()));
}

void HostMachine::warpgroupMultiply(const WarpgroupOperands &operands) {
  const Access &right = operands.right, left = operands.left.value_or(right);
  const std::vector<int> &variables = std::get<instr::WarpgroupMultiply>(*right.instr).sums;
  for (size_t i = 0; i < variables.size(); ++i)
    sumSlots[variables[i]] = operands.sums[i];
  Values words;
  for (Value *slot : operands.leftFragments)
    words.push_back(builder.CreateLoad(builder.getInt32Ty(), slot));
  fillBuffer(words);
  call(runtime::warpgroupMultiply,
       {function->getArg(Host), siteOf(left), orZero(left.base), orZero(left.offset), siteOf(right),
        orZero(right.base), orZero(right.offset), isOn(operands.accumulates), buffer});
}

void HostMachine::moveSumsToHost() {
  Builder &b = builder;
  for (const auto &[variable, slot] : sumSlots) {
    while (!slot->use_empty()) {
      auto *use = llvm::cast<llvm::Instruction>(slot->user_back());
      b.SetInsertPoint(use);
      if (auto *write = llvm::dyn_cast<llvm::StoreInst>(use)) {
        call(runtime::writeSum,
             {function->getArg(Host), b.getInt64(variable),
              orZero(b.CreateBitCast(write->getValueOperand(), b.getInt32Ty()))});
      } else {
        Value *bits = call(runtime::readSum, {function->getArg(Host), b.getInt64(variable)});
        use->replaceAllUsesWith(
            b.CreateBitCast(b.CreateTrunc(bits, b.getInt32Ty()), use->getType()));
      }
      use->eraseFromParent();
    }
  }
}

void HostMachine::warpgroupWait(const Instr &wait, ValueList) {
  call(runtime::warpgroupWait, {function->getArg(Host), pointerTo(&wait)});
}

void HostMachine::setRegisters(const Instr &set) {
  call(runtime::setRegisters, {function->getArg(Host), pointerTo(&set)});
}

void HostMachine::sync(const Instr &sync) {
  call(runtime::sync, {function->getArg(Host), pointerTo(&sync)});
}

void HostMachine::namedBarrier(const Instr &barrier, Value *number) {
  call(runtime::namedBarrier, {function->getArg(Host), pointerTo(&barrier), orZero(number)});
}

void HostMachine::initMbarrier(const Instr &init, Value *mbarrier) {
  call(runtime::initMbarrier, {function->getArg(Host), pointerTo(&init), orZero(mbarrier)});
}

void HostMachine::arrive(const Instr &arrive, Value *mbarrier, Value *bytes, Value *clusterRank,
                         Value *mask) {
  call(runtime::arrive, {function->getArg(Host), pointerTo(&arrive), orZero(mbarrier),
                         orZero(bytes), orZero(clusterRank), isOn(mask)});
}

void HostMachine::wait(const Instr &wait, Value *mbarrier, Value *parity) {
  call(runtime::wait, {function->getArg(Host), pointerTo(&wait), orZero(mbarrier), orZero(parity)});
}

void HostMachine::trap(const Instr &trap) {
  call(runtime::trap, {function->getArg(Host), pointerTo(&trap)});
}

Values HostMachine::assemble(const std::string &, llvm::ArrayRef<llvm::Type *>, ValueList) {
  fail({}, "inline_asm_elementwise: only a GPU can run PTX");
}

Value *HostMachine::callMaths(ScalarOp op, DType type, ValueList operands) {
  Builder &b = builder;
  const auto bits = [&](Value *value) { return b.CreateZExt(b.toBits(value), b.getInt64Ty()); };
  Value *result = call(runtime::maths, {b.getInt64(uint64_t(op)), b.getInt64(uint64_t(type)),
                                        b.getInt64(operands.size()), bits(operands.front()),
                                        bits(operands.back())});
  return b.fromBits(b.CreateTrunc(result, b.getIntNTy(8 * byteSize(type))), type);
}

Value *HostMachine::floatToInt(Value *value, llvm::Type *type) {
  return builder.CreateIntrinsic(llvm::Intrinsic::fptosi_sat, {type, value->getType()}, {value});
}

Value *HostMachine::maskAndFlip(Value *word, uint32_t mask, uint32_t flips) {
  return builder.CreateXor(builder.CreateAnd(word, mask), flips);
}

Value *HostMachine::join(WordPart low, WordPart high, int bytes) {
  Builder &b = builder;
  const uint64_t width = 8ULL * bytes;
  Value *lowBits = b.CreateAnd(b.CreateLShr(low.word, 8ULL * low.first), (1ULL << width) - 1);
  return b.CreateOr(lowBits, b.CreateShl(b.CreateLShr(high.word, 8ULL * high.first), width));
}

Value *HostMachine::roundPair(DType type, Value *low, Value *high) {
  return portableRoundPair(builder, type, low, high);
}

Value *HostMachine::fmaPairs(DType type, Value *a, Value *b, Value *c) {
  return portableFmaPairs(builder, type, a, b, c);
}

Value *HostMachine::widen(DType type, Value *word, int lane) {
  return portableWiden(builder, type, word, lane);
}

} // namespace fusec::codegen
