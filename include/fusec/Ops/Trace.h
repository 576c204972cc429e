// The context in which decompositions run and their primitives are recorded.
#pragma once

#include "fusec/Graph/Builder.h"
#include "fusec/Ops/Signature.h"
#include "fusec/Support/Options.h"

#include <filesystem>
#include <utility>

namespace fusec {

struct Call;
class Memory;
class TensorFile;

/// What an error says of an operand.
struct NamedOperand {
  std::string parameter;
  std::string name;
  DType type = DType::F32;
  const Shape *shape = nullptr; ///< Null for a Python number.
  SourceLoc loc;
};

/// What an op returns: one value, a list or tuple of them, or nothing.
struct Results {
  Results() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Results(Val value) : values{std::move(value)} {}
  Results(Vals values) : values(std::move(values)), isList(true) {}
  // NOLINTEND(google-explicit-constructor)

  Vals values;
  bool isList = false;
};

class Trace {
public:
  /// Files that the graph names are relative to `directory`.
  Trace(const Options &options, std::filesystem::path directory);
  ~Trace();
  Trace(const Trace &) = delete;
  Trace &operator=(const Trace &) = delete;

  const Options options;
  const std::filesystem::path directory;
  Builder builder;
  /// Of the divisions, roots and transcendentals that are made now.
  Accuracy accuracy = Accuracy::Full;
  /// PyTorch's default dtype: of new floats, of Python floats, and of integers that become floats.
  DType defaultType = DType::F32;

  /// The size that a name in the graph stands for. The tracer sets it.
  std::function<Expr(const std::string &, SourceLoc)> sizeNamed;
  /// Traces the subgraph that the argument for `parameter` names. The tracer sets it.
  std::function<Vals(std::string_view parameter, const std::string &name, const Vals &operands)>
      runSubgraph;
  /// Within a branch: whether it is not taken, which silences its assertions.
  std::optional<Val> isSkipped;
  /// Within a loop: an i64 that differs in each round, and changes the key of random draws.
  std::optional<Val> roundKey;

  /// A size as a Python integer, and a condition on sizes as a Python bool.
  Val scalar(const Expr &size);
  Val truth(const Expr &condition);

  /// Calls an op as a graph would: `trace.call("softmax", {x, -1}, {{"dtype", DType::F32}})`.
  Val call(std::string_view op, Arg::List args, std::vector<Keyword> keywords = {});
  Vals callMany(std::string_view op, Arg::List args, std::vector<Keyword> keywords = {});

  /// Fails with "OP: `message`", at the argument for `parameter` or else at the op.
  [[noreturn]] void fail(std::string_view parameter, const std::string &message) const;
  /// Fails at the operand that `x` came from, and says what that is.
  [[noreturn]] void fail(const Val &x, const std::string &message) const;
  /// As `fail`, unless `condition` holds. The launch checks one that depends on the symbols.
  void require(const Expr &condition, std::string_view parameter, const std::string &message);
  void require(const Expr &condition, const Val &x, const std::string &message);
  /// Asserts on the device that every element of `condition` is true.
  void assertThat(const Val &condition, const std::string &message, bool setsStatus = false);

  int newRandomStream() { return randomStreams++; }
  int randomStreamCount() const { return randomStreams; }
  /// How many results the graph names. An op whose count would depend on a symbol requires this
  /// one.
  size_t wantedResults() const;
  /// Opens a file once. Its name is relative to the graph's.
  TensorFile &tensorFile(const std::string &name);

  // For the tracer and the machinery of lib/Ops.

  /// Runs one of the graph's ops. Each tensor that it returns has its place in `memory`.
  Results run(Call call, bool mayAutocast);
  Memory &memory() { return *storage; }
  std::vector<std::string> filesRead() const;

private:
  Results invoke(Call &call, bool mayAutocast);
  void nameOperands(Call &call);
  void autocast(Call &call);
  Requirement complaint(std::string_view parameter, const std::string &message) const;
  Requirement complaint(const Val &x, const std::string &message) const;
  void require(const Expr &condition, Requirement complaint);

  std::unique_ptr<Memory> storage;
  std::deque<NamedOperand> operands;
  const Call *graphCall = nullptr; ///< The op of the graph that is running.
  bool autocastsCalls = false;
  std::map<std::pair<Value, DType>, Val> autocasts;
  std::map<std::string, std::unique_ptr<TensorFile>> tensorFiles;
  int randomStreams = 0;
};

/// Lets divisions, roots and transcendentals approximate while it lives, as a composite op's may.
class Relaxed {
public:
  explicit Relaxed(Trace &trace)
      : trace(trace), outer(std::exchange(trace.accuracy, Accuracy::Relaxed)) {}
  ~Relaxed() { trace.accuracy = outer; }
  Relaxed(const Relaxed &) = delete;
  Relaxed &operator=(const Relaxed &) = delete;

private:
  Trace &trace;
  Accuracy outer;
};

} // namespace fusec
