// Reads and checks the attributes of windows.
#include "Windows.h"

#include <algorithm>

namespace fusec::onnx {
namespace {

Shape listOf(Site &node, const char *name, size_t count, int64_t least) {
  const Integers list = node.integers(name, Integers(count, least));
  if (list.size() != count || std::ranges::any_of(list, [&](int64_t n) { return n < least; }))
    fail({}, "its attribute '{}' must have {} integers of at least {}", name, count, least);
  return {list.begin(), list.end()};
}

} // namespace

Windows::Windows(Site &node, const Var &x, const Shape &taps)
    : padding(node.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
  const size_t count = spatialSizes(x).size();
  kernel = node.has("kernel_shape") ? listOf(node, "kernel_shape", count, 1) : taps;
  if (kernel.size() != count)
    fail({}, "its kernel must have {} axes", count);
  strides = listOf(node, "strides", count, 1);
  dilations = listOf(node, "dilations", count, 1);
  const Shape pads = listOf(node, "pads", 2 * count, 0);
  before.assign(pads.begin(), pads.begin() + int(count));
  after.assign(pads.begin() + int(count), pads.end());
  if (padding == "VALID")
    before = after = Shape(count);
}

void Windows::setPadding(size_t k, const Expr &total) {
  before[k] = padding == "SAME_UPPER" ? floorDiv(total, 2) : total - floorDiv(total, 2);
  after[k] = total - before[k];
}

void Windows::padAutomatically(const Var &x) {
  for (size_t k = 0; padsToSame() && k < kernel.size(); ++k) {
    const Expr &size = x.shape()[2 + k];
    setPadding(k, max((ceilDiv(size, strides[k]) - 1) * strides[k] + span(k) - size, 0));
  }
}

Shape spatialSizes(const Var &x) { return {x.shape().begin() + x.axis(2), x.shape().end()}; }

} // namespace fusec::onnx
