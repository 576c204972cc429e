// A tensor is a function of its index, so fusing producers into a user is composition.
#include "Inliner.h"

#include <algorithm>

namespace fusec {
namespace {

/// `i % n` counts as less than `n`, which it is not if `n` is 0.
bool mayWrapAroundNothing(const Expr &coordinate) {
  bool found = false;
  forEachAtom(coordinate, [&](const AtomRef &atom) {
    found |= atom->kind == AtomKind::Mod && atom->operands[1].range().min < 1;
  });
  return found;
}

} // namespace

Coordinates reducedCoordinates(const prim::Reduce &reduce, const Coordinates &row,
                               const Coordinates &within) {
  Coordinates at = row;
  for (size_t i = 0; i < within.size(); ++i)
    at.insert(at.begin() + reduce.axes[i], within[i]);
  return at;
}

Shape reducedExtents(const Graph &graph, const Node &reduction) {
  Shape extents;
  for (int axis : reduction.as<prim::Reduce>()->axes)
    extents.push_back(graph.shape(reduction.operands[0])[axis]);
  return extents;
}

Value Inliner::element(Value value, const Coordinates &at, const Expr &guard) {
  const Node &node = graph[value];
  if (node.shape.empty() && (!at.empty() || guard != 1))
    return element(value, {});
  if (never(guard) || std::ranges::count(node.shape, Expr(0)) > 0)
    return builder.constant(Literal::ofInt(graph.type(value), 0));
  if (auto tensor = stored.find(value); tensor != stored.end())
    return load(tensor->second, at, guard);
  std::tuple key(value.node, at, guard);
  auto found = computed.find(key);
  if (found == computed.end()) {
    const int user = builder.origin;
    found = computed.emplace(std::move(key), compute(node, at, guard)).first;
    builder.origin = user;
  }
  return found->second[value.result];
}

std::vector<Value> Inliner::elements(std::span<const Value> values, const Coordinates &at,
                                     const Expr &guard) {
  std::vector<Value> result;
  for (Value value : values)
    result.push_back(element(value, at, guard));
  return result;
}

Value Inliner::load(int tensor, const Coordinates &at, Expr guard) {
  const NestTensor &source = tensors[tensor];
  // A guard is for safety and thrift; a load that is in range anyway can be shared without one.
  const bool dropsGuard = guard != 1 && always(contains(source.shape, at));
  if (dropsGuard)
    guard = 1;
  // Where no axis of the nest runs over an empty extent, nothing else would keep the load away.
  for (size_t axis = 0; axis < at.size(); ++axis)
    if (source.strides[axis] == 0 || !at[axis].hasIndices() || !coordinatesIn(at[axis]).empty() ||
        (dropsGuard && mayWrapAroundNothing(at[axis])))
      guard = guard && gt(source.shape[axis], 0);
  return builder.add({nest::Load{tensor, dot(at, source.strides), guard}, {}, {source.type}});
}

Coordinates Inliner::apply(const Coordinates &map, std::span<const Value> indices,
                           const Coordinates &at, const Expr &guard) {
  Coordinates result;
  for (const Expr &coordinate : map) {
    result.push_back(substitute(coordinate, [&](const Atom &atom) -> std::optional<Expr> {
      if (atom.family == axisFamily)
        return at[atom.number];
      if (atom.family == dataFamily)
        return builder.coordinate(element(indices[atom.number], at, guard), atom.operands[0]);
      return std::nullopt;
    }));
  }
  return result;
}

/// Inlines only the chosen side where the choice is known, as for one piece of a concatenation.
Value Inliner::select(const Node &node, const Coordinates &at, const Expr &guard) {
  Value condition = element(node.operands[0], at, guard);
  const auto *known = builder.peek()[condition].as<nest::Constant>();
  return known ? element(node.operands[known->value.bits != 0 ? 1 : 2], at, guard) : Value();
}

std::vector<Value> Inliner::compute(const Node &node, const Coordinates &at, const Expr &guard) {
  noteOrigin(node);
  NestOp op{{}, {}, node.types};
  if (const auto *view = node.as<prim::Reindex>()) {
    Value source = node.operands[0];
    Coordinates from = apply(view->source, std::span(node.operands).subspan(1), at, guard);
    return {element(source, from,
                    view->isPartial ? guard && contains(graph.shape(source), from) : guard)};
  }
  if (node.as<prim::Reduce>())
    return unrollReduction(node, at, guard);
  if (const auto *pointwise = node.as<prim::Pointwise>()) {
    if (Value chosen = pointwise->op == ScalarOp::Select ? select(node, at, guard) : Value())
      return {chosen};
    op.kind = *pointwise;
  } else if (const auto *index = node.as<prim::Index>()) {
    op.kind = nest::Index{substitute(index->expr, axisFamily, at)};
  } else if (const auto *random = node.as<prim::Random>()) {
    op.kind = nest::Random{random->stream, linearize(at, node.shape)};
  } else if (const auto *host = node.as<prim::Host>()) {
    op.kind = *host;
  } else if (const auto *assembly = node.as<prim::Assembly>()) {
    op.kind = *assembly;
  } else {
    op.kind = std::get<prim::Constant>(node.primitive);
  }
  op.operands = elements(node.operands, at, guard);
  return resultsOf(builder.add(std::move(op)), node.types.size());
}

std::vector<Value> Inliner::unrollReduction(const Node &node, const Coordinates &at,
                                            const Expr &guard) {
  const auto &reduce = *node.as<prim::Reduce>();
  Shape extents = reducedExtents(graph, node);
  std::vector<Value> neutral;
  for (const Literal &literal : identity(reduce.combiner, node.types))
    neutral.push_back(builder.constant(literal));
  ScalarProgram merge = mergeProgram(reduce.combiner, node.types);

  std::vector<Value> total = neutral;
  for (int64_t position = 0; position < product(extents).constantTerm(); ++position) {
    std::vector<Value> next = elements(
        node.operands, reducedCoordinates(reduce, at, delinearize(position, extents)), guard);
    next.insert(next.end(), neutral.begin() + std::ssize(next), neutral.end());
    if (position > 0) {
      total.insert(total.end(), next.begin(), next.end());
      next = builder.run(merge, total);
    }
    total = next;
  }
  return total;
}

} // namespace fusec
