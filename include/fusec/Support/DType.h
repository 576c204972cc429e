// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace fusec {

enum class DType : uint8_t {
  Bool,
  U8,
  U16,
  U32,
  I8,
  I16,
  I32,
  I64,
  F8E4M3,
  F8E5M2,
  F8E8M0, ///< A power of two, or NaN. Its casts become integer operations as ops are decomposed.
  F16,
  BF16,
  F32,
  F64,
  C64,
  C128,
};

/// Integers, without bool.
constexpr bool isInteger(DType type) { return type >= DType::U8 && type <= DType::I64; }
/// Bool, and the integers without a sign.
constexpr bool isUnsigned(DType type) { return type <= DType::U32; }
/// Real floating-point types.
constexpr bool isFloat(DType type) { return type >= DType::F8E4M3 && type <= DType::F64; }
/// Floats that are only stored; their arithmetic runs in f32.
constexpr bool isNarrowFloat(DType type) { return isFloat(type) && type < DType::F32; }
constexpr bool isComplex(DType type) { return type >= DType::C64; }

/// The type of a complex number's parts; any other type is its own.
constexpr DType realType(DType type) {
  if (!isComplex(type))
    return type;
  return type == DType::C64 ? DType::F32 : DType::F64;
}

int byteSize(DType type);
std::string_view toString(DType type);
/// Accepts fusec's names and PyTorch's (`float32`, `half`, `torch.bfloat16`).
std::optional<DType> parseDType(std::string_view name);

} // namespace fusec
