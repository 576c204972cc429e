// Views that keep every element: reshapes, permutations and broadcasts; and a tensor's own sizes.
#include "../Strides.h"
#include "Families.h"
#include "fusec/Ops/Memory.h"

#include <algorithm>

namespace fusec {
namespace {

using Dims = std::vector<int64_t>;

/// `sizes` with its -1, if it has one, replaced so that it holds `count` elements of `x`.
Shape inferShape(const Val &x, Shape sizes, const Expr &count, std::string_view parameter) {
  Trace &trace = x.trace();
  std::string misfit = fmt::format("the sizes {} do not fit {}", toString(sizes), describe(x));
  if (std::ranges::count(sizes, -1) > 1)
    trace.fail(parameter, "only one size may be -1");
  if (auto free = std::ranges::find(sizes, -1); free != sizes.end()) {
    *free = 1;
    expectSizes(trace, sizes, parameter);
    Expr others = product(sizes);
    trace.require(ne(others, 0), parameter, "-1 is ambiguous beside a size of 0");
    *free = exactDiv(count, others).value_or(floorDiv(count, others));
  }
  expectSizes(trace, sizes, parameter);
  trace.require(eq(product(sizes), count), parameter, misfit);
  return sizes;
}

/// The shape of `x` with `sizes` for the axes from `first` to `last`.
Shape replaceAxes(const Val &x, int first, int last, const Shape &sizes) {
  Shape shape = x.shape();
  if (shape.empty())
    return sizes;
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + last + 1), sizes.begin(),
               sizes.end());
  return shape;
}

Shape flattenedShape(const Val &x, int64_t start, int64_t end) {
  int first = axisOf(x, start, "start_dim"), last = axisOf(x, end, "end_dim");
  if (first > last)
    x.trace().fail("start_dim", "the first axis comes after the last");
  if (x.rank() == 0)
    return {1};
  return replaceAxes(x, first, last,
                     {product(std::span(x.shape()).subspan(first, last - first + 1))});
}

Val unflatten(const Val &x, int64_t dim, const Shape &sizes) {
  int axis = axisOf(x, dim);
  if (sizes.empty())
    x.trace().fail("sizes", "expected at least one size");
  return viewAs(x, replaceAxes(x, axis, axis, inferShape(x, sizes, x.size(axis), "sizes")));
}

Val squeeze(Val x, std::vector<int> axes) {
  std::ranges::sort(axes, std::greater());
  for (int axis : axes)
    if (x.rank() > 0 && x.size(axis) == 1)
      x = selectAt(x, axis, 0);
  return x;
}

Val transpose(const Val &x, int64_t dim0, int64_t dim1) {
  int a = axisOf(x, dim0, "dim0"), b = axisOf(x, dim1, "dim1");
  if (a == b)
    return x;
  std::vector<int> order = allAxes(x);
  std::swap(order[a], order[b]);
  return permute(x, order);
}

Val expandTo(const Val &x, Shape sizes) {
  for (int axis = -std::min(x.rank(), int(sizes.size())); axis < 0; ++axis)
    if (sizes.end()[axis] == -1)
      sizes.end()[axis] = x.size(axis);
  expectSizes(x.trace(), sizes, "size");
  return expand(x, sizes);
}

Vals scalars(Trace &trace, const Shape &sizes) {
  Vals values;
  for (const Expr &size : sizes)
    values.push_back(trace.scalar(size));
  return values;
}

void addReshapes(OpTable &ops) {
  ops.add({"view(Tensor(a) self, SymInt[] size)", "_unsafe_view(Tensor(a) self, SymInt[] size)"},
          [](Val x, Shape sizes) { return viewAs(x, inferShape(x, sizes, x.numel(), "size")); });
  ops.add({"reshape(Tensor(a) self, SymInt[] shape)", "prims.reshape(Tensor a, SymInt[] shape)"},
          [](Val x, Shape sizes) { return reshape(x, inferShape(x, sizes, x.numel(), "shape")); });
  ops.add(
      {"flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1)",
       "prims.collapse(Tensor a, int start, int end)"},
      [](Val x, int64_t start, int64_t end) { return reshape(x, flattenedShape(x, start, end)); });
  ops.add(
      "prims.collapse_view(Tensor(a) a, int start, int end)",
      [](Val x, int64_t start, int64_t end) { return viewAs(x, flattenedShape(x, start, end)); });
  ops.add("unflatten.int(Tensor(a) self, int dim, SymInt[] sizes)",
          [](Val x, int64_t dim, Shape sizes) { return unflatten(x, dim, sizes); });
  ops.add("prims.split_dim(Tensor(a) a, int dim, SymInt outer_length)",
          [](Val x, int64_t dim, Expr outer) { return unflatten(x, dim, {outer, -1}); });

  ops.add("unsqueeze(Tensor(a) self, int dim)",
          [](Val x, int64_t dim) { return unsqueeze(x, axisAmong(x.trace(), x.rank() + 1, dim)); })
      .inPlaceView();
  ops.add("squeeze(Tensor(a) self)", [](Val x) { return squeeze(x, allAxes(x)); }).inPlaceView();
  ops.add("squeeze.dim(Tensor(a) self, int dim)",
          [](Val x, int64_t dim) { return squeeze(x, {axisOf(x, dim)}); })
      .inPlaceView();
  ops.add("squeeze.dims(Tensor(a) self, int[] dim)",
          [](Val x, Dims dims) { return squeeze(x, axesOf(x, dims)); })
      .inPlaceView();
  ops.add("prims.squeeze(Tensor(a) a, int[] dimensions)", [](Val x, Dims dims) {
    std::vector<int> axes = axesOf(x, dims, "dimensions");
    for (int axis : axes)
      expect(x, x.size(axis) == 1, fmt::format("a size of 1 on axis {}", axis));
    return squeeze(x, axes);
  });
}

void addPermutations(OpTable &ops) {
  ops.add(
      {"permute(Tensor(a) self, int[] dims)", "prims.transpose(Tensor(a) a, int[] permutation)"},
      [](Val x, Dims dims) {
        if (int(dims.size()) != x.rank())
          x.trace().fail("dims", fmt::format("expected the {} axes of {}, not {}", x.rank(),
                                             describe(x), dims.size()));
        return permute(x, axesOf(x, dims, "dims"));
      });
  ops.add("transpose.int(Tensor(a) self, int dim0, int dim1)",
          [](Val x, int64_t a, int64_t b) { return transpose(x, a, b); })
      .inPlaceView();
  ops.add("movedim.int(Tensor(a) self, int source, int destination)",
          [](Val x, int64_t from, int64_t to) {
            const int source = axisOf(x, from, "source");
            return moveAxis(x, source, axisOf(x, to, "destination"));
          });
  ops.add("t(Tensor(a) self)",
          [](Val x) {
            expectRank(x, 0, 2);
            return transpose(x, 0, -1);
          })
      .inPlaceView();
}

void addBroadcasts(OpTable &ops) {
  ops.add("expand(Tensor(a) self, SymInt[] size, *, bool implicit=False)",
          [](Val x, Shape sizes) { return expandTo(x, sizes); });
  ops.add("expand_as(Tensor(a) self, Tensor other)",
          [](Val x, Val other) { return expand(x, other.shape()); });
  ops.add("broadcast_tensors(Tensor(a)[] tensors) -> Tensor[]", [](Vals tensors) {
    Shape shape = broadcastShape(tensors);
    for (Val &x : tensors)
      x = expand(x, shape);
    return tensors;
  });
  ops.add("prims.broadcast_in_dim(Tensor(a) a, SymInt[] shape, int[] broadcast_dimensions)",
          [](Trace &trace, Val x, Shape shape, Dims dims) {
            expectSizes(trace, shape, "shape");
            bool ascend = std::ranges::adjacent_find(dims, std::greater_equal()) == dims.end();
            if (int(dims.size()) != x.rank() || !ascend ||
                (!dims.empty() && (dims.front() < 0 || dims.back() >= std::ssize(shape))))
              trace.fail("broadcast_dimensions",
                         fmt::format("expected an ascending axis of {} for each axis of {}",
                                     toString(shape), describe(x)));
            return broadcastInDim(x, shape, {dims.begin(), dims.end()});
          });
}

void addSizes(OpTable &ops) {
  ops.add("sym_numel(Tensor self) -> SymInt", [](Val x) { return x.trace().scalar(x.numel()); });
  ops.add("sym_size.int(Tensor self, int dim) -> SymInt",
          [](Val x, int64_t dim) { return x.trace().scalar(x.size(axisOf(x, dim))); });
  ops.add("sym_size(Tensor self) -> SymInt[]", [](Val x) { return scalars(x.trace(), x.shape()); });
  ops.add("sym_stride.int(Tensor self, int dim) -> SymInt", [](Val x, int64_t dim) {
    expect(x, x.rank() > 0, "at least one axis");
    return x.trace().scalar(eagerStrides(x)[axisOf(x, dim)]);
  });
  ops.add("sym_storage_offset(Tensor self) -> SymInt",
          [](Val x) { return x.trace().scalar(layoutOf(x).offset); });
  ops.add("sym_is_contiguous(Tensor self, MemoryFormat memory_format=contiguous_format) -> SymBool",
          [](Trace &trace, Val x, MemoryFormat format) {
            if (format == MemoryFormat::Preserve)
              format = MemoryFormat::Contiguous;
            bool isPlain = format == MemoryFormat::Contiguous;
            if (!isPlain && x.rank() != (format == MemoryFormat::ChannelsLast ? 4 : 5))
              return Val(false);
            Shape own = eagerStrides(x), dense = formatStrides(trace, x.shape(), format);
            Expr holds = 1;
            for (int axis : allAxes(x))
              holds = min(holds, max(eq(own[axis], dense[axis]), eq(x.size(axis), 1)));
            return trace.truth(isPlain ? max(holds, eq(x.numel(), 0)) : holds);
          });
  ops.add("sym_stride(Tensor self) -> SymInt[]",
          [](Val x) { return scalars(x.trace(), eagerStrides(x)); });
}

} // namespace

void addShapeOps(OpTable &ops) {
  ops.add({"alias(Tensor(a) self)", "lift_fresh(Tensor(a) self)", "prims.view_of(Tensor(a) a)"},
          [](Val x) { return x; });
  ops.add("detach(Tensor(a) self)", [](Val x) { return x; }).inPlaceView();
  ops.add("contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format)",
          [](Val x, MemoryFormat format) { return inFormat(x, format); });
  addReshapes(ops);
  addPermutations(ops);
  addBroadcasts(ops);
  addSizes(ops);
}

} // namespace fusec
