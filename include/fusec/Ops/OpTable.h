// The open set of ops. Each is one record: signature, promotion, autocast policy and formula.
#pragma once

#include "fusec/Ops/Trace.h"

#include <tuple>

namespace fusec {

/// What happens to an op's operands before its body runs. The body's results that have the type in
/// which it computed then return to the op's dtype; others, such as bools and indices, stay.
enum class Promote : uint8_t {
  None,  ///< Nothing: the body uses `widen` and `narrowTo` itself.
  Widen, ///< Each tensor goes to its opmath type. The op's dtype is the first one's.

  // The rest are for elementwise ops, whose results follow their operands' strides, and which have
  // an in-place form. All tensors, and the scalars `self` and `other`, go to one type.
  Common,     ///< PyTorch's `result_type`, in its opmath type.
  IntToFloat, ///< As Common, but the default dtype for bools and integers.
  Compare,    ///< As Common, but numbers round to a narrow float first.
  Select,     ///< As Common, but narrow floats stay narrow.
};

enum class Autocast : uint8_t {
  None,
  Lower,
  Fp32,
  Fp32SetOpt,
  Fp32Append,
  Promote,
  Parts, ///< The ops that the body calls apply their own policies.
};

/// A record's body, with its parameters' types erased.
using OpBody = std::function<Results(Trace &, const Call &)>;

struct OpRecord {
  Signature signature;
  Promote promote = Promote::None;
  Autocast autocast = Autocast::None;
  OpBody body;
  std::vector<std::string> promoted; ///< The parameters that promote, if not the usual ones.
  void (*check)(const Vals &operands) = nullptr;
  bool isRelaxed = false;
  bool hasInPlaceForm = false;
  bool rebindsInPlace = false;
};

/// A record with an argument for each parameter.
struct Call {
  const OpRecord *record = nullptr;
  bool isInPlace = false; ///< Whether the result is written to the first argument.
  Arg::List args;
  std::string op; ///< As the graph spells it.
  SourceLoc loc;
  size_t wantedResults = 0;
};

/// Hands a body its arguments in order, as the C++ types that it asks for.
class ArgReader {
public:
  ArgReader(Trace &trace, const Call &call) : trace(trace), call(call) {}

  template <typename T> T next() {
    if constexpr (std::is_same_v<T, Trace &>) {
      return trace;
    } else {
      T value{};
      read(advance(), value);
      return value;
    }
  }

private:
  const Arg &advance();
  void read(const Arg &arg, Arg &out) const;
  void read(const Arg &arg, Val &out) const;
  void read(const Arg &arg, Expr &out) const;
  void read(const Arg &arg, int64_t &out) const;
  void read(const Arg &arg, double &out) const;
  void read(const Arg &arg, bool &out) const;
  void read(const Arg &arg, DType &out) const;
  void read(const Arg &arg, MemoryFormat &out) const;
  void read(const Arg &arg, std::string &out) const;
  template <typename T> void read(const Arg &arg, std::optional<T> &out) const {
    if (!arg.as<Arg::None>())
      read(arg, out.emplace());
  }
  template <typename T> void read(const Arg &arg, std::vector<T> &out) const {
    for (const Arg &item : std::get<Arg::List>(arg.value)) {
      T value{};
      read(item, value);
      out.push_back(std::move(value));
    }
  }

  Trace &trace;
  const Call &call;
  int position = -1;
};

/// The records that one `add` made.
class Added {
public:
  explicit Added(std::vector<OpRecord *> records) : records(std::move(records)) {}

  /// Derives `NAME_`, which writes the results to the first argument, a tensor or a list of them.
  Added &inPlace();
  /// The same, but `NAME_` writes nothing: it turns its first argument into the resulting view.
  Added &inPlaceView();
  /// Runs the body under `Relaxed`.
  Added &relaxed();
  /// Names the parameters that promote; the others reach the body unchanged.
  Added &promoting(std::initializer_list<const char *> parameters);
  /// Shows those operands to `check` before they promote.
  Added &checking(void (*check)(const Vals &operands));

private:
  std::vector<OpRecord *> records;
};

/// One signature, or several that share a body.
struct Signatures {
  // NOLINTBEGIN(google-explicit-constructor)
  Signatures(const char *text);
  Signatures(std::string text);
  Signatures(std::initializer_list<std::string> texts);
  // NOLINTEND(google-explicit-constructor)

  std::vector<std::string> texts;
};

class OpTable {
public:
  /// `body` takes a `Trace &` first if it needs one, then the signature's parameters but for the
  /// ignored ones; it may leave out the last. It returns a `Val`, `Vals` or nothing.
  ///
  ///     Tensor, Scalar   Val                       ScalarType     DType
  ///     int, SymInt      int64_t, Expr or Val      MemoryFormat   MemoryFormat
  ///     float            double or Val             str            std::string
  ///     bool             bool or Val               T?, T[]        std::optional, std::vector
  ///
  /// `int64_t`, `double` and `bool` refuse a value that is not known at compile time. Overloads are
  /// tried in the order of their records.
  template <typename F>
  Added add(const Signatures &signatures, Promote promote, Autocast autocast, F body) {
    // Bodies without captures share one instance of `erase` for each list of parameter types.
    if constexpr (requires { +body; })
      return addRecords(signatures, promote, autocast, erase(+body, +body));
    else
      return addRecords(signatures, promote, autocast, erase(body, pointerLike(&F::operator())));
  }
  template <typename F> Added add(const Signatures &signatures, Promote promote, F body) {
    return add(signatures, promote, Autocast::None, body);
  }
  template <typename F> Added add(const Signatures &signatures, F body) {
    return add(signatures, Promote::None, Autocast::None, body);
  }

  /// Records by `Signature::opName`.
  const std::map<std::string, std::deque<OpRecord>, std::less<>> &ops() const { return records; }

private:
  template <typename F, typename R, typename... Ps>
  static auto pointerLike(R (F::*)(Ps...) const) -> R (*)(Ps...) {
    return nullptr;
  }
  template <typename T>
  using Stored = std::conditional_t<std::is_same_v<T, Trace &>, T, std::remove_cvref_t<T>>;

  template <typename F, typename R, typename... Ps> static OpBody erase(F body, R (*)(Ps...)) {
    return [body](Trace &trace, const Call &call) -> Results {
      [[maybe_unused]] ArgReader reader(trace, call);
      std::tuple<Stored<Ps>...> args{reader.next<Stored<Ps>>()...};
      if constexpr (std::is_void_v<R>) {
        std::apply(body, args);
        return {};
      } else {
        return std::apply(body, args);
      }
    };
  }
  Added addRecords(const Signatures &signatures, Promote promote, Autocast autocast,
                   const OpBody &body);

  std::map<std::string, std::deque<OpRecord>, std::less<>> records;
};

/// Every op that fusec knows.
const OpTable &opTable();

/// The text of `--list-ops`: one op a line, its name and then its signatures.
std::string listOps();
/// The page docs/ops.md.
std::string opReference();

} // namespace fusec
