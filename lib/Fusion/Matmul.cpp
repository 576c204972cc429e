// M is the axes that only the left factor has, N those that only the right has, and the batch the
// rest. Either factor could be the left, so N is taken to be where the result is contiguous.
#include "fusec/Fusion/Matmul.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/Online.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

using Refusal = std::optional<std::string>;

/// Their sums share a thread's registers.
constexpr size_t mostProducts = 4;

class Matcher {
public:
  Matcher(const Nest &original, const std::vector<NestTensor> &tensors)
      : made{withOnlineReductions(original)}, nest(made.nest), tensors(tensors) {}

  std::variant<Matmul, std::string> run() && {
    for (auto step : {&Matcher::findProducts, &Matcher::findAxes, &Matcher::checkEpilogue})
      if (Refusal refusal = (this->*step)())
        return *refusal;
    return std::move(made);
  }

private:
  Refusal findProducts() {
    for (int number = 0; number < std::ssize(nest.ops); ++number) {
      const NestOp &op = nest.ops[number];
      if (op.as<nest::Sweep>())
        return "a scan or sort needs whole rows of a product";
      if (const auto *reduce = op.as<nest::Reduce>(); reduce && reduce->factorType)
        made.products.push_back({number});
      else if (reduce)
        made.reductions.push_back(number);
    }
    if (made.products.empty() || made.products.size() > mostProducts)
      return "one kernel holds the sums of at most four products";
    const auto &first = *nest[made.products[0]].as<nest::Reduce>();
    made.type = first.factorType.value();
    kAxes = first.over;

    const std::span<const Value> pair = factorsOf(made.products[0]);
    const auto shared = std::ranges::find_if(pair, [&](Value factor) {
      return std::ranges::all_of(made.products, [&](Value product) {
        return *nest[product].as<nest::Reduce>() == first &&
               std::ranges::count(factorsOf(product), factor) > 0;
      });
    });
    if (shared == pair.end())
      return "the products share no factor";
    made.left = *shared;
    for (Value product : made.products)
      made.rights.push_back(factorsOf(product)[factorsOf(product)[0] == made.left ? 1 : 0]);
    return std::nullopt;
  }

  std::span<const Value> factorsOf(Value product) const {
    return operandsOf(nest, nest[product].operands[0], ScalarOp::Mul);
  }

  Refusal findAxes() {
    const AxisSet kept = nest.allAxes() & ~kAxes;
    AxisSet m = kept & nest[made.left].axes & ~nest[made.rights[0]].axes;
    AxisSet n = kept & nest[made.rights[0]].axes & ~nest[made.left].axes;
    if (kAxes == 0 || m == 0 || n == 0 || std::ranges::any_of(made.rights, [&](Value right) {
          return nest[right].axes != nest[made.rights[0]].axes;
        }))
      return "the factors are no matrices";
    if (made.products.size() == 1 && isContiguousAlong(m, n)) {
      std::swap(made.left, made.rights[0]);
      std::swap(m, n);
    }
    made.batch = byStride(kept & ~m & ~n, resultStrides());
    made.m = inOrder(m, {made.left}, resultStrides());
    made.n = inOrder(n, {made.rights[0]}, resultStrides());
    // If the factors disagree on the order of K, the smaller is the one to copy.
    std::vector factors{made.left, made.rights[0]};
    std::ranges::stable_sort(factors, std::greater(),
                             [&](Value factor) { return atHints(nest.size(nest[factor].axes)); });
    made.k = inOrder(kAxes, factors, loadStrides(factors[1]));
    return std::nullopt;
  }

  bool isContiguousAlong(AxisSet these, AxisSet others) const {
    std::vector<Access> stores = accessesOf(nest, tensors);
    std::erase_if(stores, [&](const Access &access) {
      return !access.isStore || (access.axes & these) == 0 || (access.axes & others) == 0;
    });
    if (stores.empty())
      return !made.reductions.empty() && nest.ops[made.reductions[0]].combinedAxes() == these;
    return has(these, contiguousAxis(stores, these | others));
  }

  Shape resultStrides() const {
    const auto whole = std::ranges::find(nest.sinks, nest.allAxes() & ~kAxes, &Sink::axes);
    return whole == nest.sinks.end() ? contiguousStrides(nest.extents)
                                     : linearStrides(whole->offset, nest.extents.size());
  }

  /// Of the first load behind `factor` that has all its axes.
  Shape loadStrides(Value factor) const {
    const std::vector<bool> needed = neededBy(nest, {&factor.node, 1});
    for (size_t number = 0; number < needed.size(); ++number)
      if (const auto *load = nest.ops[number].as<nest::Load>();
          load && needed[number] && nest.ops[number].axes == nest[factor].axes)
        return linearStrides(load->offset, nest.extents.size());
    return contiguousStrides(nest.extents);
  }

  /// The order in which the first of `factors` that can steps evenly, or else that of `strides`.
  AxisRun inOrder(AxisSet axes, const std::vector<Value> &factors, const Shape &strides) const {
    for (Value factor : factors)
      if (auto load = asStridedLoad(nest, factor, made.type, toSet(made.batch)))
        if (AxisRun run = byStride(axes, load->strides); load->strideAlong(run, nest.extents))
          return run;
    return byStride(axes, strides);
  }

  Refusal checkEpilogue() {
    std::vector<int> sums = made.reductions;
    for (Value product : made.products)
      sums.push_back(product.node);
    const std::vector<bool> afterSum = dependingOn(nest, sums);
    const std::vector<bool> afterReduction = dependingOn(nest, made.reductions);
    for (Value product : made.products)
      if (afterSum[nest[product].operands[0].node])
        return "a product needs all of its factors first";

    AxisSet reduced = 0;
    for (int number : made.reductions) {
      const NestOp &op = nest.ops[number];
      if ((op.combinedAxes() != toSet(made.m) && op.combinedAxes() != toSet(made.n)) ||
          (reduced != 0 && reduced != op.combinedAxes()) || (op.axes & kAxes) != 0)
        return "a product's epilogue reduces only its rows or only its columns";
      reduced = op.combinedAxes();
      if (std::ranges::any_of(inputsOf(op), [&](int input) { return afterReduction[input]; }) ||
          op.as<nest::Reduce>()->combiner == Combiner::TopK)
        return needsWholeRows;
    }
    for (const Sink &sink : nest.sinks) {
      if (!sink.isStore())
        return "a check would stall the tensor cores";
      if (reduced != 0 && tensors[sink.tensor].overwrites >= 0)
        return "an update in place would come before a reduction's last kernel";
      const bool isReduced = usesAny(sink, afterReduction);
      if (sink.axes != (made.resultAxes() & ~(isReduced ? reduced : 0)))
        return isReduced ? needsWholeRows : "a result does not have the product's shape";
    }
    return std::nullopt;
  }

  static constexpr const char *needsWholeRows = "it needs whole rows of a product, not tiles";

  Matmul made;
  const Nest &nest;
  const std::vector<NestTensor> &tensors;
  AxisSet kAxes = 0;
};

} // namespace

bool Matmul::variesByColumn(AxisSet axes) const {
  return (axes & toSet(k)) == 0 && (axes & toSet(n)) != 0;
}

bool Matmul::isPerElement(AxisSet axes) const {
  return axes == resultAxes() || (variesByColumn(axes) && (axes & toSet(m)) != 0);
}

bool Matmul::hasFewResults() const {
  constexpr int64_t smallestTile = int64_t{64} * 64;
  return atHints(nest.size(resultAxes())) < typicalMultiprocessors * smallestTile;
}

Expr Matmul::isBriefAsReduction(const Expr &multiprocessors) const {
  // A shorter K would leave a warp little to do but exchange its sums.
  constexpr int64_t shortestK = 128, termsPerMultiprocessor = 1 << 19;
  auto isKMajor = [&](Value factor) {
    const std::optional<StridedAccess> load = asStridedLoad(nest, factor, type);
    return load && load->strides[k[0]] == 1;
  };
  if (type != DType::F32 || k.size() != 1 || !reductions.empty() || !isKMajor(left) ||
      !std::ranges::all_of(rights, isKMajor))
    return 0;
  return ge(size(k), shortestK) && le(nest.size(nest.allAxes()) * std::ssize(products),
                                      multiprocessors * termsPerMultiprocessor);
}

int Matmul::epilogueInstructions() const {
  int count = 0;
  for (const NestOp &op : nest.ops)
    if (isPerElement(op.axes | op.combinedAxes()))
      count += instructionCount(op);
  return count / static_cast<int>(products.size());
}

int Matmul::epilogueBytes() const {
  int bytes = reductions.empty() ? 0 : 4;
  for (const NestOp &op : nest.ops)
    if (op.as<nest::Load>() && variesByColumn(op.axes))
      bytes += byteSize(op.types[0]) * ((op.axes & toSet(m)) != 0 ? 2 : 1);
  return bytes;
}

bool hasContraction(const Nest &nest) {
  return std::ranges::any_of(nest.ops, [](const NestOp &op) {
    return op.as<nest::Reduce>() && op.as<nest::Reduce>()->factorType;
  });
}

std::variant<Matmul, std::string> asMatmul(const Nest &nest,
                                           const std::vector<NestTensor> &tensors) {
  return Matcher(nest, tensors).run();
}

Nest withoutContractions(Nest nest) {
  for (NestOp &op : nest.ops)
    if (auto *reduce = std::get_if<nest::Reduce>(&op.kind))
      reduce->factorType.reset();
  return nest;
}

} // namespace fusec
