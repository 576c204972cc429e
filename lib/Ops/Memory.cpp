// Turns writes through views into new values of their storage.
#include "fusec/Ops/Memory.h"

#include "ValAccess.h"

#include <set>

namespace fusec {
namespace {

Val bare(const Val &x) { return ValAccess::withAlias(x, nullptr); }

Val replay(const Alias &alias, const Val &parent) {
  if (const auto *map = std::get_if<IndexMap>(&alias.step))
    return Grid(parent.trace(), map->shape).read(parent, map->source);
  return std::get<Reinterpretation>(alias.step).read(parent);
}

/// The furthest ancestor of `alias` that index maps alone lead to.
const Alias &outermost(const Alias &alias) {
  const Alias *link = &alias;
  while (std::holds_alternative<IndexMap>(link->step))
    link = link->parent;
  return *link;
}

Coordinates placeInOutermost(const Alias &alias, Coordinates place) {
  for (const Alias *link = &alias; const auto *map = std::get_if<IndexMap>(&link->step);
       link = link->parent) {
    Coordinates composed;
    for (const Expr &coordinate : map->source)
      composed.push_back(substitute(coordinate, axisFamily, place));
    place = std::move(composed);
  }
  return place;
}

/// The scatters that lead from `old` to `value`, the last first; none if anything else does.
std::vector<Value> scattersOnto(const Val &old, const Val &value) {
  if (isComplex(value.type()))
    return {};
  const Builder &builder = old.trace().builder;
  std::vector<Value> scatters;
  Value link = ValAccess::value(value);
  for (; link && link != ValAccess::value(old); link = builder[link].operands[0]) {
    if (!builder[link].as<prim::Scatter>())
      return {};
    scatters.push_back(link);
  }
  return scatters;
}

/// Turns scatters into `view` into scatters into `whole`, which it is a view of, so that the rest
/// of the view is not rewritten.
Val redirected(const std::vector<Value> &scatters, const Alias &view, const Val &whole) {
  Builder &builder = whole.trace().builder;
  Value result = whole.node();
  for (auto link = scatters.rbegin(); link != scatters.rend(); ++link) {
    const std::vector<Value> &operands = builder[*link].operands;
    prim::Scatter scatter = *builder[*link].as<prim::Scatter>();
    scatter.target = placeInOutermost(view, scatter.target);
    result =
        builder.scatter(scatter, result, operands[1], operands[2], std::span(operands).subspan(3));
  }
  return {whole.trace(), result};
}

/// Whether a later pass could let a reader of `value` see an op's result before it is narrowed.
bool mayBeUnrounded(const Builder &builder, Value value) {
  std::vector<Value> pending{value};
  std::set<int> seen;
  while (!pending.empty()) {
    Value next = pending.back();
    pending.pop_back();
    if (!seen.insert(next.node).second)
      continue;
    const Node &node = builder[next];
    const auto *pointwise = node.as<prim::Pointwise>();
    if (pointwise && pointwise->op == ScalarOp::Narrow)
      return true;
    if (node.as<prim::Reindex>())
      pending.push_back(node.operands[0]);
    else if (pointwise && pointwise->op == ScalarOp::Select)
      pending.insert(pending.end(), node.operands.begin() + 1, node.operands.end());
  }
  return false;
}

Expr hasNoRepeats(const Shape &shape, const Shape &strides) {
  Expr holds = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (strides[axis] == 0)
      holds = holds && le(shape[axis], 1);
  return always(holds) ? holds : holds || eq(product(shape), 0);
}

/// `x` as `type`, with a rounding that no later pass may skip.
Val rounded(const Val &x, DType type) {
  Value value = ValAccess::value(x);
  if (!isNarrowFloat(type) || x.type() != type || !value)
    return cast(x, type);
  const Builder &builder = x.trace().builder;
  if (const auto *op = builder[value].as<prim::Pointwise>(); op && op->op == ScalarOp::Narrow)
    return cast(ValAccess::derived(Val(x.trace(), builder[value].operands[0]), x), type);
  return mayBeUnrounded(builder, value) ? cast(widen(x), type) : x;
}

} // namespace

Layout layoutOf(const Val &x) {
  const Alias *alias = ValAccess::alias(x);
  return alias ? alias->layout : Layout{contiguousStrides(x.shape()), 0};
}

bool hasStorage(const Val &x) { return ValAccess::alias(x) && ValAccess::alias(x)->storage >= 0; }

Val Memory::allocate(const Val &x, Shape strides) {
  Val result = plan(x, std::move(strides));
  aliases.back().storage = int(versions.size());
  versions.push_back(0);
  return result;
}

Val Memory::plan(const Val &x, Shape strides) {
  aliases.push_back({.layout = {std::move(strides), 0}, .value = bare(x)});
  return ValAccess::withAlias(x, &aliases.back());
}

Val Memory::view(const Val &x, IndexMap map, Layout layout, bool mayBeCopy) {
  Alias alias{.layout = std::move(layout), .step = std::move(map), .mayBeCopy = mayBeCopy};
  Val result = replay(alias, bare(x));
  return attach(x, result, std::move(alias));
}

Val Memory::view(const Val &x, Reinterpretation step, Layout layout) {
  Val result = step.read(bare(x));
  return attach(x, result, {.layout = std::move(layout), .step = std::move(step)});
}

Val Memory::attach(const Val &x, const Val &result, Alias alias) {
  if (!hasStorage(x))
    return bare(result);
  alias.parent = ValAccess::alias(x);
  alias.storage = alias.parent->storage;
  alias.value = bare(result);
  bool isParentsValue = ValAccess::value(x) == ValAccess::value(alias.parent->value);
  alias.version = isParentsValue ? alias.parent->version : -1;
  aliases.push_back(std::move(alias));
  return ValAccess::withAlias(result, &aliases.back());
}

Val Memory::base(const Val &x) {
  if (!hasStorage(x))
    return x;
  const Alias *alias = ValAccess::alias(x);
  while (std::holds_alternative<IndexMap>(alias->step) && !alias->mayBeCopy)
    alias = alias->parent;
  return ValAccess::derived(ValAccess::withAlias(refresh(*alias, {}), alias), x);
}

Val Memory::current(const Val &x, SourceLoc loc) {
  if (!hasStorage(x))
    return x;
  const Alias *alias = ValAccess::alias(x);
  return ValAccess::withAlias(refresh(*alias, loc), alias);
}

Val Memory::refresh(const Alias &alias, SourceLoc loc) {
  int version = versions[alias.storage];
  std::vector<const Alias *> stale;
  for (const Alias *link = &alias; link->version != version; link = link->parent) {
    if (link->mayBeCopy)
      fail(loc, "this value comes from a reshape or contiguous that is a view at some sizes and a "
                "copy at others, and its source was written since; use view or clone");
    stale.push_back(link);
  }
  for (auto link = stale.rbegin(); link != stale.rend(); ++link) {
    (*link)->value = replay(**link, (*link)->parent->value);
    (*link)->version = version;
  }
  return alias.value;
}

void Memory::write(const Val &target, Val value) {
  ensure(hasStorage(target), "a write goes to an operand or to a view of one");
  Trace &trace = target.trace();
  const Alias *alias = ValAccess::alias(target);
  for (const Alias *link = alias; link; link = link->parent)
    if (link->mayBeCopy)
      trace.fail(target, "cannot write through a reshape or contiguous that is a view at some "
                         "sizes and a copy at others; use view or clone");

  value = bare(value);
  while (alias->parent) {
    const Alias *parent = alias->parent;
    const auto *map = std::get_if<IndexMap>(&alias->step);
    if (!map) {
      value = std::get<Reinterpretation>(alias->step).write(refresh(*parent, {}), value);
    } else if (std::vector<Value> scatters = scattersOnto(refresh(*alias, {}), value);
               !scatters.empty()) {
      parent = &outermost(*alias);
      value = redirected(scatters, *alias, refresh(*parent, {}));
    } else if (map->inverse) {
      value = Grid(trace, parent->value.shape()).read(value, *map->inverse);
    } else {
      // One scatter through all the maps above, so that it costs only the part written.
      parent = &outermost(*alias);
      Coordinates place = placeInOutermost(*alias, axisIndices(map->shape));
      value = Grid(trace, map->shape).scatter(refresh(*parent, {}), place, value);
    }
    alias = parent;
  }
  alias->value = bare(value);
  alias->version = ++versions[alias->storage];
}

bool Memory::wasWritten(const Val &x) const {
  return hasStorage(x) && versions[ValAccess::alias(x)->storage] > 0;
}

void assign(const Val &target, const Val &value) {
  Trace &trace = target.trace();
  expect(target, hasStorage(target), "a tensor to write to");
  expect(target, hasNoRepeats(target.shape(), eagerStrides(target)),
         "a tensor to write to whose elements do not share memory");
  const Alias *whole = ValAccess::alias(target);
  while (whole->parent)
    whole = whole->parent;
  expect(target, hasNoRepeats(whole->value.shape(), whole->layout.strides),
         "a part of a tensor whose elements do not share memory");
  Val elements = rounded(bare(ValAccess::withOwner(value, &trace)), target.type());
  trace.memory().write(target, expand(elements, target.shape()));
}

} // namespace fusec
