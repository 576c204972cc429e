// Philox 4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2,
// 3".
#include "Philox.h"

#include <array>

namespace fusec {

Reg randomWord(KernelBuilder &b, Reg seed, Reg offset, int stream, const Expr &position) {
  using enum ScalarOp;
  auto word = [&](uint32_t value) { return b.integer(DType::I32, value); };
  auto low = [&](Reg value) { return b.convert(value, DType::I32); };
  auto high = [&](Reg value) {
    return b.type(value) == DType::I32 ? word(0)
                                       : low(b.apply(Shr, {value, b.integer(DType::I64, 32)}));
  };
  constexpr int rounds = 10;
  constexpr int streamShift = 12;
  std::array multipliers{word(0xD2511F53), word(0xCD9E8D57)};
  std::array keySteps{word(0x9E3779B9), word(0xBB67AE85)};

  Reg block = b.exactIndex(floorDiv(position, 4));
  std::array key{low(seed), high(seed)};
  std::array state{low(block),
                   b.apply(Add, {high(block), word(static_cast<uint32_t>(stream) << streamShift)}),
                   low(offset), high(offset)};
  for (int round = 0; round < rounds; ++round) {
    std::array<Reg, 4> next;
    for (size_t half = 0; half < 2; ++half) {
      std::vector factors{state[2 - 2 * half], multipliers[1 - half]};
      Reg mixed = b.apply(Xor, {b.apply(MulHighUnsigned, factors), state[2 * half + 1]});
      next[2 * half] = b.apply(Xor, {mixed, key[half]});
      next[2 * half + 1] = b.apply(Mul, factors);
      key[half] = b.apply(Add, {key[half], keySteps[half]});
    }
    state = next;
  }
  Reg result = state[0];
  for (int lane = 1; lane < 4; ++lane)
    result = b.select(b.mask(eq(mod(position, 4), lane)), state[lane], result);
  return result;
}

} // namespace fusec
