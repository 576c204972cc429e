// Eight lanes read one line of a panel, so a warp takes four lines at a time.
#include "FactorSums.h"

#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <bit>

namespace fusec {
namespace {

using enum ScalarOp;

constexpr int vectorLanes = 8, lanesPerLine = 8;

Value soleSum(const Nest &nest) {
  const auto found = std::ranges::find_if(nest.ops, &NestOp::combinedAxes);
  if (nest.extents.size() != 2 || std::ranges::count_if(nest.ops, &NestOp::combinedAxes) != 1)
    return {};
  const auto *reduce = found->as<nest::Reduce>();
  const bool fits =
      reduce && reduce->combiner == Combiner::Sum && std::has_single_bit(reduce->over) &&
      found->types[0] == DType::F32 &&
      std::ranges::none_of(nest.sinks, [&](const Sink &sink) { return sink.axes & reduce->over; });
  return fits ? Value{static_cast<int>(found - nest.ops.begin())} : Value();
}

} // namespace

bool sumsOperand(const Nest &sums, const Matmul &matmul, const Operand &operand) {
  const Value sum = soleSum(sums);
  if (!sum || !operand.access || operand.isKMajor || byteSize(operand.type) != 2 ||
      !matmul.batch.empty())
    return false;
  const int k = std::countr_zero(sums[sum].combinedAxes()), row = 1 - k;
  const StridedAccess &own = *operand.access;
  const auto load = asStridedLoad(sums, sums[sum].operands[0], operand.type);
  auto agree = [&](int axis, const AxisRun &run) {
    return sums.extents[axis] == matmul.size(run) &&
           own.strideAlong(run, matmul.nest.extents) == load->strides[axis];
  };
  return load && load->tensor == own.tensor && load->start == own.start && agree(k, matmul.k) &&
         agree(row, operand.rows);
}

Nest withPartsOfFactorSums(const Nest &sums, int tensor, const TileOrder &order) {
  const Value sum = soleSum(sums);
  const int k = std::countr_zero(sums[sum].combinedAxes());
  Shape extents = sums.extents;
  extents[k] = factorSumParts(order);
  NestBuilder builder(extents);
  NestCopier(sums, builder, axisIndices(extents))
      .copyAll([&](int number, NestOp op) -> std::vector<Value> {
        if (number != sum.node)
          return {};
        op.operands = {builder.load(
            tensor, DType::F32, builder.axis(k) * factorSumLength(order) + builder.axis(1 - k))};
        return {builder.add(std::move(op))};
      });
  return std::move(builder).finish();
}

FactorSummer::FactorSummer(const MatmulContext &context, const TileOrder &order,
                           const TilePlace &place, Expr panel)
    : context(context), order(order), place(place),
      row((panel * lanesPerLine + mod(context.lane(), lanesPerLine)) * vectorLanes),
      sums(context.b.newVariables(vectorLanes, context.b.constant({DType::F32, 0}))) {}

void FactorSummer::add(const OperandTile &tile, const Expr &step) {
  KernelBuilder &b = context.b;
  // Each round has few enough loads for the producer's share of the registers.
  constexpr int linesAtOnce = warpSize / lanesPerLine, linesPerRound = 4 * linesAtOnce;
  const Expr tiles = order.columnTiles * order.tiling.clusterColumns;
  b.when(b.mask(eq(mod(step, tiles), place.columnTile)), [&] {
    b.loop(context.tiling.k / linesPerRound, [&](const Expr &round) {
      for (int line = 0; line < linesPerRound; line += linesAtOnce) {
        const Expr k = round * linesPerRound + line + floorDiv(context.lane(), lanesPerLine);
        const std::vector<Reg> terms = b.load(tile.at(b, row, k), vectorLanes);
        for (size_t i = 0; i < sums.size(); ++i)
          b.write(sums[i], b.apply(Add, {b.read(sums[i]), b.convert(terms[i], DType::F32)}));
      }
    });
  });
}

void FactorSummer::store() {
  KernelBuilder &b = context.b;
  std::vector<Reg> totals;
  for (int variable : sums) {
    Reg total = b.read(variable);
    for (int bit = lanesPerLine; bit < warpSize; bit *= 2)
      total = b.apply(Add, {total, b.shuffle(instr::Shuffle::Kind::Xor, total, bit)});
    totals.push_back(total);
  }
  const int tensor = context.factorSums.value();
  const Expr part =
      place.split * order.columnTiles * order.tiling.clusterColumns + place.columnTile;
  const Expr offset = part * factorSumLength(order) + place.row + row;
  for (int first = 0; first < vectorLanes; first += 4)
    b.emit(instr::Store{{totals.begin() + first, totals.begin() + first + 4},
                        b.global(context.buffers.of(tensor), DType::F32, offset + first,
                                 context.buffers.span(tensor)),
                        b.mask(lt(context.lane(), lanesPerLine))});
}

} // namespace fusec
