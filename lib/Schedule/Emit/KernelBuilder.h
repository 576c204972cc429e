// Writes one kernel, and collects what its launch must pass and may assume.
#pragma once

#include "fusec/Kernel/Plan.h"

#include <unordered_map>

namespace fusec {

/// What a kernel needs from its launch.
struct LaunchNeeds {
  std::vector<LaunchArgument> arguments;
  Expr sharedBytes;
  std::map<BufferRef, int> alignments;
  std::vector<Expr> required;
  /// Conditions under which no index overflows 32 bits; empty in a kernel with 64-bit indices.
  std::vector<Expr> fitsIndexType;
};

/// The size that each product of indices in `expr` is multiplied by; sizes alone stand under 1.
std::map<Expr, Expr> stridesByIndices(const Expr &expr);

/// Equal computations are shared and known results folded. Parts of expressions that hold no index
/// are left to the host, and arrive as parameters.
class KernelBuilder {
public:
  KernelBuilder(Target target, DType indexType, int threads, bool launchesEarly);

  Reg constant(Literal value);
  Reg integer(DType type, int64_t value) { return constant(Literal::ofInt(type, value)); }
  Reg compute(ScalarOp op, DType type, std::vector<Reg> operands,
              Accuracy accuracy = Accuracy::Full);
  std::vector<Reg> assemble(std::string text, std::span<const DType> resultTypes,
                            std::vector<Reg> operands);
  /// An operation whose result has its last operand's type, or is a comparison's bool.
  Reg apply(ScalarOp op, std::vector<Reg> operands, Accuracy accuracy = Accuracy::Full);
  Reg convert(Reg value, DType type) { return compute(ScalarOp::Convert, type, {value}); }
  std::vector<Reg> repack(std::vector<Reg> word, DType type);
  /// These two take an absent mask for true.
  Reg select(Reg mask, Reg whenTrue, Reg whenFalse);
  Reg both(Reg a, Reg b);
  std::vector<Reg> run(const ScalarProgram &program, std::vector<Reg> inputs);
  Reg argument(const LaunchArgument &argument, DType type);
  /// Gives the number of a new parameter.
  int tensorMap(TensorMap map, DType type, TensorBox box);
  Reg special(instr::Special::Kind kind);
  Reg elect();

  /// A variable that stands for the integer `value`, which must lie in [0, extent).
  Expr variable(Reg value, const Expr &extent);
  /// Computes `value` once, and gives a variable for it, which keeps later expressions short.
  Expr hold(const Expr &value, const Expr &extent) { return variable(index(value), extent); }
  /// The warp's number in its block, such that ptxas knows that the lanes agree on it.
  Expr uniformWarp();
  Expr thread() { return variable(special(instr::Special::Kind::Thread), kernel.threads); }
  /// An expression's value, modulo the range of the index type.
  Reg index(const Expr &expr);
  Reg i32(const Expr &expr) { return convert(index(expr), DType::I32); }
  /// Likewise, where the launch must make sure that the value fits.
  Reg exactIndex(const Expr &expr);
  /// Absent if the condition always holds.
  Reg mask(const Expr &condition);

  Address global(BufferRef buffer, DType type, const Expr &offset, const Expr &span);
  Address shared(const Expr &region, DType type, const Expr &offset);
  /// The byte offset of a new region of shared memory.
  Expr allocateShared(const Expr &bytes);
  std::vector<Reg> load(const Address &address, int count, Reg mask = {}, Reuse reuse = {});
  std::vector<Reg> loadUnaligned(const Address &address, int count, Reg mask);
  Reg shuffle(instr::Shuffle::Kind kind, Reg value, const Expr &lane);
  std::vector<Reg> loadFragments(const Address &row, bool transposes);
  std::vector<Reg> multiplyFragments(std::vector<Reg> left, std::vector<Reg> right,
                                     std::vector<Reg> sums);
  void sync(instr::Sync::Kind kind) { emit(instr::Sync{kind}); }
  void emit(Instr instruction);

  int newVariable(Reg initial);
  std::vector<int> newVariables(size_t count, Reg initial);
  Reg read(int variable);
  void write(int variable, Reg value) { emit(instr::Write{variable, value}); }
  void when(Reg condition, const std::function<void()> &body);
  void loop(const Expr &count, const std::function<void(const Expr &counter)> &body);
  /// For the start of a kernel, which touches no global memory and so need not wait.
  void beforePriorKernels(const std::function<void()> &body);
  /// The counter of the innermost open loop, or 0.
  const Expr &loopCounter() const { return innermostCounter; }

  void require(const Expr &condition);
  void requireAlignment(BufferRef buffer, int bytes);
  /// From here on each new parameter is an array of `length`, read at `element`. What follows
  /// asks for the same parameters, in the same order, as it would in a kernel of its own.
  void beginParameterArrays(Reg element, int length);
  /// Reads the element at `element` of a new array of parameters, whose arguments the caller adds.
  int addParameterArray(std::string name, DType type, int length);
  Reg readParameter(int parameter, Reg element);

  DType indexType() const { return indexDType; }
  DType type(Reg reg) const { return kernel.type(reg); }
  std::optional<Literal> known(Reg reg) const { return constants[reg.id]; }
  /// Whether the body that defines `reg` is still open.
  bool isVisible(Reg reg) const { return reg && openBodies[homes[reg.id]]; }
  std::pair<Kernel, LaunchNeeds> finish() &&;

  int origin = -1; ///< Of the instructions that follow.
  const Target target;

private:
  Reg newReg(DType type);
  std::vector<Reg> newRegs(DType type, int count);
  Body nested(const std::function<void()> &body);
  void awaitPriorKernels();
  Reg lower(const Expr &expr);
  Reg lower(const Atom &atom);
  Reg lowerCondition(const Atom &atom);
  Reg quotient(const Expr &dividend, const Expr &divisor);
  void requireFit(const Expr &expr);

  Kernel kernel;
  LaunchNeeds needs;
  DType indexDType;
  bool hasAwaited = false;
  Expr innermostCounter;
  Reg parameterElement;
  int parameterLength = 0;
  size_t firstSharedParameter = 0; ///< Earlier parameters are not reused.

  Body *body = &kernel.body;
  int bodyNumber = 0;
  std::vector<bool> openBodies{true};
  std::vector<int> homes;
  std::vector<std::optional<Literal>> constants;
  std::map<std::vector<int64_t>, Reg> computed;
  std::vector<Reg> variables; ///< The register behind each variable of expressions.
  std::unordered_map<Expr, Reg> indices, masks;
  std::map<Expr, int64_t> magnitudes; ///< The largest constant term of each size that must fit.
};

} // namespace fusec
