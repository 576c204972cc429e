// The primitives as `fusec.` ops, so that a dump of a primitive graph compiles again.
#include "Families.h"
#include "fusec/Graph/Loops.h"
#include "fusec/Ops/Memory.h"
#include "fusec/Ops/SizeParser.h"

#include <algorithm>
#include <charconv>

namespace fusec {
namespace {

using Texts = std::vector<std::string>;

/// Reads an expression in which `i<k>` runs over `shape` and `d<k>` over `extents`.
Expr parseIndex(Trace &trace, const std::string &text, const Shape &shape,
                const Shape &extents = {}) {
  return parseSize(text, {},
                   [&](const std::string &name, bool isQuoted) {
                     if (isQuoted || !isIndexName(name))
                       return trace.sizeNamed(name, {});
                     const Shape &sizes = name[0] == axisFamily ? shape : extents;
                     size_t number = sizes.size();
                     std::from_chars(name.data() + 1, name.data() + name.size(), number);
                     if (number >= sizes.size())
                       trace.fail("", fmt::format("there is no index {}", name));
                     return Expr::index(name[0], int(number), sizes[number]);
                   })
      .value;
}

Coordinates parseMap(Trace &trace, const Texts &texts, const Shape &shape, const Shape &extents) {
  Coordinates coordinates;
  for (const std::string &text : texts)
    coordinates.push_back(parseIndex(trace, text, shape, extents));
  return coordinates;
}

/// A map is taken on trust, but for one that plainly starts or ends outside its tensor.
void checkCorners(const Val &x, const Coordinates &map, const Shape &domain) {
  if (std::ssize(map) != x.rank() || product(domain) == 0)
    return;
  for (int last : {0, 1}) {
    Coordinates corner;
    for (const Expr &coordinate : map)
      corner.push_back(substitute(coordinate, [&](const Atom &atom) -> std::optional<Expr> {
        if (atom.kind != AtomKind::Index)
          return std::nullopt;
        return (atom.operands[0] - 1) * last;
      }));
    if (product(domain).isConstant() && product(x.shape()) != 0)
      expect(x, !never(contains(x.shape(), corner)), "a tensor that holds the whole index map");
  }
}

Combiner combinerNamed(Trace &trace, const std::string &name) {
  std::optional<Combiner> combiner = parseCombiner(name);
  if (!combiner || combiner >= Combiner::Softmax)
    trace.fail("combiner", fmt::format("unknown combiner '{}'", name));
  return *combiner;
}

std::vector<DType> typesOf(Trace &trace, const Vals &tuple) {
  if (tuple.empty())
    trace.fail("tuple", "expected at least one tensor");
  std::vector<DType> types;
  for (const Val &x : tuple)
    types.push_back(x.type());
  return types;
}

Val addPointwise(Trace &trace, ScalarOp op, const Vals &operands, const std::string &accuracy) {
  const auto *named = std::ranges::find(accuracyNames, accuracy);
  if (named == accuracyNames.end())
    trace.fail("accuracy", "expected the accuracy full, relaxed or fast");
  prim::Pointwise pointwise{op, Accuracy(named - accuracyNames.begin())};
  DType type = isComparison(op) ? DType::Bool : operands.back().type();
  return addNode(trace, pointwise, operands, std::ranges::max(operands, {}, &Val::rank).shape(),
                 {type})[0];
}

void addScalarOp(OpTable &ops, ScalarOp op) {
  std::string head = fmt::format("fusec.{}(Tensor a", info(op).name);
  std::string tail = ", *, str accuracy=\"full\")";
  if (isCast(op)) {
    ops.add(head + ", ScalarType dtype)", [op](Val a, DType type) {
      return addNode(a.trace(), prim::Pointwise{op}, {a}, a.shape(), {type})[0];
    });
  } else if (info(op).arity == 1) {
    ops.add(head + tail, [op](Val a, std::string accuracy) {
      return addPointwise(a.trace(), op, {a}, accuracy);
    });
  } else if (info(op).arity == 2) {
    ops.add(head + ", Tensor b" + tail, [op](Val a, Val b, std::string accuracy) {
      return addPointwise(a.trace(), op, {a, b}, accuracy);
    });
  } else {
    ops.add(head + ", Tensor b, Tensor c" + tail, [op](Val a, Val b, Val c, std::string accuracy) {
      return addPointwise(a.trace(), op, {a, b, c}, accuracy);
    });
  }
}

Val randomState(Trace &trace, HostValue::Kind kind) {
  trace.builder.interface().usesRandom = true;
  return {trace, trace.builder.host({kind}, DType::I64)};
}

void addLeaves(OpTable &ops) {
  ops.add("fusec.input(Tensor self)",
          [](Val x) { return isComplex(x.type()) ? viewAsReal(x) : cast(x, x.type()); });
  ops.add("fusec.seed()", [](Trace &trace) { return randomState(trace, HostValue::Kind::Seed); });
  ops.add("fusec.offset()",
          [](Trace &trace) { return randomState(trace, HostValue::Kind::Offset); });
  ops.add("fusec.constant(Scalar value, ScalarType dtype)",
          [](Val value, DType type) { return cast(value, type); });
  ops.add("fusec.data(str hex, SymInt[] size, ScalarType dtype)",
          [](Trace &trace, std::string hex, Shape shape, DType type) {
            std::string bytes;
            for (size_t i = 0; i < hex.size(); i += 2) {
              uint8_t byte = 0;
              const char *end = hex.data() + i + 2;
              if (std::from_chars(hex.data() + i, end, byte, 16).ptr != end)
                trace.fail("hex", "expected two hexadecimal digits for each byte");
              bytes += char(byte);
            }
            prim::Data data{std::make_shared<const std::string>(std::move(bytes))};
            return addNode(trace, data, {}, shape, {type})[0];
          });
  ops.add("fusec.index(str expr, SymInt[] size, ScalarType dtype)",
          [](Trace &trace, std::string text, Shape shape, DType type) {
            return addNode(trace, prim::Index{parseIndex(trace, text, shape)}, {}, shape,
                           {type})[0];
          });
  ops.add("fusec.random(Tensor seed, Tensor offset, SymInt[] size, int stream)",
          [](Trace &trace, Val seed, Val offset, Shape shape, int64_t stream) {
            return addNode(trace, prim::Random{int(stream)}, {seed, offset}, shape,
                           {DType::I32})[0];
          });
}

void addMaps(OpTable &ops) {
  ops.add("fusec.reindex(Tensor self, SymInt[] size, str[] source, *, Tensor[] indices=[], "
          "SymInt[] extents=[], bool partial=False, bool slabs=False)",
          [](Val x, Shape shape, Texts source, Vals operands, Shape extents, bool isPartial,
             bool inSlabs) {
            prim::Reindex map{parseMap(x.trace(), source, shape, extents), isPartial, inSlabs};
            if (!isPartial)
              checkCorners(x, map.source, shape);
            operands.insert(operands.begin(), x);
            return addNode(x.trace(), map, operands, shape, {x.type()})[0];
          });
  ops.add("fusec.assembly(Tensor[] operands, str text, str[] dtypes) -> Tensor[]",
          [](Trace &trace, Vals operands, std::string text, Texts names) {
            std::vector<DType> types;
            for (const std::string &name : names)
              types.push_back(parseDType(name).value_or(DType::Bool));
            Shape shape = operands.empty() ? Shape() : operands[0].shape();
            return addNode(trace, prim::Assembly{text}, operands, shape, types);
          });
  ops.add("fusec.scatter(Tensor self, Tensor updates, Tensor mask, str[] target, *, "
          "Tensor[] indices=[], SymInt[] extents=[], str? combiner=None)",
          [](Val x, Val updates, Val mask, Texts target, Vals operands, Shape extents,
             std::optional<std::string> combiner) {
            prim::Scatter map{parseMap(x.trace(), target, updates.shape(), extents)};
            if (mask.constant() == 1)
              checkCorners(x, map.target, updates.shape());
            if (combiner)
              map.combiner = combinerNamed(x.trace(), *combiner);
            operands.insert(operands.begin(), {x, updates, mask});
            return addNode(x.trace(), map, operands, x.shape(), {x.type()})[0];
          });
}

void addFolds(OpTable &ops) {
  ops.add("fusec.reduce(Tensor[] tuple, str combiner, int[] axes) -> Tensor[]",
          [](Trace &trace, Vals tuple, std::string name, std::vector<int64_t> dims) {
            std::vector<DType> types = typesOf(trace, tuple);
            prim::Reduce reduce{combinerNamed(trace, name), axesOf(tuple[0], dims, "axes")};
            if (reduce.combiner == Combiner::TopK)
              types.assign(trace.wantedResults(), tuple[0].type());
            Shape kept;
            for (int axis : allAxes(tuple[0]))
              if (!std::ranges::count(reduce.axes, axis))
                kept.push_back(tuple[0].size(axis));
            return addNode(trace, reduce, tuple, kept, types);
          });
  ops.add("fusec.scan(Tensor[] tuple, str combiner, int axis) -> Tensor[]",
          [](Trace &trace, Vals tuple, std::string name, int64_t dim) {
            std::vector<DType> types = typesOf(trace, tuple);
            prim::Scan scan{combinerNamed(trace, name), axisOf(tuple[0], dim, "axis")};
            return addNode(trace, scan, tuple, tuple[0].shape(), types);
          });
  ops.add("fusec.argsort(Tensor keys, int? first=None)", [](Val keys,
                                                            std::optional<int64_t> first) {
    Shape shape = keys.shape();
    if (first && !shape.empty())
      shape.back() = *first;
    return addNode(keys.trace(), prim::ArgSort{first.has_value()}, {keys}, shape, {DType::I64})[0];
  });
}

Val addCountedLoop(Trace &trace, Expr count, Vals pairs, Vals items, Vals yields, int64_t axis,
                   bool isReversed) {
  expectSizes(trace, {count}, "count");
  if (pairs.size() % 2 != 0)
    trace.fail("pairs", "expected a next value for each carried one");
  for (const Val &x : items) {
    const Node &node = trace.builder[real(x).node()];
    if (const auto *item = node.as<prim::Item>())
      expect(x, eq(trace.builder.shape(node.operands[0])[item->axis], count), "an item a round");
  }
  const prim::CountedLoop loop{count, int(pairs.size() / 2), int(items.size()), int(axis),
                               isReversed};
  pairs.insert(pairs.end(), items.begin(), items.end());
  pairs.insert(pairs.end(), yields.begin(), yields.end());
  return addNode(trace, loop, pairs, {}, {DType::Bool})[0];
}

void addLoops(OpTable &ops) {
  ops.add("fusec.carried(Tensor start)", [](Val start) {
    expect(start, !isComplex(start.type()), "real numbers");
    return Val(start.trace(), start.trace().builder.carried(start.node()));
  });
  ops.add("fusec.loop(Tensor[] pairs)", [](Trace &trace, Vals pairs) {
    trace.builder.interface().synchronizes = true;
    return addNode(trace, prim::Loop{}, pairs, {}, {DType::Bool})[0];
  });
  ops.add("fusec.item(Tensor sequence, int axis)", [](Val sequence, int64_t axis) {
    expect(sequence, !isComplex(sequence.type()) && sequence.rank() > 0, "an axis of real numbers");
    return Val(sequence.trace(),
               sequence.trace().builder.item(sequence.node(), axisOf(sequence, axis, "axis")));
  });
  ops.add("fusec.counted_loop(SymInt count, Tensor[] pairs, Tensor[] items, Tensor[] yields, "
          "int axis, bool reverse)",
          addCountedLoop);
  ops.add("fusec.stacked(Tensor loop, int index)", [](Val loop, int64_t index) {
    Builder &builder = loop.trace().builder;
    const Node &node = builder[loop.node()];
    expect(loop, node.as<prim::CountedLoop>() && size_t(index) < LoopOperands(node).yields.size(),
           "a counted loop with this yield");
    return Val(loop.trace(), builder.result(loop.node(), int(index)));
  });
  ops.add("fusec.final(Tensor loop, Tensor carried)", [](Val loop, Val carried) {
    return addNode(loop.trace(), prim::Final{}, {loop, carried}, carried.shape(),
                   {carried.type()})[0];
  });
}

void addEffects(OpTable &ops) {
  ops.add("fusec.require(str condition, str message) -> ()",
          [](Trace &trace, std::string text, std::string message) {
            trace.builder.require({parseIndex(trace, text, {}), message});
          });
  ops.add("fusec.assert(Tensor condition, str message, *, bool sets_status=False) -> ()",
          [](Val condition, std::string message, bool setsStatus) {
            expect(condition, condition.type() == DType::Bool, "a bool condition");
            condition.trace().builder.addAssertion({condition.node(), message, setsStatus});
          });
  ops.add("fusec.store(Tensor(a!) self, Tensor value) -> ()", [](Val x, Val value) {
    expect(x, hasStorage(x), "a tensor to write to");
    expect(value, value.type() == x.type(), "the dtype of the tensor to write to");
    x.trace().memory().write(x, withShape(value, x.shape()));
  });
}

} // namespace

Vals addNode(Trace &trace, Primitive primitive, const Vals &operands, Shape shape,
             std::vector<DType> types) {
  expectSizes(trace, shape, "size");
  Node node{std::move(primitive), {}, std::move(shape), std::move(types)};
  std::vector<const Node *> operandNodes;
  for (const Val &x : operands) {
    expect(x, !isComplex(x.type()), "real numbers");
    operandNodes.push_back(&trace.builder[node.operands.emplace_back(x.node())]);
  }
  if (const char *rule = brokenRule(node, operandNodes))
    trace.fail("", fmt::format("this breaks the rule that {}", rule));
  Value first = trace.builder.add(node.primitive, node.operands, node.shape, node.types);
  Vals results;
  for (int result = 0; result < int(node.types.size()); ++result)
    results.emplace_back(trace, Value{first.node, result});
  return results;
}

void addPrimitiveOps(OpTable &ops) {
  addLeaves(ops);
#define SCALAR_OP(Name, ...) addScalarOp(ops, ScalarOp::Name);
#include "fusec/Support/ScalarOps.def"
  addMaps(ops);
  addFolds(ops);
  addLoops(ops);
  addEffects(ops);
}

} // namespace fusec
