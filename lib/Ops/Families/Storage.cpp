// Views that see a tensor's storage: by other strides, as another dtype, or as complex parts.
#include "../Strides.h"
#include "Families.h"
#include "Words.h"
#include "fusec/Ops/Maths.h"
#include "fusec/Ops/Memory.h"

#include <algorithm>

namespace fusec {
namespace {

/// The axes of `base` from the outermost in, if its elements leave no gaps.
std::optional<std::vector<int>> denseOrder(const Val &base) {
  Shape strides = eagerStrides(base);
  for (const std::vector<int> &order : {allAxes(base), strideOrder(base.shape(), strides)})
    if (sameStrides(base.shape(), strides, stridesInOrder(base.shape(), order)))
      return order;
  return std::nullopt;
}

/// The element at `position` in a storage with gaps or repeats. Fails if that may be a gap.
Coordinates locate(const Val &base, Expr position) {
  Shape strides = eagerStrides(base);
  Coordinates place(base.rank());
  for (int axis : strideOrder(base.shape(), strides)) {
    if (strides[axis] == 0 || base.size(axis) == 1)
      continue;
    place[axis] = floorDiv(position, strides[axis]);
    position = mod(position, strides[axis]);
  }
  if (position != 0 || !always(contains(base.shape(), place)))
    base.trace().fail(base, "the view may reach into the gaps between an input's strides");
  return place;
}

Val asStrided(const Val &x, const Shape &shape, const Shape &strides, const Expr &offset) {
  Trace &trace = x.trace();
  if (shape.size() != strides.size())
    trace.fail("stride", fmt::format("expected a stride for each axis of {}", toString(shape)));
  expectSizes(trace, shape, "size");
  expectSizes(trace, strides, "stride");
  expectSizes(trace, {offset}, "storage_offset");
  Layout own = layoutOf(x);
  if (shape == x.shape() && strides == own.strides && offset == own.offset)
    return x;
  if (product(shape) == 0)
    return withStrides(full(trace, shape, 0, x.type()), strides);

  Val base = trace.memory().base(x);
  Expr start = offset - layoutOf(base).offset;
  Expr position = start + dot(axisIndices(shape), strides);
  std::optional<std::vector<int>> order = denseOrder(base);
  if (!order)
    return trace.memory().view(base, IndexMap{shape, locate(base, position)}, {strides, offset});

  Val flat = viewAs(permute(base, *order), {base.numel()});
  trace.require(eq(product(shape), 0) ||
                    (ge(start, 0) && le(start + spannedElements(shape, strides), base.numel())),
                "size", fmt::format("the view reaches beyond its storage, {}", describe(base)));
  return trace.memory().view(flat, IndexMap{shape, {position}}, {strides, offset});
}

/// The storage from the first element of `x` on, as `shape`. A storage that grows becomes a new
/// one.
Val resize(const Val &x, const Shape &shape, std::optional<MemoryFormat> format) {
  Trace &trace = x.trace();
  expectSizes(trace, shape, "size");
  if (shape == x.shape() && !format)
    return x;
  Shape strides = formatStrides(trace, shape, format.value_or(MemoryFormat::Contiguous));
  Val base = trace.memory().base(x);
  Expr start = layoutOf(x).offset - layoutOf(base).offset;
  std::optional<std::vector<int>> order = denseOrder(base);
  if (!order || !never(le(start + product(shape), base.numel())))
    return asStrided(x, shape, strides, layoutOf(x).offset);
  Grid i(trace, shape);
  Val flat = viewAs(permute(base, *order), {base.numel()});
  return withStrides(i.readOr(flat, {start + dot(i.coordinates(), strides)}, 0), strides);
}

/// Little-endian words along the last axis, as words of another size.
Val regroup(const Val &words, DType type) {
  int from = byteSize(words.type()), to = byteSize(type), last = words.rank() - 1;
  Shape shape = words.shape();
  shape[last] = floorDiv(shape[last] * from, to);
  if (to < from) {
    Grid i(words.trace(), shape);
    Coordinates source = i.coordinates();
    source[last] = floorDiv(i[last], from / to);
    Val word = i.read(words, source);
    return cast(word >> i.value(mod(i[last], from / to) * to * 8, words.type()), type);
  }
  if (to == from)
    return words;
  Val joined = 0;
  for (int k = 0; k < to / from; ++k) {
    Val part = cast(slice(words, last, k, shape[last], to / from), type);
    joined = joined | ((part & ((int64_t(1) << from * 8) - 1)) << k * from * 8);
  }
  return joined;
}

Val reinterpret(const Val &x, DType type, const Shape &shape) {
  auto rowsOf = [](const Shape &of, const Shape &last) {
    Shape rows(of.begin(), of.end() - (of.empty() ? 0 : 1));
    rows.insert(rows.end(), last.begin(), last.end());
    return rows;
  };
  Expr length = x.rank() ? x.size(-1) : 1;
  Val words = isComplex(x.type()) ? reshape(viewAsReal(x), rowsOf(x.shape(), {length * 2}))
                                  : reshape(x, rowsOf(x.shape(), {length}));
  DType own = wordOf(words.type());
  words = x.type() == DType::Bool ? cast(words, own) : bitcast(words, own);
  words = regroup(words, wordOf(realType(type)));
  Val parts = type == DType::Bool ? cast(words, type) : bitcast(words, realType(type));
  if (!isComplex(type))
    return reshape(parts, shape);
  return reshape(
      viewAsComplex(reshape(parts, rowsOf(shape, {shape.empty() ? 1 : shape.back(), 2}))), shape);
}

Val viewAsType(const Val &x, DType type) {
  if (type == x.type())
    return x;
  int from = byteSize(x.type()), to = byteSize(type);
  Shape shape = x.shape();
  Layout layout = layoutOf(x);
  if (from != to) {
    expect(x, x.rank() > 0, "at least one axis, as the dtypes differ in size");
    expect(x, eq(mod(shape.back() * from, to), 0),
           fmt::format("a last axis of whole {} elements", toString(type)));
    shape.back() = floorDiv(shape.back() * from, to);
    for (Expr &stride : layout.strides)
      stride = floorDiv(stride * from, to);
    layout.strides.back() = 1;
    layout.offset = floorDiv(layout.offset * from, to);
  }
  Reinterpretation step{[=](const Val &parent) { return reinterpret(parent, type, shape); },
                        [](const Val &parent, const Val &view) {
                          return reinterpret(view, parent.type(), parent.shape());
                        }};
  return x.trace().memory().view(x, step, layout);
}

Val complexPart(const Val &z, bool isImaginary) {
  Layout layout = layoutOf(z);
  for (Expr &stride : layout.strides)
    stride = stride * 2;
  Reinterpretation step{isImaginary ? imag : real, [=](const Val &parent, const Val &part) {
                          return isImaginary ? makeComplex(real(parent), part)
                                             : makeComplex(part, imag(parent));
                        }};
  return z.trace().memory().view(z, step, {layout.strides, layout.offset * 2 + isImaginary});
}

void addComplexViews(OpTable &ops) {
  ops.add({"real(Tensor(a) self)", "prims.real(Tensor(a) self)"},
          [](Val z) { return isComplex(z.type()) ? complexPart(z, false) : z; });
  ops.add({"imag(Tensor(a) self)", "prims.imag(Tensor(a) self)"}, [](Val z) {
    expect(z, isComplex(z.type()), "a complex tensor");
    return complexPart(z, true);
  });
  ops.add({"conj(Tensor(a) self)", "_conj(Tensor(a) self)", "prims.conj(Tensor(a) a)"}, [](Val z) {
    if (!isComplex(z.type()))
      return z;
    auto conjugate = [](const Val &value) { return conj(value); };
    Reinterpretation step{conjugate, [](const Val &, const Val &view) { return conj(view); }};
    return z.trace().memory().view(z, step, layoutOf(z));
  });
  ops.add("view_as_real(Tensor(a) self)", [](Val z) {
    expect(z, isComplex(z.type()), "a complex tensor");
    return viewAsReal(z);
  });
  ops.add("view_as_complex(Tensor(a) self)", [](Val x) {
    expect(x, x.type() == DType::F32 || x.type() == DType::F64, "f32 or f64");
    expect(x, eq(x.size(-1), 2), "a last axis of 2");
    expect(x, eq(eagerStrides(x).back(), 1) || eq(x.numel(), 0), "a last stride of 1");
    return viewAsComplex(slice(x, x.rank() - 1, 0, 2));
  });
  ops.add("complex(Tensor real, Tensor imag)", [](Val re, Val im) {
    expect(re, re.type() == DType::F32 || re.type() == DType::F64, "f32 or f64");
    expect(im, im.type() == re.type(), "the dtype of the real part");
    Val z = makeComplex(re, im);
    return withStrides(z, elementwiseStrides(z.shape(), {re, im}));
  });
  ops.add("polar(Tensor abs, Tensor angle)", [](Val length, Val angle) {
    expect(length, length.type() == DType::F32 || length.type() == DType::F64, "f32 or f64");
    expect(angle, angle.type() == length.type(), "the dtype of abs");
    Val re = length * cos(angle);
    Val z = makeComplex(re, length * sin(angle));
    return withStrides(z, elementwiseStrides(z.shape(), {length, angle}));
  });
}

} // namespace

void addStorageOps(OpTable &ops) {
  using Format = std::optional<MemoryFormat>;
  ops.add(
         {"as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None)",
          "prims.as_strided(Tensor(a) a, SymInt[] size, SymInt[] stride, SymInt storage_offset)"},
         [](Val x, Shape shape, Shape strides, std::optional<Expr> offset) {
           return asStrided(x, shape, strides, offset.value_or(layoutOf(x).offset));
         })
      .inPlaceView();
  ops.add({"resize_(Tensor(a!) self, SymInt[] size, *, MemoryFormat? memory_format=None)",
           "prims.resize(Tensor(a!) a, SymInt[] shape)"},
          [](Val x, Shape shape, Format format) { return resize(x, shape, format); })
      .inPlaceView();
  ops.add("resize(Tensor self, SymInt[] size, *, MemoryFormat? memory_format=None)",
          [](Val x, Shape shape, Format format) {
            Val copy = x.trace().memory().allocate(x, eagerStrides(laidOutLike(x, x)));
            Val result = resize(copy, shape, format);
            return withStrides(result, eagerStrides(result));
          });
  ops.add({"view.dtype(Tensor(a) self, ScalarType dtype)",
           "prims.view_of_dtype(Tensor(a) a, ScalarType dtype)"},
          [](Val x, DType type) { return viewAsType(x, type); });
  addComplexViews(ops);
}

} // namespace fusec
