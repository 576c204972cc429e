// Checks a kernel's scopes, types and launch attributes.
#include "fusec/Kernel/Kernel.h"
#include "fusec/Support/Error.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace fusec {
namespace {

bool isIndexType(DType type) { return type == DType::I32 || type == DType::I64; }

size_t elementsPerLane(int fragments, DType type) { return 4 * fragments / byteSize(type); }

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
    check(!usesWarpgroups || kernel.threads % warpgroupSize == 0, "a block has whole warpgroups");
  }

  void operator()(const instr::Constant &i) { define(i.result, i.value.type); }

  void operator()(const instr::Param &i) {
    checkIndex(i.index, kernel.params.size());
    const KernelParam &param = kernel.params[i.index];
    check(!param.box, "only copies use a tensor map");
    check(bool(i.element) == (param.arrayLength > 0), "exactly the arrays are indexed");
    useOptional(i.element, DType::I32);
    define(i.result, param.type);
  }

  void operator()(const instr::Special &i) { define(i.result, DType::I32); }

  void operator()(const instr::Elect &i) { define(i.result, DType::Bool); }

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

  void operator()(const instr::Repack &i) {
    for (const std::vector<Reg> *side : {&i.operands, &i.results})
      check(!side->empty() && side->size() * byteSize(typeOf(side->front())) == 4,
            "four bytes are repacked");
    useAll(i.operands, typeOf(i.operands[0]));
    for (Reg result : i.results)
      define(result, typeOf(i.results[0]));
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
    useOptional(i.mbarrier, DType::I32);
    check(!i.mbarrier ||
              (i.address.clusterRank && i.values.size() == 1 && byteSize(i.address.type) >= 4),
          "an mbarrier counts one value of 4 or 8 bytes, with a rank");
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

  void operator()(const instr::TensorCopy &i) {
    const KernelParam &map = tensorMap(i.map);
    checkOwnShared(i.shared, 1);
    check(i.shared.type == map.type, "a tensor copy moves the type of its map");
    check(i.coordinates.size() == map.box->rank(), "each dimension has a coordinate");
    check(i.taps.size() == map.box->pixelSteps.size() && (i.taps.empty() || i.mbarrier),
          "a copy in im2col mode is a load, with a tap for each spatial dimension");
    useAll(i.taps, DType::I32);
    useAll(i.coordinates, DType::I32);
    useOptional(i.mbarrier, DType::I32);
    useOptional(i.multicast, DType::I32);
    check(!i.multicast || (i.mbarrier && kernel.clusterSize > 1),
          "only a load in a cluster is multicast");
  }

  void operator()(const instr::Prefetch &i) {
    use(i.pointer, DType::I64);
    use(i.offset, DType::I32);
    use(i.bytes, DType::I32);
    useOptional(i.mask, DType::Bool);
  }

  void operator()(const instr::PrefetchTensorMap &i) { tensorMap(i.map); }

  void operator()(const instr::Shuffle &i) {
    use(i.lane, DType::I32);
    define(i.result, use(i.value));
  }

  void operator()(const instr::LoadFragments &i) {
    checkFragments(i.address, i.results.size(), i.transposes);
    for (Reg result : i.results)
      define(result, i.address.type);
  }

  void operator()(const instr::StoreFragments &i) {
    checkFragments(i.address, i.values.size(), i.transposes);
    useAll(i.values, i.address.type);
  }

  void operator()(const instr::MultiplyFragments &i) {
    check(!i.left.empty(), "a product has factors");
    const MmaType &type = mmaType(use(i.left[0]));
    check(i.left.size() == elementsPerLane(4, type.factor) &&
              i.right.size() == elementsPerLane(2, type.factor) && i.sums.size() == 4 &&
              i.results.size() == 4,
          "four fragments times two add to four sums");
    useAll(i.left, type.factor);
    useAll(i.right, type.factor);
    useAll(i.sums, type.sum);
    for (Reg result : i.results)
      define(result, type.sum);
  }

  void operator()(const instr::WarpgroupMultiply &i) {
    const MmaType &right = checkFactor(i.right);
    const MmaType &left = i.leftFragments.empty() ? checkFactor(i.left) : right;
    check(i.leftFragments.empty() || i.leftFragments.size() == 4, "a left has four fragments");
    for (int fragment : i.leftFragments)
      check(variableType(fragment) == DType::I32, "a fragment is an i32 in each lane");
    check(&left == &right ||
              (byteSize(left.factor) == 1 && byteSize(right.factor) == 1 && left.sum == right.sum),
          "the factors have one type, or are both 8-bit floats or both integers");
    const size_t columns = 2 * i.sums.size();
    check(columns >= 8 && columns <= 256 && columns % 8 == 0,
          "a product has 8 to 256 columns, in steps of 8");
    check(isFloat(left.sum) || columns <= 32 || columns % 16 == 0,
          "an integer product of more than 32 columns has them in steps of 16");
    checkDistinctVariables(i.sums);
    for (int sum : i.sums)
      check(variableType(sum) == left.sum, "the sums have the type that the factors need");
    useOptional(i.accumulates, DType::Bool);
  }

  void operator()(const instr::WarpgroupWait &i) {
    check(i.pending >= 0 && i.pending <= 7, "0 to 7 groups of products are pending");
    checkDistinctVariables(i.sums);
    for (int sum : i.sums)
      check(variableType(sum) == DType::F32 || variableType(sum) == DType::I32,
            "sums are f32 or i32");
  }

  void operator()(const instr::SetRegisters &i) {
    check(i.count >= 24 && i.count <= 256 && i.count % 8 == 0,
          "a thread has 24 to 256 registers, in steps of 8");
  }

  void operator()(const instr::Sync &i) {
    using Kind = instr::Sync::Kind;
    waitsForPriorKernels |= i.kind == Kind::PriorKernels;
    check(i.pending == 0 ||
              (i.pending > 0 && (i.kind == Kind::CopyGroups || i.kind == Kind::StoreGroups)),
          "only a wait for groups leaves some pending");
  }

  void operator()(const instr::NamedBarrier &i) {
    use(i.number, DType::I32);
    check(i.threads > 0 && i.threads <= kernel.threads && i.threads % warpSize == 0,
          "whole warps of the block take part in a barrier");
  }

  void operator()(const instr::InitMbarrier &i) {
    use(i.mbarrier, DType::I32);
    check(i.arrivals > 0 && i.arrivals < 1 << 20, "a phase has from 1 to below 2^20 arrivals");
  }

  void operator()(const instr::Arrive &i) {
    use(i.mbarrier, DType::I32);
    useOptional(i.clusterRank, DType::I32);
    useOptional(i.mask, DType::Bool);
    useOptional(i.expectedBytes, DType::I32);
    check(!i.expectedBytes || !i.clusterRank, "only a block's own mbarrier expects bytes");
  }

  void operator()(const instr::Wait &i) { useAll({i.mbarrier, i.parity}, DType::I32); }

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

  void operator()(const instr::Exit &) {}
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
    check(kernel.threads > 0 && kernel.threads <= 1024 && kernel.threads % warpSize == 0,
          "a block has 1 to 32 whole warps");
    check(kernel.minBlocksPerSm >= 1, "at least one block is resident");
    check(kernel.clusterSize >= 1 && kernel.clusterSize <= 16, "a cluster has 1 to 16 blocks");
    check(kernel.maxSharedBytes >= 0, "shared memory has a size");
    check(std::ranges::none_of(kernel.regTypes, isComplex), "registers are real");
  }

  void checkParams() const {
    for (const KernelParam &param : kernel.params) {
      if (param.box)
        checkTensorMap(param);
      else
        check(isIndexType(param.type) || param.type == DType::F64,
              "parameters are i32, i64 or f64");
    }
    check(kernel.parameterBytes() <= maxParameterBytes, "the parameters fit in 32,764 bytes");
  }

  void checkTensorMap(const KernelParam &param) const {
    const auto &[extents, swizzle, steps] = *param.box;
    check(steps.empty() ||
              (extents.size() == 2 && steps.size() <= 3 && std::ranges::min(steps) >= 1 &&
               std::ranges::max(steps) <= mostPixelStep),
          "a box in im2col mode is channels by pixels, with up to three steps from 1 to 8");
    check(param.arrayLength == 0 && !isComplex(param.type), "a tensor map is one real tensor");
    check(!extents.empty() && extents.size() <= 5 && std::ranges::min(extents) >= 1 &&
              std::ranges::max(extents) <= 256,
          "a box has one to five extents, from 1 to 256");
    const int rowBytes = extents[0] * byteSize(param.type);
    check(rowBytes % 16 == 0, "a box's rows are multiples of 16 bytes");
    check(swizzle == 0 ||
              (swizzle == rowBytes && (swizzle == 32 || swizzle == 64 || swizzle == 128)),
          "a swizzled box has rows of its swizzle's 32, 64 or 128 bytes");
  }

  void checkBody(const Body &body) {
    const size_t outer = visible.size();
    for (const Instr &instr : body) {
      current = &instr;
      usesWarpgroups |= isWarpgroupInstr(instr);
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

  void checkOwnShared(const Address &address, size_t count) {
    checkAccess(address, count, {});
    check(address.space == Space::Shared && !address.clusterRank,
          "the address is in the block's shared memory");
  }

  const KernelParam &tensorMap(int param) const {
    checkIndex(param, kernel.params.size());
    check(kernel.params[param].box.has_value(), "the parameter is a tensor map");
    return kernel.params[param];
  }

  const MmaType &mmaType(DType factor) const {
    const MmaType *type = findMmaType(factor);
    check(type != nullptr, "tensor cores take the type");
    return *type;
  }

  void checkFragments(const Address &address, size_t count, bool transposes) {
    // A product's results may be of any 16-bit type.
    const DType type = byteSize(address.type) == 2 ? address.type : mmaType(address.type).factor;
    checkOwnShared(address, instr::fragmentRowBytes / byteSize(type));
    check(count == elementsPerLane(4, type), "four fragments move at once");
    check(!transposes || byteSize(type) == 2, "only 16-bit types are transposed");
  }

  const MmaType &checkFactor(const instr::SharedMatrix &matrix) {
    const int size = byteSize(matrix.start.type);
    checkOwnShared(matrix.start, 1);
    check(matrix.start.displacement * size % 16 == 0, "a factor is displaced by whole chunks");
    check(matrix.isKMajor || size == 2, "only 16-bit types are transposed");
    check(matrix.rowBytes == 128 ||
              (matrix.isKMajor && (matrix.rowBytes == 64 || matrix.rowBytes == 32)),
          "a factor's rows have 128 bytes, or 64 or 32 along K");
    check(matrix.isKMajor || (matrix.panelBytes >= 0 && matrix.panelBytes < 1 << 18 &&
                              matrix.panelBytes % swizzleAlignment == 0),
          "panels are whole groups of rows apart");
    return mmaType(matrix.start.type);
  }

  void checkDistinctVariables(std::vector<int> variables) const {
    std::ranges::sort(variables);
    check(std::ranges::adjacent_find(variables) == variables.end(), "no sum is named twice");
  }

  void checkWrite(const Address &address, const std::vector<Reg> &values, Reg mask) {
    checkAccess(address, values.size(), mask);
    useAll(values, address.type);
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

  void useAll(const std::vector<Reg> &regs, DType type) const {
    for (Reg reg : regs)
      use(reg, type);
  }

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
  bool waitsForPriorKernels = false, usesWarpgroups = false;
};

} // namespace

void verify(const Kernel &kernel) { KernelVerifier(kernel).run(); }

} // namespace fusec
