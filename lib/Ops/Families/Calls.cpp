// Ops that other code computes: the caller's functions, and NCCL's collectives.
#include "../ValAccess.h"
#include "Families.h"

#include <algorithm>
#include <array>
#include <limits>

namespace fusec {
namespace {

void addOnce(std::vector<std::string> &names, const std::string &name) {
  if (std::ranges::count(names, name) == 0)
    names.push_back(name);
}

Vals addCall(Trace &trace, const prim::Call &call, const Vals &operands) {
  const Value made = addNode(trace, call, operands, {}, {DType::Bool})[0].node();
  Vals results;
  for (int index = 0; index < std::ssize(call.results); ++index)
    results.emplace_back(trace, trace.builder.result(made, index));
  return results;
}

Vals callExtern(Trace &trace, std::string name, Vals inputs, Vals like, Shape integers,
                std::vector<double> floats) {
  if (name.empty())
    trace.fail("function", "expected a name");
  if (like.empty())
    trace.fail("like", "expected at least one tensor");
  size_t numbers = integers.size() + floats.size();
  for (const Vals *tensors : {&inputs, &like})
    for (const Val &x : *tensors) {
      expect(x, !x.isScalar() && !isComplex(x.type()), "a tensor of real numbers");
      numbers += x.rank();
    }
  if (inputs.size() + like.size() > mostExternTensors || numbers > mostExternNumbers)
    trace.fail("", fmt::format("a function takes at most {} tensors, and {} numbers and extents",
                               mostExternTensors, mostExternNumbers));
  addOnce(trace.builder.interface().externs, name);
  prim::Call call{ExternFunction{std::move(name), std::move(integers), std::move(floats)}};
  for (const Val &x : like)
    call.results.push_back({x.type(), x.shape()});
  return addCall(trace, call, inputs);
}

using Reduction = Collective::Reduction;

Val exchange(const Val &x, Collective collective, const Shape &shape) {
  addOnce(x.trace().builder.interface().groups, collective.group);
  return addCall(x.trace(), {std::move(collective), {{x.type(), shape}}}, {x})[0];
}

/// In the dtypes that NCCL can reduce.
Val reduceAcrossRanks(const Val &x, Collective collective, const Shape &shape) {
  const Reduction reduction = collective.reduction;
  if (isComplex(x.type())) {
    expect(x, reduction == Reduction::Sum || reduction == Reduction::Average, "real numbers");
    return mapParts(x, [&](const Val &part) { return exchange(part, collective, shape); });
  }
  expect(x, reduction != Reduction::Average || isFloat(x.type()), "a float tensor");
  if (x.type() == DType::Bool) {
    const bool isAny = reduction == Reduction::Sum || reduction == Reduction::Max;
    collective.reduction = isAny ? Reduction::Max : Reduction::Min;
  }
  DType type = x.type() == DType::Bool ? DType::U8 : x.type();
  if (isFloat(type) && byteSize(type) == 1)
    type = DType::F32;
  else if (type == DType::I16)
    type = DType::I32;
  constexpr std::array known{DType::U8,  DType::I8,   DType::I32, DType::I64,
                             DType::F16, DType::BF16, DType::F32, DType::F64};
  expect(x, std::ranges::count(known, type) > 0, "a dtype that NCCL can reduce");
  return cast(exchange(cast(x, type), std::move(collective), shape), x.type());
}

Reduction reductionNamed(Trace &trace, const std::string &name) {
  const auto *found = std::ranges::find(rankReductionNames, name);
  if (found == rankReductionNames.end())
    trace.fail("reduce_op", fmt::format("expected sum, product, max, min or avg, not '{}'", name));
  return Reduction(found - rankReductionNames.begin());
}

/// For a tensor that the ranks divide along axis 0.
int checkedRanks(const Val &x, int64_t ranks) {
  expect(x, x.rank() > 0, "a rank of at least 1");
  if (ranks < 1 || ranks > std::numeric_limits<int>::max())
    x.trace().fail("group_size", "expected a positive number of ranks");
  return static_cast<int>(ranks);
}

Val allReduce(Trace &trace, Val x, std::string reduction, std::string group) {
  return reduceAcrossRanks(
      cast(x, x.type()),
      {Collective::Kind::AllReduce, reductionNamed(trace, reduction), 0, std::move(group)},
      x.shape());
}

Val allGather(Val x, int64_t ranks, std::string group) {
  const Collective gather{.kind = Collective::Kind::AllGather,
                          .ranks = checkedRanks(x, ranks),
                          .group = std::move(group)};
  Shape shape = x.shape();
  shape[0] = shape[0] * ranks;
  return mapParts(x, [&](const Val &part) { return exchange(part, gather, shape); });
}

Val reduceScatter(Val x, std::string reduction, int64_t ranks, std::string group) {
  const Collective scatter{Collective::Kind::ReduceScatter, reductionNamed(x.trace(), reduction),
                           checkedRanks(x, ranks), std::move(group)};
  Shape shape = x.shape();
  expect(x, eq(mod(shape[0], ranks), 0), fmt::format("a multiple of {} along axis 0", ranks));
  shape[0] = floorDiv(shape[0], ranks);
  return reduceAcrossRanks(x, scatter, shape);
}

} // namespace

void addCallOps(OpTable &ops) {
  ops.add("extern_call(str function, Tensor[] inputs, Tensor[] like, *, SymInt[] integers=[], "
          "float[] floats=[]) -> Tensor[]",
          callExtern);
  ops.add(R"(_c10d_functional.all_reduce(Tensor input, str reduce_op="sum", str group_name=""))",
          allReduce)
      .inPlace();
  ops.add(R"(_c10d_functional.all_gather_into_tensor(Tensor input, int group_size, )"
          R"(str group_name=""))",
          allGather);
  ops.add(R"(_c10d_functional.reduce_scatter_tensor(Tensor input, str reduce_op, int group_size, )"
          R"(str group_name=""))",
          reduceScatter);
  // A collective is in order with the stream, so there is nothing to wait for.
  ops.add({"_c10d_functional.wait_tensor(Tensor(a) tensor)",
           "_c10d_functional._wrap_tensor_autograd(Tensor(a) input)"},
          [](Val x) { return x; });
}

} // namespace fusec
