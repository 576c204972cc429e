// Conversions between elements and the host's numbers, each rounded once.
#include "fusec/Support/Literal.h"

#include "fusec/Support/Error.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>

namespace fusec {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The layout of a narrow float.
struct Format {
  int exponentBits;
  int fractionBits;
  /// If not, the top exponent holds numbers too, and only the pattern of all ones is NaN.
  bool hasInfinity = true;

  int minExponent() const { return 2 - (1 << (exponentBits - 1)); }
  uint64_t signBit() const { return uint64_t{1} << (exponentBits + fractionBits); }
  uint64_t nan() const { return signBit() - 1; }
  /// The greatest magnitude: infinity, or else the largest number.
  uint64_t top() const { return signBit() - (hasInfinity ? uint64_t{1} << fractionBits : 2); }
};

Format formatOf(DType type) {
  switch (type) {
  case DType::F8E4M3: return {4, 3, false};
  case DType::F8E5M2: return {5, 2};
  case DType::F16: return {5, 10};
  default: return {8, 7};
  }
}

double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

uint64_t encode(Format format, double value) {
  if (std::isnan(value))
    return format.nan();
  uint64_t sign = std::signbit(value) ? format.signBit() : 0;
  if (std::isinf(value))
    return sign | format.top();
  double magnitude = std::fabs(value);
  int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023,
                          format.minExponent());
  // The significand's leading bit, and any carry out of it, add to the exponent field.
  auto significand =
      static_cast<uint64_t>(std::nearbyint(magnitude * powerOfTwo(format.fractionBits - exponent)));
  auto field = static_cast<uint64_t>(exponent - format.minExponent());
  return sign | std::min((field << format.fractionBits) + significand, format.top());
}

double decode(Format format, uint64_t bits) {
  double sign = (bits & format.signBit()) != 0 ? -1 : 1;
  uint64_t magnitude = bits & (format.signBit() - 1);
  if (magnitude > format.top())
    return std::copysign(std::numeric_limits<double>::quiet_NaN(), sign);
  if (magnitude == format.top() && format.hasInfinity)
    return sign * infinity;
  uint64_t field = std::max<uint64_t>(magnitude >> format.fractionBits, 1) - 1;
  uint64_t significand = magnitude - (field << format.fractionBits);
  return sign * static_cast<double>(significand) *
         powerOfTwo(static_cast<int>(field) + format.minExponent() - format.fractionBits);
}

constexpr uint64_t e8m0Nan = 255;

/// As in PyTorch: from an f32, whose sign is dropped. A tie rounds up, but for that of a denormal.
uint64_t encodeE8m0(double value) {
  constexpr uint32_t half = 1 << 22;
  const uint32_t magnitude = std::bit_cast<uint32_t>(std::fabs(static_cast<float>(value)));
  return magnitude == half ? 0 : std::min<uint64_t>((magnitude + half) >> 23, e8m0Nan);
}

double decodeE8m0(uint64_t bits) {
  return bits == e8m0Nan ? std::numeric_limits<double>::quiet_NaN()
                         : powerOfTwo(static_cast<int>(bits) - 127);
}

/// Keeps the dropped bits' presence in the last one, so that a second rounding is still right.
double roundToOdd(int64_t value) {
  uint64_t magnitude = value < 0 ? 0 - static_cast<uint64_t>(value) : static_cast<uint64_t>(value);
  int dropped = std::max(0, static_cast<int>(std::bit_width(magnitude)) - 53);
  uint64_t kept = magnitude >> dropped;
  if (kept << dropped != magnitude)
    kept |= 1;
  auto rounded = static_cast<double>(kept << dropped);
  return value < 0 ? -rounded : rounded;
}

template <typename Int> int64_t truncateSaturating(double value) {
  using Limits = std::numeric_limits<Int>;
  if (std::isnan(value))
    return 0;
  if (value >= static_cast<double>(Limits::max()))
    return Limits::max();
  return static_cast<int64_t>(std::max(value, static_cast<double>(Limits::min())));
}

int unusedBits(DType type) { return 64 - 8 * byteSize(type); }

} // namespace

Literal Literal::ofFloat(DType type, double value) {
  ensure(!isComplex(type), "a literal is real");
  if (type == DType::F64)
    return {type, std::bit_cast<uint64_t>(value)};
  if (type == DType::F32)
    return {type, std::bit_cast<uint32_t>(static_cast<float>(value))};
  if (type == DType::F8E8M0)
    return {type, encodeE8m0(value)};
  if (isNarrowFloat(type))
    return {type, encode(formatOf(type), value)};
  if (type == DType::Bool)
    return {type, value != 0 ? 1U : 0U};
  // As on the GPU, a u32 wraps from an i64, and smaller integers from an i32.
  const bool isLong = type == DType::I64 || type == DType::U32;
  return ofInt(type,
               isLong ? truncateSaturating<int64_t>(value) : truncateSaturating<int32_t>(value));
}

Literal Literal::ofInt(DType type, int64_t value) {
  if (type == DType::Bool)
    return {type, value != 0 ? 1U : 0U};
  if (isInteger(type))
    return {type, static_cast<uint64_t>(value) & (~uint64_t{0} >> unusedBits(type))};
  return ofFloat(type, type == DType::F64 ? static_cast<double>(value) : roundToOdd(value));
}

Literal Literal::lowest(DType type) {
  if (isUnsigned(type) || type == DType::F8E8M0)
    return {type, 0};
  return isInteger(type) ? Literal{type, highest(type).bits + 1} : ofFloat(type, -infinity);
}

Literal Literal::highest(DType type) {
  if (isUnsigned(type))
    return ofInt(type, -1);
  if (type == DType::F8E8M0)
    return {type, e8m0Nan - 1};
  return isInteger(type) ? Literal{type, ~uint64_t{0} >> (unusedBits(type) + 1)}
                         : ofFloat(type, infinity);
}

double Literal::toFloat() const {
  if (type == DType::F64)
    return std::bit_cast<double>(bits);
  if (type == DType::F32)
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (type == DType::F8E8M0)
    return decodeE8m0(bits);
  return isNarrowFloat(type) ? decode(formatOf(type), bits) : static_cast<double>(toInt());
}

int64_t Literal::toInt() const {
  if (isFloat(type))
    return truncateSaturating<int64_t>(toFloat());
  if (isUnsigned(type))
    return static_cast<int64_t>(bits);
  return static_cast<int64_t>(bits << unusedBits(type)) >> unusedBits(type);
}

std::string toString(const Literal &literal) {
  if (literal.type == DType::Bool)
    return literal.bits != 0 ? "true" : "false";
  if (isInteger(literal.type))
    return std::to_string(literal.toInt());
  double value = literal.toFloat();
  if (std::isnan(value))
    return "nan";
  if (literal.type == DType::F32 || literal.type == DType::F8E8M0)
    return fmt::format("{}", static_cast<float>(value));
  if (literal.type == DType::F64 || (value == std::trunc(value) && std::fabs(value) < 1e5))
    return fmt::format("{}", value);
  for (int digits = 1;; ++digits) {
    std::string text = fmt::format("{:.{}g}", value, digits);
    if (Literal::ofFloat(literal.type, std::strtod(text.c_str(), nullptr)) == literal)
      return text;
  }
}

} // namespace fusec
