// Assertions. Those on sizes are checked by the launch, and those on data by the device.
#include "Families.h"
#include "fusec/Ops/Maths.h"
#include "fusec/Ops/Memory.h"

namespace fusec {
namespace {

void requireEqual(Trace &trace, const Shape &actual, const Shape &expected, const char *parameter) {
  std::string message =
      fmt::format("expected the {} {}, not {}", parameter, toString(expected), toString(actual));
  if (actual.size() != expected.size())
    trace.fail(parameter, message);
  for (size_t axis = 0; axis < actual.size(); ++axis)
    trace.require(eq(actual[axis], expected[axis]), parameter, message);
}

/// An export records the dtypes that it saw without autocast.
void expectTracedType(const Val &x, DType type) {
  bool mayBeCast = x.trace().options.autocast && isFloat(type) && isFloat(x.type());
  if (!mayBeCast)
    expect(x, x.type() == type, fmt::format("the dtype {}", toString(type)));
}

/// Holds `x` to what PyTorch traced, and takes over the extents that PyTorch knew as numbers: only
/// a literal 1 is squeezed or broadcast. Later views follow `strides`, if they are given.
Val asTraced(Trace &trace, Val x, DType type, const Shape &traced, std::optional<Shape> strides,
             std::optional<std::string> source) {
  expectTracedType(x, type);
  std::string message = fmt::format("expected the shape {}, which PyTorch traced{}",
                                    toString(traced), source ? " at " + *source : "");
  if (std::ssize(traced) != x.rank())
    trace.fail(x, message);
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    trace.require(eq(shape[axis], traced[axis]), x, message);
    if (traced[axis].isConstant())
      shape[axis] = traced[axis];
  }
  x = expand(x, shape);
  if (!strides)
    return x;
  if (strides->size() != shape.size())
    trace.fail("stride", fmt::format("expected a stride for each axis of {}", toString(shape)));
  expectSizes(trace, *strides, "stride");
  Reinterpretation same{[](const Val &parent) { return parent; },
                        [](const Val &, const Val &view) { return view; }};
  return trace.memory().view(x, same, {*strides, 0});
}

} // namespace

void addAssertOps(OpTable &ops) {
  ops.add("as_traced(Tensor(a) self, ScalarType dtype, SymInt[] size, *, SymInt[]? stride=None, "
          "str? source=None)",
          asTraced)
      .inPlaceView();
  ops.add(
      {"_assert_async(Tensor self) -> ()", "_assert_async.msg(Tensor self, str assert_msg) -> ()"},
      [](Trace &trace, Val x, std::optional<std::string> message) {
        expect(x, eq(x.numel(), 1), "one element");
        trace.assertThat(toBool(x), message.value_or("expected a value other than zero"));
      });
  ops.add("_assert_scalar(Scalar self, str assert_msg) -> ()",
          [](Trace &trace, Val x, std::string message) {
            if (std::optional<Expr> size = x.asSize())
              trace.require(ne(*size, 0), "self", message);
            else
              trace.assertThat(toBool(x), message);
          });
  ops.add("_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, "
          "ScalarType? dtype=None) -> ()",
          [](Trace &trace, Val x, std::optional<Shape> size, std::optional<Shape> stride,
             std::optional<DType> type) {
            if (size)
              requireEqual(trace, x.shape(), *size, "size");
            if (stride)
              requireEqual(trace, eagerStrides(x), *stride, "stride");
            if (type)
              expectTracedType(x, *type);
          });
  ops.add("sym_constrain_range(SymInt size, *, int? min=None, int? max=None) -> ()",
          [](Trace &trace, Expr size, std::optional<Expr> least, std::optional<Expr> most) {
            auto require = [&](const Expr &holds, const char *side, const Expr &bound) {
              trace.require(
                  holds, "size",
                  fmt::format("expected {} to be at {} {}", toString(size), side, toString(bound)));
            };
            if (least)
              require(ge(size, *least), "least", *least);
            if (most)
              require(le(size, *most), "most", *most);
          });
}

} // namespace fusec
