// In the kernel a lookup is two loads of single elements, of which one waits for the other.
#include "Lookups.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>

namespace fusec {
namespace {

/// With fewer scores, the lookups take less time than a launch.
constexpr int64_t leastReaders = 4, leastScores = 1 << 20;

bool isRepeatedLookup(const NestOp &op, const Attention &attention) {
  const Nest &nest = attention.nest;
  const AxisSet queries = toSet(attention.queries),
                rows = toSet(attention.batch) | toSet(attention.groups) | queries;
  const auto *load = op.as<nest::Load>();
  return load && (op.axes & queries) != 0 &&
         std::ranges::any_of(
             coordinatesIn(load->offset),
             [&](int index) { return has(nest.ops[index].axes, attention.keyAxis); }) &&
         atHints(nest.size(rows & ~op.axes)) >= leastReaders &&
         atHints(nest.size(rows) * attention.keys()) >= leastScores;
}

/// Without those that only others of them need.
std::vector<int> findLookups(const Attention &attention) {
  std::vector<int> masks, lookups;
  for (Value mask : {attention.bias, attention.shown})
    if (mask)
      masks.push_back(mask.node);
  for (int number = static_cast<int>(attention.nest.ops.size()); number-- > 0;)
    if (isRepeatedLookup(attention.nest.ops[number], attention) &&
        neededBy(attention.nest, masks, lookups)[number])
      lookups.push_back(number);
  return lookups;
}

struct TableLayout {
  Expr elements, offset;
};

/// For each head or sequence among `axes`, a matrix of queries by keys. It is in tiles of 8 x 8, so
/// that a warp's load touches one cache line and not eight.
TableLayout layOut(const Attention &attention, AxisSet axes) {
  constexpr int tileSide = instr::fragmentSide;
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

std::optional<AttentionChain> withStoredLookups(const Attention &attention, int64_t mostBytes,
                                                Buffers &buffers) {
  const Nest &nest = attention.nest;
  AttentionChain chain{.attention = attention};
  std::map<int, nest::Load> tables;
  for (int number : findLookups(attention)) {
    const NestOp &op = nest.ops[number];
    const auto [elements, offset] = layOut(attention, op.axes);
    const Expr most = mostBytes / byteSize(op.types[0]);
    if (atHints(le(elements, most)) == 0)
      continue;
    chain.required.push_back(le(elements, most));
    const nest::Load &table = tables[number] = {
        buffers.addTemporary(nest.sinks.back().tensor, "table", op.types[0], min(elements, most)),
        offset};
    storeFirst(chain, Value{number}, op.axes, table);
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
