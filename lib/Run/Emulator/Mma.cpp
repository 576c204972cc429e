// The arithmetic of tensor cores.
#include "Mma.h"

#include "fusec/Support/Literal.h"

#include <bit>
#include <cstring>

namespace fusec::emulator {
namespace {

constexpr uint32_t ignoredByTf32 = (1 << 13) - 1;

/// Common types have fast paths, since `Literal::toFloat` would be most of a product's time.
double toFloat(DType type, uint32_t bits) {
  if (type == DType::F32)
    return std::bit_cast<float>(bits & ~ignoredByTf32);
  if (type == DType::BF16)
    return std::bit_cast<float>(bits << 16);
  // A finite f16 fits the bits of an f32, whose exponent has a bias that is 112 greater.
  if (type == DType::F16 && (bits & 0x7c00) != 0x7c00)
    return std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112;
  return Literal{type, bits}.toFloat();
}

std::vector<double> decode(DType type, std::span<const FactorLine> lines) {
  const int width = 8 * byteSize(type);
  std::vector<double> values;
  values.reserve(lines.size() * mmaKBytes / byteSize(type));
  for (const FactorLine &line : lines)
    for (uint32_t word : std::bit_cast<std::array<uint32_t, mmaKBytes / 4>>(line))
      for (int first = 0; first < 32; first += width)
        values.push_back(toFloat(type, word >> first & ~0U >> (32 - width)));
  return values;
}

} // namespace

void placeWord(FactorLine &line, int half, int lane, uint32_t word) {
  constexpr int lanesPerRow = warpSize / instr::fragmentSide;
  std::memcpy(&line[sizeof(word) * (half * lanesPerRow + lane % lanesPerRow)], &word, sizeof(word));
}

void placeLeftFragments(std::span<FactorLine> rows, int lane, std::span<const uint32_t> words) {
  constexpr int side = instr::fragmentSide;
  for (int f = 0; f < std::ssize(words); ++f)
    placeWord(rows[f % 2 * side + lane * side / warpSize], f / 2, lane, words[f]);
}

MmaProduct::MmaProduct(DType leftType, std::span<const FactorLine> rows, DType rightType,
                       std::span<const FactorLine> columns)
    : k(mmaKBytes / byteSize(leftType)), isInteger(findMmaType(leftType)->sum == DType::I32),
      left(decode(leftType, rows)), right(decode(rightType, columns)) {}

uint32_t MmaProduct::addTo(uint32_t sum, int thread, int index) const {
  const int lane = thread % warpSize;
  const double *row = left.data() + k * (16 * (thread / warpSize) + lane / 4 + 8 * (index / 2 % 2));
  const double *column = right.data() + k * (8 * (index / 4) + 2 * (lane % 4) + index % 2);
  double terms = 0;
  for (size_t i = 0; i < k; ++i)
    terms += row[i] * column[i];
  if (isInteger)
    return sum + static_cast<uint32_t>(static_cast<int32_t>(terms));
  return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<float>(sum) + terms));
}

} // namespace fusec::emulator
