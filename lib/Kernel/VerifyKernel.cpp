// Checks a kernel's scopes, types and launch attributes.
#include "fusec/Kernel/Kernel.h"
#include "fusec/Support/Error.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace fusec {
namespace {

bool isIndexType(DType type) { return type == DType::I32 || type == DType::I64; }

class KernelVerifier {
public:
  explicit KernelVerifier(const Kernel &kernel)
      : kernel(kernel), states(kernel.regTypes.size(), State::Undefined) {}

  void run() {
    checkAttributes();
    checkParams();
    checkBody(kernel.body);
    check(!kernel.launchesEarly || waitsForPriorKernels,
          "a kernel that launches early waits for prior kernels");
  }

  void operator()(const instr::Constant &i) { define(i.result, i.value.type); }

  void operator()(const instr::Param &i) {
    checkIndex(i.index, kernel.params.size());
    const KernelParam &param = kernel.params[i.index];
    check(bool(i.element) == (param.arrayLength > 0), "exactly the arrays are indexed");
    useOptional(i.element, DType::I32);
    define(i.result, param.type);
  }

  void operator()(const instr::Special &i) { define(i.result, DType::I32); }

  void operator()(const instr::Compute &i) {
    const DType declared = typeOf(i.result);
    check(std::ssize(i.operands) == info(i.op).arity, "the operands number the op's arity");
    const DType type = use(i.operands.back());
    for (size_t k = 0; k + 1 < i.operands.size(); ++k)
      use(i.operands[k], i.op == ScalarOp::Select && k == 0 ? DType::Bool : type);
    check(accepts(i.op, type), "the op accepts its operands' type");
    if (i.op == ScalarOp::Bitcast)
      check(byteSize(declared) == byteSize(type), "a bitcast keeps the size");
    if (isCast(i.op))
      define(i.result, declared);
    else
      define(i.result, isComparison(i.op) ? DType::Bool : type);
  }

  void operator()(const instr::Assembly &i) {
    for (Reg operand : i.operands)
      use(operand);
    for (Reg result : i.results)
      define(result, typeOf(result));
  }

  void operator()(const instr::Load &i) {
    checkAccess(i.address, i.results.size(), i.mask);
    check(!i.isUnaligned || (i.address.offset && i.results.size() * byteSize(i.address.type) >= 4),
          "an unaligned load has an offset, and covers a word or more");
    for (Reg result : i.results)
      define(result, i.address.type);
  }

  void operator()(const instr::Store &i) {
    checkWrite(i.address, i.values, i.mask);
    useOptional(i.mailbox, DType::I32);
    check(!i.mailbox ||
              (i.address.clusterRank && i.values.size() == 1 && byteSize(i.address.type) >= 4),
          "mail is one value of 4 or 8 bytes, with a rank");
  }

  void operator()(const instr::Atomic &i) {
    checkWrite(i.address, i.values, i.mask);
    check(i.address.space == Space::Global, "atomics are global");
    check(i.combiner <= Combiner::Min, "an atomic is a sum, product, maximum or minimum");
  }

  void operator()(const instr::AsyncCopy &i) {
    checkAccess(i.to, i.count, i.mask);
    checkAccess(i.from, i.count, i.mask);
    check(i.from.space == Space::Global && i.to.space == Space::Shared && !i.to.clusterRank,
          "a copy goes from global memory to the block's shared memory");
    check(i.from.type == i.to.type && i.count * byteSize(i.to.type) >= 4,
          "a copy moves at least 4 bytes of one type");
  }

  void operator()(const instr::Shuffle &i) {
    use(i.lane, DType::I32);
    define(i.result, use(i.value));
  }

  void operator()(const instr::LoadFragments &i) {
    checkAccess(i.address, instr::fragmentSide, {});
    check(i.address.space == Space::Shared && !i.address.clusterRank,
          "fragments come from the block's shared memory");
    checkFactorType(i.address.type);
    check(i.results.size() == 8, "four fragments are loaded");
    for (Reg result : i.results)
      define(result, i.address.type);
  }

  void operator()(const instr::MultiplyFragments &i) {
    check(i.left.size() == 8 && i.right.size() == 4 && i.sums.size() == 4 && i.results.size() == 4,
          "four fragments times two add to two");
    const DType type = use(i.left[0]);
    checkFactorType(type);
    for (const std::vector<Reg> *factor : {&i.left, &i.right})
      for (Reg element : *factor)
        use(element, type);
    for (Reg sum : i.sums)
      use(sum, DType::F32);
    for (Reg result : i.results)
      define(result, DType::F32);
  }

  void operator()(const instr::Sync &i) {
    using Kind = instr::Sync::Kind;
    waitsForPriorKernels |= i.kind == Kind::PriorKernels;
    if (i.kind == Kind::OpenMailbox || i.kind == Kind::Mail)
      use(i.mailbox, DType::I32);
    if (i.kind == Kind::Mail)
      use(i.parity, DType::I32);
  }

  void operator()(const instr::Read &i) { define(i.result, variableType(i.variable)); }
  void operator()(const instr::Write &i) { use(i.value, variableType(i.variable)); }

  void operator()(const instr::If &i) {
    use(i.condition, DType::Bool);
    checkBody(i.body);
  }

  void operator()(const instr::Loop &i) {
    const DType type = use(i.begin);
    check(isIndexType(type), "a loop counts in i32 or i64");
    use(i.end, type);
    use(i.step, type);
    define(i.counter, type);
    checkBody(i.body);
    closeScope(visible.size() - 1);
  }

  void operator()(const instr::Trap &) {}

private:
  enum class State : uint8_t { Undefined, Visible, Closed };

  void check(bool holds, const char *invariant) const {
    if (!holds)
      bug("in kernel {}{}: expected that {}", kernel.name,
          current ? ", at `" + toString(kernel, *current) + "`" : "", invariant);
  }

  /// Apart from `check`, since an instruction with a stray number cannot be printed.
  void checkIndex(int index, size_t count) const {
    if (index < 0 || std::cmp_greater_equal(index, count))
      bug("in kernel {}: no register, variable or parameter has the number {}", kernel.name, index);
  }

  void checkAttributes() const {
    check(kernel.threads > 0 && kernel.threads <= 1024 && kernel.threads % 32 == 0,
          "a block has 1 to 32 whole warps");
    check(kernel.minBlocksPerSm >= 1, "at least one block is resident");
    check(kernel.clusterSize >= 1 && kernel.clusterSize <= 16, "a cluster has 1 to 16 blocks");
    check(kernel.maxSharedBytes >= 0, "shared memory has a size");
    check(std::ranges::none_of(kernel.regTypes, isComplex), "registers are real");
  }

  void checkParams() const {
    int64_t bytes = 0;
    for (const KernelParam &param : kernel.params) {
      check(isIndexType(param.type) || param.type == DType::F64, "parameters are i32, i64 or f64");
      const int64_t size = byteSize(param.type);
      bytes = (bytes + size - 1) / size * size + size * std::max(param.arrayLength, 1);
    }
    check(bytes <= maxParameterBytes, "the parameters fit in 32,764 bytes");
  }

  void checkBody(const Body &body) {
    const size_t outer = visible.size();
    for (const Instr &instr : body) {
      current = &instr;
      std::visit(*this, instr);
    }
    current = nullptr;
    closeScope(outer);
  }

  void closeScope(size_t outer) {
    for (; visible.size() > outer; visible.pop_back())
      states[visible.back().id] = State::Closed;
  }

  void checkAccess(const Address &address, size_t count, Reg mask) {
    const size_t bytes = count * byteSize(address.type);
    check(std::has_single_bit(bytes) && bytes <= 16, "an access covers 1, 2, 4, 8 or 16 bytes");
    use(address.base, address.space == Space::Global ? DType::I64 : DType::I32);
    if (address.offset)
      check(isIndexType(use(address.offset)), "an offset is i32 or i64");
    check(!address.clusterRank || address.space == Space::Shared, "only shared memory has a rank");
    useOptional(address.clusterRank, DType::I32);
    useOptional(mask, DType::Bool);
  }

  void checkFactorType(DType type) const {
    check(type == DType::F16 || type == DType::BF16, "factors are f16 or bf16");
  }

  void checkWrite(const Address &address, const std::vector<Reg> &values, Reg mask) {
    checkAccess(address, values.size(), mask);
    for (Reg value : values)
      use(value, address.type);
  }

  DType typeOf(Reg reg) const {
    checkIndex(reg.id, states.size());
    return kernel.type(reg);
  }

  DType variableType(int variable) const {
    checkIndex(variable, kernel.variableTypes.size());
    return kernel.variableTypes[variable];
  }

  DType use(Reg reg) const {
    const DType type = typeOf(reg);
    check(states[reg.id] == State::Visible, "each operand is defined and in scope");
    return type;
  }

  void use(Reg reg, DType type) const { check(use(reg) == type, "each operand has its type"); }

  void useOptional(Reg reg, DType type) const {
    if (reg)
      use(reg, type);
  }

  void define(Reg reg, DType type) {
    check(typeOf(reg) == type, "the result has its type");
    check(states[reg.id] == State::Undefined, "a register is assigned once");
    states[reg.id] = State::Visible;
    visible.push_back(reg);
  }

  const Kernel &kernel;
  std::vector<State> states;
  std::vector<Reg> visible;
  const Instr *current = nullptr;
  bool waitsForPriorKernels = false;
};

} // namespace

void verify(const Kernel &kernel) { KernelVerifier(kernel).run(); }

} // namespace fusec
