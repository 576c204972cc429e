// Tensors as functions of their index.
#include "ValAccess.h"

#include <algorithm>

namespace fusec {

Grid::Grid(Trace &trace, Shape shape)
    : trace(&trace), extents(std::move(shape)), axes(axisIndices(extents)) {}

const Expr &Grid::operator[](int axis) const { return axes[axis < 0 ? axis + axes.size() : axis]; }

Expr Grid::lookUp(const Val &indices, const Expr &extent) {
  Val own = ValAccess::withOwner(indices, trace);
  expect(own, isInteger(own.type()), "integer indices");
  lookedUp.push_back(expand(own, extents).node());
  return Expr::index(dataFamily, int(lookedUp.size()) - 1, extent);
}

Val Grid::value(const Expr &expr, DType type) const {
  DType own = type == DType::Bool || type == DType::I32 ? type : DType::I64;
  return cast(Val(*trace, trace->builder.index(extents, expr, own)), type);
}

Val Grid::read(const Val &x, const Coordinates &source) const { return reindex(x, source, false); }

Val Grid::readPartial(const Val &x, const Coordinates &source) const {
  return reindex(x, source, !always(contains(x.shape(), source)));
}

Val Grid::readOr(const Val &x, const Coordinates &source, const Val &fill) const {
  Expr isInside = contains(x.shape(), source);
  if (always(isInside))
    return read(x, source);
  Val outside = ValAccess::withOwner(cast(fill, x.type()), trace);
  if (never(isInside))
    return expand(outside, extents);
  Val inside = reindex(x, source, true);
  return where(holds(isInside), inside, outside);
}

Val Grid::scatter(const Val &base, const Coordinates &target, const Val &updates,
                  std::optional<Combiner> combiner, const Val &mask) const {
  if (isComplex(base.type())) {
    expect(base, !combiner || combiner == Combiner::Sum, "real numbers");
    Val re = scatter(real(base), target, real(updates), combiner, mask);
    return ValAccess::join(re, scatter(imag(base), target, imag(updates), combiner, mask));
  }
  expect(base, !combiner || base.type() != DType::F8E8M0, "a dtype that has arithmetic");
  prim::Scatter map{target, combiner};
  std::vector<Value> indices = takeIndices(map.target);
  Value into = base.node(*trace);
  Value from = expand(ValAccess::withOwner(updates, trace), extents).node();
  Value when = (mask.rank() ? expand(mask, extents) : mask).node(*trace);
  Value result = trace->builder.scatter(std::move(map), into, from, when, indices);
  return ValAccess::derived(Val(*trace, result), base);
}

Val Grid::reindex(const Val &x, Coordinates source, bool isPartial) const {
  std::vector<Value> indices = takeIndices(source);
  return mapParts(x, [&](const Val &part) {
    Value result = trace->builder.reindex(part.node(*trace), extents, {source, isPartial}, indices);
    return ValAccess::derived(Val(*trace, result), x);
  });
}

/// The index operands that `coordinates` use, which it renumbers to match.
std::vector<Value> Grid::takeIndices(Coordinates &coordinates) const {
  if (lookedUp.empty())
    return {};
  std::vector<int> numbers;
  std::vector<Value> indices;
  for (const Expr &coordinate : coordinates)
    forEachAtom(coordinate, [&](const AtomRef &atom) {
      if (atom->family == dataFamily && !std::ranges::count(numbers, atom->number)) {
        numbers.push_back(atom->number);
        indices.push_back(lookedUp[atom->number]);
      }
    });
  for (Expr &coordinate : coordinates)
    coordinate = substitute(coordinate, [&](const Atom &atom) -> std::optional<Expr> {
      if (atom.family != dataFamily)
        return std::nullopt;
      auto number = std::ranges::find(numbers, atom.number) - numbers.begin();
      return Expr::index(dataFamily, int(number), atom.operands[0]);
    });
  return indices;
}

Val full(Trace &trace, const Shape &shape, const Val &value, DType type) {
  return expand(ValAccess::withAlias(ValAccess::withOwner(cast(value, type), &trace), nullptr),
                shape);
}

Val iota(Trace &trace, const Shape &shape, int axis) {
  Grid i(trace, shape);
  return i.value(i[axis]);
}

Val randomBits(Trace &trace, const Shape &shape) {
  Builder &builder = trace.builder;
  builder.interface().usesRandom = true;
  Value seed = builder.host({HostValue::Kind::Seed}, DType::I64);
  if (trace.roundKey)
    seed = (Val(trace, seed) ^ *trace.roundKey).node();
  Value offset = builder.host({HostValue::Kind::Offset}, DType::I64);
  return {trace, builder.random(shape, trace.newRandomStream(), seed, offset)};
}

Val randomBits(const Shape &shape, const Val &seed, const Val &offset) {
  Trace &trace = seed.trace();
  Value key = seed.node();
  return {trace, trace.builder.random(shape, 0, key, offset.node(trace))};
}

} // namespace fusec
