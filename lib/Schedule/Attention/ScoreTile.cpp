// Only a step that a bound cuts through, or that is not plain, pays for its masks.
#include "ScoreTile.h"

#include "Masks.h"
#include "Rewrites.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace fusec {
namespace {

using enum ScalarOp;

constexpr int wordBits = 32;

/// Whether a mask is the same for all queries, as one of padding is.
bool goesByKey(const Attention &attention, Value mask) {
  return mask && (attention.nest[mask].axes & toSet(attention.queries)) == 0;
}

/// A warp shares the work of those that go by key. Each thread evaluates the others at its scores.
std::vector<Value> masks(const Attention &attention, bool byKey) {
  std::vector<Value> found;
  for (Value mask : {attention.shown, attention.bias})
    if (mask && goesByKey(attention, mask) == byKey)
      found.push_back(mask);
  return found;
}

} // namespace

std::vector<int> opsBetween(const Nest &nest, std::span<const Value> roots,
                            std::span<const Value> given) {
  auto numbersOf = [](std::span<const Value> values) {
    std::vector<int> numbers;
    std::ranges::transform(values, std::back_inserter(numbers), &Value::node);
    return numbers;
  };
  const std::vector<bool> isNeeded = neededBy(nest, numbersOf(roots), numbersOf(given));
  std::vector<int> ops;
  for (int number = 0; number < std::ssize(nest.ops); ++number)
    if (isNeeded[number])
      ops.push_back(number);
  return ops;
}

ScoreTile::ScoreTile(const AttentionContext &context, const KeyRange &range,
                     const AttentionItem &item, Expr row)
    : scale(context.attention.bias ? 1 : context.attention.scale), context(context), b(context.b),
      attention(context.attention), range(range), item(item), firstRow(std::move(row)) {
  const std::unique_ptr<Points> strip =
      stripPoints(context.scoring, {attention.queries, firstRow, stripRows},
                  {{attention.keyAxis}, 0, instr::fragmentSide},
                  {{context.products.scoring.batch, item.batch}});
  strip->load(std::array{attention.firstKey.node, attention.endKey.node});
  for (size_t i = 0; i < rows.size(); ++i) {
    auto bound = [&](Value value) {
      return b.convert(strip->values.at(value, strip->outers[i]), b.indexType());
    };
    rows[i] = {bound(attention.firstKey), bound(attention.endKey)};
  }
}

void ScoreTile::start(const Expr &step) {
  segment = range.scoredSegment(step);
  isCut = range.isCut(step);
  own = stripPoints(context.scoring, {attention.queries, firstRow, stripRows}, segment,
                    {{context.products.scoring.batch, item.batch}});
  sharedKeys.reset();
  std::vector<Value> roots = attention.isPlain ? std::vector<Value>() : masks(attention, false);
  roots.push_back(attention.score);
  load(roots);
  for (Value mask : masks(attention, true))
    keys().load({&mask.node, 1});
}

void ScoreTile::load(std::span<const Value> roots) {
  own->values.issueLoads(opsBetween(attention.nest, roots, {&attention.product, 1}));
}

Points &ScoreTile::keys() {
  if (!sharedKeys) {
    Segment pairs = segment;
    pairs.lanes = 2;
    pairs.length = (segment.length + 2 * warpSize - 1) / (2 * warpSize) * (2 * warpSize);
    sharedKeys = std::make_unique<Points>(
        context.scoring, context.scoring.lane(), warpSize, warpSize, pairs, Segment{},
        std::vector<Segment>{{context.products.scoring.batch, item.batch}});
  }
  return *sharedKeys;
}

Tuple ScoreTile::atColumns(Value value, double factor) {
  constexpr int side = instr::fragmentSide, lanesPerRow = warpSize / side;
  Tuple values, columns;
  for (Point key : keys().inners)
    values.push_back(b.apply(Mul, {keys().values.at(value, key), number(factor)}));
  for (int column = 0; column < std::ssize(own->inners); ++column) {
    const int group = column / 2;
    columns.push_back(
        b.shuffle(instr::Shuffle::Kind::From, values[group / side * 2 + column % 2],
                  group % side * lanesPerRow + mod(context.scoring.lane(), lanesPerRow)));
  }
  return columns;
}

size_t ScoreTile::columnOf(Point point) const {
  return std::ranges::find(own->inners, own->tile.project(point, only(attention.keyAxis))) -
         own->inners.begin();
}

/// The eight lanes that have the same keys each evaluate an eighth of them.
Tuple ScoreTile::shownBits() {
  constexpr int sharers = instr::fragmentSide, pairsPerWord = wordBits / (2 * sharers);
  Tuple words;
  for (int i = 0; i < std::ssize(sharedKeys->inners); ++i) {
    if (i % (2 * pairsPerWord) == 0)
      words.push_back(b.i32(0));
    const int bit = i / 2 % pairsPerWord * 2 * sharers + i % 2;
    const Reg shows = sharedKeys->values.at(attention.shown, sharedKeys->inners[i]);
    words.back() = b.apply(Or, {words.back(), b.select(shows, b.i32(1 << bit), b.i32(0))});
  }
  for (Reg &word : words) {
    word = b.apply(Shl, {word, b.i32(2 * floorDiv(context.scoring.lane(), warpSize / sharers))});
    for (int distance = warpSize / sharers; distance < warpSize; distance *= 2)
      word = b.apply(Or, {word, b.shuffle(instr::Shuffle::Kind::Xor, word, distance)});
  }
  return words;
}

/// A score's error counts as an absolute one, so a cap needs no exact tanh of small numbers.
Reg ScoreTile::scoreAt(Point point) {
  if (!isCapped(attention))
    return own->values.at(attention.score, point);
  Value input = attention.nest[attention.score].operands[0];
  double factor = 2 * std::numbers::log2e;
  while (const std::optional<Scaled> scaled = asScaled(attention.nest, input)) {
    input = scaled->value;
    factor *= scaled->factor;
  }
  const Reg doubled = b.apply(Mul, {own->values.at(input, point), number(factor)});
  const Reg sum = b.apply(Add, {b.apply(Exp2, {doubled}, Accuracy::Fast), number(1)});
  return b.apply(Fma, {b.apply(Reciprocal, {sum}, Accuracy::Fast), number(-2), number(1)});
}

void ScoreTile::update(std::span<const int> variables,
                       const std::function<Reg(Reg, const Bounds &, Point)> &change) {
  for (size_t column = 0; column < own->inners.size(); ++column) {
    for (size_t row = 0; row < rows.size(); ++row) {
      const int variable = variables[sumIndex(row, column)];
      b.write(variable,
              change(b.read(variable), rows[row], own->outers[row] + own->inners[column]));
    }
  }
}

void ScoreTile::applyMask(std::span<const int> scores) {
  const bool isScaled = static_cast<bool>(attention.isPlain);
  auto apply = [&] {
    if (attention.isPlain)
      load(masks(attention, false));
    const Tuple bits = goesByKey(attention, attention.shown) ? shownBits() : Tuple();
    const Tuple biases = goesByKey(attention, attention.bias) ? atColumns(attention.bias) : Tuple();
    auto shows = [&](Point point) {
      if (bits.empty())
        return attention.shown ? own->values.at(attention.shown, point) : Reg();
      const size_t column = columnOf(point);
      const Reg bit = b.integer(DType::I32, int64_t{1} << column % wordBits);
      return b.apply(Ne, {b.apply(And, {bits[column / wordBits], bit}), b.i32(0)});
    };
    update(scores, [&](Reg score, const Bounds &, Point point) {
      if (attention.bias) {
        const Reg bias =
            biases.empty() ? own->values.at(attention.bias, point) : biases[columnOf(point)];
        score = isScaled ? b.apply(Add, {score, bias})
                         : b.apply(Fma, {score, number(attention.scale), bias});
      }
      return b.select(shows(point), score, number(-INFINITY));
    });
  };
  if (!attention.isPlain)
    return apply();
  if (attention.bias)
    update(scores, [&](Reg score, const Bounds &, Point) {
      return b.apply(Mul, {score, number(attention.scale)});
    });
  b.when(b.apply(Not, {range.isPlain}), apply);
}

void ScoreTile::applyBounds(std::span<const int> scores) {
  const bool hasFirst =
      range.endsAtBound || fixedBound(attention.nest, attention.firstKey) != Expr(0);
  // Counted from a thread's first key, its others are literals.
  const Expr first = own->innerPosition(0);
  const Reg origin = b.index(segment.start + first);
  update(scores, [&](Reg score, const Bounds &row, Point point) {
    const Reg key = b.index(own->innerPosition(point) - first);
    Reg shows = b.apply(Lt, {key, b.apply(Sub, {row.endKey, origin})});
    if (hasFirst)
      shows = b.both(shows, b.apply(Le, {b.apply(Sub, {row.firstKey, origin}), key}));
    return b.select(shows, score, number(-INFINITY));
  });
}

void ScoreTile::finish(std::span<const int> products) {
  update(products, [&](Reg product, const Bounds &, Point point) {
    own->values.define(attention.product.node,
                       own->tile.project(point, attention.nest[attention.product].axes), {product});
    return scoreAt(point);
  });
  b.origin = attention.nest[attention.input].origin;
  if (attention.shown || attention.bias)
    applyMask(products);
  if (!never(isCut))
    b.when(b.mask(isCut), [&] { applyBounds(products); });
}

} // namespace fusec
