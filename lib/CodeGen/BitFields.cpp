// A field of a word becomes a float's mantissa where it lies, so unpacking it takes no shift.
#include "BitFields.h"

#include <llvm/IR/PatternMatch.h>

#include <bit>
#include <cmath>

namespace fusec::codegen {
namespace {

using namespace llvm::PatternMatch;

constexpr unsigned mantissaBits = 23;

unsigned bitsOf(const Value *value) { return value->getType()->getIntegerBitWidth(); }

Field fieldOf(Value *value, int depth);

Field extended(Value *value, bool isSigned, int depth) {
  Field field = fieldOf(value, depth);
  if (field.width < bitsOf(value) && field.isSigned && !isSigned)
    return {value, 0, bitsOf(value)};
  if (field.width == bitsOf(value))
    field.isSigned = isSigned;
  return field;
}

/// The bits from `low` to below `high` of `value`, if it has them all from one word.
std::optional<Field> bitsBetween(Value *value, uint64_t low, uint64_t high, bool isSigned,
                                 int depth) {
  const Field field = fieldOf(value, depth);
  if (high > field.width || low >= high)
    return std::nullopt;
  return Field{field.word, field.first + unsigned(low), unsigned(high - low), isSigned};
}

Field fieldOf(Value *value, int depth) {
  const unsigned bits = bitsOf(value);
  const Field whole{value, 0, bits};
  Value *source = nullptr;
  uint64_t left = 0, right = 0, mask = 0;
  if (depth-- == 0)
    return whole;
  if (match(value, m_ZExtOrSExt(m_Value(source))))
    return extended(source, llvm::isa<llvm::SExtInst>(value), depth);
  if (match(value, m_Trunc(m_Value(source)))) {
    Field field = fieldOf(source, depth);
    field.width = std::min(field.width, bits);
    return field;
  }
  if (match(value, m_LShr(m_Value(source), m_ConstantInt(right))))
    return bitsBetween(source, right, bits, false, depth).value_or(whole);
  if (match(value, m_AShr(m_Shl(m_Value(source), m_ConstantInt(left)), m_ConstantInt(right))) &&
      left <= right)
    return bitsBetween(source, right - left, bits - left, true, depth).value_or(whole);
  if (match(value, m_AShr(m_Value(source), m_ConstantInt(right))))
    return bitsBetween(source, right, bits, true, depth).value_or(whole);
  if (match(value, m_c_And(m_Value(source), m_ConstantInt(mask))) && std::has_single_bit(mask + 1))
    return bitsBetween(source, 0, std::popcount(mask), false, depth).value_or(whole);
  return whole;
}

} // namespace

std::optional<Biased> Biased::plus(Value *number, bool negated) const {
  const auto *constant = llvm::dyn_cast<llvm::ConstantFP>(number);
  if (!constant)
    return std::nullopt;
  const double term = constant->getValueAPF().convertToFloat();
  const double total = negated ? bias + term : bias - term;
  if (term != std::trunc(term) || std::abs(total) > 0x1p23 + 0x1p22 || std::abs(term) > 0x1p22)
    return std::nullopt;
  return Biased{raised, static_cast<float>(total), field,
                addend + static_cast<float>(bias - total)};
}

std::optional<Biased> asBiasedFloat(Machine &machine, Value *integer, bool isSigned) {
  Builder &b = machine.builder;
  constexpr int mostSteps = 8;
  const Field source = extended(integer, isSigned, mostSteps);
  Field field = source;
  if (field.width > 16 || bitsOf(integer) == 1)
    return std::nullopt;
  if (field.first + field.width > mantissaBits) {
    // Neighbouring fields share a shift by whole halves.
    const bool fits = field.first % 16 + field.width <= mantissaBits;
    const unsigned shift = fits ? field.first / 16 * 16 : field.first;
    field.word = b.CreateLShr(field.word, shift);
    field.first -= shift;
  }
  // The exponent is chosen so that the field's lowest bit is worth 1. Flipping a signed field's
  // sign bit makes it unsigned by adding `signBit`, so the bias includes that.
  const uint32_t signBit = field.isSigned ? 1U << (field.width - 1) : 0;
  const auto bias = static_cast<float>((1U << (mantissaBits - field.first)) + signBit);
  Value *word = b.CreateZExtOrTrunc(field.word, b.getInt32Ty());
  Value *raised = machine.maskAndFlip(word, ((1U << field.width) - 1) << field.first,
                                      std::bit_cast<uint32_t>(bias));
  return Biased{b.fromBits(raised, DType::F32), bias, source};
}

Value *asPair(Machine &machine, const Biased &low, const Biased &high, DType type) {
  const Field &field = low.field;
  const unsigned digits = type == DType::BF16 ? 7 : 10;
  const auto unit = static_cast<float>(1U << digits);
  if (high.field.word != field.word || high.field.first != field.first + 16 ||
      high.field.width != field.width || high.field.isSigned != field.isSigned ||
      high.addend != low.addend || field.width >= digits || std::abs(low.addend) > unit / 2)
    return nullptr;
  Builder &b = machine.builder;
  constexpr uint32_t bothHalves = 0x10001;
  auto bitsOfPair = [&](float value) {
    return static_cast<uint32_t>(Literal::ofFloat(type, value).bits) * bothHalves;
  };
  const uint32_t signBit = field.isSigned ? 1U << (field.width - 1) : 0;
  Value *word = b.CreateTrunc(b.CreateLShr(field.word, field.first), b.getInt32Ty());
  Value *raised = machine.maskAndFlip(word, ((1U << field.width) - 1) * bothHalves,
                                      bitsOfPair(unit) | signBit * bothHalves);
  return machine.fmaPairs(type, raised, b.getInt32(bitsOfPair(1)),
                          b.getInt32(bitsOfPair(low.addend - unit - static_cast<float>(signBit))));
}

} // namespace fusec::codegen
