// ldmatrix loads the fragments of any tile but one of 8- or 32-bit elements that is not K-major.
#include "Fragments.h"

#include "../Emit/Tiling.h"

#include <algorithm>

namespace fusec {
namespace {

using enum ScalarOp;

constexpr int side = instr::fragmentSide;
constexpr int wordBytes = 4;

/// Tensor cores would cut the last 13 bits off, and so err always towards zero.
Reg roundedToTf32(KernelBuilder &b, Reg value) {
  const Reg bits = b.compute(Bitcast, DType::I32, {value});
  const Reg raised = b.compute(Bitcast, DType::F32, {b.apply(Add, {bits, b.i32(1 << 12)})});
  return b.select(b.apply(Eq, {value, value}), raised, value);
}

/// Sets the elements of a word to zero from the `end`th on, by one instruction.
void clearFrom(KernelBuilder &b, std::span<Reg> word, const Expr &end) {
  const DType type = b.type(word[0]);
  if (always(ge(end, std::ssize(word))))
    return;
  Reg mask = b.i32(0);
  for (int kept = 1; kept <= std::ssize(word); ++kept)
    mask = b.select(b.mask(ge(end, kept)),
                    b.integer(DType::I32, (int64_t{1} << 8 * byteSize(type) * kept) - 1), mask);
  const Reg bits = b.repack({word.begin(), word.end()}, DType::I32)[0];
  std::ranges::copy(b.repack({b.apply(And, {bits, mask})}, type), word.begin());
}

} // namespace

FactorTile FactorTile::of(KernelBuilder &b, const OperandTile &tile) {
  return {tile.memory.type, tile.isKMajor,
          [&b, tile](const Expr &row, const Expr &k) { return tile.at(b, row, k); }};
}

Tuple loadRun(KernelBuilder &b, const FactorTile &tile, const Expr &first, const Expr &k,
              int count) {
  if (tile.isKMajor)
    return b.load(tile.at(first, k), count);
  Tuple run;
  for (int i = 0; i < count; ++i)
    run.push_back(b.load(tile.at(first, k + i), 1)[0]);
  return run;
}

Tuple loadFragments(KernelBuilder &b, const FactorTile &tile, const Expr &first, int k,
                    bool isLeft) {
  const DType type = tile.type;
  const int size = byteSize(type);
  const Expr lane = mod(b.thread(), warpSize);
  auto corner = [&](const Expr &fragment) {
    const Expr low = mod(fragment, 2), high = floorDiv(fragment, 2);
    return std::pair(first + (isLeft ? low : high) * side,
                     k + (isLeft ? high : low) * (mostVectorBytes / size));
  };
  const int count = wordBytes / size;
  Tuple fragments;
  if (tile.isKMajor || size == 2) {
    const auto [down, along] = corner(floorDiv(lane, side));
    fragments = b.loadFragments(tile.isKMajor ? tile.at(down + mod(lane, side), along)
                                              : tile.at(down, along + mod(lane, side)),
                                !tile.isKMajor);
  } else {
    for (int fragment = 0; fragment < 4; ++fragment) {
      const auto [down, along] = corner(fragment);
      std::ranges::copy(
          loadRun(b, tile, down + floorDiv(lane, 4), along + mod(lane, 4) * count, count),
          std::back_inserter(fragments));
    }
  }
  for (int fragment = 0; tile.end && fragment < 4; ++fragment)
    clearFrom(b, std::span(fragments).subspan(size_t{1} * fragment * count, count),
              *tile.end - corner(fragment).second - mod(lane, 4) * count);
  if (type == DType::F32)
    for (Reg &element : fragments)
      element = roundedToTf32(b, element);
  return fragments;
}

void accumulate(KernelBuilder &b, std::span<const int> sums, size_t group, const Tuple &left,
                const Tuple &right) {
  const std::span<const int> variables = sums.subspan(4 * group, 4);
  Tuple before;
  for (int variable : variables)
    before.push_back(b.read(variable));
  const Tuple after = b.multiplyFragments(left, right, before);
  for (size_t i = 0; i < after.size(); ++i)
    b.write(variables[i], after[i]);
}

} // namespace fusec
