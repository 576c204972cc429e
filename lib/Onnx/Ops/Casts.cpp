// Changes of dtype.
#include "Shared.h"

namespace fusec::onnx {

Var castSaturating(Site &node, const Var &x, DType type) {
  const bool saturates = node.flag("saturate", true);
  // fusec's own cast saturates to f8e4m3, and overflows to infinity in f8e5m2.
  if (x.type() == type || type != (saturates ? DType::F8E5M2 : DType::F8E4M3))
    return x.to(type);
  const Var wide = x.type() == DType::F64 ? x : x.to(DType::F32);
  constexpr double largestE5m2 = 57344, roundsToLargestE4m3 = 464;
  if (saturates)
    return call("clamp", {wide, -largestE5m2, largestE5m2}).to(type);
  const Var overflows = call("gt", {call("abs", {wide}), roundsToLargestE4m3});
  return call("where", {overflows, std::numeric_limits<double>::quiet_NaN(), wide}).to(type);
}

void addCasts(Records &ops) {
  ops.add("Cast", [](Site &node) {
    node.choice("round_mode", {"up"});
    return castSaturating(node, node.binding(0).isPacked ? node.quantized(0) : node[0],
                          node.type("to"));
  });
  ops.add("CastLike", [](Site &node) {
    node.choice("round_mode", {"up"});
    return castSaturating(node, node[0], node[1].type());
  });
  ops.add("BitCast", [](Site &node) {
    const DType type = node.type("to");
    if (byteSize(type) != byteSize(node[0].type()))
      fail({}, "its two types must have one width");
    return call("view.dtype", {node[0], type});
  });
}

} // namespace fusec::onnx
