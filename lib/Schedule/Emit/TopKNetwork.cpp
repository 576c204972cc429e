// Batcher's networks: odd-even merges to sort, and a bitonic one to merge.
#include "TopKNetwork.h"

namespace fusec {

using enum ScalarOp;

void TopKNetwork::exchange(Reg &larger, Reg &smaller) const {
  if (b.type(larger) != DType::I64) {
    std::vector pair{larger, smaller};
    larger = b.apply(Max, pair);
    smaller = b.apply(Min, pair);
    return;
  }
  // Six integer instructions share one pipeline. As denormals the keys compare and add exactly, and
  // leave it only two.
  DType type = usesDoubles ? DType::F64 : DType::I64;
  Reg x = b.compute(Bitcast, type, {larger});
  Reg y = b.compute(Bitcast, type, {smaller});
  Reg swaps = b.apply(Lt, {x, y});
  Reg high = b.select(swaps, y, x);
  Reg low = usesDoubles ? b.apply(Add, {y, b.apply(Sub, {x, high})}) : b.select(swaps, x, y);
  larger = b.compute(Bitcast, DType::I64, {high});
  smaller = b.compute(Bitcast, DType::I64, {low});
}

std::vector<Reg> TopKNetwork::sort(std::vector<Reg> keys) const {
  for (size_t width = 1; width < keys.size(); width *= 2) {
    for (size_t gap = width; gap > 0; gap /= 2) {
      for (size_t i = gap % width; i + gap < keys.size(); ++i)
        if ((i - gap % width) / gap % 2 == 0 && i / (2 * width) == (i + gap) / (2 * width))
          exchange(keys[i], keys[i + gap]);
    }
  }
  return keys;
}

std::vector<Reg> TopKNetwork::merge(std::vector<Reg> keys, const std::vector<Reg> &others) const {
  for (size_t i = 0; i < keys.size(); ++i) {
    Reg dropped = others[keys.size() - 1 - i];
    exchange(keys[i], dropped);
  }
  for (size_t gap = keys.size() / 2; gap > 0; gap /= 2)
    for (size_t i = 0; i < keys.size(); ++i)
      if ((i & gap) == 0)
        exchange(keys[i], keys[i + gap]);
  return keys;
}

} // namespace fusec
