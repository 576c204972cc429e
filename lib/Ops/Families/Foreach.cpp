// The `_foreach_` ops, each of which calls a plain op once for every tensor of its lists.
#include "Families.h"

namespace fusec {
namespace {

/// The number of calls: the one length that all the lists among `args` have.
size_t commonLength(Trace &trace, const Arg::List &args, const std::vector<Param> &params) {
  std::optional<size_t> length;
  for (size_t i = 0; i < args.size(); ++i) {
    const auto *list = args[i].as<Arg::List>();
    if (!list)
      continue;
    if (list->empty())
      trace.fail(params[i].name, "expected a list that is not empty");
    if (length && list->size() != length)
      trace.fail(params[i].name,
                 fmt::format("expected a list of {}, not {}", *length, list->size()));
    length = list->size();
  }
  return *length;
}

/// A lone tensor stands for a number, or under the name `scalars` for a list of them.
Arg asNumbers(const Arg &arg, const Param &param) {
  if (param.kind != ParamKind::Tensor || param.isList)
    return arg;
  const Val &x = *arg.as<Val>();
  int rank = param.name == "scalars" ? 1 : 0;
  expectRank(x, rank, rank);
  if (rank == 0)
    return arg;
  expect(x, x.size(0).isConstant(), "a length that is known at compile time");
  Vals numbers;
  for (int64_t i = 0; i < x.size(0).constantTerm(); ++i)
    numbers.push_back(selectAt(x, 0, i));
  return numbers;
}

/// Derives one overload. The arguments go to `plain` in order, the last by `keyword` if it has one.
Added derive(OpTable &ops, const std::string &signature, const std::string &plain,
             const std::string &keyword = "") {
  std::vector<Param> params = parseSignature("_foreach_" + signature).params;
  std::erase_if(params, [](const Param &param) { return param.kind == ParamKind::Ignored; });
  return ops.add("_foreach_" + signature + " -> Tensor[]",
                 [=](Trace &trace, Arg a, Arg b, Arg c, Arg d) {
                   Arg::List args{std::move(a), std::move(b), std::move(c), std::move(d)};
                   args.resize(params.size());
                   for (size_t i = 0; i < args.size(); ++i)
                     args[i] = asNumbers(args[i], params[i]);

                   Vals results(commonLength(trace, args, params));
                   for (size_t item = 0; item < results.size(); ++item) {
                     Arg::List own;
                     for (const Arg &arg : args)
                       own.push_back(arg.as<Arg::List>() ? (*arg.as<Arg::List>())[item] : arg);
                     std::vector<Keyword> keywords;
                     if (!keyword.empty()) {
                       keywords.push_back({keyword, own.back()});
                       own.pop_back();
                     }
                     results[item] = trace.call(plain, std::move(own), std::move(keywords));
                   }
                   return results;
                 });
}

void deriveBinary(OpTable &ops, const std::string &name, const std::string &plain) {
  bool hasAlpha = name == "add" || name == "sub";
  std::string alpha = hasAlpha ? ", *, Scalar alpha=1)" : ")", keyword = hasAlpha ? "alpha" : "";
  derive(ops, name + ".Scalar(Tensor[] self, Scalar scalar)", plain).inPlace();
  derive(ops, name + ".List(Tensor[] self, Tensor[] other" + alpha, plain, keyword).inPlace();
  derive(ops, name + ".ScalarList(Tensor[] self, Scalar[] scalars)", plain).inPlace();
  if (name == "add" || name == "mul" || name == "div")
    derive(ops, name + ".Tensor(Tensor[] self, Tensor other" + alpha, plain, keyword).inPlace();
}

} // namespace

void addForeachOps(OpTable &ops) {
  for (std::string name : {"abs", "neg", "reciprocal", "rsqrt", "sign", "sqrt"})
    derive(ops, name + "(Tensor[] self)", name).inPlace();
  for (const char *name : {"add", "sub", "mul", "div", "clamp_min", "clamp_max"})
    deriveBinary(ops, name, name);
  deriveBinary(ops, "maximum", "clamp_min");
  deriveBinary(ops, "minimum", "clamp_max");

  for (const char *name : {"addcmul", "addcdiv"})
    for (auto [overload, value] : {std::pair("Scalar", "Scalar value=1"),
                                   {"ScalarList", "Scalar[] scalars"},
                                   {"Tensor", "Tensor scalars"}})
      derive(ops,
             fmt::format("{}.{}(Tensor[] self, Tensor[] tensor1, Tensor[] tensor2, {})", name,
                         overload, value),
             name, "value")
          .inPlace();

  for (const char *signature :
       {"lerp.List(Tensor[] self, Tensor[] tensors1, Tensor[] weights)",
        "lerp.Scalar(Tensor[] self, Tensor[] tensors1, Scalar weight)",
        "lerp.ScalarList(Tensor[] self, Tensor[] tensors1, Scalar[] weight)"})
    derive(ops, signature, "lerp").inPlace();
  for (const char *signature :
       {"pow.List(Tensor[] self, Tensor[] exponent)", "pow.Scalar(Tensor[] self, Scalar exponent)",
        "pow.ScalarList(Tensor[] self, Scalar[] exponent)"})
    derive(ops, signature, "pow").inPlace();
  derive(ops, "pow.ScalarAndTensor(Scalar self, Tensor[] exponent)", "pow");

  derive(ops, "copy(Tensor[] self, Tensor[] src, bool non_blocking=False)", "copy").inPlace();
  derive(ops, "clone(Tensor[] self, *, MemoryFormat? memory_format=None)", "clone",
         "memory_format");
  derive(ops, "norm.Scalar(Tensor[] self, Scalar ord=2, ScalarType? dtype=None)",
         "linalg_vector_norm", "dtype");
}

} // namespace fusec
