// A warp holds its queries, a tile of their scores and their results as fragments. Those are
// ordinary tiles to the evaluator, which so does all the pointwise work around the two products.
#include "EmitAttention.h"

#include "../Emit/Collectives.h"
#include "../Emit/Evaluator.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusec {
namespace {

using enum ScalarOp;
using Sync = instr::Sync::Kind;

constexpr int side = instr::fragmentSide;
/// The rows and the depth of one instruction.
constexpr int square = 2 * side;

int roundedUp(const Expr &size) {
  return static_cast<int>(ceilDiv(size, square).constantTerm()) * square;
}

/// A thread's part of a warp's matrix: for each of its rows, two of every eight columns.
template <typename Cell> using Share = std::vector<std::vector<Cell>>;

/// The points of a block's queries along one more axis, dealt as fragments are.
class FragmentTile {
public:
  FragmentTile(KernelBuilder &b, Buffers &buffers, const Attention &attention,
               const AttentionTiling &shape, int axis, int width)
      : tiling(tilingFor(attention, shape, axis, width)),
        tile(b, attention.nest, tiling, b.special(instr::Special::Kind::Block)),
        evaluator(b, buffers, attention.nest, tiling, tile, {}),
        rows(tile.points(only(attention.queryAxis()))), columns(tile.points(only(axis))) {}

  template <typename Function> Share<Reg> map(Function at) const {
    Share<Reg> share(rows.size());
    for (size_t row = 0; row < rows.size(); ++row)
      for (Point column : columns)
        share[row].push_back(at(rows[row] + column));
    return share;
  }

  void define(Value value, const Share<Reg> &share) {
    for (size_t row = 0; row < rows.size(); ++row)
      for (size_t column = 0; column < share[row].size(); ++column)
        evaluator.define(value.node, rows[row] + columns[column], {share[row][column]});
  }

  void loadFor(std::span<const int> roots) { evaluator.issueLoads(evaluator.pending(roots)); }

  const Tiling tiling;
  Tile tile;
  Evaluator evaluator;
  const std::vector<Point> rows, columns;

private:
  static Tiling tilingFor(const Attention &attention, const AttentionTiling &shape, int axis,
                          int width) {
    std::vector<int> batch(attention.queryAxis());
    std::iota(batch.begin(), batch.end(), 0);
    // The last queries go first, since under a causal mask they take longest.
    return {
        .dims = {{.axes = {axis}, .lanes = 2, .threads = 4, .repeats = width / side, .blocks = 1},
                 {.axes = {attention.queryAxis()},
                  .threads = side * shape.warps,
                  .repeats = shape.queriesPerWarp / side},
                 {.axes = batch}},
        .reversed = true};
  }
};

/// Shared memory for two tiles of keys or values: one in use, and one on its way.
struct Panel {
  Panel(KernelBuilder &b, HeadRows source, const Expr &head, int keys)
      : source(std::move(source)), head(head), width(roundedUp(head)), keys(keys),
        region(b.allocateShared(2 * keys * pitch() * int{sizeof(uint16_t)})) {}

  /// An odd number of vectors, so that the rows of a fragment lie in different banks.
  int pitch() const { return width + side; }
  Expr offset(const Expr &tile, const Expr &key, const Expr &column) const {
    return (mod(tile, 2) * keys + key) * pitch() + column;
  }

  HeadRows source;
  Expr head;
  int width, keys;
  Expr region;
};

class AttentionEmitter {
public:
  AttentionEmitter(KernelBuilder &b, Buffers &buffers, const Attention &attention,
                   const AttentionTiling &shape, const HeadRows &keyRows, const HeadRows &valueRows)
      : b(b), buffers(buffers), attention(attention), nest(attention.nest), shape(shape),
        keys(b, keyRows, nest.extents[attention.depthAxis()], shape.keysPerTile),
        values(b, valueRows, nest.extents[attention.columnAxis()], shape.keysPerTile),
        scores(b, buffers, attention, shape, attention.keyAxis(), shape.keysPerTile),
        tileCount(ceilDiv(nest.extents[attention.keyAxis()], shape.keysPerTile)) {}

  void run() {
    const auto [first, count] = visibleTiles();
    fetchIf(gt(count, 0), first);
    const Share<Reg> queries = loadQueries();
    peaks = newVariables(1, -INFINITY);
    totals = newVariables(1, 0);
    sums = newVariables(values.width / 4, 0);
    b.loop(count, [&](const Expr &counter) {
      const Expr step = b.variable(b.index(counter), tileCount);
      const Expr tile = b.variable(b.index(first + step), tileCount);
      b.sync(Sync::AsyncCopies);
      b.sync(Sync::Block);
      fetchIf(lt(step + 1, count), tile + 1);
      absorb(scoreTile(queries, tile), tile);
    });
    storeResults();
  }

private:
  Reg number(double value) { return b.constant(Literal::ofFloat(DType::F32, value)); }

  Share<int> newVariables(int columns, double initial) {
    Share<int> share(scores.rows.size(), std::vector<int>(columns));
    for (std::vector<int> &row : share)
      std::ranges::generate(row, [&] { return b.newVariable(number(initial)); });
    return share;
  }

  Share<Reg> read(const Share<int> &variables) {
    Share<Reg> share(variables.size());
    for (size_t row = 0; row < share.size(); ++row)
      for (int variable : variables[row])
        share[row].push_back(b.read(variable));
    return share;
  }

  void write(const Share<int> &variables, const Share<Reg> &share) {
    for (size_t row = 0; row < share.size(); ++row)
      for (size_t column = 0; column < share[row].size(); ++column)
        b.write(variables[row][column], share[row][column]);
  }

  /// An expression of the nest at this block's batch.
  Expr at(const Expr &expr, const Expr &query, const Expr &key) const {
    Coordinates place;
    for (int axis = 0; axis < attention.queryAxis(); ++axis)
      place.push_back(scores.tile.coordinate(0, axis));
    place.insert(place.end(), {query, key});
    return substitute(expr, axisFamily, place);
  }

  Expr stepOf(const Expr &limit, int axis) const {
    return linearStrides(limit, nest.extents.size())[axis];
  }

  /// The block's query at which a limit is highest, or lowest.
  Expr extremeQuery(const Expr &limit, bool highest) const {
    const int axis = attention.queryAxis();
    Expr first = floorDiv(scores.tile.coordinate(0, axis), shape.queries()) * shape.queries();
    return (stepOf(limit, axis).constantTerm() > 0) == highest ? first + shape.queries() - 1
                                                               : first;
  }

  /// The first tile that some query of the block sees, and how many there are.
  std::pair<Expr, Expr> visibleTiles() {
    Expr first = 0, end = tileCount;
    for (const Expr &limit : attention.limits) {
      Expr slack = at(limit, extremeQuery(limit, true), 0);
      if (stepOf(limit, attention.keyAxis()) == 1)
        first = max(first, floorDiv(-slack, shape.keysPerTile));
      else
        end = min(end, floorDiv(slack, shape.keysPerTile) + 1);
    }
    auto held = [&](const Expr &expr) {
      return expr.hasIndices() ? b.variable(b.exactIndex(expr), tileCount + 1) : expr;
    };
    return {held(min(first, tileCount)), held(max(end - first, 0))};
  }

  void fetchIf(const Expr &condition, const Expr &tile) {
    b.when(b.mask(condition), [&] {
      fetch(keys, tile);
      fetch(values, tile);
    });
  }

  /// What lies past the keys or the head becomes zeros.
  void fetch(const Panel &panel, const Expr &tile) {
    const int threads = shape.warps * warpSize, perRow = panel.width / side;
    const BufferRef buffer = buffers.of(panel.source.tensor);
    b.requireAlignment(buffer, side * byteSize(attention.type));
    for (int start = 0; start < panel.keys * perRow; start += threads) {
      const Expr vector = start + b.thread();
      const Expr row = floorDiv(vector, perRow), column = mod(vector, perRow) * side;
      const Expr key = tile * panel.keys + row;
      b.when(b.mask(lt(row, panel.keys)), [&] {
        Address to = b.shared(panel.region, attention.type, panel.offset(tile, row, column));
        Address from = b.global(buffer, attention.type, at(panel.source.start, 0, key) + column,
                                buffers.span(panel.source.tensor));
        Reg exists = b.mask(lt(key, nest.extents[attention.keyAxis()]) && lt(column, panel.head));
        b.emit(instr::AsyncCopy{to, from, side, exists});
      });
    }
  }

  Share<Reg> loadQueries() {
    FragmentTile queries(b, buffers, attention, shape, attention.depthAxis(), keys.width);
    queries.loadFor({&attention.query.node, 1});
    return queries.map([&](Point point) {
      return never(queries.tile.isInside(point, only(attention.depthAxis())))
                 ? b.constant(Literal::ofFloat(attention.type, 0))
                 : queries.evaluator.at(attention.query, point);
    });
  }

  /// Adds to `result` the product of `left` and a tile, whose keys are the depth or the columns.
  void multiply(Share<Reg> &result, const Share<Reg> &left, const Panel &panel, const Expr &tile,
                bool sumsKeys) {
    const Expr lane = mod(b.thread(), warpSize), line = mod(lane, side);
    const Expr deeper = mod(floorDiv(lane, side), 2) * side,
               further = floorDiv(lane, square) * side;
    for (int k = 0; k < std::ssize(left[0]); k += 4) {
      for (int n = 0; n < std::ssize(result[0]); n += 4) {
        const Expr depth = k / 4 * square + deeper, column = n / 4 * square + further;
        const Expr offset = sumsKeys ? panel.offset(tile, depth + line, column)
                                     : panel.offset(tile, column + line, depth);
        const Tuple right =
            b.loadFragments(b.shared(panel.region, attention.type, offset), sumsKeys);
        for (size_t row = 0; row < left.size(); row += 2) {
          const Tuple &upper = left[row], &lower = left[row + 1];
          const Tuple factor{upper[k],     upper[k + 1], lower[k],     lower[k + 1],
                             upper[k + 2], upper[k + 3], lower[k + 2], lower[k + 3]};
          for (int half = 0; half < 2; ++half) {
            Reg *top = &result[row][n + 2 * half], *bottom = &result[row + 1][n + 2 * half];
            const auto own = right.begin() + ptrdiff_t{4} * half;
            const Tuple sum =
                b.multiplyFragments(factor, {own, own + 4}, {top[0], top[1], bottom[0], bottom[1]});
            std::copy_n(sum.begin(), 2, top);
            std::copy_n(sum.begin() + 2, 2, bottom);
          }
        }
      }
    }
  }

  Share<Reg> scoreTile(const Share<Reg> &queries, const Expr &tile) {
    scores.tile.moveTo(0, tile);
    Share<Reg> products = scores.map([&](Point) { return number(0); });
    b.origin = nest[attention.product].origin;
    multiply(products, queries, keys, tile, false);
    scores.define(attention.product, products);
    scores.loadFor({&attention.score.node, 1});
    return withinLimits(
        scores.map([&](Point point) { return scores.evaluator.at(attention.score, point); }), tile);
  }

  /// Only a tile that some limit crosses pays for testing its scores.
  Share<Reg> withinLimits(Share<Reg> share, const Expr &tile) {
    Expr isWhole = 1;
    for (const Expr &limit : attention.limits) {
      int corner = stepOf(limit, attention.keyAxis()) == 1 ? 0 : shape.keysPerTile - 1;
      isWhole = isWhole &&
                ge(at(limit, extremeQuery(limit, false), tile * shape.keysPerTile + corner), 0);
    }
    if (always(isWhole))
      return share;
    const Share<int> variables = newVariables(static_cast<int>(share[0].size()), 0);
    write(variables, share);
    b.when(b.apply(Not, {b.mask(isWhole)}), [&] {
      const Share<Reg> shows = scores.map([&](Point point) {
        Reg all;
        for (const Expr &limit : attention.limits)
          all = b.both(all, b.mask(ge(scores.evaluator.resolve(limit, point), 0)));
        return all;
      });
      for (size_t row = 0; row < share.size(); ++row)
        for (size_t key = 0; key < share[row].size(); ++key)
          share[row][key] = b.select(shows[row][key], share[row][key], number(-INFINITY));
      write(variables, share);
    });
    return read(variables);
  }

  Reg combine(Combiner combiner, const Tuple &terms, bool acrossLanes) {
    std::vector<MaskedTuple> elements;
    for (Reg term : terms)
      elements.push_back({{term}});
    Partials partials{Folder(b, combiner, {DType::F32})};
    partials.rows = {partials.folder.combine(elements)};
    if (acrossLanes)
      allReduce(b, scores.tile.team(only(attention.keyAxis())), {&partials, 1}, 0);
    return partials.rows[0][0];
  }

  /// Moves the peaks, scales what was summed under the old ones, and adds the tile.
  void absorb(Share<Reg> weights, const Expr &tile) {
    // Beside the peak's exponential, which is 1, a denormal one does not count.
    const Accuracy accuracy =
        attention.accuracy == Accuracy::Full ? Accuracy::Full : Accuracy::Fast;
    b.origin = nest[attention.total].origin;
    Share<Reg> results = read(sums);
    for (size_t row = 0; row < weights.size(); ++row) {
      const Reg old = b.read(peaks[row][0]);
      const Reg peak = b.apply(Max, {old, combine(Combiner::Max, weights[row], true)});
      // While all is -inf the sums stay 0, where -inf - -inf would spoil them for good.
      const Reg shift = b.select(b.apply(Eq, {peak, number(-INFINITY)}), number(0), peak);
      auto power = [&](Reg x) { return b.apply(Exp, {b.apply(Sub, {x, shift})}, accuracy); };
      for (Reg &weight : weights[row])
        weight = power(weight);
      const Reg added = combine(Combiner::Sum, weights[row], false);
      b.write(totals[row][0], b.apply(Fma, {b.read(totals[row][0]), power(old), added}));
      b.write(peaks[row][0], peak);
      for (Reg &result : results[row])
        result = b.apply(Mul, {result, power(old)});
      for (Reg &weight : weights[row])
        weight = b.convert(weight, attention.type);
    }
    b.origin = nest[attention.weighted].origin;
    multiply(results, weights, values, tile, true);
    write(sums, results);
  }

  void storeResults() {
    FragmentTile results(b, buffers, attention, shape, attention.columnAxis(), values.width);
    const Share<Reg> peak = read(peaks);
    Share<Reg> total = read(totals);
    // Two passes over a row of nothing but -inf give NaN.
    for (size_t row = 0; row < total.size(); ++row)
      total[row] = {b.select(b.apply(Eq, {peak[row][0], number(-INFINITY)}), number(NAN),
                             combine(Combiner::Sum, total[row], true))};
    results.define(attention.peak, peak);
    results.define(attention.total, total);
    results.define(attention.weighted, read(sums));
    for (const Sink &sink : nest.sinks) {
      results.loadFor(inputsOf(sink));
      results.evaluator.emitSink(sink, nest.allAxes() & ~(only(attention.keyAxis()) - 1));
    }
  }

  KernelBuilder &b;
  Buffers &buffers;
  const Attention &attention;
  const Nest &nest;
  const AttentionTiling &shape;
  const Panel keys, values;
  FragmentTile scores;
  const Expr tileCount;
  /// Variables. A thread's totals are over its own keys, until the end.
  Share<int> peaks, totals, sums;
};

} // namespace

void emitAttention(KernelBuilder &b, Buffers &buffers, const Attention &attention,
                   const AttentionTiling &tiling, const HeadRows &keys, const HeadRows &values) {
  AttentionEmitter(b, buffers, attention, tiling, keys, values).run();
}

} // namespace fusec
