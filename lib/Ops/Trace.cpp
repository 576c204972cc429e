// Runs ops: autocast, promotion, the body, and then the results' dtypes, strides and writes.
#include "Strides.h"
#include "ValAccess.h"
#include "fusec/Ops/Bind.h"
#include "fusec/Ops/Memory.h"
#include "fusec/Support/TensorFile.h"

#include <algorithm>
#include <set>

namespace fusec {
namespace {

/// The values among the arguments whose parameters `wanted` accepts.
template <typename Predicate> std::vector<Val *> valuesOf(Call &call, Predicate wanted) {
  std::vector<Val *> values;
  for (size_t i = 0; i < call.args.size(); ++i)
    if (wanted(call.record->signature.params[i]))
      forEachValue(call.args[i], [&](Val &x, const Arg &) { values.push_back(&x); });
  return values;
}

Vals copiesOf(const std::vector<Val *> &values) {
  Vals copies;
  for (const Val *x : values)
    copies.push_back(*x);
  return copies;
}

std::vector<Val *> tensorsOf(Call &call) {
  std::vector<Val *> values = valuesOf(call, [](const Param &) { return true; });
  std::erase_if(values, [](const Val *x) { return x->isScalar(); });
  return values;
}

bool promotes(const OpRecord &record, const Param &param) {
  if (!record.promoted.empty())
    return std::ranges::count(record.promoted, param.name) > 0;
  return param.kind == ParamKind::Tensor ||
         (param.kind == ParamKind::Scalar && record.promote != Promote::Widen &&
          (param.name == "self" || param.name == "other"));
}

/// Converts the operands as the record says, and returns the op's dtype.
std::optional<DType> promote(Call &call, bool isOnNumbers, DType defaultType) {
  Promote rule = call.record->promote;
  std::vector<Val *> operands =
      valuesOf(call, [&](const Param &param) { return promotes(*call.record, param); });
  if (call.record->check)
    call.record->check(copiesOf(operands));
  if (rule == Promote::None || operands.empty())
    return std::nullopt;
  if (rule == Promote::Widen) {
    DType type = operands[0]->type();
    for (Val *x : operands)
      *x = widen(*x);
    return type;
  }

  DType type =
      isOnNumbers ? commonType(copiesOf(operands)) : resultType(copiesOf(operands), defaultType);
  if (rule == Promote::IntToFloat && !isInexact(type))
    type = isOnNumbers ? DType::F64 : defaultType;
  for (Val *x : operands) {
    if (rule == Promote::Select || !isNarrowFloat(type))
      *x = convert(*x, type, isOnNumbers);
    else if (rule == Promote::Compare || x->type() == type)
      *x = widen(cast(*x, type));
    else if (x->isScalar())
      *x = cast(*x, DType::F32);
    else
      *x = widen(narrowTo(cast(*x, DType::F32), type));
  }
  return type;
}

/// A result in its op's dtype, with the strides that the body gave it, if any.
Val narrowed(const Val &result, DType type) {
  if (result.type() != opmathType(type) || result.type() == type)
    return result;
  Val narrow = narrowTo(result, type);
  return ValAccess::alias(result) ? withStrides(narrow, eagerStrides(result)) : narrow;
}

void writeBack(const Vals &targets, Results &results) {
  Trace &trace = targets[0].trace();
  if (results.values.size() != targets.size())
    trace.fail("", "it has no in-place form");
  for (size_t i = 0; i < targets.size(); ++i) {
    const Val &target = targets[i], &result = results.values[i];
    if (!canCast(result.type(), target.type()) || result.rank() > target.rank())
      trace.fail(target, fmt::format("its result, {}, does not fit in place", describe(result)));
    for (int axis = -result.rank(); axis < 0; ++axis)
      if (result.size(axis) != 1 && result.size(axis) != target.size(axis))
        trace.require(eq(result.size(axis), target.size(axis)), target,
                      fmt::format("its result, {}, does not fit in place", describe(result)));
    assign(target, result);
  }
  results.values = targets;
}

std::string describe(const NamedOperand &operand) {
  std::string subject = operand.name.empty()
                            ? operand.parameter
                            : fmt::format("'{}' ({})", operand.name, operand.parameter);
  if (!operand.shape)
    return fmt::format("{} is a number of type {}", subject, toString(operand.type));
  return fmt::format("{} is {}{}", subject, toString(operand.type), toString(*operand.shape));
}

} // namespace

Trace::Trace(const Options &options, std::filesystem::path directory)
    : options(options), directory(std::move(directory)), storage(std::make_unique<Memory>()) {}

Trace::~Trace() = default;

Val Trace::scalar(const Expr &size) {
  if (size.isConstant())
    return ValAccess::withOwner(size.constantTerm(), this);
  return ValAccess::withSize(Val::number(*this, builder.index({}, size, DType::I64)), size);
}

Val Trace::truth(const Expr &condition) {
  if (condition.isConstant())
    return ValAccess::withOwner(always(condition), this);
  return ValAccess::withSize(Val::number(*this, builder.index({}, condition, DType::Bool)),
                             condition);
}

Val Trace::call(std::string_view op, Arg::List args, std::vector<Keyword> keywords) {
  Vals results = callMany(op, std::move(args), std::move(keywords));
  ensure(results.size() == 1, "a called op has one result");
  return results[0];
}

Vals Trace::callMany(std::string_view op, Arg::List args, std::vector<Keyword> keywords) {
  Call inner = bindCall(*this, std::string(op), graphCall->loc, args, keywords, {});
  Vals results = invoke(inner, autocastsCalls).values;
  if (inner.isInPlace)
    for (Val &result : results)
      result = storage->current(result);
  return results;
}

size_t Trace::wantedResults() const { return graphCall->wantedResults; }

TensorFile &Trace::tensorFile(const std::string &name) {
  const std::string path = (directory / name).string();
  if (!tensorFiles.contains(path))
    tensorFiles.emplace(path, std::make_unique<TensorFile>(path));
  return *tensorFiles.at(path);
}

std::vector<std::string> Trace::filesRead() const {
  std::set<std::string> paths;
  for (const auto &[name, file] : tensorFiles)
    for (std::string &path : file->filesRead())
      paths.insert(std::move(path));
  return {paths.begin(), paths.end()};
}

Results Trace::run(Call call, bool mayAutocast) {
  const Call *caller = std::exchange(graphCall, &call);
  nameOperands(call);
  Results results = invoke(call, mayAutocast && options.autocast && (!caller || autocastsCalls));
  graphCall = caller;

  const std::vector<Param> &params = call.record->signature.params;
  bool mayAlias = call.isInPlace || (!params.empty() && params[0].isWritten) ||
                  std::ranges::any_of(params, &Param::isAliased);
  for (Val &result : results.values) {
    if (!result.isDefined())
      continue;
    result = ValAccess::withOwner(ValAccess::withSource(result, nullptr), this);
    if (result.isScalar() || (mayAlias && hasStorage(result)))
      continue;
    result = storage->allocate(result, hasStorage(result) ? contiguousStrides(result.shape())
                                                          : eagerStrides(result));
  }
  return results;
}

Results Trace::invoke(Call &call, bool mayAutocast) {
  const OpRecord &record = *call.record;
  Vals targets;
  if (call.isInPlace && !record.rebindsInPlace)
    forEachValue(call.args[0], [&](Val &x, const Arg &) { targets.push_back(x); });
  mayAutocast &= !call.isInPlace;
  if (mayAutocast)
    autocast(call);
  Vals tensors = copiesOf(tensorsOf(call));
  bool isElementwise = record.promote >= Promote::Common;
  bool isOnNumbers = isElementwise && tensors.empty();
  std::optional<DType> type = promote(call, isOnNumbers, defaultType);
  // Approximations are lost in the rounding to a narrow float, but would show in an f32 result.
  bool isRelaxed = record.isRelaxed && type != DType::F32;

  bool outerAutocasts =
      std::exchange(autocastsCalls, mayAutocast && record.autocast == Autocast::Parts);
  Accuracy outerAccuracy = std::exchange(accuracy, isRelaxed ? Accuracy::Relaxed : accuracy);
  Results results = record.body(*this, call);
  accuracy = outerAccuracy;
  autocastsCalls = outerAutocasts;

  for (Val &result : results.values) {
    if (!result.isDefined())
      continue;
    result = ValAccess::withOwner(result, this);
    if (isOnNumbers) {
      result = convert(result, commonType({ValAccess::asScalar(result)}), true);
      continue;
    }
    if (type)
      result = narrowed(result.isScalar() ? cast(result, *type) : result, *type);
    if (isElementwise)
      result = withStrides(result, elementwiseStrides(result.shape(), tensors));
  }
  if (!targets.empty())
    writeBack(targets, results);
  return results;
}

void Trace::nameOperands(Call &call) {
  for (size_t i = 0; i < call.args.size(); ++i)
    forEachValue(call.args[i], [&](Val &x, const Arg &arg) {
      operands.push_back({call.record->signature.params[i].name, arg.name, x.type(),
                          x.isScalar() ? nullptr : &x.shape(), arg.loc});
      x = ValAccess::withSource(x, &operands.back());
    });
}

void Trace::autocast(Call &call) {
  Autocast policy = call.record->autocast;
  if (policy == Autocast::None || policy == Autocast::Parts)
    return;
  bool hasType = std::ranges::any_of(call.args, [](const Arg &arg) { return arg.as<DType>(); });
  if (hasType && (policy == Autocast::Fp32SetOpt || policy == Autocast::Fp32Append))
    return;
  std::vector<Val *> eligible = tensorsOf(call);
  std::erase_if(eligible,
                [](const Val *x) { return !isFloat(x->type()) || x->type() == DType::F64; });

  DType type = policy == Autocast::Lower ? *options.autocast : DType::F32;
  if (policy == Autocast::Promote &&
      std::ranges::all_of(eligible, [&](const Val *x) { return x->type() == options.autocast; }))
    return;
  for (Val *x : eligible) {
    if (x->type() == type)
      continue;
    auto [cached, isNew] = autocasts.try_emplace({x->node(), type});
    if (isNew)
      cached->second = cast(*x, type);
    *x = laidOutLike(ValAccess::derived(cached->second, *x), *x);
  }
}

Requirement Trace::complaint(std::string_view parameter, const std::string &message) const {
  ensure(graphCall != nullptr, "an op is running when it fails");
  const std::vector<Param> &params = graphCall->record->signature.params;
  auto param = std::ranges::find(params, parameter, &Param::name);
  SourceLoc loc = param == params.end() ? SourceLoc() : graphCall->args[param - params.begin()].loc;
  return {0, fmt::format("{}: {}", graphCall->op, message), loc ? loc : graphCall->loc};
}

Requirement Trace::complaint(const Val &x, const std::string &message) const {
  const NamedOperand *operand = ValAccess::source(x);
  if (!operand)
    return complaint("", fmt::format("{}, not {}", message, describe(x)));
  Requirement result = complaint("", fmt::format("{}; {}", message, describe(*operand)));
  if (operand->loc)
    result.loc = operand->loc;
  return result;
}

void Trace::fail(std::string_view parameter, const std::string &message) const {
  Requirement error = complaint(parameter, message);
  throw Error(error.message, error.loc);
}

void Trace::fail(const Val &x, const std::string &message) const {
  Requirement error = complaint(x, message);
  throw Error(error.message, error.loc);
}

void Trace::require(const Expr &condition, std::string_view parameter, const std::string &message) {
  if (!always(condition))
    require(condition, complaint(parameter, message));
}

void Trace::require(const Expr &condition, const Val &x, const std::string &message) {
  if (!always(condition))
    require(condition, complaint(x, message));
}

void Trace::require(const Expr &condition, Requirement complaint) {
  if (never(condition))
    throw Error(complaint.message, complaint.loc);
  complaint.condition = condition;
  builder.require(std::move(complaint));
}

void Trace::assertThat(const Val &condition, const std::string &message, bool setsStatus) {
  Val holds = isSkipped ? condition | *isSkipped : condition;
  builder.addAssertion({holds.node(*this), complaint("", message).message, setsStatus});
}

} // namespace fusec
