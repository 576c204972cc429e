// Ops that give a copy of a tensor in which one of its views has new values.
#include "Families.h"
#include "fusec/Ops/Memory.h"

namespace fusec {
namespace {

/// A copy of `x` with `source` written into the view of it that `op` makes with `args`.
Val writeIntoCopy(const Val &x, const Val &source, const char *op, Arg::List args, Shape strides) {
  Trace &trace = x.trace();
  Val copy = trace.memory().allocate(x, std::move(strides));
  args.insert(args.begin(), copy);
  Val view = trace.call(op, std::move(args));
  assign(view, withShape(source, view.shape()));
  return trace.memory().current(copy);
}

Val scatterIntoView(const Val &x, const Val &source, const char *op, Arg::List args) {
  return laidOutLike(writeIntoCopy(x, source, op, std::move(args), contiguousStrides(x.shape())),
                     x);
}

/// Writes into a copy of the whole storage of `x`, and returns the part of it that `x` views.
Val asStridedScatter(Trace &trace, Val x, Val source, Shape size, Shape stride,
                     std::optional<Expr> offset) {
  Layout own = layoutOf(x);
  bool overlapsItself = false;
  for (int axis = 0; axis < x.rank(); ++axis)
    overlapsItself |= own.strides[axis] == 0 && x.size(axis) != 1;
  if (overlapsItself)
    return scatterIntoView(x, source, "as_strided", {size, stride, offset});
  Val storage = trace.memory().base(x);
  storage = writeIntoCopy(storage, source, "as_strided",
                          {size, stride, offset.value_or(own.offset)}, eagerStrides(storage));
  return laidOutLike(trace.call("as_strided", {storage, x.shape(), own.strides, own.offset}), x);
}

} // namespace

void addViewScatterOps(OpTable &ops) {
  ops.add("select_scatter(Tensor self, Tensor src, int dim, SymInt index)",
          [](Val x, Val source, Arg dim, Arg index) {
            return scatterIntoView(x, source, "select", {dim, index});
          });
  ops.add("slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, "
          "SymInt step=1)",
          [](Val x, Val source, Arg dim, Arg start, Arg end, Arg step) {
            return scatterIntoView(x, source, "slice", {dim, start, end, step});
          });
  ops.add("diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1)",
          [](Val x, Val source, Arg offset, Arg first, Arg second) {
            return scatterIntoView(x, source, "diagonal", {offset, first, second});
          });
  ops.add({"as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, "
           "SymInt? storage_offset=None)",
           "prims.as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, "
           "SymInt storage_offset)"},
          asStridedScatter);
}

} // namespace fusec
