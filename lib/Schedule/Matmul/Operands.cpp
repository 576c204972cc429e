// A graph widens 8-bit factors before it multiplies them. Tensor cores can take them as they were.
#include "Operands.h"

#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

Value beforeExactCasts(const Nest &nest, Value value) {
  for (;;) {
    const std::span<const Value> source = operandsOf(nest, value, ScalarOp::Convert);
    if (source.empty() || byteSize(nest.type(source[0])) >= byteSize(nest.type(value)) ||
        isFloat(nest.type(source[0])) != isFloat(nest.type(value)) ||
        (isUnsigned(nest.type(value)) && !isUnsigned(nest.type(source[0]))))
      return value;
    value = source[0];
  }
}

bool isFloat8(DType type) { return isFloat(type) && byteSize(type) == 1; }

Operand narrowest(const Matmul &matmul, Value factor) {
  const Nest &nest = matmul.nest;
  const std::span<const Value> parts = operandsOf(nest, factor, ScalarOp::Mul);
  const int innermost = matmul.k.back();
  for (size_t side = 0; side < parts.size(); ++side) {
    const Value codes = beforeExactCasts(nest, parts[side]), scale = parts[1 - side];
    const bool isSteady =
        (nest[scale].axes & toSet(matmul.k)) == 0 ||
        (!has(nest[scale].axes, innermost) && exactDiv(nest.extents[innermost], stepBytes));
    if (isFloat8(nest.type(codes)) && nest.type(scale) == DType::F32 && isSteady)
      return {codes, nest.type(codes), scale};
  }
  const Value source = beforeExactCasts(nest, factor);
  return {source, nest.type(source)};
}

bool engineTakes(Engine engine, std::span<const Operand> operands, DType sumType) {
  const MmaType *mma = findMmaType(operands[0].type);
  if (engine == Engine::Threads || !mma || mma->sum != sumType || mma->factor == DType::F32)
    return false;
  if (isFloat8(mma->factor))
    return engine == Engine::Warpgroups && isFloat8(operands[1].type) &&
           operands[1].type == operands.back().type;
  return std::ranges::all_of(operands, [&](const Operand &o) { return o.type == mma->factor; });
}

bool padsAlongBothSides(const Matmul &matmul, const Operand &operand) {
  const auto *load = matmul.nest[operand.value].as<nest::Load>();
  const AxisSet tested = load ? axesOf(load->guard, matmul.nest.ops) : 0;
  return (tested & toSet(matmul.k)) != 0 && (tested & toSet(operand.rows)) != 0;
}

void describeWindow(Operand &operand, const Matmul &matmul) {
  operand.window = findWindow(matmul, operand.value, operand.rows);
  operand.isWindowed =
      operand.window ? operand.window->repeatsOrPads : padsAlongBothSides(matmul, operand);
  if (operand.window && operand.isWindowed)
    operand.isKMajor = operand.window->sumsLines == (operand.window->channelStride == 1);
}

/// No panel may straddle two taps.
void shortenPanels(std::span<Operand> operands, const Matmul &matmul) {
  int bytes = stepBytes;
  for (const Operand &operand : operands)
    if (const auto &window = operand.window;
        operand.isWindowed && window && window->sumsLines && window->channel)
      bytes = static_cast<int>(std::gcd<int64_t>(
          bytes, matmul.nest.extents[*window->channel].knownDivisor() * byteSize(operand.type)));
  for (Operand &operand : operands)
    operand.panelBytes = std::max(bytes, mmaKBytes);
}

} // namespace

void describeLoads(Operand &operand, const Matmul &matmul, const std::vector<NestTensor> &tensors) {
  const Nest &nest = matmul.nest;
  operand.access = asStridedLoad(nest, operand.value, operand.type, toSet(matmul.batch));
  const AxisSet matrix = toSet(operand.rows) | toSet(matmul.k);
  NestBuilder builder(nest.extents);
  NestCopier copy(nest, builder, axisIndices(nest.extents));
  copy.copyOps();
  builder.addSink({.value = copy(operand.value)});
  const std::vector<Access> loads = accessesOf(std::move(builder).finish(), tensors);
  operand.isKMajor = !has(toSet(operand.rows), contiguousAxis(loads, matrix));
  const auto largest = std::ranges::max_element(loads, {}, &Access::bytes);
  if (largest == loads.end() || (largest->axes & toSet(operand.rows)) == 0)
    return;
  operand.isKMajor = !has(toSet(operand.rows), largest->finestAxis(matrix));
  auto points = [&](AxisSet axes) { return std::max<int64_t>(atHints(nest.size(axes)), 1); };
  operand.bytes = byteSize(largest->type) * static_cast<double>(points(largest->axes & matrix)) /
                  static_cast<double>(points(matrix));
}

std::vector<Operand> operandsFor(const Matmul &matmul, Engine engine,
                                 const std::vector<NestTensor> &tensors) {
  const Nest &nest = matmul.nest;
  std::vector<Value> factors = matmul.rights;
  factors.insert(factors.begin(), matmul.left);
  std::vector<Operand> operands;
  for (Value factor : factors)
    operands.push_back(narrowest(matmul, factor));
  if (!engineTakes(engine, operands, nest.type(matmul.products[0])))
    for (size_t i = 0; i < factors.size(); ++i)
      operands[i] = {beforeWidening(nest, factors[i], matmul.type), matmul.type};
  for (Operand &operand : operands) {
    operand.rows = &operand == operands.data() ? matmul.m : matmul.n;
    describeLoads(operand, matmul, tensors);
    describeWindow(operand, matmul);
  }
  if (engine == Engine::Warpgroups)
    shortenPanels(operands, matmul);
  return operands;
}

int warpgroupStep(const Matmul &matmul, std::span<const Operand> operands) {
  const int width = operands[0].panelWidth();
  if (operands[0].panelBytes == stepBytes || operands.size() > 2)
    return width;
  // A window cannot give zeros past the end of K, so the steps must end with it.
  int64_t panels = matmul.size(matmul.k).knownDivisor() / width;
  for (const Operand &operand : operands)
    if (operand.window && operand.window->usedLines)
      panels = matmul.nest.extents[matmul.k.back()].knownDivisor() / width;
  // With an even count, a tile would be taken for one of wider panels.
  for (int count : {7, 5, 3})
    if (panels % count == 0 && count * operands[0].panelBytes < 2 * stepBytes)
      return count * width;
  return width;
}

std::optional<TiledTensor> tileOperand(const Matmul &matmul, const Operand &operand, int rows,
                                       int parts) {
  const int step = operand.panelWidth();
  if (!operand.access || (operand.isWindowed && operand.window))
    return std::nullopt;
  if (operand.isKMajor)
    return tileTensor(matmul.nest, *operand.access, operand.type, {matmul.k, step},
                      {operand.rows, rows / parts});
  // The tensor cores transpose only 16-bit types, in whole panels.
  if (byteSize(operand.type) != 2 || operand.panelBytes != stepBytes || rows % step != 0)
    return std::nullopt;
  return tileTensor(matmul.nest, *operand.access, operand.type, {operand.rows, step},
                    {matmul.k, step / parts});
}

OperandTile::OperandTile(const Operand &operand, Expr start, int rows, int k)
    : isKMajor(operand.isKMajor), memory{std::move(start), operand.type, isKMajor ? rows : k} {
  memory.panelBytes = std::gcd(stepBytes, (isKMajor ? k : rows) * byteSize(operand.type));
}

} // namespace fusec
