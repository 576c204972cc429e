// The names and sizes of element types.
#include "fusec/Support/DType.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

struct DTypeInfo {
  int bytes;
  std::array<std::string_view, 3> names; ///< Ours, then PyTorch's.
};

/// In the order of `DType`.
constexpr std::array<DTypeInfo, 17> dtypes{{
    {1, {"bool"}},
    {1, {"u8", "uint8"}},
    {2, {"u16", "uint16"}},
    {4, {"u32", "uint32"}},
    {1, {"i8", "int8"}},
    {2, {"i16", "int16", "short"}},
    {4, {"i32", "int32", "int"}},
    {8, {"i64", "int64", "long"}},
    {1, {"f8e4m3", "float8_e4m3fn"}},
    {1, {"f8e5m2", "float8_e5m2"}},
    {1, {"f8e8m0", "float8_e8m0fnu"}},
    {2, {"f16", "float16", "half"}},
    {2, {"bf16", "bfloat16"}},
    {4, {"f32", "float32", "float"}},
    {8, {"f64", "float64", "double"}},
    {8, {"c64", "complex64", "cfloat"}},
    {16, {"c128", "complex128", "cdouble"}},
}};

} // namespace

int byteSize(DType type) { return dtypes[static_cast<size_t>(type)].bytes; }

std::string_view toString(DType type) { return dtypes[static_cast<size_t>(type)].names[0]; }

std::optional<DType> parseDType(std::string_view name) {
  constexpr std::string_view prefix = "torch.";
  if (name.starts_with(prefix))
    name.remove_prefix(prefix.size());
  if (name.empty())
    return std::nullopt;
  for (size_t i = 0; i < dtypes.size(); ++i)
    if (std::ranges::find(dtypes[i].names, name) != dtypes[i].names.end())
      return static_cast<DType>(i);
  return std::nullopt;
}

} // namespace fusec
