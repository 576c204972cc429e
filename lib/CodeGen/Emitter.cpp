// Translates kernel IR to LLVM IR, instruction by instruction, for any machine.
#include "Arithmetic.h"
#include "Atomics.h"

namespace fusec::codegen {
namespace {

class Emitter {
public:
  Emitter(const Kernel &kernel, Machine &machine)
      : kernel(kernel), machine(machine), b(machine.builder), regs(kernel.regTypes.size()) {}

  void run() {
    machine.beginKernel(kernel);
    for (DType type : kernel.variableTypes) {
      variables.push_back(b.createLocal(b.typeOf(type)));
      b.CreateStore(llvm::Constant::getNullValue(b.typeOf(type)), variables.back());
    }
    emit(kernel.body);
    b.CreateRetVoid();
  }

  void operator()(const instr::Constant &i) {
    regs[i.result.id] = {
        b.fromBits(b.getIntN(8 * byteSize(i.value.type), i.value.bits), i.value.type)};
  }

  void operator()(const instr::Param &i) {
    regs[i.result.id] = {machine.param(i.index, value(i.element))};
  }

  void operator()(const instr::Special &i) { regs[i.result.id] = {machine.special(i.kind)}; }

  void operator()(const instr::Elect &i) { regs[i.result.id] = {machine.elect(*current)}; }

  void operator()(const instr::Compute &i) {
    const DType from = kernel.type(i.operands.back());
    const DType to = kernel.type(i.result);
    const Values operands = values(i.operands);
    if (i.op == ScalarOp::Bitcast)
      regs[i.result.id] = {b.fromBits(b.toBits(operands[0]), to)};
    else if (isCast(i.op))
      regs[i.result.id] = convert(machine, regs[i.operands[0].id], from, to);
    else if (auto sum = biasedSum(i))
      regs[i.result.id] = {.value = sum->value(b), .biased = sum};
    else
      regs[i.result.id] = {compute(machine, i.op, i.accuracy, from, operands)};
    if (i.op == ScalarOp::Mul && to == DType::F32)
      regs[i.result.id].scaled = asScaled(regs[i.operands[0].id], regs[i.operands[1].id]);
  }

  void operator()(const instr::Repack &i) {
    define(i.results, kernel.type(i.results[0]),
           pack(machine, kernel.type(i.operands[0]), elements(i.operands)));
  }

  void operator()(const instr::Assembly &i) {
    llvm::SmallVector<llvm::Type *> types;
    for (Reg result : i.results)
      types.push_back(b.typeOf(kernel.type(result)));
    const Values results = machine.assemble(i.text, types, values(i.operands));
    for (size_t k = 0; k < results.size(); ++k)
      regs[i.results[k].id] = {results[k]};
  }

  void operator()(const instr::Load &i) {
    const Access place = access(i.address, i.results.size(), i.mask, i.reuse);
    define(i.results, i.address.type, i.isUnaligned ? loadUnaligned(place) : machine.load(place));
  }

  void operator()(const instr::Store &i) {
    Access place = access(i.address, i.values.size(), i.mask, i.reuse);
    place.mbarrier = value(i.mbarrier);
    machine.store(place, pack(machine, i.address.type, elements(i.values)));
  }

  void operator()(const instr::Atomic &i) {
    emitAtomic(machine, access(i.address, i.values.size(), i.mask), i.combiner, i.address.type,
               elements(i.values));
  }

  void operator()(const instr::Shuffle &i) {
    const DType type = kernel.type(i.value);
    Values words = pack(machine, type, regs[i.value.id]);
    for (Value *&word : words)
      word = machine.shuffle(*current, word, value(i.lane));
    regs[i.result.id] = unpack(b, type, words, 1)[0];
  }

  void operator()(const instr::Sync &) { machine.sync(*current); }

  void operator()(const instr::NamedBarrier &i) { machine.namedBarrier(*current, value(i.number)); }

  void operator()(const instr::InitMbarrier &i) {
    machine.initMbarrier(*current, value(i.mbarrier));
  }

  void operator()(const instr::Arrive &i) {
    machine.arrive(*current, value(i.mbarrier), value(i.expectedBytes), value(i.clusterRank),
                   value(i.mask));
  }

  void operator()(const instr::Wait &i) {
    machine.wait(*current, value(i.mbarrier), value(i.parity));
  }

  void operator()(const instr::AsyncCopy &i) {
    machine.asyncCopy(access(i.to, i.count, {}), access(i.from, i.count, i.mask));
  }

  void operator()(const instr::TensorCopy &i) {
    Access shared = access(i.shared, kernel.params[i.map].box->elements(), {});
    shared.mbarrier = value(i.mbarrier);
    Values coordinates = values(i.coordinates);
    llvm::append_range(coordinates, values(i.taps));
    machine.tensorCopy(shared, coordinates, value(i.multicast));
  }

  void operator()(const instr::Prefetch &i) {
    machine.prefetch(value(i.pointer), value(i.offset), value(i.bytes), value(i.mask));
  }

  void operator()(const instr::PrefetchTensorMap &i) { machine.prefetchTensorMap(i.map); }

  void operator()(const instr::LoadFragments &i) {
    define(i.results, i.address.type, machine.loadFragments(fragmentRow(i.address), i.transposes));
  }

  void operator()(const instr::StoreFragments &i) {
    machine.storeFragments(fragmentRow(i.address), i.transposes,
                           pack(machine, i.address.type, elements(i.values)));
  }

  void operator()(const instr::MultiplyFragments &i) {
    const DType type = kernel.type(i.left[0]);
    Values factors = pack(machine, type, elements(i.left));
    factors.append(pack(machine, type, elements(i.right)));
    const Values sums = machine.multiplyFragments(*current, type, factors, values(i.sums));
    for (size_t k = 0; k < sums.size(); ++k)
      regs[i.results[k].id] = {sums[k]};
  }

  void operator()(const instr::WarpgroupMultiply &i) {
    WarpgroupOperands operands{.leftFragments = slots(i.leftFragments),
                               .right = access(i.right.start, 1, {}),
                               .sums = slots(i.sums),
                               .accumulates = value(i.accumulates)};
    if (i.leftFragments.empty())
      operands.left = access(i.left.start, 1, {});
    machine.warpgroupMultiply(operands);
  }

  void operator()(const instr::WarpgroupWait &i) { machine.warpgroupWait(*current, slots(i.sums)); }

  void operator()(const instr::SetRegisters &) { machine.setRegisters(*current); }

  void operator()(const instr::Read &i) {
    regs[i.result.id] = {b.CreateLoad(b.typeOf(kernel.type(i.result)), variables[i.variable])};
  }

  void operator()(const instr::Write &i) { b.CreateStore(value(i.value), variables[i.variable]); }

  void operator()(const instr::If &i) {
    b.createIf(value(i.condition), [&] { emit(i.body); });
  }

  void operator()(const instr::Loop &i) {
    const auto goesOn = [&](ValueList state) { return b.CreateICmpSLT(state[0], value(i.end)); };
    b.createWhile(value(i.begin), goesOn, [&](ValueList state) {
      regs[i.counter.id] = {state[0]};
      emit(i.body);
      return Values{b.CreateAdd(state[0], value(i.step))};
    });
  }

  void operator()(const instr::Exit &) {
    b.CreateRetVoid();
    b.SetInsertPoint(b.createBlock("exited"));
  }

  void operator()(const instr::Trap &) { machine.trap(*current); }

private:
  void emit(const Body &body) {
    for (const Instr &instr : body) {
      current = &instr;
      machine.locate(instr.origin);
      std::visit(*this, instr);
    }
  }

  void define(const std::vector<Reg> &results, DType type, ValueList words) {
    const Elements unpacked = unpack(b, type, words, results.size());
    for (size_t k = 0; k < unpacked.size(); ++k)
      regs[results[k].id] = unpacked[k];
  }

  std::optional<Biased> biasedSum(const instr::Compute &i) const {
    const std::optional<Biased> &first = regs[i.operands[0].id].biased;
    if (!first || (i.op != ScalarOp::Add && i.op != ScalarOp::Sub))
      return std::nullopt;
    return first->plus(value(i.operands[1]), i.op == ScalarOp::Sub);
  }

  Values loadUnaligned(Access access) {
    const int count = access.bytes / access.scale;
    const int64_t odd = access.displacement & (access.bytes - 1);
    Value *start = b.CreateAdd(
        access.offset, llvm::ConstantInt::get(access.offset->getType(), odd / access.scale));
    Value *skipped = b.CreateAnd(start, count - 1);
    access.offset = b.CreateSub(start, skipped);
    access.displacement -= odd;
    Values words = machine.load(access);
    access.displacement += access.bytes;
    words.append(machine.load(access));
    Value *shift = b.CreateMul(b.CreateTrunc(skipped, b.getInt32Ty()), b.getInt32(access.scale));
    return shiftedWords(b, words, shift, access.scale);
  }

  /// Null for an optional register that is absent.
  Value *value(Reg reg) const { return reg ? regs[reg.id].value : nullptr; }

  Values values(const std::vector<Reg> &list) const {
    Values result;
    for (Reg reg : list)
      result.push_back(value(reg));
    return result;
  }

  Values slots(const std::vector<int> &list) const {
    Values result;
    for (int variable : list)
      result.push_back(variables[variable]);
    return result;
  }

  Elements elements(const std::vector<Reg> &list) const {
    Elements result;
    for (Reg reg : list)
      result.push_back(regs[reg.id]);
    return result;
  }

  Access access(const Address &address, size_t count, Reg mask,
                Reuse reuse = Reuse::Unknown) const {
    const int size = byteSize(address.type);
    return {.instr = current,
            .space = address.space,
            .bytes = static_cast<int>(count) * size,
            .base = value(address.base),
            .offset = value(address.offset),
            .scale = size,
            .displacement = address.displacement * size,
            .clusterRank = value(address.clusterRank),
            .mask = value(mask),
            .reuse = reuse};
  }

  Access fragmentRow(const Address &address) const {
    return access(address, instr::fragmentRowBytes / byteSize(address.type), {});
  }

  const Kernel &kernel;
  Machine &machine;
  Builder &b;
  std::vector<Element> regs;
  std::vector<Value *> variables;
  const Instr *current = nullptr;
};

} // namespace

void emitKernel(const Kernel &kernel, Machine &machine) { Emitter(kernel, machine).run(); }

} // namespace fusec::codegen
