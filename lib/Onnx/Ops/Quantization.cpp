// Quantized tensors. Weights stay packed: the graph says how to unpack them where they are used.
#include "Shared.h"

namespace fusec::onnx {
namespace {

/// A scale or a zero point, shaped to broadcast with `x`: by tensor, by axis or by block.
Var spread(Site &node, const Var &parameter, const Var &x) {
  const int64_t axis = node.integer("axis", 1), block = node.integer("block_size", 0);
  if (product(parameter.shape()) == 1)
    return parameter.reshape({});
  if (block == 0)
    return parameter.along(x.axis(axis), x.rank());
  return call("repeat_interleave", {parameter, block, axis}).narrow(axis, 0, x.size(axis));
}

/// Rounds `scaled` to an integer type, around a zero point that may be absent.
Var saturate(const Var &scaled, const Var &zero, DType type) {
  Var steps = call("round", {scaled}).to(DType::F32);
  if (zero)
    steps = steps + zero.to(DType::F32);
  return call("clamp", {steps, Literal::lowest(type), Literal::highest(type)}).to(type);
}

Var quantize(Site &node) {
  const Var x = node[0], scale = spread(node, node[1], x), given = node.optional(2);
  const Var zero = given ? spread(node, given, x) : Var();
  const DType type = node.type("output_dtype", zero ? zero.type() : DType::U8);
  const DType precision = node.type("precision", isFloat(scale.type()) ? scale.type() : DType::F32);
  const Var scaled = x.to(precision) / scale.to(precision);
  if (isFloat(type))
    return castSaturating(node, zero ? scaled + zero.to(precision) : scaled, type);
  node.ignore({"saturate"});
  if (byteSize(type) > 2)
    fail({}, "it cannot quantize to {}", toString(type));
  return saturate(scaled, zero, type);
}

Var dequantize(Site &node) {
  const Var x = node.quantized(0), scale = spread(node, node[1], x), zero = node.quantized(2);
  const DType type = node.type("output_dtype", scale.type());
  // The difference of two 8-bit integers is exact in f16 and bf16.
  const DType exact = byteSize(x.type()) == 1 && scale.type() == type ? type : DType::F32;
  const Var steps = zero ? x.to(exact) - spread(node, zero, x).to(exact) : x.to(exact);
  return (steps * scale.to(exact)).to(type);
}

Bindings quantizeDynamically(Site &node) {
  const Var x = node[0];
  const Var low = call("clamp_max", {call("min", {x}), 0});
  const Var range = call("clamp_min", {call("max", {x}), 0}) - low;
  const Var scale = call("where", {call("eq", {range, 0}), 1, range / 255});
  const Var zero = saturate(call("neg", {low / scale}), {}, DType::U8);
  return {saturate(x / scale, zero, DType::U8), scale, zero};
}

/// The scale or zero point of a left factor: one, or one for each row.
Var byRow(const Var &parameter) {
  return parameter && parameter.rank() == 1 ? parameter.along(0, 2) : parameter;
}

Var centred(const Var &x, const Var &zero) {
  return zero ? x.to(DType::I32) - zero.to(DType::I32) : x.to(DType::I32);
}

/// `x - zero` as a tensor of i8, which tensor cores multiply, plus an i32 that is the same along K.
struct ShiftedBytes {
  ShiftedBytes(const Var &x, const Var &zero) {
    const bool isUnsigned = x.type() == DType::U8;
    if (!isUnsigned && x.type() != DType::I8)
      fail({}, "its factors must be integers of 8 bits");
    bytes = isUnsigned ? call("bitwise_xor", {x, 128}).to(DType::I8) : x;
    shift = centred(x.emitter().full({}, isUnsigned ? 128 : 0, DType::I32), zero);
  }

  Var bytes, shift;
};

/// `(a - aZero) @ (b - bZero)` in i32.
Var integerProduct(const Var &a, const Var &aZero, const Var &b, const Var &bZero) {
  if (b.rank() != 2 || a.rank() < 2)
    return call("matmul", {centred(a, byRow(aZero)), centred(b, bZero)});
  const ShiftedBytes left(a, byRow(aZero)), right(b, bZero);
  Shape shape = a.shape();
  shape.back() = b.size(1);
  const Var rows = call("flatten", {left.bytes, 0, -2});
  const Var product = call("_int_mm", {rows, right.bytes}).reshape(shape);
  const Var rowSums = call("sum", {left.bytes, -1, true}, {{"dtype", DType::I32}});
  const Var columnSums = call("sum", {right.bytes, 0}, {{"dtype", DType::I32}});
  return product + left.shift * (columnSums + right.shift * b.size(0)) + right.shift * rowSums;
}

Var quantizedProduct(Site &node) {
  const Var total = integerProduct(node[0], node[2], node[3], node[5]).to(DType::F32);
  const Var scale = byRow(node[1]).to(DType::F32) * node[4].to(DType::F32) / node[6].to(DType::F32);
  return saturate(total * scale, node[7], node[7].type());
}

Var integerConvolution(Site &node, const Var &xZero, const Var &weight, const Var &weightZero,
                       const Var &bias) {
  return convolve(node, centred(node[0], xZero),
                  centred(weight, weightZero ? weightZero.along(0, weight.rank()) : Var()), bias);
}

Var quantizedConvolution(Site &node) {
  const Var total = integerConvolution(node, node[2], node[3], node[5], node.optional(8));
  const Var scale = node[1] * node[4].along(1, total.rank()) / node[6];
  return saturate(total.to(DType::F32) * scale, node[7], node[7].type());
}

/// The fields of each byte along the last axis, lowest first.
Var unpackFields(const Var &bytes, int64_t bits) {
  if (bits == 8)
    return bytes;
  Vars fields;
  for (int64_t shift = 0; shift < 8; shift += bits) {
    const Var moved = shift == 0 ? bytes : call("bitwise_right_shift", {bytes, shift});
    fields.push_back(shift + bits == 8 ? moved : call("bitwise_and", {moved, (1 << bits) - 1}));
  }
  return call("flatten", {call("stack", {fields, -1}), -2});
}

Var packedProduct(Site &node) {
  node.ignore({"accuracy_level"});
  node.expectDefault("weight_prepacked", 0);
  const Var x = node[0], given = node.optional(3);
  const DType type = x.type();
  const int64_t bits = node.integer("bits", 4), block = node.integer("block_size");
  if ((bits != 2 && bits != 4 && bits != 8) || block < 1)
    fail({}, "it must have 2, 4 or 8 bits, and a positive block size");
  const Expr n = node.integer("N"), k = node.integer("K"), blocks = ceilDiv(k, block);
  const Var codes = unpackFields(node[1].reshape({n, -1}), bits).reshape({n, blocks, block});
  Operand zero = 1 << (bits - 1);
  if (given) {
    const Var rows = given.reshape({n, -1});
    const Var each =
        given.type() == DType::U8 ? unpackFields(rows, bits).narrow(1, 0, blocks) : rows;
    zero = each.to(type).reshape({n, blocks, 1});
  }
  const Var weight = (codes.to(type) - zero) * node[2].reshape({n, blocks, 1});
  return call("linear", {x, weight.reshape({n, blocks * block}).narrow(1, 0, k), node.optional(5)});
}

} // namespace

void addQuantization(Records &ops) {
  ops.add("QuantizeLinear", quantize);
  ops.add("DequantizeLinear", dequantize);
  ops.add("DynamicQuantizeLinear", quantizeDynamically);
  ops.add("MatMulInteger", [](Site &node) {
    return integerProduct(node[0], node.optional(2), node[1], node.optional(3));
  });
  ops.add("QLinearMatMul", quantizedProduct);
  ops.add("ConvInteger", [](Site &node) {
    return integerConvolution(node, node.optional(2), node[1], node.optional(3), {});
  });
  ops.add("QLinearConv", quantizedConvolution);
  ops.add("com.microsoft.QuantizeLinear", quantize);
  ops.add("com.microsoft.DequantizeLinear", dequantize);
  ops.add("com.microsoft.MatMulNBits", packedProduct);
}

} // namespace fusec::onnx
