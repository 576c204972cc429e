// A kernel is a series of passes over a row, each ending where the threads combine their results.
#include "EmitTile.h"

#include "Collectives.h"
#include "RowPasses.h"
#include "Sorting.h"
#include "Staging.h"
#include "Totals.h"
#include "Transpose.h"

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

using Sync = instr::Sync::Kind;

class TileEmitter {
public:
  TileEmitter(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling, Reg block)
      : b(b), buffers(buffers), nest(nest), tiling(tiling), tile(b, nest, tiling, block),
        values(b, buffers, nest, tiling, tile, [this](int number) { sweep(number); }),
        staging(b, buffers, nest, tiling, tile, tiling.sideAxes != 0 ? prefetchStages : 1),
        totals(b, nest, tiling, tile, values), passes(nest, buffers.tensors(), tiling.sideAxes),
        rowAxes(passes.rowAxes) {}

  void run() {
    if (tiling.clusterSize() > 1)
      mbarriers = startCluster(
          b, static_cast<int>(std::ranges::count_if(
                 passes.alongRow, [](const RowPass &pass) { return !pass.reductions.empty(); })));
    if (tiling.sideAxes == 0)
      return emitRow();
    if (fetchesAhead())
      prefetchRows(tile.loopingDim(tiling.sideAxes), 0);
    awaitCluster();
    std::vector<int> roots;
    for (const RowPass &pass : passes.alongRow)
      std::ranges::copy(pass.roots(nest), std::back_inserter(roots));
    std::vector<Partials> partials =
        walk(tiling.sideAxes, passes.side.reductions, roots, [&] { emitRow(); });
    combine(tiling.sideAxes, passes.side.reductions, partials);
    emitSinks({{}, passes.side.sinks}, tiling.sideAxes);
  }

private:
  void emitRow() {
    if (tiling.copiesAsync && tiling.sideAxes == 0)
      fillStash();
    if (tiling.isStaged && tiling.sideAxes == 0)
      stageRows();
    if (!tiling.transposed.empty())
      loadTransposed(b, buffers, nest, tiling, tile, values);
    loadAhead();
    for (const RowPass &pass : passes.alongRow) {
      if (pass.isEmpty())
        continue;
      std::vector<Partials> partials = walk(rowAxes, pass.reductions, pass.roots(nest), [&] {
        values.issueLoads(values.pending(pass.roots(nest)));
        for (const Sink *sink : pass.sinks)
          emitRowSink(*sink);
      });
      for (int number : pass.sideReductions)
        totals.carry(number);
      combine(rowAxes, pass.reductions, partials);
    }
    // In a pointwise nest each point is a row, whose sinks may be staged.
    if (rowAxes != 0)
      staging.flush();
    values.issueLoads(values.pending(passes.perRow.roots(nest)));
    for (const Sink *sink : passes.perRow.sinks)
      emitRowSink(*sink);
    if (rowAxes == 0)
      staging.flush();
  }

  void emitRowSink(const Sink &sink) {
    if (!staging.takes(sink))
      return values.emitSink(sink, rowAxes);
    for (Point point : tile.points(sink.axes))
      staging.write(sink, point, values.at(sink.value, point));
  }

  void emitSinks(const RowPass &pass, AxisSet combined) {
    values.issueLoads(values.pending(pass.roots(nest)));
    for (const Sink *sink : pass.sinks)
      values.emitSink(*sink, combined);
  }

  /// Issues the loads that later passes would otherwise wait for, one pass after another.
  void loadAhead() {
    int loop = tile.loopingDim(rowAxes);
    AxisSet later = loop < 0 ? 0 : tiling.dims[loop].axisSet();
    std::vector<int> loads;
    for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
      const NestOp &op = nest.ops[number];
      // Beside long peeled rows, an operand that all rows share takes too many registers.
      bool isUnpacked = tiling.dims[0].tilePoints() > 2048 && tiling.dims[0].peelTo &&
                        op.axes == tiling.dims[0].axisSet();
      if (op.as<nest::Load>() && inputsOf(op).empty() && (op.axes & later) == 0 && !isUnpacked &&
          !isStaged(nest, tiling, op))
        loads.push_back(number);
    }
    values.issueLoads(values.pending(loads));
  }

  void fillStash() {
    int dim = tile.loopingDim(rowAxes);
    b.loop(tile.iterations(dim), [&](const Expr &iteration) {
      tile.moveTo(dim, iteration);
      values.fillStash(iteration, tile.iterations(dim), true);
    });
    loadAhead();
    b.sync(Sync::AsyncCopies);
    isStashFilled = true;
  }

  void stageRows() {
    staging.fetch(0);
    loadAhead();
    if (!staging.loads().empty()) {
      b.sync(Sync::AsyncCopies);
      b.sync(Sync::Block);
    }
    readStaged(0);
  }

  void readStaged(const Expr &slot) {
    for (int load : staging.loads())
      for (Point point : tile.points(nest.ops[load].axes))
        values.define(load, point, {staging.read(load, point, slot)});
  }

  bool fetchesAhead() const { return !tiling.stashed.empty() || tiling.isStaged; }

  /// Starts copying the rows of an iteration to the stash, where iterations take turns.
  void prefetchRows(int dim, const Expr &iteration) {
    // As a variable, each iteration gives the stash the same layout.
    tile.moveTo(dim, b.hold(iteration, tile.iterations(dim) + 1));
    staging.fetch(mod(iteration, prefetchStages));
    values.fillStash(mod(iteration, prefetchStages), prefetchStages, true);
    values.forget(tiling.dims[dim].axisSet());
  }

  /// Moves to an iteration's tile, and gets its stashed loads.
  void enter(int dim, const Expr &iteration) {
    if (fetchesAhead() && tiling.sideAxes != 0)
      return enterPrefetched(dim, iteration);
    tile.moveTo(dim, iteration);
    if (tiling.stashed.empty())
      return;
    if (std::exchange(isStashFilled, true))
      values.readStash(iteration);
    else
      values.fillStash(iteration, tile.iterations(dim), false);
  }

  void enterPrefetched(int dim, const Expr &iteration) {
    b.sync(Sync::AsyncCopies);
    // After this all copies have landed, and nobody reads what the last iteration staged.
    if (tiling.isStaged)
      b.sync(Sync::Block);
    prefetchRows(dim, iteration + 1);
    tile.moveTo(dim, iteration);
    readStaged(mod(iteration, prefetchStages));
    values.readStash(mod(iteration, prefetchStages));
  }

  /// Computes before a loop over `axes` what `roots` need that does not vary in it.
  void hoist(AxisSet axes, std::span<const int> roots) {
    std::vector<int> invariants;
    std::vector<bool> varies(nest.ops.size());
    for (int number : values.pending(roots)) {
      const NestOp &op = nest.ops[number];
      varies[number] = (op.axes & axes) != 0 || op.combinedAxes() != 0 ||
                       std::ranges::any_of(inputsOf(op), [&](int input) { return varies[input]; });
      if (!varies[number])
        invariants.push_back(number);
    }
    values.issueLoads(invariants);
    // Beside side reductions' totals, what varies along a row stays narrow to save registers.
    for (int number : invariants)
      if (tiling.sideAxes == 0 || (nest.ops[number].axes & rowAxes) == 0)
        for (Point point : tile.points(nest.ops[number].axes))
          values.at({number}, point);
  }

  /// Runs `body` for each of the block's tiles along `axes`, and gives this thread's totals.
  std::vector<Partials> walk(AxisSet axes, const std::vector<int> &reductions,
                             std::span<const int> roots, const std::function<void()> &body) {
    std::vector<Partials> partials;
    int dim = tile.loopingDim(axes);
    if (dim < 0) {
      body();
      for (int number : reductions)
        partials.push_back({totals.folderOf(number), totals.absorb(number)});
      return partials;
    }

    AxisSet varying = tiling.dims[dim].axisSet();
    values.forget(varying);
    hoist(varying, roots);
    for (int number : values.pending(roots))
      if (nest.ops[number].as<nest::Sweep>())
        totals.startCarrying(number);
    for (int number : reductions)
      totals.startCarrying(number);
    auto visitTile = [&] {
      body();
      // The passes along each row have done the side reductions.
      if (axes != tiling.sideAxes)
        for (int number : reductions)
          totals.carry(number);
      values.forget(varying);
    };
    b.loop(tile.iterations(dim), [&](const Expr &iteration) {
      enter(dim, iteration);
      visitTile();
    });
    if (tile.hasEdges(dim)) {
      tile.moveToEdges(dim);
      visitTile();
    }
    for (int number : reductions)
      partials.push_back({totals.folderOf(number), totals.finish(number)});
    return partials;
  }

  /// A block's shared memory can be written only once that block is running.
  void awaitCluster() {
    if (tiling.clusterSize() > 1 && !std::exchange(hasAwaitedCluster, true))
      b.sync(Sync::ClusterWait);
  }

  void combine(AxisSet axes, const std::vector<int> &reductions, std::vector<Partials> &partials) {
    if (reductions.empty())
      return;
    b.origin = nest.ops[reductions.front()].origin;
    awaitCluster();
    Team team = tile.team(axes);
    allReduce(b, team, partials, team.cluster > 1 ? mbarriers.at(usedMbarriers++) : 0);
    for (size_t i = 0; i < reductions.size(); ++i) {
      std::vector<Point> rows = totals.rowsOf(reductions[i]);
      for (size_t row = 0; row < rows.size(); ++row)
        values.define(reductions[i], rows[row], partials[i].rows[row]);
    }
  }

  void sweep(int number) {
    nest.ops[number].as<nest::Sweep>()->combiner ? scan(number) : sort(number);
  }

  /// The tile holds whole rows.
  void sort(int number) {
    const NestOp &op = nest.ops[number];
    std::vector<Point> along = tile.points(rowAxes);
    for (Point row : totals.rowsOf(number)) {
      std::vector<SortPoint> points;
      for (Point point : along) {
        Expr position = values.resolve(op.as<nest::Sweep>()->position, point);
        points.push_back({values.at(op.operands[0], row + point),
                          b.convert(b.index(position), DType::I32),
                          b.mask(tile.isInside(point, rowAxes))});
      }
      std::vector<Reg> positions = sortTile(b, tile.team(rowAxes), points);
      for (size_t i = 0; i < along.size(); ++i)
        values.define(number, row + along[i], {positions[i]});
    }
  }

  void scan(int number) {
    const NestOp &op = nest.ops[number];
    std::vector<Point> rows = totals.rowsOf(number);
    std::vector<Point> along = tile.points(rowAxes);
    bool isCarried = totals.isCarried(number);
    std::vector<Tuple> carried = isCarried ? totals.read(number) : std::vector<Tuple>(rows.size());

    std::vector<ScanRow> scanned(rows.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      scanned[row].carry = carried[row];
      for (Point point : along)
        scanned[row].elements.push_back(values.at(op.operands, rows[row] + point));
    }
    scanTile(b, tile.team(rowAxes), totals.folderOf(number), tile.lanesAlong(rowAxes), scanned);
    for (size_t row = 0; row < rows.size(); ++row) {
      carried[row] = scanned[row].carry;
      for (size_t i = 0; i < along.size(); ++i)
        values.define(number, rows[row] + along[i], scanned[row].elements[i]);
    }
    if (isCarried)
      totals.write(number, carried);
  }

  KernelBuilder &b;
  Buffers &buffers;
  const Nest &nest;
  const Tiling &tiling;
  Tile tile;
  Evaluator values;
  Staging staging;
  Totals totals;
  const RowPasses passes;
  const AxisSet rowAxes;
  std::vector<Expr> mbarriers;
  size_t usedMbarriers = 0;
  bool hasAwaitedCluster = false;
  bool isStashFilled = false;
};

} // namespace

void emitTile(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling,
              Reg block) {
  TileEmitter(b, buffers, nest, tiling, block).run();
}

} // namespace fusec
