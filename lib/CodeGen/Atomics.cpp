// Atomic merges of every type, made of what the machine has.
#include "Atomics.h"

#include "Arithmetic.h"

namespace fusec::codegen {
namespace {

ScalarOp mergeOp(Combiner combiner) {
  switch (combiner) {
  case Combiner::Sum: return ScalarOp::Add;
  case Combiner::Product: return ScalarOp::Mul;
  case Combiner::Max: return ScalarOp::Max;
  default: return ScalarOp::Min;
  }
}

/// A bool either decides the result or leaves it alone, so a store will do.
void mergeBool(Machine &machine, Access access, Combiner combiner, Value *value) {
  Builder &b = machine.builder;
  const bool deciding = combiner == Combiner::Sum || combiner == Combiner::Max;
  Value *decides = deciding ? value : b.CreateNot(value);
  access.mask = access.mask ? b.CreateAnd(access.mask, decides) : decides;
  machine.store(access, b.getInt32(deciding));
}

void mergeByExchange(Machine &machine, Access access, Combiner combiner, DType type,
                     const Element &element) {
  Builder &b = machine.builder;
  const DType wide = isNarrowFloat(type) ? DType::F32 : type;
  b.createIf(std::exchange(access.mask, nullptr), [&] {
    Value *operand = convert(machine, element, type, wide).value;
    const auto attempt = [&](ValueList state) {
      Value *old = convert(machine, {b.fromBits(state[0], type)}, type, wide).value;
      Value *merged = compute(machine, mergeOp(combiner), Accuracy::Full, wide, {old, operand});
      Value *desired = b.toBits(convert(machine, {merged}, wide, type).value);
      const Machine::Exchange exchange = machine.compareAndSwap(access, state[0], desired);
      return Values{exchange.found, b.CreateNot(exchange.succeeded)};
    };
    Value *first = b.toBits(unpack(b, type, machine.load(access), 1)[0].value);
    b.createWhile({first, b.getTrue()}, [](ValueList state) { return state[1]; }, attempt);
  });
}

} // namespace

void emitAtomic(Machine &machine, const Access &access, Combiner combiner, DType type,
                llvm::ArrayRef<Element> elements) {
  if (machine.tryAtomic(access, combiner, type, pack(machine, type, elements)))
    return;
  if (elements.size() > 1) {
    Access half = access;
    half.bytes /= 2;
    emitAtomic(machine, half, combiner, type, elements.take_front(elements.size() / 2));
    half.displacement += half.bytes;
    emitAtomic(machine, half, combiner, type, elements.drop_front(elements.size() / 2));
  } else if (type == DType::Bool) {
    mergeBool(machine, access, combiner, elements[0].value);
  } else {
    mergeByExchange(machine, access, combiner, type, elements[0]);
  }
}

} // namespace fusec::codegen
