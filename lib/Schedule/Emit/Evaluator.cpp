// Values are computed on demand and remembered for as long as their registers are visible.
#include "Evaluator.h"

#include "Philox.h"

#include <algorithm>
#include <utility>

namespace fusec {

using enum ScalarOp;

Evaluator::Evaluator(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling,
                     const Tile &tile, SweepHandler sweep)
    : b(b), buffers(buffers), nest(nest), tiling(tiling), tile(tile), sweep(std::move(sweep)),
      values(nest.ops.size()) {}

void Evaluator::define(int number, Point point, Tuple results) {
  values[number][point] = std::move(results);
}

void Evaluator::forget(AxisSet axes) {
  for (size_t number = 0; number < values.size(); ++number)
    if ((nest.ops[number].axes & axes) != 0)
      values[number].clear();
}

Reg Evaluator::at(Value value, Point point) {
  const NestOp &op = nest[value];
  point = tile.project(point, op.axes);
  auto &known = values[value.node];
  if (auto found = known.find(point); found == known.end() || !b.isVisible(found->second[0])) {
    const int user = std::exchange(b.origin, op.origin);
    if (op.as<nest::Sweep>())
      sweep(value.node);
    else if (const auto *assembly = op.as<nest::Assembly>())
      define(value.node, point, b.assemble(assembly->text, op.types, at(op.operands, point)));
    else
      define(value.node, point, {compute(op, point)});
    b.origin = user;
  }
  return known.at(point)[value.result];
}

Tuple Evaluator::at(std::span<const Value> operands, Point point) {
  Tuple tuple;
  for (Value operand : operands)
    tuple.push_back(at(operand, point));
  return tuple;
}

Expr Evaluator::resolve(const Expr &expr, Point point) {
  if (!expr.hasIndices())
    return expr;
  return substitute(expr, [&](const Atom &atom) -> std::optional<Expr> {
    switch (atom.family) {
    case axisFamily: return tile.coordinate(point, atom.number);
    case dataFamily: return b.variable(at({atom.number}, point), atom.operands[0]);
    case partFamily: return currentPart;
    default: return std::nullopt;
    }
  });
}

Reg Evaluator::hostValue(const HostValue &value, DType type) {
  if (type == DType::Bool)
    return b.convert(b.argument(value, DType::I32), type);
  Reg passed = b.argument(value, type);
  if (value.kind != HostValue::Kind::Offset)
    return passed;
  Address address = b.global(buffers.optional(Buffer::Kind::DeviceOffset), DType::I64, 0, 1);
  Reg isGiven = b.apply(Ne, {address.base, b.integer(DType::I64, 0)});
  return b.apply(Add, {passed, b.load(address, 1, isGiven)[0]});
}

Reg Evaluator::clamp(Reg value, const Expr &extent) {
  Reg last = b.exactIndex(extent - 1);
  DType wider = std::max(b.type(value), b.indexType());
  Reg atMostLast = b.apply(Min, {b.convert(value, wider), b.convert(last, wider)});
  return b.convert(b.apply(Max, {atMostLast, b.integer(wider, 0)}), b.indexType());
}

Reg Evaluator::compute(const NestOp &op, Point point) {
  DType type = op.types[0];
  if (const auto *constant = op.as<nest::Constant>())
    return b.constant(constant->value);
  if (const auto *host = op.as<nest::Host>())
    return hostValue(host->value, type);
  if (const auto *index = op.as<nest::Index>()) {
    Expr expr = resolve(index->expr, point);
    if (expr.isConstant())
      return b.integer(type, expr.constantTerm());
    if (type == DType::Bool)
      return b.mask(expr);
    return expr.hasIndices() ? b.convert(b.exactIndex(expr), type) : b.argument(expr, type);
  }
  if (const auto *compute = op.as<nest::Compute>()) {
    // Only the chosen side of a known choice is wanted, as in one part of a concatenation.
    if (compute->op == Select)
      if (auto choice = b.known(at(op.operands[0], point)))
        return at(op.operands[choice->bits != 0 ? 1 : 2], point);
    return b.compute(compute->op == Narrow ? Convert : compute->op, type, at(op.operands, point),
                     compute->accuracy);
  }
  if (const auto *coordinate = op.as<nest::Coordinate>())
    return clamp(at(op.operands[0], point), coordinate->extent);
  const auto *random = op.as<nest::Random>();
  ensure(random != nullptr, "loads and reductions are done before their values are wanted");
  Tuple state = at(op.operands, point);
  return randomWord(b, state[0], state[1], random->stream, resolve(random->position, point));
}

std::vector<int> Evaluator::pending(std::span<const int> roots) const {
  std::vector<bool> wanted(nest.ops.size());
  for (int root : roots)
    wanted[root] = true;
  std::vector<int> ops;
  for (int number = static_cast<int>(wanted.size()); number-- > 0;) {
    if (!wanted[number])
      continue;
    const auto &known = values[number];
    auto isVisible = [&](const auto &entry) { return b.isVisible(entry.second[0]); };
    const NestOp &op = nest.ops[number];
    if (!known.empty() && (op.as<nest::Load>() || op.combinedAxes() != 0) &&
        std::ranges::all_of(known, isVisible))
      continue;
    ops.push_back(number);
    for (int input : inputsOf(op))
      wanted[input] = true;
  }
  std::ranges::reverse(ops);
  return ops;
}

VectorRules Evaluator::rules(bool allowsHoles) const {
  return {tiling.vectorBytes, tiling.mayRequireStrides, allowsHoles};
}

Reuse Evaluator::reuseOf(AxisSet axes) const {
  if (tiling.fetchesLines)
    return Reuse::Soon;
  // What has been used must not push out of the cache what is still to come.
  return tiling.reversed && axes == nest.allAxes() ? Reuse::Never : Reuse::Unknown;
}

Address Evaluator::addressOf(const Chunk &chunk) {
  BufferRef buffer = buffers.of(chunk.first.tensor);
  if (chunk.count() > 1)
    b.requireAlignment(buffer, chunk.bytes());
  return b.global(buffer, chunk.first.type, chunk.first.offset, buffers.span(chunk.first.tensor));
}

/// Whether the peeled points at a row's end are the elements after the load's last vector.
bool Evaluator::hasMargin(const nest::Load &load) const {
  const TileDim &row = tiling.dims[0];
  if (!row.hasMargin || !always(load.guard))
    return false;
  int axis = row.axes[0];
  Expr rest = load.offset - Expr::index(axisFamily, axis, nest.extents[axis]);
  return !has(axesOf(rest, nest.ops), axis);
}

Evaluator::Batch Evaluator::batch(std::span<const int> loads, bool mayBeUnaligned) {
  Batch batch;
  std::vector<Element> elements;
  for (int number : loads) {
    const NestOp &op = nest.ops[number];
    const auto &load = *op.as<nest::Load>();
    bool margin = mayBeUnaligned && hasMargin(load);
    for (Point point : tile.points(op.axes)) {
      Expr wanted = tile.isInside(point, op.axes) && resolve(load.guard, point);
      if (never(wanted)) {
        define(number, point, {b.integer(op.types[0], 0)});
        continue;
      }
      elements.push_back(
          {load.tensor, op.types[0], resolve(load.offset, point), b.mask(wanted), margin});
      batch.readers.emplace_back(number, point);
    }
  }
  batch.chunks = vectorize(b, elements, rules(true));
  return batch;
}

void Evaluator::deliver(const Batch &batch, const Chunk &chunk, const std::vector<Reg> &loaded) {
  for (size_t lane = 0; lane < loaded.size(); ++lane)
    for (size_t element : chunk.lanes[lane])
      define(batch.readers[element].first, batch.readers[element].second, {loaded[lane]});
}

int Evaluator::originOf(const Batch &batch, const Chunk &chunk) const {
  const auto lane = std::ranges::find_if_not(chunk.lanes, std::ranges::empty);
  return nest.ops[batch.readers[lane->front()].first].origin;
}

void Evaluator::issueLoads(std::span<const int> ops) {
  std::map<int, int> loadsBehind;
  std::map<int, std::vector<int>> waves;
  for (int number : ops) {
    int wave = 0;
    for (int input : inputsOf(nest.ops[number]))
      wave = std::max(wave, loadsBehind[input]);
    if (nest.ops[number].as<nest::Load>())
      waves[wave++].push_back(number);
    loadsBehind[number] = wave;
  }
  for (const auto &[wave, loads] : waves) {
    Batch loaded = batch(loads, true);
    for (const Chunk &chunk : loaded.chunks) {
      b.origin = originOf(loaded, chunk);
      Reuse reuse = reuseOf(nest.ops[loaded.readers[chunk.lanes[0][0]].first].axes);
      Address address = addressOf(chunk);
      deliver(loaded, chunk,
              chunk.isUnaligned ? b.loadUnaligned(address, chunk.count(), chunk.first.mask)
                                : b.load(address, chunk.count(), chunk.first.mask, reuse));
    }
  }
}

void Evaluator::emitAssertion(const Sink &sink, Reg failed) {
  b.when(failed, [&] {
    if (!sink.setsStatus)
      return b.emit(instr::Trap{sink.message});
    Address status = b.global(buffers.optional(Buffer::Kind::DeviceStatus), DType::I32, 0, 1);
    b.emit(instr::Store{
        {b.integer(DType::I32, 1)}, status, b.apply(Ne, {status.base, b.integer(DType::I64, 0)})});
  });
}

void Evaluator::emitSink(const Sink &sink, AxisSet combined) {
  b.origin = sink.origin;
  // A sink runs at the first point of each axis that it lacks. Reduced axes may have no points,
  // so along those it runs in the first thread.
  AxisSet reduced = combined & ~tile.closure(sink.axes);
  AxisSet spanned = nest.allAxes() & ~reduced;
  bool isPart = false;
  forEachAtom(sink.offset, [&](const AtomRef &atom) { isPart |= atom->family == partFamily; });
  currentPart = tile.part(reduced);
  Expr leads = tile.leads(reduced, isPart);

  std::vector<Element> elements;
  std::vector<Point> points;
  Reg failed = b.integer(DType::Bool, 0);
  for (Point point : tile.points(spanned)) {
    Expr runs = leads && tile.isInside(point, spanned);
    for (int axis = 0; axis < static_cast<int>(nest.extents.size()); ++axis)
      if (has(spanned & ~sink.axes, axis))
        runs = runs && eq(tile.coordinate(point, axis), 0);
    if (never(runs))
      continue;
    Reg mask = b.mask(runs);
    if (sink.mask)
      mask = b.both(mask, at(sink.mask, point));
    if (auto known = mask ? b.known(mask) : std::nullopt) {
      if (known->bits == 0)
        continue;
      mask = {};
    }
    if (!sink.isStore()) {
      failed = b.apply(Or, {failed, b.both(mask, b.apply(Not, {at(sink.value, point)}))});
      continue;
    }
    elements.push_back({sink.tensor, nest.type(sink.value), resolve(sink.offset, point), mask});
    points.push_back(point);
  }
  emitAssertion(sink, failed);

  for (const Chunk &chunk : vectorize(b, elements, rules(false))) {
    std::vector<Reg> stored;
    for (const auto &lane : chunk.lanes)
      stored.push_back(at(sink.value, points[lane[0]]));
    if (!sink.combiner) {
      b.emit(instr::Store{stored, addressOf(chunk), chunk.first.mask, reuseOf(sink.axes)});
      continue;
    }
    b.emit(instr::Atomic{*sink.combiner, stored, addressOf(chunk), chunk.first.mask});
    // Several points of a scatter may fall on one element.
    for (const auto &lane : chunk.lanes)
      for (size_t element : std::span(lane).subspan(1))
        b.emit(instr::Atomic{*sink.combiner,
                             {at(sink.value, points[element])},
                             addressOf({elements[element], {{element}}}),
                             chunk.first.mask});
  }
}

} // namespace fusec
