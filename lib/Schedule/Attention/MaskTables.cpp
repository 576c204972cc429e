// A warp loads 8 x 8 scores' numbers at a time. In a row-major tensor those lie in eight cache
// lines, and in a table in one. A gather is slower still: two loads, of which one waits for the
// other.
#include "MaskTables.h"

#include "../Matmul/MatmulTiling.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>

namespace fusec {
namespace {

constexpr int tileSide = instr::fragmentSide;

/// With less, a table saves less time than its launch takes.
struct LeastWork {
  int64_t readers, scores;
};
constexpr LeastWork forGathers{4, 1 << 20}, forLoads{8, 1 << 24};

bool isWorthATable(const NestOp &op, const Attention &attention) {
  const Nest &nest = attention.nest;
  const AxisSet queries = toSet(attention.queries),
                rows = toSet(attention.batch) | toSet(attention.groups) | queries;
  const auto *load = op.as<nest::Load>();
  if (!load || (op.axes & queries) == 0 || !has(op.axes, attention.keyAxis))
    return false;
  auto reaches = [&](LeastWork least) {
    return atHints(nest.size(rows & ~op.axes)) >= least.readers &&
           atHints(nest.size(rows) * attention.keys()) >= least.scores;
  };
  if (std::ranges::any_of(coordinatesIn(load->offset),
                          [&](int index) { return has(nest.ops[index].axes, attention.keyAxis); }))
    return reaches(forGathers);
  // What all heads share is most likely a mask, which its summary replaces.
  const bool isBias = !attention.batch.empty() && has(op.axes, attention.batch.back());
  // The kernels for fewer queries hide their loads behind those of other blocks.
  return (isBias || !attention.isPlain) && atHints(nest.size(op.axes & queries)) > warpgroupRows &&
         reaches(forLoads);
}

/// Without those that only others of them need.
std::vector<int> findLoads(const Attention &attention) {
  std::vector<int> masks, loads;
  for (Value mask : {attention.bias, attention.shown})
    if (mask)
      masks.push_back(mask.node);
  for (int number = static_cast<int>(attention.nest.ops.size()); number-- > 0;)
    if (isWorthATable(attention.nest.ops[number], attention) &&
        neededBy(attention.nest, masks, loads)[number])
      loads.push_back(number);
  return loads;
}

struct TableLayout {
  Expr elements, offset;
};

/// For each head or sequence among `axes`, a matrix of queries by keys in whole tiles.
TableLayout layOut(const Attention &attention, AxisSet axes) {
  const Nest &nest = attention.nest;
  AxisRun queries = attention.queries;
  std::erase_if(queries, [&](int axis) { return !has(axes, axis); });
  const AxisSet matrices = axes & ~toSet(queries) & ~only(attention.keyAxis);
  const Expr row = positionAlong(nest, queries), key = positionAlong(nest, {attention.keyAxis});
  const Expr height = ceilDiv(attention.size(queries), tileSide),
             width = ceilDiv(attention.keys(), tileSide);
  const Expr tile =
      (positionAlong(nest, toRun(matrices)) * height + floorDiv(row, tileSide)) * width +
      floorDiv(key, tileSide);
  return {nest.size(matrices) * height * width * tileSide * tileSide,
          (tile * tileSide + mod(row, tileSide)) * tileSide + mod(key, tileSide)};
}

} // namespace

std::optional<AttentionChain> withMaskTables(const Attention &attention, int64_t mostBytes,
                                             Buffers &buffers) {
  const Nest &nest = attention.nest;
  AttentionChain chain;
  std::map<int, nest::Load> tables;
  for (int number : findLoads(attention)) {
    const NestOp &op = nest.ops[number];
    const auto [elements, offset] = layOut(attention, op.axes);
    const Expr most = mostBytes / byteSize(op.types[0]);
    if (atHints(le(elements, most)) == 0)
      continue;
    chain.required.push_back(le(elements, most));
    const nest::Load &table = tables[number] = {
        buffers.addTemporary(nest.sinks.back().tensor, "table", op.types[0], min(elements, most)),
        offset};
    NestBuilder storing(nest.extents);
    NestCopier copy(nest, storing, axisIndices(nest.extents));
    copy.copyOps();
    storing.addSink({copy(Value{number}), op.axes, table.tensor, table.offset});
    chain.before.push_back(std::move(storing).finish());
  }
  if (tables.empty())
    return std::nullopt;
  AttentionEditor editor(attention, [&](NestBuilder &builder, int number) {
    const auto table = tables.find(number);
    return table == tables.end() ? Value()
                                 : builder.load(table->second.tensor, nest.ops[number].types[0],
                                                table->second.offset);
  });
  chain.attention = std::move(editor).finish();
  return chain;
}

} // namespace fusec
