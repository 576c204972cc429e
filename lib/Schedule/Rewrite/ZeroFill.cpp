// A masked load or copy gives zeros by itself, so padding needs no selection for each element.
#include "Rewrite.h"

#include "fusec/Fusion/NestBuilder.h"

namespace fusec {

std::optional<Nest> withZeroFilledLoads(const Nest &nest) {
  NestBuilder builder(nest.extents);
  const Nest &made = builder.peek();
  bool isChanged = false;
  auto fill = [&](int, const NestOp &op) -> std::vector<Value> {
    const auto *compute = op.as<nest::Compute>();
    if (!compute || compute->op != ScalarOp::Select)
      return {};
    const auto *condition = made[op.operands[0]].as<nest::Index>();
    const auto *outside = made[op.operands[2]].as<nest::Constant>();
    const std::span<const Value> narrow = operandsOf(made, op.operands[1], ScalarOp::Convert);
    NestOp inside = made[narrow.empty() ? op.operands[1] : narrow[0]];
    auto *load = std::get_if<nest::Load>(&inside.kind);
    // Not every type's bits of 0 are the number 0.
    if (!condition || !outside || outside->value.bits != 0 || !load ||
        (!narrow.empty() && byteSize(inside.types[0]) == 1) ||
        (inside.axes & made[op.operands[0]].axes) == 0)
      return {};
    load->guard = load->guard && condition->expr;
    isChanged = true;
    return {builder.compute(ScalarOp::Convert, op.types[0], {builder.add(std::move(inside))})};
  };
  NestCopier(nest, builder, axisIndices(nest.extents)).copyAll(fill);
  return isChanged ? std::optional(std::move(builder).finish()) : std::nullopt;
}

} // namespace fusec
