// A nest that reads two parts of a product, as a gate or a rotation does, gets a product for each.
#include "MergeProduct.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/Hazards.h"
#include "fusec/Fusion/Matmul.h"
#include "fusec/Fusion/Merge.h"
#include "fusec/Fusion/NestBuilder.h"
#include "fusec/Graph/Product.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

/// An epilogue's code is repeated for each of a thread's sums, and must leave them in registers.
constexpr int mostEpilogueInstructions = 64;
/// A longer function, such as `sin`, has branches.
constexpr int mostFunctionInstructions = 28;

/// Each result after the first has its own addresses, and passes through shared memory.
constexpr int storeInstructions = 10;

bool isEpilogueTooLong(const Matmul &matmul) {
  const auto results = std::ranges::count(matmul.nest.sinks, matmul.resultAxes(), &Sink::axes);
  const auto extraResults = std::max<int64_t>(results / std::ssize(matmul.products) - 1, 0);
  return matmul.epilogueInstructions() + extraResults * storeInstructions >
         mostEpilogueInstructions;
}

/// A thread has few rows and many columns, so it repeats what varies by column nearly as often as
/// what varies by element.
bool repeatsLongFunction(const Matmul &matmul) {
  return std::ranges::any_of(matmul.nest.ops, [&](const NestOp &op) {
    return (matmul.variesByColumn(op.axes) || matmul.isPerElement(op.axes)) &&
           instructionCount(op) > mostFunctionInstructions;
  });
}

bool loadsTooMuch(const Matmul &matmul) {
  constexpr int mostBytes = 22;
  return matmul.epilogueBytes() > mostBytes * std::ssize(matmul.products);
}

/// An exact quotient or root branches, so a warp cannot overlap its elements. The few warps that
/// feed tensor cores then take several times as long as a pointwise kernel.
bool branches(const Matmul &matmul) {
  using enum ScalarOp;
  return byteSize(matmul.type) <= 2 && std::ranges::any_of(matmul.nest.ops, [&](const NestOp &op) {
           const auto *compute = op.as<nest::Compute>();
           return compute && matmul.isPerElement(op.axes) && isFloat(op.types[0]) &&
                  compute->accuracy == Accuracy::Full &&
                  std::ranges::count(std::array{Div, Reciprocal, Sqrt, Sigmoid}, compute->op) > 0;
         });
}

std::vector<const NestOp *> loadsOf(const Nest &nest, int tensor) {
  std::vector<const NestOp *> loads;
  for (const NestOp &op : nest.ops)
    if (const auto *load = op.as<nest::Load>(); load && load->tensor == tensor)
      loads.push_back(&op);
  return loads;
}

/// The reader with both halves of a rotation in one point, so that each is loaded once.
Nest withHalvesTogether(const Nest &reader, int tensor) {
  const Nest nest = splitAtConcatenations(reader);
  for (size_t axis = 0; axis < nest.extents.size(); ++axis) {
    auto tellsHalvesApart = [&](const NestOp *op) {
      return !has(op->axes, axis) || has(axesOf(op->as<nest::Load>()->guard, nest.ops), axis);
    };
    if (nest.extents[axis] == 2 && !has(nest.combinedAxes(), axis) &&
        std::ranges::any_of(loadsOf(nest, tensor), tellsHalvesApart))
      return normalizeAxes(unrolled(nest, axis));
  }
  return reader;
}

/// `reader` with the product computed wherever it is loaded, if that computes nothing twice.
std::optional<Nest> withProductAtEachLoad(const Nest &product, const Nest &original) {
  const Sink &store = product.sinks[0];
  const Nest reader = withHalvesTogether(original, store.tensor);
  const std::vector<const NestOp *> loads = loadsOf(reader, store.tensor);
  const std::optional<StridedAccess> stored = asStrided(product, store.tensor, store.offset);
  if (!stored || stored->start != 0 ||
      std::ssize(loads) * reader.size(reader.allAxes()) != product.size(store.axes) ||
      std::ranges::any_of(loads, [&](const NestOp *op) {
        const nest::Load &load = *op->as<nest::Load>();
        return op->axes != reader.allAxes() || load.guard.hasIndices() ||
               !coordinatesIn(load.offset).empty();
      }))
    return std::nullopt;
  const AxisRun order = byStride(store.axes, stored->strides);
  if (stored->strideAlong(order, product.extents) != Expr(1))
    return std::nullopt;

  Shape extents = reader.extents, shape;
  Coordinates place(product.extents.size());
  for (size_t axis = 0; axis < place.size(); ++axis) {
    if (has(store.axes, axis))
      continue;
    extents.push_back(product.extents[axis]);
    place[axis] = axisIndices(extents).back();
  }
  for (int axis : order)
    shape.push_back(product.extents[axis]);

  NestBuilder builder(extents);
  NestCopier(reader, builder, axisIndices(reader.extents))
      .copyAll([&](int, const NestOp &op) -> std::vector<Value> {
        const auto *load = op.as<nest::Load>();
        if (!load || load->tensor != store.tensor)
          return {};
        const Coordinates element = delinearize(load->offset, shape);
        for (size_t i = 0; i < order.size(); ++i)
          place[order[i]] = element[i];
        NestCopier copy(product, builder, place);
        copy.copyOps();
        return {copy(store.value)};
      });
  return normalizeAxes(std::move(builder).finish());
}

/// Whether the nest stores one product and no more. cuBLASLt is faster on the whole of it.
bool isDivisible(const Nest &nest, const std::vector<NestTensor> &tensors, const Options &options) {
  if (nest.sinks.size() != 1 || nest.sinks[0].scatters ||
      std::ranges::count_if(nest.ops, &NestOp::combinedAxes) != 1)
    return false;
  const auto product = std::ranges::find_if(nest.ops, &NestOp::combinedAxes);
  if (!expectsLibrary(product->as<nest::Reduce>()->factorType.value(), options))
    return true;
  const auto found = asMatmul(nest, tensors);
  const auto *matmul = std::get_if<Matmul>(&found);
  return matmul && options.libraries != Libraries::Always &&
         atHints(matmul->isBriefAsReduction(typicalMultiprocessors)) != 0;
}

/// Whether rows and columns have become a batch, in which no tile could reuse a factor. A reader
/// that mixes their indices, as a skew does, would cause that.
bool losesReuse(const Nest &before, const Nest &after, const std::vector<NestTensor> &tensors) {
  auto batchOf = [&](const Nest &nest) {
    const auto found = asMatmul(nest, tensors);
    const auto *matmul = std::get_if<Matmul>(&found);
    return matmul ? atHints(matmul->size(matmul->batch)) : 0;
  };
  return batchOf(after) > batchOf(before);
}

bool touchesSlabs(const Nest &nest, const std::vector<NestTensor> &tensors) {
  bool found = false;
  forEachAccess(nest, [&](int tensor, auto &&...) { found |= tensors[tensor].inSlabs; });
  return found;
}

/// What the loop over slabs, and attention, can take.
bool onlyStores(const Matmul &matmul, const std::vector<NestTensor> &tensors) {
  return matmul.products.size() == 1 && matmul.reductions.empty() &&
         std::ranges::none_of(matmul.nest.sinks, [&](const Sink &sink) {
           return tensors[sink.tensor].overwrites >= 0;
         });
}

/// A tile has one point of the batch, so it would write single elements of such a result.
bool storesAlongBatch(const Matmul &matmul, const std::vector<NestTensor> &tensors) {
  return std::ranges::any_of(accessesOf(matmul.nest, tensors), [&](const Access &access) {
    return access.isStore && access.axes == matmul.resultAxes() &&
           has(toSet(matmul.batch), access.finestAxis(access.axes));
  });
}

/// More than two products leave each a narrow tile. That pays only in the rounds of a counted loop,
/// whose time is that of their launches.
bool hasTooManyProducts(const Matmul &matmul, const std::vector<NestTensor> &tensors) {
  return matmul.products.size() > 2 &&
         std::ranges::none_of(matmul.nest.sinks, [&](const Sink &sink) {
           return tensors[sink.tensor].role == NestTensor::Role::Subview;
         });
}

bool feedsFactor(const Nest &first, const Nest &second) {
  std::vector<int> contractions;
  for (int number = 0; number < std::ssize(second.ops); ++number)
    if (const auto *reduce = second.ops[number].as<nest::Reduce>(); reduce && reduce->factorType)
      contractions.push_back(number);
  const std::vector<bool> makesFactor = neededBy(second, contractions);
  return std::ranges::any_of(first.sinks, [&](const Sink &sink) {
    return std::ranges::any_of(loadsOf(second, sink.tensor), [&](const NestOp *op) {
      return makesFactor[op - second.ops.data()];
    });
  });
}

} // namespace

std::variant<Nest, std::string> mergeWithProduct(const Nest &first, const Nest &second,
                                                 const std::vector<NestTensor> &tensors,
                                                 const std::function<bool(int tensor)> &isWanted,
                                                 const Options &options) {
  if (feedsFactor(first, second))
    return "a product reads each factor many times";
  auto merged = merge(first, second, tensors, isWanted);
  if (std::holds_alternative<std::string>(merged) && !hasContraction(second) &&
      isDivisible(first, tensors, options) && !isWanted(first.sinks[0].tensor))
    if (std::optional<Nest> parts = withProductAtEachLoad(first, second);
        parts && !hasInPlaceHazard(*parts, tensors) && !losesReuse(first, *parts, tensors))
      merged = std::move(*parts);
  const auto *nest = std::get_if<Nest>(&merged);
  if (!nest)
    return merged;

  const auto found = asMatmul(*nest, tensors);
  if (const auto *reason = std::get_if<std::string>(&found))
    return *reason;
  const auto &matmul = std::get<Matmul>(found);
  if (hasTooManyProducts(matmul, tensors))
    return "one kernel holds the sums of at most two products";
  if (isEpilogueTooLong(matmul) || repeatsLongFunction(matmul))
    return "the product's epilogue would be too long";
  // A smaller product has narrow tiles anyway, and gains more from one launch less.
  if (!matmul.hasFewResults() && branches(matmul))
    return "an exact quotient or root would stall the product's epilogue";
  if (!matmul.hasFewResults() && loadsTooMuch(matmul))
    return "the loads of the product's epilogue would leave no registers for a wide tile";
  if (storesAlongBatch(matmul, tensors))
    return "the product's tiles would store single elements";
  if (touchesSlabs(*nest, tensors) && !onlyStores(matmul, tensors))
    return "the product runs a slab at a time";
  return merged;
}

} // namespace fusec
