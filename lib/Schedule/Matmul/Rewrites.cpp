// Each rewrite keeps the nest's axes, so the product is found again in the same orientation.
#include "Rewrites.h"

#include "../Rewrite/Rewrite.h"
#include "ChannelsLast.h"
#include "Halo.h"
#include "OperandLoader.h"
#include "WindowCopier.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Merge.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <ranges>

namespace fusec {
namespace {

using enum ScalarOp;

void replaceNest(Matmul &matmul, const Nest &nest, const Buffers &buffers) {
  Matmul found = std::get<Matmul>(asMatmul(nest, buffers.tensors()));
  if ((found.nest[found.left].axes & toSet(matmul.m)) == 0)
    std::swap(found.left, found.rights[0]);
  matmul.nest = std::move(found.nest);
  matmul.left = found.left;
  matmul.rights = std::move(found.rights);
  matmul.products = std::move(found.products);
  matmul.reductions = std::move(found.reductions);
}

AxisRun joined(std::initializer_list<AxisRun> runs) {
  AxisRun all;
  for (const AxisRun &run : runs)
    all.insert(all.end(), run.begin(), run.end());
  return all;
}

/// The left must suit tiles of either height. For the right, any one width will do.
bool isTileable(const Matmul &matmul, const Operand &operand, bool isLeft) {
  if (operand.isWindowed)
    return isWindowTileable(matmul, operand);
  auto takes = [&](int rows) { return tileOperand(matmul, operand, rows).has_value(); };
  return (isLeft ? takes(64) && takes(128)
                 : std::ranges::any_of(std::array{64, 48, 80, 112}, takes)) ||
         (operand.isKMajor && isWindowTileable(matmul, operand));
}

/// Rows that step evenly only in pieces, as an image's with channels first do, may yet be a batch.
bool moveToBatch(Matmul &matmul, Operand operand, bool isLeft) {
  if (!operand.access || !matmul.reductions.empty() || (!isLeft && matmul.rights.size() > 1))
    return false;
  const Nest &nest = matmul.nest;
  const Shape stored = linearStrides(nest.sinks[0].offset, nest.extents.size());
  std::vector<AxisRun> pieces = evenPieces(nest, *operand.access, operand.rows);
  std::ranges::stable_sort(pieces, std::greater(),
                           [&](const AxisRun &piece) { return atHints(matmul.size(piece)); });
  for (const AxisRun &piece : pieces) {
    Matmul moved = matmul;
    bool scattersStores = false;
    for (int axis : operand.rows) {
      if (has(toSet(piece), axis))
        continue;
      moved.batch.push_back(axis);
      scattersStores |= stored[axis] == 1;
    }
    Operand narrowed = operand;
    narrowed.window.reset();
    narrowed.rows = (isLeft ? moved.m : moved.n) = piece;
    constexpr int leastRows = 48;
    if (!scattersStores && atHints(matmul.size(piece)) >= leastRows &&
        isTileable(moved, narrowed, isLeft)) {
      matmul = std::move(moved);
      return true;
    }
  }
  return false;
}

/// Orders K so that the taps of the window's last axis come just before its channels.
void endWithLastTaps(Matmul &matmul, const Window &window) {
  const AxisSet taps = axesOf(window.axes.back().tap, matmul.nest.ops);
  std::ranges::stable_sort(
      matmul.k, {}, [&](int axis) { return std::pair(axis == window.channel, has(taps, axis)); });
}

/// Stores the operand as matrices with aligned lines, and gives the load of those.
NestOp addCopy(MatmulChain &chain, const Operand &operand, bool isKMajor, Buffers &buffers) {
  const Matmul &matmul = chain.matmul;
  const Nest &nest = matmul.nest;
  AxisRun batch = matmul.batch;
  std::erase_if(batch, [&](int axis) { return !has(nest[operand.value].axes, axis); });
  const AxisRun &inner = isKMajor ? matmul.k : operand.rows;
  const AxisRun outer = joined({batch, isKMajor ? operand.rows : matmul.k});
  // TMA is faster if no line of a box straddles two of the cache's, which long rows can afford.
  const bool isLong = atHints(matmul.size(inner)) * byteSize(operand.type) >= 4 * stepBytes;
  const int grain = (isLong ? stepBytes : mostVectorBytes) / byteSize(operand.type);
  const Expr leading = ceilDiv(matmul.size(inner), grain) * grain;
  const int tensor =
      buffers.addTemporary(matmul.nest.sinks[0].tensor, operand.rows == matmul.m ? "left" : "right",
                           operand.type, matmul.size(outer) * leading);
  const Expr offset = positionAlong(nest, outer) * leading + positionAlong(nest, inner);

  NestBuilder builder(nest.extents);
  NestCopier copy(nest, builder, axisIndices(nest.extents));
  copy.copyOps();
  builder.addSink({.value = builder.compute(Convert, operand.type, {copy(operand.value)}),
                   .axes = toSet(outer) | toSet(inner),
                   .tensor = tensor,
                   .offset = offset});
  chain.before.push_back(withoutContractions(std::move(builder).finish()));
  return {nest::Load{tensor, offset}, {}, {operand.type}};
}

/// The operands that have an entry in `loads` become those.
Nest withOperandsLoaded(const Matmul &matmul, std::span<const Operand> operands,
                        const std::map<size_t, NestOp> &loads) {
  const Nest &nest = matmul.nest;
  NestBuilder builder(nest.extents);
  NestCopier copy(nest, builder, axisIndices(nest.extents));
  copy.copyAll([&](int number, NestOp op) -> std::vector<Value> {
    const size_t product =
        std::ranges::find(matmul.products, Value{number}) - matmul.products.begin();
    if (product == matmul.products.size())
      return {};
    auto factor = [&](size_t i, Value original) {
      if (!loads.contains(i))
        return copy(original);
      const Value wide = builder.compute(Convert, op.types[0], {builder.add(loads.at(i))});
      return operands[i].scale ? builder.compute(Mul, op.types[0], {wide, copy(operands[i].scale)})
                               : wide;
    };
    const Value left = factor(0, matmul.left), right = factor(1 + product, matmul.rights[product]);
    op.operands = {builder.compute(Mul, op.types[0], {left, right})};
    return {builder.add(std::move(op))};
  });
  return std::move(builder).finish();
}

void split(MatmulChain &chain, const Spill &spill, const Expr &parts, Buffers &buffers) {
  std::vector<Nest> nests = splitAcrossBlocks(chain.matmul.nest, spill, parts, buffers);
  replaceNest(chain.matmul, nests[0], buffers);
  for (Nest &nest : std::span(nests).subspan(1))
    chain.after.push_back(withoutContractions(std::move(nest)));
}

/// For the nest that sums partial results along its last axis.
Nest withPartsUnrolled(const Nest &nest) {
  const Expr &parts = nest.extents.back();
  NestBuilder builder(nest.extents);
  Coordinates axes = axisIndices(nest.extents);
  NestCopier(nest, builder, axes).copyAll([&](int, const NestOp &op) -> std::vector<Value> {
    if (!op.as<nest::Reduce>())
      return {};
    const DType type = op.types[0];
    const nest::Load load = *builder.peek()[op.operands[0]].as<nest::Load>();
    Value sum;
    for (int64_t part = 0; part < parts.range().max; ++part) {
      axes.back() = part;
      const Expr exists = lt(part, parts);
      const Value term = builder.compute(
          Select, type,
          {builder.add({nest::Index{exists}, {}, {DType::Bool}}),
           builder.add({nest::Load{load.tensor, substitute(load.offset, axisFamily, axes), exists},
                        {},
                        {type}}),
           builder.constant({type, 0})});
      sum = sum ? builder.compute(Add, type, {sum, term}) : term;
    }
    return {sum};
  });
  return std::move(builder).finish();
}

/// The one op that uses `value`, if no sink does.
Value soleUser(const Nest &nest, Value value) {
  auto uses = [&](const auto &user) { return std::ranges::count(inputsOf(user), value.node) > 0; };
  if (std::ranges::any_of(nest.sinks, uses) || std::ranges::count_if(nest.ops, uses) != 1)
    return {};
  return {static_cast<int>(std::ranges::find_if(nest.ops, uses) - nest.ops.begin())};
}

/// The product after its bias and its rounding, if it is rounded to the factors' type.
Value afterBias(const Matmul &matmul, Value product) {
  const Nest &nest = matmul.nest;
  Value last = product;
  if (const Value sum = soleUser(nest, product); sum && !operandsOf(nest, sum, Add).empty()) {
    const Value bias = nest[sum].operands[nest[sum].operands[0] == product ? 1 : 0];
    if (nest[bias].axes == toSet(matmul.n) && asStridedLoad(nest, bias, matmul.type))
      last = sum;
  }
  if (nest.type(last) == matmul.type)
    return last;
  const Value cast = soleUser(nest, last);
  const bool rounds = cast && !operandsOf(nest, cast, Convert).empty();
  return rounds && nest.type(cast) == matmul.type ? cast : product;
}

} // namespace

void assumeWholeVectors(MatmulChain &chain, const AxisRun &axes, int lanes,
                        const Buffers &buffers) {
  const Expr &extent = chain.matmul.nest.extents[axes.back()];
  const Expr isWhole = eq(mod(extent, lanes), 0);
  if (exactDiv(extent, lanes) || atHints(isWhole) == 0)
    return;
  chain.required.push_back(isWhole);
  replaceNest(chain.matmul, assumingMultiple(chain.matmul.nest, axes.back(), lanes), buffers);
}

bool copyWindows(MatmulChain &chain, ImageReader reader, Buffers &buffers) {
  bool hasCopied = false;
  for (size_t side = 0; side < 2; ++side) {
    const Operand operand = operandsFor(chain.matmul, engineOf(reader), buffers.tensors())[side];
    if (operand.isWindowed &&
        !(reader == ImageReader::Tma ? isWindowTileable : hasWholeVectors)(chain.matmul, operand))
      hasCopied |= copyChannelsLast(chain, side == 0, reader, buffers);
  }
  return hasCopied;
}

bool prepareForHalo(MatmulChain &chain, Engine engine, Buffers &buffers) {
  copyWindows(chain, ImageReader::Halo, buffers);
  Matmul &matmul = chain.matmul;
  for (const Operand &operand : operandsFor(matmul, engine, buffers.tensors()))
    if (operand.isWindowed && operand.window && operand.window->sumsLines)
      endWithLastTaps(matmul, *operand.window);
  const std::vector<Operand> operands = operandsFor(matmul, engine, buffers.tensors());
  const std::optional<Halo> halo = findHalo(matmul, operands);
  if (!halo)
    return false;
  if (const size_t other = 1 - halo->operand; !requireDenseWeights(matmul, operands[other])) {
    const NestOp load = addCopy(chain, operands[other], true, buffers);
    replaceNest(chain.matmul, withOperandsLoaded(matmul, operands, {{other, load}}), buffers);
  }
  return true;
}

bool prepareForTma(MatmulChain &chain, Buffers &buffers) {
  Matmul &matmul = chain.matmul;
  auto current = [&] { return operandsFor(matmul, Engine::Warpgroups, buffers.tensors()); };
  std::vector<Operand> operands = current();
  const bool convolves = std::ranges::any_of(operands, &Operand::isWindowed);
  for (size_t i = 0; i < 2 && !convolves; ++i)
    if (!isTileable(matmul, operands[i], i == 0) && moveToBatch(matmul, operands[i], i == 0))
      operands = current();

  std::map<size_t, NestOp> loads;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand &operand = operands[i];
    const bool isKMajor = operands[std::min<size_t>(i, 1)].isKMajor ||
                          byteSize(operand.type) != 2 || operand.panelBytes != stepBytes;
    if (operand.isKMajor == isKMajor && isTileable(matmul, operand, i == 0))
      continue;
    if (operand.isWindowed)
      return false;
    loads.emplace(i, addCopy(chain, operand, isKMajor, buffers));
  }
  if (!loads.empty())
    replaceNest(matmul, withOperandsLoaded(matmul, operands, loads), buffers);
  return true;
}

void alignBesideWindows(MatmulChain &chain, Engine engine, Buffers &buffers) {
  const Matmul &matmul = chain.matmul;
  const std::vector<Operand> operands = operandsFor(matmul, engine, buffers.tensors());
  if (std::ranges::none_of(operands, [&](const Operand &operand) {
        return operand.isWindowed && lanesPerLoad(matmul, operand) > 1;
      }))
    return;
  std::map<size_t, NestOp> loads;
  for (size_t i = 0; i < operands.size(); ++i)
    if (!operands[i].isWindowed && !hasWholeVectors(matmul, operands[i]))
      loads.emplace(i, addCopy(chain, operands[i], true, buffers));
  if (!loads.empty())
    replaceNest(chain.matmul, withOperandsLoaded(matmul, operands, loads), buffers);
}

void swapFactors(Matmul &matmul) {
  std::swap(matmul.left, matmul.rights[0]);
  std::swap(matmul.m, matmul.n);
}

void splitK(MatmulChain &chain, const Expr &splits, const Expr &mostSums, Buffers &buffers) {
  const Matmul &matmul = chain.matmul;
  const Shape stored = linearStrides(matmul.nest.sinks[0].offset, matmul.nest.extents.size());
  Spill spill{{},
              toSet(matmul.k),
              stored[matmul.m.back()] == 1 ? joined({matmul.batch, matmul.n, matmul.m})
                                           : joined({matmul.batch, matmul.m, matmul.n}),
              mostSums};
  for (Value product : matmul.products)
    spill.reductions.push_back(product.node);
  split(chain, spill, splits, buffers);
  if (splits.range().max <= unrolledSplits)
    chain.after[0] = withPartsUnrolled(chain.after[0]);
}

bool mergeReader(MatmulChain &chain, const Nest &reader, const Buffers &buffers) {
  auto merged =
      merge(normalizeAxes(chain.after.back()), reader, buffers.tensors(), [](int) { return true; });
  Nest *nest = std::get_if<Nest>(&merged);
  if (nest)
    chain.after.back() = std::move(*nest);
  return nest != nullptr;
}

void splitReductions(MatmulChain &chain, const Expr &parts, Buffers &buffers) {
  const Matmul &matmul = chain.matmul;
  const AxisSet over = matmul.nest.ops[matmul.reductions[0]].combinedAxes();
  const AxisRun kept = joined({matmul.batch, over == toSet(matmul.n) ? matmul.m : matmul.n});
  split(chain, {matmul.reductions, over, kept, parts * matmul.size(kept)}, parts, buffers);
}

std::vector<Nest> separateEpilogue(const Matmul &matmul, Buffers &buffers) {
  Nest rest = matmul.nest;
  std::vector<Nest> nests;
  std::map<int, Sink> stores;
  for (Value product : matmul.products) {
    const Value value = afterBias(matmul, product);
    auto plain = std::ranges::find_if(rest.sinks, [&](const Sink &sink) {
      const auto access = asStrided(rest, sink.tensor, sink.offset);
      return sink.value == value && buffers.tensors()[sink.tensor].overwrites < 0 && access &&
             access->strideAlong(matmul.n, rest.extents) == Expr(1) &&
             access->strideAlong(matmul.m, rest.extents) &&
             access->strideAlong(matmul.batch, rest.extents);
    });
    Sink &store = stores[value.node];
    if (plain != rest.sinks.end()) {
      store = *plain;
      rest.sinks.erase(plain);
    } else {
      store = {.value = value,
               .axes = matmul.resultAxes(),
               .tensor = buffers.addTemporary(matmul.nest.sinks[0].tensor, "product",
                                              rest.type(value), rest.size(matmul.resultAxes())),
               .offset = positionAlong(rest, joined({matmul.batch, matmul.m, matmul.n}))};
    }
    Nest alone = matmul.nest;
    alone.sinks = {store};
    nests.push_back(normalizeAxes(withAxes(alone, rest.extents, axisIndices(rest.extents))));
  }
  NestBuilder builder(rest.extents);
  NestCopier(rest, builder, axisIndices(rest.extents))
      .copyAll([&](int number, const NestOp &op) -> std::vector<Value> {
        const auto store = stores.find(number);
        if (store == stores.end())
          return {};
        return {builder.load(store->second.tensor, op.types[0], store->second.offset)};
      });
  if (!rest.sinks.empty())
    nests.push_back(normalizeAxes(std::move(builder).finish()));
  return nests;
}

} // namespace fusec
