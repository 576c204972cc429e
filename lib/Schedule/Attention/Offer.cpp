// Picks the tiles of an attention kernel, and copies keys and values that it cannot read in place.
#include "EmitAttention.h"

#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>

namespace fusec {
namespace {

/// With more keys, a few blocks would take longer than three kernels that use the whole GPU.
constexpr int keysForFewBlocks = 2048;

AttentionTiling chooseTiling(const Attention &attention) {
  const Shape &extents = attention.nest.extents;
  const int64_t head = std::max(extents[attention.depthAxis()].constantTerm(),
                                extents[attention.columnAxis()].constantTerm());
  if (head > 64)
    return {.keysPerTile = head > 128 ? 32 : 64, .minBlocksPerSm = 2};
  // More queries to a warp halve its reads of shared memory, but skip less of what is masked.
  const AttentionTiling large{.queriesPerWarp = 32, .minBlocksPerSm = 2};
  const int leastTiles = attention.limits.size() > 1 ? 16 : 4;
  if (atHints(extents[attention.queryAxis()]) >= int64_t{leastTiles} * large.queries() &&
      atHints(large.blocks(attention)) >= large.minBlocksPerSm * atHints(smCount()))
    return large;
  // Loads beside the products need the registers of a fourth block.
  const bool loadsScores = std::ranges::any_of(attention.nest.ops, [&](const NestOp &op) {
    return op.as<nest::Load>() && has(op.axes, attention.keyAxis()) &&
           !has(op.axes, attention.depthAxis()) && !has(op.axes, attention.columnAxis());
  });
  return {.minBlocksPerSm = loadsScores ? 3 : 4};
}

class VariantBuilder {
public:
  VariantBuilder(const Attention &attention, Planner &planner)
      : attention(attention), nest(attention.nest), planner(planner) {}

  Steps build(const AttentionTiling &tiling) && {
    const HeadRows keys = rowsOf(attention.key, attention.depthAxis(), "keys");
    const HeadRows values = rowsOf(attention.value, attention.columnAxis(), "values");
    auto draft = [&](DType indexType) {
      KernelBuilder b = planner.newKernel(indexType, tiling.warps * warpSize);
      for (const Expr &condition : required)
        b.require(condition);
      emitAttention(b, planner.buffers, attention, tiling, keys, values);
      auto [kernel, needs] = std::move(b).finish();
      kernel.minBlocksPerSm = tiling.minBlocksPerSm;
      kernel.maxSharedBytes = static_cast<int>(needs.sharedBytes.constantTerm());
      return Draft{std::move(kernel), std::move(needs), tiling.blocks(attention), indexType};
    };
    Draft made = draft(DType::I32);
    if (!std::ranges::all_of(made.needs.fitsIndexType, atHints))
      made = draft(DType::I64);
    steps.emplace_back(Choice{{planner.launch("", std::move(made))}});
    return std::move(steps);
  }

private:
  HeadRows rowsOf(Value factor, int headAxis, std::string_view role) {
    std::optional<HeadRows> rows = inPlace(factor, headAxis);
    return rows ? *rows : copy(factor, headAxis, role);
  }

  std::optional<HeadRows> inPlace(Value factor, int headAxis) {
    const auto *load = nest[factor].as<nest::Load>();
    if (!load || load->guard.hasIndices() || !coordinatesIn(load->offset).empty())
      return std::nullopt;
    const Expr start = load->offset - axisIndices(nest.extents)[headAxis];
    std::vector<Expr> conditions{load->guard,
                                 eq(mod(start.constantTerm(), instr::fragmentSide), 0)};
    for (const auto &[indices, stride] : stridesByIndices(start))
      conditions.push_back(eq(mod(stride, instr::fragmentSide), 0));
    if (has(axesOf(start, {}), headAxis) || !std::ranges::all_of(conditions, atHints))
      return std::nullopt;
    std::ranges::copy(conditions, std::back_inserter(required));
    return HeadRows{load->tensor, start};
  }

  HeadRows copy(Value factor, int headAxis, std::string_view role) {
    const AxisSet axes = nest[factor].axes | only(headAxis);
    const Coordinates indices = axisIndices(nest.extents);
    Expr offset = 0;
    for (size_t axis = 0; axis < indices.size(); ++axis)
      if (has(axes, axis))
        offset = offset * nest.extents[axis] + indices[axis];
    const int tensor = planner.buffers.addTemporary(
        fmt::format("{}.{}", planner.buffers.tensors()[nest.sinks.back().tensor].name, role),
        attention.type, nest.size(axes));

    NestBuilder builder(nest.extents);
    NestCopier copier(nest, builder, indices);
    copier.copyOps();
    builder.addSink({.value = copier(factor), .axes = axes, .tensor = tensor, .offset = offset});
    std::ranges::move(planner.plan(std::move(builder).finish()), std::back_inserter(steps));
    return {tensor, offset - indices[headAxis]};
  }

  const Attention &attention;
  const Nest &nest;
  Planner &planner;
  Steps steps;
  std::vector<Expr> required;
};

} // namespace

void offerAttention(const Attention &attention, Offers &offers) {
  const AttentionTiling tiling = chooseTiling(attention);
  const Expr &queries = attention.nest.extents[attention.queryAxis()];
  const Expr &keys = attention.nest.extents[attention.keyAxis()];
  const Expr fillsGpu = ge(4 * tiling.blocks(attention), smCount());
  offers.add(fusedAttentionLabel, {gt(keys, 0)},
             gt(queries, offers.planner.options.fewRows) &&
                 (fillsGpu || le(keys, keysForFewBlocks)),
             [&] { return VariantBuilder(attention, offers.planner).build(tiling); });
}

} // namespace fusec
