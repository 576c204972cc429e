// Casts, and copies that keep each element where it is.
#include "../Strides.h"
#include "Families.h"

namespace fusec {
namespace {

using Format = std::optional<MemoryFormat>;

Val copyAs(const Val &x, std::optional<DType> type, Format format = {}) {
  return laidOutLike(cast(x, type.value_or(x.type())), x, format);
}

/// `x` itself, if it is already what is asked for.
Val to(const Val &x, std::optional<DType> type, bool copy, Format format) {
  bool hasFormat = !format || format == MemoryFormat::Preserve || format == suggestedFormat(x);
  bool isSame = !x.isScalar() && type.value_or(x.type()) == x.type() && hasFormat;
  return isSame && !copy ? x : copyAs(x, type, format);
}

Val overwritten(const Val &x, const Val &source) {
  return laidOutLike(expand(cast(source, x.type()), x.shape()), x);
}

/// A Python number whose value stays on the device.
Val item(Val x) {
  expect(x, eq(x.numel(), 1), "one element");
  x = reshape(x, {});
  auto number = [](const Val &part) {
    DType type = isFloat(part.type())     ? DType::F64
                 : isInteger(part.type()) ? DType::I64
                                          : DType::Bool;
    return Val::number(part.trace(), cast(part, type).node());
  };
  if (!isComplex(x.type()))
    return number(x);
  Val re = number(real(x));
  return makeComplex(re, number(imag(x)));
}

} // namespace

void addCopyOps(OpTable &ops) {
  ops.add({"item(Tensor self) -> Scalar", "_local_scalar_dense(Tensor self) -> Scalar",
           "prims.item(Tensor a) -> Scalar"},
          item);
  ops.add("prims.device_put(Tensor a, Device device, bool non_blocking=False)",
          [](Val x) { return copyAs(x, {}); });
  ops.add({"_to_copy(Tensor self, *, ScalarType? dtype=None, bool non_blocking=False, "
           "MemoryFormat? memory_format=None)",
           "prims.convert_element_type(Tensor a, ScalarType dtype)"},
          [](Val x, std::optional<DType> type, Format format) { return copyAs(x, type, format); });
  ops.add({"to.dtype(Tensor(a) self, ScalarType dtype, bool non_blocking=False, bool copy=False, "
           "MemoryFormat? memory_format=None)",
           "to.device(Tensor(a) self, Device device, ScalarType dtype, bool non_blocking=False, "
           "bool copy=False, MemoryFormat? memory_format=None)",
           "to.dtype_layout(Tensor(a) self, *, ScalarType? dtype=None, bool non_blocking=False, "
           "bool copy=False, MemoryFormat? memory_format=None)"},
          [](Val x, std::optional<DType> type, bool copy, Format format) {
            return to(x, type, copy, format);
          });
  ops.add(
      "to.other(Tensor(a) self, Tensor other, bool non_blocking=False, bool copy=False, "
      "MemoryFormat? memory_format=None)",
      [](Val x, Val other, bool copy, Format format) { return to(x, other.type(), copy, format); });
  ops.add("type_as(Tensor(a) self, Tensor other)",
          [](Val x, Val other) { return to(x, other.type(), false, {}); });

  ops.add({"clone(Tensor self, *, MemoryFormat? memory_format=None)",
           "prims.clone(Tensor self, *, MemoryFormat? memory_format=None)"},
          [](Val x, Format format) { return copyAs(x, {}, format); });
  ops.add("lift_fresh_copy(Tensor self)",
          [](Val x) { return copyAs(x, {}, MemoryFormat::Contiguous); });
  ops.add("narrow_copy(Tensor self, int dim, SymInt start, SymInt length)",
          [](Trace &trace, Val x, Arg dim, Arg start, Arg length) {
            return copyAs(trace.call("narrow", {x, dim, start, length}), {},
                          MemoryFormat::Contiguous);
          });
  ops.add("prims.copy_strided(Tensor a, SymInt[] stride)", [](Val x, Shape strides) {
    expectRank(x, int(strides.size()), int(strides.size()));
    expectSizes(x.trace(), strides, "stride");
    return withStrides(x, strides);
  });
  ops.add({"conj_physical(Tensor(a) self)", "prims.conj_physical(Tensor self)"},
          [](Val z) { return isComplex(z.type()) ? laidOutLike(conj(z), z) : z; })
      .inPlace();

  ops.add({"copy(Tensor self, Tensor src, bool non_blocking=False)",
           "fill.Scalar(Tensor self, Scalar value)", "prims.fill(Tensor self, Scalar value)"},
          [](Val x, Val source) { return overwritten(x, source); })
      .inPlace();
  ops.add("fill.Tensor(Tensor self, Tensor value)",
          [](Val x, Val value) {
            expectRank(value, 0, 0);
            return overwritten(x, value);
          })
      .inPlace();
  ops.add("zero(Tensor self)", [](Val x) { return laidOutLike(fullLike(x, 0), x); }).inPlace();
  ops.add("prims.copy_to(Tensor(a!) a, Tensor b)", [](Val x, Val source) {
    assign(x, source);
    return x;
  });
}

} // namespace fusec
