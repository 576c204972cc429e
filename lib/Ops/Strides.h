// The strides that eager gives to results and views.
#pragma once

#include "fusec/Ops/Tensors.h"

namespace fusec {

/// Dense strides for which `order` lists the axes from the outermost to the innermost.
Shape stridesInOrder(const Shape &shape, const std::vector<int> &order);
/// The axes of `strides`, outermost first.
std::vector<int> strideOrder(const Shape &shape, const Shape &strides);
/// Whether two sets of strides for `shape` surely address the same elements.
bool sameStrides(const Shape &shape, const Shape &a, const Shape &b);
/// Whether they surely do not, for any sizes at which there are elements.
bool differentStrides(const Shape &shape, const Shape &a, const Shape &b);

/// `format` is not Preserve. Fails if it needs another rank.
Shape formatStrides(Trace &trace, const Shape &shape, MemoryFormat format);
/// The format that `x` appears to be in.
MemoryFormat suggestedFormat(const Val &x);
/// `result` with dense strides in the format that `model` appears to be in.
Val withFormatOf(const Val &result, const Val &model);
/// The strides of an elementwise op's result, which follow those of its operands.
Shape elementwiseStrides(const Shape &shape, const Vals &operands);

/// The strides with which `x` can be seen as `shape` at all sizes, if there are such.
std::optional<Shape> reshapedStrides(const Val &x, const Shape &shape);
/// Where `reshapedStrides` finds none: whether eager copies at every size, not only at some.
bool reshapeAlwaysCopies(const Val &x, const Shape &shape);
/// `x` laid out in `format`: itself if it already is, else a copy.
Val inFormat(const Val &x, MemoryFormat format);
/// `x` seen as `shape`, which aliases it whatever its strides.
Val viewAs(const Val &x, const Shape &shape);

} // namespace fusec
