// Ops that make a tensor from numbers.
#include "../Strides.h"
#include "Families.h"
#include "fusec/Support/Suggest.h"
#include "fusec/Support/TensorFile.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

using Type = std::optional<DType>;
using Format = std::optional<MemoryFormat>;

Val filled(Trace &trace, const Shape &shape, const Val &value, DType type) {
  expectSizes(trace, shape, "size");
  return full(trace, shape, value, type);
}

Val emptyStrided(Trace &trace, const Shape &shape, const Shape &strides, DType type) {
  if (strides.size() != shape.size())
    trace.fail("stride", fmt::format("expected a stride for each axis of {}", toString(shape)));
  expectSizes(trace, strides, "stride");
  return withStrides(filled(trace, shape, 0, type), strides);
}

/// The number as a size, if it is whole.
std::optional<Expr> wholeNumber(const Val &x) {
  std::optional<double> number = x.constant();
  if (x.asSize() || !number || *number != std::trunc(*number) || std::abs(*number) > 0x1p53)
    return x.asSize();
  return int64_t(*number);
}

Val sequence(Trace &trace, const Expr &length, const Expr &start, const Expr &step, DType type) {
  Grid i(trace, {length});
  return cast(i.value(start + i[0] * step), type);
}

Val arange(Trace &trace, const Val &start, const Val &end, const Val &step, Type given) {
  DType type =
      given.value_or(promoteTypes(resultType({start, end, step}, trace.defaultType), DType::I64));
  if (type == DType::Bool || isComplex(type))
    trace.fail("dtype", fmt::format("expected an integer or float dtype, not {}", toString(type)));
  const char *misdirected = "the step must not be 0, and must lead from the start to the end";
  std::optional<Expr> first = wholeNumber(start), last = wholeNumber(end), by = wholeNumber(step);
  if (first && last && by) {
    Expr sign = 2 * gt(*by, 0) - 1, distance = (*last - *first) * sign;
    trace.require(ne(*by, 0) && ge(distance, 0), "step", misdirected);
    return sequence(trace, ceilDiv(distance, *by * sign), *first, *by, type);
  }
  if (!start.constant() || !end.constant() || !step.constant())
    trace.fail("", "the length must follow from integers, or from numbers known at compile time");
  double length = std::ceil((*end.constant() - *start.constant()) / *step.constant());
  if ((*end.constant() - *start.constant()) * *step.constant() < 0 || !(std::abs(length) < 0x1p62))
    trace.fail("step", misdirected);
  // PyTorch truncates the numbers before it counts for i64, and after it for other integers.
  if (type == DType::I64)
    return arange(trace, cast(start, type), cast(end, type), cast(step, type), type);
  if (isInteger(type))
    return sequence(trace, int64_t(length), *cast(start, DType::I64).asSize(),
                    *cast(step, DType::I64).asSize(), type);
  return cast(start + step * cast(iota(trace, {int64_t(length)}, 0), DType::F64), type);
}

/// Each half counts from its own end, so that both ends are exact.
Val linspace(Trace &trace, Val start, Val end, const Expr &steps, Type given) {
  bool hasComplexEnd = isComplex(start.type()) || isComplex(end.type());
  DType type = given.value_or(hasComplexEnd ? complexType(trace.defaultType) : trace.defaultType);
  expectSizes(trace, {steps}, "steps");
  // On CUDA, integers are truncated from a fused multiply-add in f32, whose rounding shows.
  const DType wide = isInexact(type) ? promoteTypes(type, DType::F64) : DType::F32;
  for (Val *bound : {&start, &end}) {
    expectRank(*bound, 0, 0);
    expect(*bound, isComplex(type) || !isComplex(bound->type()), "a real number for a real dtype");
    *bound = cast(isInexact(type) ? *bound : cast(*bound, type), wide);
  }
  Grid i(trace, {steps});
  Val step = (end - start) / trace.scalar(max(steps - 1, 1));
  // One element is the start, even if the distance to the end is not finite.
  step = where(trace.truth(gt(steps, 1)), step, 0);
  auto advanced = [&](const Val &from, const Expr &count) {
    Val times = i.value(count, realType(wide));
    return isComplex(type) ? from + step * times : fma(step, times, from);
  };
  Val rising = advanced(start, i[0]);
  Val falling = advanced(end, i[0] + 1 - steps);
  return cast(where(i.holds(lt(i[0], max(floorDiv(steps, 2), 1))), rising, falling), type);
}

Val eye(Trace &trace, const Expr &rows, const Expr &columns, Type type) {
  expectSizes(trace, {rows, columns}, "n");
  Grid i(trace, {rows, columns});
  return cast(i.holds(eq(i[0], i[1])), type.value_or(trace.defaultType));
}

/// Appends the numbers in nested lists of the given shape.
void flatten(Trace &trace, const Arg &data, std::span<const int64_t> shape, Vals &numbers) {
  const auto *items = data.as<Arg::List>();
  if (shape.empty() ? items != nullptr : !items || std::ssize(*items) != shape[0])
    fail(data.loc, "constant: the lists must nest evenly");
  if (items) {
    for (const Arg &item : *items)
      flatten(trace, item, shape.subspan(1), numbers);
    return;
  }
  const Val &number = *data.as<Val>();
  expect(number, real(number).constant() && imag(number).constant(), "a literal number");
  numbers.push_back(number);
}

Literal toLiteral(const Val &number, DType type) {
  if (isInexact(number.type()))
    return Literal::ofFloat(type, *number.constant());
  return Literal::ofInt(type, number.asSize()->constantTerm());
}

Val inlineConstant(Trace &trace, const Arg &data, Type given,
                   const std::optional<std::vector<int64_t>> &size) {
  std::vector<int64_t> shape;
  for (const auto *list = data.as<Arg::List>(); list;
       list = list->empty() ? nullptr : list->front().as<Arg::List>())
    shape.push_back(std::ssize(*list));
  Vals numbers;
  flatten(trace, data, shape, numbers);
  if (size && byteSize(DType::U8, *size) != std::ssize(numbers))
    trace.fail("size", fmt::format("the data has {} elements", numbers.size()));

  DType type =
      given.value_or(numbers.empty() ? trace.defaultType : resultType(numbers, trace.defaultType));
  Tensor tensor = Tensor::zeros(type, size.value_or(shape));
  int64_t position = 0;
  for (const Val &number : numbers) {
    tensor.set(position++, toLiteral(real(number), realType(type)));
    if (isComplex(type))
      tensor.set(position++, toLiteral(imag(number), realType(type)));
  }
  return fromData(trace, tensor);
}

/// `empty` may hold anything, so it holds zeros.
void addFills(OpTable &ops, const std::string &name, int value) {
  std::string options = "*, ScalarType? dtype=None";
  std::string withFormat = options + ", MemoryFormat? memory_format=None)";
  ops.add(name == "empty" ? "empty.memory_format(SymInt[] size, " + withFormat
                          : name + "(SymInt[] size, " + options + ")",
          [value](Trace &trace, Shape shape, Type type, Format format) {
            Val x = filled(trace, shape, value, type.value_or(trace.defaultType));
            return format ? withStrides(x, formatStrides(trace, shape, *format)) : x;
          });
  ops.add(name + "_like(Tensor self, " + withFormat, [value](Val x, Type type, Format format) {
    return laidOutLike(full(x.trace(), x.shape(), value, type.value_or(x.type())), x, format);
  });
  ops.add("new_" + name + "(Tensor self, SymInt[] size, " + options + ")",
          [value](Val x, Shape shape, Type type) {
            return filled(x.trace(), shape, value, type.value_or(x.type()));
          });
}

void addFills(OpTable &ops) {
  addFills(ops, "empty", 0);
  addFills(ops, "zeros", 0);
  addFills(ops, "ones", 1);
  ops.add({"full(SymInt[] size, Scalar fill_value, *, ScalarType? dtype=None)",
           "prims.full(SymInt[] shape, Scalar fill_value, *, ScalarType dtype, bool "
           "requires_grad=False)"},
          [](Trace &trace, Shape shape, Val value, Type type) {
            return filled(trace, shape, value,
                          type.value_or(resultType({value}, trace.defaultType)));
          });
  ops.add({"full_like(Tensor self, Scalar fill_value, *, ScalarType? dtype=None, "
           "MemoryFormat? memory_format=None)",
           "prims.full_like(Tensor a, Scalar fill_value, *, ScalarType dtype, bool "
           "requires_grad=False)"},
          [](Val x, Val value, Type type, Format format) {
            return laidOutLike(full(x.trace(), x.shape(), value, type.value_or(x.type())), x,
                               format);
          });
  ops.add("new_full(Tensor self, SymInt[] size, Scalar fill_value, *, ScalarType? dtype=None)",
          [](Val x, Shape shape, Val value, Type type) {
            return filled(x.trace(), shape, value, type.value_or(x.type()));
          });
  ops.add("scalar_tensor(Scalar s, *, ScalarType? dtype=None)",
          [](Trace &trace, Val value, Type type) {
            return cast(value, type.value_or(trace.defaultType));
          });
  ops.add("prims.scalar_tensor(Scalar s, *, ScalarType? dtype=None)",
          [](Trace &trace, Val value, Type type) {
            return cast(value, type.value_or(resultType({value}, trace.defaultType)));
          });

  ops.add("prims.empty(SymInt[] shape, *, ScalarType dtype, bool requires_grad=False)",
          [](Trace &trace, Shape shape, DType type) { return filled(trace, shape, 0, type); });
  ops.add({"empty_strided(SymInt[] size, SymInt[] stride, *, ScalarType? dtype=None)",
           "prims.empty_strided(SymInt[] shape, SymInt[] strides, *, ScalarType dtype, "
           "bool requires_grad=False)"},
          [](Trace &trace, Shape shape, Shape strides, Type type) {
            return emptyStrided(trace, shape, strides, type.value_or(trace.defaultType));
          });
  ops.add({"empty_permuted(SymInt[] size, int[] physical_layout, *, ScalarType? dtype=None)",
           "prims.empty_permuted(SymInt[] shape, int[] physical_layout, *, ScalarType dtype, "
           "bool requires_grad=False)"},
          [](Trace &trace, Shape shape, std::vector<int64_t> order, Type type) {
            Val x = filled(trace, shape, 0, type.value_or(trace.defaultType));
            if (order.size() != shape.size())
              trace.fail("physical_layout",
                         fmt::format("expected each axis of {}", toString(shape)));
            return withStrides(x, stridesInOrder(shape, axesOf(x, order, "physical_layout")));
          });
  ops.add(
      "new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, ScalarType? dtype=None)",
      [](Val x, Shape shape, Shape strides, Type type) {
        return emptyStrided(x.trace(), shape, strides, type.value_or(x.type()));
      });
}

void addSequences(OpTable &ops) {
  ops.add("arange(Scalar end, *, ScalarType? dtype=None)",
          [](Trace &trace, Val end, Type type) { return arange(trace, 0, end, 1, type); });
  ops.add("arange.start(Scalar start, Scalar end, *, ScalarType? dtype=None)",
          [](Trace &trace, Val start, Val end, Type type) {
            return arange(trace, start, end, 1, type);
          });
  ops.add("arange.start_step(Scalar start, Scalar end, Scalar step=1, *, ScalarType? dtype=None)",
          [](Trace &trace, Val start, Val end, Val step, Type type) {
            return arange(trace, start, end, step, type);
          });
  ops.add("prims.iota(SymInt length, *, SymInt start=0, SymInt step=1, ScalarType dtype=i64, "
          "bool requires_grad=False)",
          [](Trace &trace, Expr length, Expr start, Expr step, DType type) {
            expectSizes(trace, {length}, "length");
            return sequence(trace, length, start, step, type);
          });
  std::string rest = ", int steps, *, ScalarType? dtype=None)";
  ops.add({"linspace(Scalar start, Scalar end" + rest,
           "linspace.Tensor_Tensor(Tensor start, Tensor end" + rest,
           "linspace.Tensor_Scalar(Tensor start, Scalar end" + rest,
           "linspace.Scalar_Tensor(Scalar start, Tensor end" + rest},
          [](Trace &trace, Val start, Val end, Expr steps, Type type) {
            return linspace(trace, start, end, steps, type);
          });
  ops.add("eye(SymInt n, *, ScalarType? dtype=None)",
          [](Trace &trace, Expr n, Type type) { return eye(trace, n, n, type); });
  ops.add("eye.m(SymInt n, SymInt m, *, ScalarType? dtype=None)",
          [](Trace &trace, Expr n, Expr m, Type type) { return eye(trace, n, m, type); });
}

} // namespace

Val fromData(Trace &trace, const Tensor &tensor) {
  Parameter view =
      realView({.type = tensor.type, .shape = {tensor.shape.begin(), tensor.shape.end()}});
  prim::Data data{std::make_shared<const std::string>(tensor.bytes)};
  Val x(trace, trace.builder.add(data, {}, view.shape, {view.type}));
  return isComplex(tensor.type) ? viewAsComplex(x) : x;
}

void addCreateOps(OpTable &ops) {
  addFills(ops);
  addSequences(ops);
  ops.add("set_default_dtype(ScalarType d) -> ()", [](Trace &trace, DType type) {
    if (!isFloat(type) || byteSize(type) == 1)
      trace.fail("d", fmt::format("expected f16, bf16, f32 or f64, not {}", toString(type)));
    trace.defaultType = type;
  });
  ops.add("constant(Scalar[...] data, ScalarType? dtype=None, int[]? size=None)",
          [](Trace &trace, Arg data, Type type, std::optional<std::vector<int64_t>> size) {
            return inlineConstant(trace, data, type, size);
          });
  ops.add("constant.file(str file, str name)",
          [](Trace &trace, std::string file, std::string name) {
            TensorFile &tensors = trace.tensorFile(file);
            if (const std::optional<Tensor> tensor = tensors.read(name))
              return fromData(trace, *tensor);
            trace.fail("name", fmt::format("{} has no tensor '{}'{}", file, name,
                                           didYouMean(name, tensors.names())));
          });
}

} // namespace fusec
