// A group is a whole word of narrow elements, or else one element.
#include "Carried.h"

#include <algorithm>

namespace fusec {

Carried::Carried(KernelBuilder &b, std::span<const Reg> initial) : b(b) {
  while (!initial.empty()) {
    const DType type = b.type(initial[0]);
    size_t count = type == DType::Bool ? 1 : std::max(4 / byteSize(type), 1);
    if (initial.size() < count ||
        !std::ranges::all_of(initial.first(count), [&](Reg reg) { return b.type(reg) == type; }))
      count = 1;
    groups.push_back({type, count, b.newVariable(packed(initial.first(count)))});
    initial = initial.subspan(count);
  }
}

Reg Carried::packed(std::span<const Reg> values) const {
  return values.size() == 1 ? values[0] : b.repack({values.begin(), values.end()}, DType::I32)[0];
}

std::vector<Reg> Carried::read() const {
  std::vector<Reg> values;
  for (const auto &[type, count, variable] : groups) {
    const std::vector word{b.read(variable)};
    std::ranges::copy(count == 1 ? word : b.repack(word, type), std::back_inserter(values));
  }
  return values;
}

void Carried::write(std::span<const Reg> values) const {
  for (const Group &group : groups) {
    b.write(group.variable, packed(values.first(group.count)));
    values = values.subspan(group.count);
  }
}

} // namespace fusec
