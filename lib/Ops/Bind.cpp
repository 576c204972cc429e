// Matches arguments against signatures.
#include "fusec/Ops/Bind.h"

#include "Refusals.h"
#include "ValAccess.h"
#include "fusec/Support/Suggest.h"

#include <algorithm>

namespace fusec {
namespace {

struct Candidate {
  const OpRecord *record = nullptr;
  bool isInPlace = false;
};

void addCandidates(const std::string &name, std::vector<Candidate> &candidates) {
  const auto &ops = opTable().ops();
  if (auto found = ops.find(name); found != ops.end())
    for (const OpRecord &record : found->second)
      candidates.push_back({&record, false});
  if (!name.ends_with('_'))
    return;
  if (auto found = ops.find(name.substr(0, name.size() - 1)); found != ops.end())
    for (const OpRecord &record : found->second)
      if (record.hasInPlaceForm)
        candidates.push_back({&record, true});
}

std::vector<std::string> opNames() {
  std::vector<std::string> names;
  for (const auto &[name, records] : opTable().ops()) {
    names.push_back(name);
    if (std::ranges::any_of(records, &OpRecord::hasInPlaceForm))
      names.push_back(name + "_");
  }
  return names;
}

std::vector<Candidate> findOverloads(const std::string &op, SourceLoc loc) {
  std::string name = op;
  // A bare name never means a primitive, whose namespace comes last.
  std::span<const std::string_view> spaces = std::span(opNamespaces).first(opNamespaces.size() - 1);
  if (auto space = std::ranges::find(opNamespaces, op.substr(0, op.find('.')));
      space != opNamespaces.end() && op.size() > space->size()) {
    name.erase(0, space->size() + 1);
    spaces = {space, 1};
  }
  std::string overload = name.substr(std::min(name.find('.'), name.size()));
  name.resize(name.size() - overload.size());

  std::vector<Candidate> candidates;
  for (std::string_view space : spaces)
    if (candidates.empty())
      addCandidates(Signature{std::string(space), name}.opName(), candidates);
  if (std::optional<std::string_view> reason = whyRefused(name); reason && candidates.empty())
    fail(loc, "'{}' {}", op, *reason);
  if (candidates.empty())
    fail(loc, "unknown op '{}'{}", op,
         didYouMean(Signature{std::string(spaces[0]), name}.opName(), opNames()));
  // ATen names the overloads of in-place forms irregularly, so their arguments choose.
  if (overload.empty() || name.ends_with('_'))
    return candidates;

  overload.erase(0, 1);
  std::vector<std::string> known;
  std::erase_if(candidates, [&](const Candidate &candidate) {
    const std::string &own = candidate.record->signature.overload;
    return known.emplace_back(own.empty() ? "default" : own) != overload;
  });
  if (candidates.empty())
    fail(loc, "'{}' has no overload '{}'{}", name, overload, didYouMean(overload, known));
  return candidates;
}

const char *describe(ParamKind kind) {
  switch (kind) {
  case ParamKind::Tensor: return "a tensor";
  case ParamKind::Scalar: return "a number";
  case ParamKind::Int: return "an integer";
  case ParamKind::Float: return "a real number";
  case ParamKind::Bool: return "a bool";
  case ParamKind::Type: return "a dtype";
  case ParamKind::Format: return "a memory format";
  default: return "a string";
  }
}

std::string describe(const Arg &arg) {
  if (const auto *x = arg.as<Val>())
    return arg.name.empty() ? describe(*x)
                            : fmt::format("'{}', which is {}", arg.name, describe(*x));
  if (const auto *word = arg.as<std::string>())
    return fmt::format("'{}'", *word);
  return arg.as<Arg::List>() ? "a list" : arg.as<Arg::None>() ? "None" : "a value of another kind";
}

std::optional<MemoryFormat> parseFormat(std::string_view name) {
  if (name.starts_with("torch."))
    name.remove_prefix(6);
  static constexpr std::array<std::string_view, 4> names{"preserve_format", "contiguous_format",
                                                         "channels_last", "channels_last_3d"};
  const auto *found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(MemoryFormat(found - names.begin()));
}

/// One attempt to fit arguments to one signature.
class Matcher {
public:
  /// A lenient match lets numbers and 0-d tensors, and bools and integers, stand for each other.
  Matcher(Trace &trace, const std::string &op, SourceLoc loc, const ValueLookup &lookup,
          const Signature &signature, bool isLenient)
      : trace(trace), op(op), loc(loc), lookup(lookup), signature(signature), isLenient(isLenient) {
  }

  Arg::List match(const Arg::List &args, const std::vector<Keyword> &keywords) {
    std::vector<const Arg *> given = place(args, keywords);
    Arg::List bound;
    for (const Param &param : signature.params) {
      const Arg *arg = given[bound.size()];
      if (param.kind == ParamKind::Ignored)
        bound.emplace_back();
      else if (arg || param.defaultValue)
        bound.push_back(convert(arg ? *arg : *param.defaultValue, param));
      else
        fail(loc, "{}: the argument '{}' is missing from {}", op, param.name, toString(signature));
      progress += arg ? 1 : 0;
    }
    return bound;
  }

  int progress = 0; ///< How far the match came.

private:
  std::vector<const Arg *> place(const Arg::List &args, const std::vector<Keyword> &keywords) {
    const std::vector<Param> &params = signature.params;
    std::vector<const Arg *> given(params.size());
    for (size_t i = 0; i < args.size(); ++i) {
      if (i == params.size() || params[i].isKeywordOnly)
        fail(args[i].loc, "{}: too many arguments for {}", op, toString(signature));
      given[i] = &args[i];
    }
    for (const Keyword &keyword : keywords) {
      ++progress;
      auto param = std::ranges::find(params, keyword.name, &Param::name);
      if (param == params.end())
        checkIsIgnored(keyword);
      else if (std::exchange(given[param - params.begin()], &keyword.value))
        fail(keyword.loc, "{}: '{}' is given twice", op, keyword.name);
    }
    progress += 2;
    return given;
  }

  void checkIsIgnored(const Keyword &keyword) {
    if (keyword.name == "device" || keyword.name == "layout" || keyword.name == "pin_memory")
      return;
    std::vector<std::string_view> names;
    for (const Param &param : signature.params)
      names.push_back(param.name);
    std::string suggestion = didYouMean(keyword.name, names);
    progress += suggestion.empty() ? 0 : 1;
    fail(keyword.loc, "{}: unknown keyword '{}'{}", op, keyword.name,
         suggestion.empty() ? " for " + toString(signature) : suggestion);
  }

  Arg convert(const Arg &arg, const Param &param) const {
    if (arg.as<Arg::None>() && param.isOptional)
      return arg;
    if (!param.isList || (param.isNested && !arg.as<Arg::List>()))
      return convertItem(arg, param);
    Arg::List items;
    if (const auto *list = arg.as<Arg::List>()) {
      for (const Arg &item : *list) {
        if (item.as<Arg::None>() && param.hasOptionalItems)
          items.push_back(item);
        else
          items.push_back(param.isNested ? convert(item, param) : convertItem(item, param));
      }
    } else if (param.repeat > 0 || (isLenient && param.kind == ParamKind::Int && arg.as<Val>())) {
      items.assign(std::max(param.repeat, 1), convertItem(arg, param));
    } else {
      mismatch(arg, param, "a list");
    }
    Arg result;
    result.value = std::move(items);
    result.loc = arg.loc;
    return result;
  }

  Arg convertItem(Arg arg, const Param &param) const {
    if (const auto *size = arg.as<Expr>())
      arg.value = trace.scalar(*size);
    if (arg.as<std::string>())
      resolve(arg, param);
    if (!fits(arg, param.kind))
      mismatch(arg, param, describe(param.kind));
    if (const auto *x = arg.as<Val>())
      arg.value = ValAccess::withOwner(*x, &trace);
    return arg;
  }

  void resolve(Arg &arg, const Param &param) const {
    std::string text = *arg.as<std::string>();
    if (param.kind == ParamKind::Type) {
      if (std::optional<DType> type = parseDType(text))
        arg.value = *type;
    } else if (param.kind == ParamKind::Format) {
      if (std::optional<MemoryFormat> format = parseFormat(text))
        arg.value = *format;
    } else if (param.kind != ParamKind::String && lookup) {
      // If the op takes tensors, an unknown name for a scalar is more likely a typo than a symbol.
      bool isSize = param.kind == ParamKind::Int ||
                    (!param.isNested &&
                     !std::ranges::count(signature.params, ParamKind::Tensor, &Param::kind));
      arg.value = lookup(text, arg.loc, isSize);
      arg.name = text;
    }
  }

  bool fits(const Arg &arg, ParamKind kind) const {
    const auto *x = arg.as<Val>();
    bool isNumber = x && (x->isScalar() || (isLenient && x->rank() == 0));
    bool isBool = x && x->type() == DType::Bool;
    switch (kind) {
    case ParamKind::Tensor: return x && (isLenient || !x->isScalar());
    case ParamKind::Scalar: return isNumber;
    case ParamKind::Int: return isNumber && x->isScalar() && x->asSize() && (isLenient || !isBool);
    case ParamKind::Float: return isNumber && !isComplex(x->type());
    case ParamKind::Bool: return isNumber && (isBool || (isLenient && x->asSize()));
    case ParamKind::Type: return arg.as<DType>();
    case ParamKind::Format: return arg.as<MemoryFormat>();
    default: return arg.as<std::string>();
    }
  }

  [[noreturn]] void mismatch(const Arg &arg, const Param &param, const char *expected) const {
    fail(arg.loc ? arg.loc : loc, "{}: expected {} for '{}', not {}", op, expected, param.name,
         describe(arg));
  }

  Trace &trace;
  const std::string &op;
  SourceLoc loc;
  const ValueLookup &lookup;
  const Signature &signature;
  bool isLenient;
};

} // namespace

Call bindCall(Trace &trace, const std::string &op, SourceLoc loc, const Arg::List &args,
              const std::vector<Keyword> &keywords, const ValueLookup &lookup) {
  std::vector<Candidate> candidates = findOverloads(op, loc);
  std::optional<Error> best;
  int furthest = -1;
  for (bool isLenient : {false, true}) {
    for (auto [record, isInPlace] : candidates) {
      Matcher matcher(trace, op, loc, lookup, record->signature, isLenient);
      try {
        return {record, isInPlace, matcher.match(args, keywords), op, loc};
      } catch (const Error &error) {
        if (isLenient && matcher.progress > furthest) {
          furthest = matcher.progress;
          best = error;
        }
      }
    }
  }
  throw *best;
}

void forEachValue(Arg &arg, const std::function<void(Val &, const Arg &)> &visit) {
  if (auto *x = std::get_if<Val>(&arg.value))
    visit(*x, arg);
  if (auto *list = std::get_if<Arg::List>(&arg.value))
    for (Arg &item : *list)
      forEachValue(item, visit);
}

} // namespace fusec
