// A block takes one item. Its warps hold their queries in registers, and together fill a stage of
// keys and values some steps ahead. For decoding, a block is a single warp.
#include "Kernels.h"

#include "../Matmul/Fragments.h"
#include "../Matmul/OperandLoader.h"
#include "GradientWeights.h"
#include "OnlineSoftmax.h"

#include <algorithm>
#include <deque>

namespace fusec {
namespace {

using Sync = instr::Sync::Kind;

/// The K of one instruction, and the elements that a lane has of its left factor.
constexpr int sliceK = 16, sliceElements = 8;

/// For each warp: the widest chunk of its results.
constexpr int stagingBytes = MatmulTiling().stagingBufferBytes();

class WarpEmitter {
public:
  WarpEmitter(const AttentionContext &context, const ItemOrder &order)
      : context(context), b(context.b), attention(context.attention), tiling(context.tiling),
        products(context.products), depth(attention.paddedSize(attention.depthAxis())),
        columns(attention.paddedSize(attention.columnAxis())),
        stageBytes(tiling.keys * (depth + columns) * byteSize(attention.type)),
        ring(b.allocateShared(
            std::max(tiling.stages * stageBytes, tiling.multiplyingWarps() * stagingBytes))),
        warp(floorDiv(b.thread(), warpSize)), parts(order.parts),
        item(order.item(b, b.variable(b.special(instr::Special::Kind::Block), order.items))),
        row(item.row + warp * stripRows) {}

  void attend() {
    const KeyRange range(context, item, parts);
    const std::unique_ptr<Points> strip = startQueries(context.scoring, products.query);
    fillStages(range, item);
    const Tuple queries = fragmentsOf(context.scoring, products.query, *strip);
    OnlineSoftmax softmax(context, range, item, row);
    const std::vector<int> sums = context.newSums(columns);
    forEachStep(range, item, [&](const Expr &step) {
      softmax.startStep(step);
      const std::vector<int> scores = score(attention.product, queries, keysOf(step));
      softmax.weigh(scores);
      softmax.rescale(sums);
      Tuple weights;
      for (int weight : scores)
        weights.push_back(b.convert(b.read(weight), attention.type));
      multiply(attention.weighted, sums, weights, valuesOf(step));
    });
    store(context.storing[0], softmax.finish(sums));
  }

  void differentiate() {
    const Gradient &gradient = attention.gradient.value();
    auto load = [&](const MatmulContext &product, const Operand &factor) {
      return factor.value ? fragmentsOf(product, factor, *startQueries(product, factor)) : Tuple();
    };
    const Tuple queries = load(context.scoring, products.query);
    const Tuple secondQueries = load(context.secondScoring, products.secondQuery);
    std::vector<std::vector<int>> sums;
    for (const AttentionResult &result : context.results)
      sums.push_back(context.newSums(result.tiling.columns));
    context.forEachGroup(item, [&](const AttentionItem &place, const Expr &) {
      const KeyRange range(context, place, 1);
      fillStages(range, place);
      GradientWeights weigher(context, range, place, row);
      forEachStep(range, place, [&](const Expr &step) {
        weigher.startStep(step);
        const std::vector<int> scores = score(attention.product, queries, keysOf(step));
        const std::vector<Tuple> weights = weigher.weigh(
            scores, gradient.secondProduct
                        ? score(gradient.secondProduct, secondQueries, valuesOf(step).transposed())
                        : std::vector<int>());
        for (size_t i = 0; i < sums.size(); ++i)
          multiply(gradient.sums[i].sum, sums[i], weights[i],
                   gradient.sums[i].takesKeys ? keysOf(step).transposed() : valuesOf(step));
      });
      awaitStage(0);
    });
    for (size_t i = 0; i < sums.size(); ++i)
      store(context.storing[i], {item.batch, item.part, {row}, 0, {sums[i]}});
  }

private:
  std::unique_ptr<Points> startQueries(const MatmulContext &product, const Operand &factor) const {
    const AxisRun &head = product.matmul.k;
    std::unique_ptr<Points> strip =
        stripPoints(product, {attention.queries, row, stripRows},
                    {head, 0, attention.paddedSize(head[0])}, {{attention.batch, item.batch}});
    strip->load({&factor.value.node, 1});
    return strip;
  }

  static Tuple fragmentsOf(const MatmulContext &product, const Operand &factor, Points &strip) {
    Tuple fragments(strip.outers.size() * strip.inners.size());
    for (size_t down = 0; down < strip.outers.size(); ++down)
      for (size_t across = 0; across < strip.inners.size(); ++across)
        fragments[sumIndex(down, across)] =
            operandAt(product, factor, strip, strip.outers[down] + strip.inners[across]);
    return fragments;
  }

  /// The stages become the epilogue's buffers.
  void store(const MatmulContext &result, const WarpTile &tile) {
    Epilogue(result, ring + warp * stagingBytes).run(tile, [&] { awaitStage(0); });
  }

  Expr stageOf(const Expr &step) const {
    return ring + context.held(mod(step, tiling.stages), tiling.stages) * stageBytes;
  }
  OperandTile keysOf(const Expr &step) const {
    return {products.key, stageOf(step), tiling.keys, depth};
  }
  OperandTile valuesOf(const Expr &step) const {
    return {products.value, stageOf(step) + tiling.keys * depth * byteSize(attention.type), columns,
            tiling.keys};
  }

  void awaitStage(int pending) {
    b.emit(instr::Sync{Sync::CopyGroups, pending});
    b.sync(tiling.threads() == warpSize ? Sync::Warp : Sync::Block);
  }

  /// Past the range's end the loads are masked off, and give zeros.
  std::deque<OperandLoader> startLoads(const KeyRange &range, const AttentionItem &place,
                                       const Expr &step) {
    std::deque<OperandLoader> loaders;
    loaders.emplace_back(context.scoring, products.key, keysOf(step), range.segment(step),
                         Segment{{attention.depthAxis()}, 0, depth}, place.batch);
    loaders.emplace_back(context.mixing, products.value, valuesOf(step),
                         Segment{{attention.columnAxis()}, 0, columns}, range.segment(step),
                         place.batch);
    return loaders;
  }

  /// `left` is in the order of `sumIndex`, which is that of its fragments.
  void multiply(Value product, std::span<const int> sums, const Tuple &left,
                const OperandTile &right) {
    b.origin = attention.nest[product].origin;
    for (int slice = 0; slice < std::ssize(left) / sliceElements; ++slice) {
      const auto first = left.begin() + ptrdiff_t{slice} * sliceElements;
      const Tuple own(first, first + sliceElements);
      for (int group = 0; group < std::ssize(sums) / 4; group += 2) {
        const Tuple pair = loadFragments(b, FactorTile::of(b, right), group * instr::fragmentSide,
                                         slice * sliceK, false);
        accumulate(b, sums, group, own, {pair.begin(), pair.begin() + 4});
        accumulate(b, sums, group + 1, own, {pair.begin() + 4, pair.end()});
      }
    }
  }

  std::vector<int> score(Value product, const Tuple &queries, const OperandTile &keys) {
    std::vector<int> scores = context.newSums(tiling.keys);
    multiply(product, scores, queries, keys);
    return scores;
  }

  void fillStages(const KeyRange &range, const AttentionItem &place) {
    b.loop(tiling.stages - 1, [&](const Expr &step) {
      std::deque<OperandLoader> loaders = startLoads(range, place, step);
      std::ranges::for_each(loaders, &OperandLoader::finish);
      b.sync(Sync::CommitCopies);
    });
  }

  void forEachStep(const KeyRange &range, const AttentionItem &place,
                   const std::function<void(const Expr &step)> &body) {
    b.loop(range.steps, [&](const Expr &counter) {
      const Expr step = context.held(counter, range.mostSteps);
      awaitStage(tiling.stages - 2);
      std::deque<OperandLoader> loaders = startLoads(range, place, step + tiling.stages - 1);
      // What passes through registers gets the whole step to arrive.
      auto finish = [&](bool isAsync) {
        for (OperandLoader &loader : loaders)
          if (loader.isAsync() == isAsync)
            loader.finish();
      };
      finish(true);
      b.sync(Sync::CommitCopies);
      body(step);
      finish(false);
    });
  }

  const AttentionContext &context;
  KernelBuilder &b;
  const Attention &attention;
  const AttentionTiling &tiling;
  const AttentionProducts &products;
  const int depth, columns, stageBytes;
  const Expr ring, warp, parts;
  const AttentionItem item;
  const Expr row; ///< This warp's first.
};

} // namespace

void emitWarpKernel(const AttentionContext &context, const ItemOrder &order) {
  WarpEmitter emitter(context, order);
  if (context.attention.gradient)
    emitter.differentiate();
  else
    emitter.attend();
}

} // namespace fusec
