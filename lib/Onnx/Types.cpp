// The table of element types.
#include "Types.h"

#include "fusec/Support/Error.h"

#include <iterator>

namespace fusec::onnx {
namespace {

/// In the order of `TensorProto.DataType`. To import another type, give its row a dtype.
constexpr ElementType types[] = {
    {"undefined"},
    {"float", DType::F32},
    {"uint8", DType::U8},
    {"int8", DType::I8},
    {"uint16", DType::U16},
    {"int16", DType::I16},
    {"int32", DType::I32},
    {"int64", DType::I64},
    {"string"},
    {"bool", DType::Bool},
    {"float16", DType::F16},
    {"double", DType::F64},
    {"uint32", DType::U32},
    {"uint64"},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::BF16},
    {"float8e4m3fn", DType::F8E4M3},
    {"float8e4m3fnuz"},
    {"float8e5m2", DType::F8E5M2},
    {"float8e5m2fnuz"},
    {"uint4", DType::U8, true},
    {"int4", DType::I8, true},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
    {"float6e2m3"},
    {"float6e3m2"},
};

} // namespace

ElementType elementType(int64_t number) {
  return number >= 0 && number < std::ssize(types) ? types[number] : ElementType{"unknown"};
}

DType dtypeOf(int64_t number) {
  const ElementType type = elementType(number);
  if (!type.dtype || type.isPacked)
    fail({}, "the element type {} is not supported", type.name);
  return *type.dtype;
}

} // namespace fusec::onnx
