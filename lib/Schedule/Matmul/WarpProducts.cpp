// On the CUDA cores a thread holds the same sums as it would on tensor cores, so one epilogue
// serves both.
#include "WarpProducts.h"

#include "OperandLoader.h"

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

using enum ScalarOp;

constexpr int side = instr::fragmentSide;
constexpr int wordBytes = 4;

void append(Tuple &to, std::span<const Reg> from) { to.insert(to.end(), from.begin(), from.end()); }

} // namespace

WarpProducts::WarpProducts(const MatmulContext &context, Expr row, Expr column,
                           const std::vector<std::vector<int>> &sums)
    : context(context), b(context.b), row(std::move(row)), column(std::move(column)), sums(sums),
      type(context.operands[0].type), groups(context.tiling.columnsPerWarp() / side) {
  b.origin = context.matmul.nest[context.matmul.products[0]].origin;
}

Tuple WarpProducts::loadSlice(Tiles tiles, int k) {
  Tuple fragments;
  for (int strip = 0; strip < std::ssize(sums); ++strip)
    append(fragments, loadFragments(b, tiles[0], row + strip * stripRows, k, true));
  for (const FactorTile &tile : tiles.subspan(1))
    for (int group = 0; group < groups; group += 2)
      append(fragments, loadFragments(b, tile, column + group * side, k, false));
  return fragments;
}

void WarpProducts::multiplySlice(const Tuple &fragments) {
  auto pick = [&](size_t first, size_t count) {
    const auto part = std::span(fragments).subspan(first * wordBytes / byteSize(type),
                                                   count * wordBytes / byteSize(type));
    return Tuple(part.begin(), part.end());
  };
  for (size_t group = 0; group < sums[0].size() / 4; ++group)
    for (size_t strip = 0; strip < sums.size(); ++strip)
      accumulate(b, sums[strip], group, pick(4 * strip, 4), pick(4 * sums.size() + 2 * group, 2));
}

void WarpProducts::loadFirstFragments(Tiles tiles) { firstSlice.emplace(b, loadSlice(tiles, 0)); }

void WarpProducts::onTensorCores(Tiles tiles, Tiles next, const std::function<void()> &afterReads) {
  const int sliceK = mmaKBytes / byteSize(type);
  Tuple fragments = firstSlice.value().read();
  for (int k = sliceK; k < context.tiling.k; k += sliceK)
    multiplySlice(std::exchange(fragments, loadSlice(tiles, k)));
  afterReads();
  const Tuple following = loadSlice(next, 0);
  multiplySlice(fragments);
  firstSlice->write(following);
}

/// The order of K does not matter while both factors agree, so the left follows the right's.
void WarpProducts::withDecodedRights(const FactorTile &lefts, Points &codes) {
  const Expr lane = context.lane();
  const int run = static_cast<int>(codes.inners.size());
  const int perLoad = mostVectorBytes / byteSize(type), perWord = wordBytes / byteSize(type);
  // Codes of four bits can be decoded in pairs that lie in the two halves of a word.
  auto placeOf = [&](int k) {
    return context.operands[1].bytes < 1 ? k / 2 + k % 2 * perLoad / 2 : k;
  };
  for (int first = 0; first < run; first += perLoad) {
    std::vector<Tuple> rows;
    for (int down = 0; down < std::ssize(sums) * stripRows; down += side)
      rows.push_back(
          loadRun(b, lefts, row + down + floorDiv(lane, 4), mod(lane, 4) * run + first, perLoad));
    for (int k = 0; k < perLoad; k += 2 * perWord) {
      for (size_t group = 0; group < sums[0].size() / 4; ++group) {
        const Operand &operand = context.operands[1 + group / groups];
        Tuple right;
        for (int i = 0; i < 2 * perWord; ++i)
          right.push_back(
              operandAt(context, operand, codes,
                        codes.outers[group % groups] + codes.inners[first + placeOf(k + i)]));
        for (size_t strip = 0; strip < sums.size(); ++strip) {
          Tuple left;
          for (int fragment = 0; fragment < 4; ++fragment)
            for (int i = 0; i < perWord; ++i)
              left.push_back(
                  rows[2 * strip + fragment % 2][placeOf(k + fragment / 2 * perWord + i)]);
          accumulate(b, sums[strip], group, left, right);
        }
      }
    }
  }
}

void WarpProducts::beginRuns() {
  if (context.tiling.engine != Engine::Threads || !isFloat(type))
    return;
  for (const std::vector<int> &strip : sums)
    for (int sum : strip)
      totals[sum] = b.newVariable(b.read(sum));
}

void WarpProducts::endRunAfter(const Expr &step) {
  constexpr int runLength = 64;
  if (totals.empty())
    return;
  b.when(b.mask(eq(mod(step + 1, std::max(runLength / context.tiling.k, 1)), 0)), [&] {
    for (auto [sum, total] : totals) {
      const Reg run = b.read(sum);
      b.write(total, b.apply(Add, {b.read(total), run}));
      b.write(sum, b.constant({b.type(run), 0}));
    }
  });
}

void WarpProducts::endRuns() {
  for (auto [sum, total] : totals)
    b.write(sum, b.apply(Add, {b.read(total), b.read(sum)}));
}

void WarpProducts::onCudaCores(Tiles tiles) {
  const DType sumType = context.matmul.nest.type(context.matmul.products[0]);
  const int count = std::min(mostVectorBytes / byteSize(type), 4);
  const Expr lane = context.lane();
  b.loop(context.tiling.k / count, [&](const Expr &counter) {
    auto load = [&](const FactorTile &tile, const Expr &first) {
      Tuple run = loadRun(b, tile, first, counter * count, count);
      for (Reg &element : run)
        element = b.convert(element, sumType);
      return run;
    };
    std::vector<Tuple> lefts;
    for (int down = 0; down < std::ssize(sums) * stripRows; down += side)
      lefts.push_back(load(tiles[0], row + down + floorDiv(lane, 4)));
    for (int across = 0; across < std::ssize(sums[0]) / 2; ++across) {
      const Tuple right = load(tiles[1 + across / 2 / groups],
                               column + across / 2 % groups * side + mod(lane, 4) * 2 + across % 2);
      for (int k = 0; k < count; ++k) {
        for (size_t down = 0; down < lefts.size(); ++down) {
          const int variable = sums[down / 2][sumIndex(down % 2, across)];
          const Reg left = lefts[down][k], sum = b.read(variable);
          b.write(variable, isFloat(sumType) ? b.apply(Fma, {left, right[k], sum})
                                             : b.apply(Add, {b.apply(Mul, {left, right[k]}), sum}));
        }
      }
    }
  });
}

} // namespace fusec
