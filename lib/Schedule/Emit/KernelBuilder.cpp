// Instructions, bodies and parameters.
#include "KernelBuilder.h"

#include "fusec/Support/Fold.h"

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

/// Tell the kinds of instruction apart in the table of those already computed.
enum : int64_t { ConstantKey = -1, ParameterKey = -2, SpecialKey = -3 };

} // namespace

KernelBuilder::KernelBuilder(Target target, DType indexType, int threads, bool launchesEarly)
    : target(target), indexDType(indexType) {
  kernel.threads = threads;
  kernel.launchesEarly = launchesEarly;
}

Reg KernelBuilder::newReg(DType type) {
  kernel.regTypes.push_back(type);
  homes.push_back(bodyNumber);
  constants.emplace_back();
  return {static_cast<int>(homes.size()) - 1};
}

std::vector<Reg> KernelBuilder::newRegs(DType type, int count) {
  std::vector<Reg> regs(count);
  std::ranges::generate(regs, [&] { return newReg(type); });
  return regs;
}

/// As late as can be, so that index arithmetic overlaps the earlier kernel.
void KernelBuilder::awaitPriorKernels() {
  if (!kernel.launchesEarly || std::exchange(hasAwaited, true))
    return;
  sync(instr::Sync::Kind::PriorKernels);
  sync(instr::Sync::Kind::ReleaseNext);
}

void KernelBuilder::beforePriorKernels(const std::function<void()> &fill) {
  const bool before = std::exchange(hasAwaited, true);
  fill();
  hasAwaited = before;
  awaitPriorKernels();
}

void KernelBuilder::emit(Instr instruction) {
  instruction.origin = origin;
  body->push_back(std::move(instruction));
}

Reg KernelBuilder::constant(Literal value) {
  Reg &reg =
      computed[{ConstantKey, static_cast<int64_t>(value.type), static_cast<int64_t>(value.bits)}];
  if (!isVisible(reg)) {
    reg = newReg(value.type);
    constants.back() = value;
    emit(instr::Constant{reg, value});
  }
  return reg;
}

Reg KernelBuilder::compute(ScalarOp op, DType resultType, std::vector<Reg> operands,
                           Accuracy accuracy) {
  std::vector<FoldOperand> facts;
  std::vector key{static_cast<int64_t>(op), static_cast<int64_t>(resultType),
                  static_cast<int64_t>(accuracy)};
  for (Reg operand : operands) {
    facts.push_back({type(operand), known(operand)});
    key.push_back(operand.id);
  }
  Folded folded = fold(op, resultType, facts);
  if (const auto *literal = std::get_if<Literal>(&folded))
    return constant(*literal);
  if (const auto *position = std::get_if<size_t>(&folded))
    return operands[*position];
  if (op == ScalarOp::Select && operands[1] == operands[2])
    return operands[1];

  Reg &reg = computed[key];
  if (!isVisible(reg)) {
    reg = newReg(resultType);
    emit(instr::Compute{reg, op, accuracy, std::move(operands)});
  }
  return reg;
}

Reg KernelBuilder::apply(ScalarOp op, std::vector<Reg> operands, Accuracy accuracy) {
  DType resultType = isComparison(op) ? DType::Bool : type(operands.back());
  return compute(op, resultType, std::move(operands), accuracy);
}

std::vector<Reg> KernelBuilder::assemble(std::string text, std::span<const DType> resultTypes,
                                         std::vector<Reg> operands) {
  std::vector<Reg> results;
  for (DType resultType : resultTypes)
    results.push_back(newReg(resultType));
  emit(instr::Assembly{results, std::move(text), std::move(operands)});
  return results;
}

std::vector<Reg> KernelBuilder::repack(std::vector<Reg> word, DType resultType) {
  std::vector<Reg> results = newRegs(resultType, 4 / byteSize(resultType));
  emit(instr::Repack{results, std::move(word)});
  return results;
}

Reg KernelBuilder::select(Reg mask, Reg whenTrue, Reg whenFalse) {
  return mask ? apply(ScalarOp::Select, {mask, whenTrue, whenFalse}) : whenTrue;
}

Reg KernelBuilder::both(Reg a, Reg b) {
  if (!a || !b)
    return a ? a : b;
  return apply(ScalarOp::And, {a, b});
}

std::vector<Reg> KernelBuilder::run(const ScalarProgram &program, std::vector<Reg> inputs) {
  return program.build(*this, std::move(inputs));
}

int KernelBuilder::addParameterArray(std::string name, DType type, int length) {
  kernel.params.push_back({std::move(name), type, length});
  needs.arguments.emplace_back();
  return static_cast<int>(kernel.params.size()) - 1;
}

Reg KernelBuilder::readParameter(int parameter, Reg element) {
  Reg &reg = computed[{ParameterKey, parameter, element.id}];
  if (!isVisible(reg)) {
    reg = newReg(kernel.params[parameter].type);
    emit(instr::Param{reg, parameter, element});
  }
  return reg;
}

Reg KernelBuilder::argument(const LaunchArgument &argument, DType type) {
  size_t parameter = firstSharedParameter;
  while (parameter < kernel.params.size() &&
         (needs.arguments[parameter] != argument || kernel.params[parameter].type != type))
    ++parameter;
  if (parameter == kernel.params.size()) {
    std::string_view kind = std::holds_alternative<BufferRef>(argument) ? "pointer"
                            : std::holds_alternative<Expr>(argument)    ? "size"
                                                                        : "value";
    addParameterArray(fmt::format("{}{}", kind, parameter), type, parameterLength);
    needs.arguments.back() = argument;
  }
  return readParameter(static_cast<int>(parameter), parameterElement);
}

int KernelBuilder::tensorMap(TensorMap map, DType type, TensorBox box) {
  const int parameter = addParameterArray(fmt::format("map{}", kernel.params.size()), type, 0);
  kernel.params.back().box = std::move(box);
  needs.arguments.back() = std::move(map);
  return parameter;
}

Reg KernelBuilder::elect() {
  const Reg result = newReg(DType::Bool);
  emit(instr::Elect{result});
  return result;
}

void KernelBuilder::beginParameterArrays(Reg element, int length) {
  parameterElement = element;
  parameterLength = length;
  firstSharedParameter = kernel.params.size();
  // The variables' numbers decide the order of terms, and so that of parameters.
  variables.clear();
  indices.clear();
  masks.clear();
}

Reg KernelBuilder::special(instr::Special::Kind kind) {
  Reg &reg = computed[{SpecialKey, static_cast<int64_t>(kind)}];
  if (!isVisible(reg)) {
    reg = newReg(DType::I32);
    emit(instr::Special{reg, kind});
  }
  return reg;
}

Address KernelBuilder::global(BufferRef buffer, DType type, const Expr &offset, const Expr &span) {
  Address address{Space::Global, type, argument(buffer, DType::I64)};
  address.displacement = offset.constantTerm();
  if (!offset.isConstant()) {
    address.offset = index(offset.withConstantTerm(0));
    requireFit(span + std::abs(address.displacement));
  }
  awaitPriorKernels();
  return address;
}

Address KernelBuilder::shared(const Expr &region, DType type, const Expr &offset) {
  Address address{Space::Shared, type, convert(index(region), DType::I32)};
  address.displacement = offset.constantTerm();
  if (!offset.isConstant())
    address.offset = convert(index(offset.withConstantTerm(0)), DType::I32);
  return address;
}

Expr KernelBuilder::allocateShared(const Expr &bytes) {
  constexpr int alignment = 16;
  return std::exchange(needs.sharedBytes,
                       needs.sharedBytes + ceilDiv(bytes, alignment) * alignment);
}

std::vector<Reg> KernelBuilder::load(const Address &address, int count, Reg mask, Reuse reuse) {
  std::vector<Reg> results = newRegs(address.type, count);
  emit(instr::Load{results, address, mask, reuse});
  return results;
}

std::vector<Reg> KernelBuilder::loadUnaligned(const Address &address, int count, Reg mask) {
  std::vector<Reg> results = load(address, count, mask);
  std::get<instr::Load>(body->back()).isUnaligned = true;
  return results;
}

Reg KernelBuilder::shuffle(instr::Shuffle::Kind kind, Reg value, const Expr &lane) {
  if (known(value))
    return value;
  Reg &reg = computed[{static_cast<int64_t>(kind) + SpecialKey * 2, value.id, index(lane).id}];
  if (!isVisible(reg)) {
    Reg source = convert(index(lane), DType::I32);
    reg = newReg(type(value));
    emit(instr::Shuffle{reg, kind, value, source});
  }
  return reg;
}

Expr KernelBuilder::uniformWarp() {
  return variable(shuffle(instr::Shuffle::Kind::From, i32(floorDiv(thread(), warpSize)), 0),
                  kernel.threads / warpSize);
}

std::vector<Reg> KernelBuilder::loadFragments(const Address &row, bool transposes) {
  std::vector<Reg> results = newRegs(row.type, 16 / byteSize(row.type));
  emit(instr::LoadFragments{results, row, transposes});
  return results;
}

std::vector<Reg> KernelBuilder::multiplyFragments(std::vector<Reg> left, std::vector<Reg> right,
                                                  std::vector<Reg> sums) {
  std::vector<Reg> results = newRegs(type(sums[0]), 4);
  emit(instr::MultiplyFragments{results, std::move(sums), std::move(left), std::move(right)});
  return results;
}

int KernelBuilder::newVariable(Reg initial) {
  kernel.variableTypes.push_back(type(initial));
  int variable = static_cast<int>(kernel.variableTypes.size()) - 1;
  write(variable, initial);
  return variable;
}

std::vector<int> KernelBuilder::newVariables(size_t count, Reg initial) {
  std::vector<int> made(count);
  std::ranges::generate(made, [&] { return newVariable(initial); });
  return made;
}

Reg KernelBuilder::read(int variable) {
  Reg result = newReg(kernel.variableTypes[variable]);
  emit(instr::Read{result, variable});
  return result;
}

Body KernelBuilder::nested(const std::function<void()> &fill) {
  awaitPriorKernels();
  Body inner;
  Body *outer = std::exchange(body, &inner);
  int outerNumber = std::exchange(bodyNumber, static_cast<int>(openBodies.size()));
  openBodies.push_back(true);
  fill();
  openBodies[bodyNumber] = false;
  bodyNumber = outerNumber;
  body = outer;
  return inner;
}

void KernelBuilder::when(Reg condition, const std::function<void()> &fill) {
  if (!condition)
    fill();
  else if (known(condition) != Literal::ofInt(DType::Bool, 0))
    emit(instr::If{condition, nested(fill)});
}

void KernelBuilder::loop(const Expr &count, const std::function<void(const Expr &)> &fill) {
  instr::Loop loop{{}, index(0), exactIndex(count), index(1)};
  Expr outerCounter = innermostCounter;
  loop.body = nested([&] {
    loop.counter = newReg(indexDType);
    Expr counter = innermostCounter = variable(loop.counter, count);
    fill(counter);
  });
  innermostCounter = outerCounter;
  emit(std::move(loop));
}

void KernelBuilder::require(const Expr &condition) {
  if (!always(condition) && std::ranges::count(needs.required, condition) == 0)
    needs.required.push_back(condition);
}

void KernelBuilder::requireAlignment(BufferRef buffer, int bytes) {
  needs.alignments[buffer] = std::max(needs.alignments[buffer], bytes);
}

std::pair<Kernel, LaunchNeeds> KernelBuilder::finish() && {
  awaitPriorKernels();
  for (const auto &[size, constant] : magnitudes)
    if (Expr fits = le(size + constant, std::numeric_limits<int32_t>::max()); !always(fits))
      needs.fitsIndexType.push_back(fits);
  return {std::move(kernel), std::move(needs)};
}

} // namespace fusec
