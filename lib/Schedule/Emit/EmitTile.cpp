// A kernel is a series of passes over a row, each ending where the threads combine their results.
#include "EmitTile.h"

#include "Collectives.h"
#include "Evaluator.h"
#include "Sorting.h"

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

using Sync = instr::Sync::Kind;

/// What is done in one walk over some axes.
struct Pass {
  std::vector<int> reductions;
  std::vector<const Sink *> sinks;

  bool isEmpty() const { return reductions.empty() && sinks.empty(); }
};

/// A tuple for each row of a thread, carried around a loop.
using Carried = std::vector<std::vector<int>>;

class TileEmitter {
public:
  TileEmitter(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling, Reg block)
      : b(b), nest(nest), tiling(tiling), tile(b, nest, tiling, block),
        values(b, buffers, nest, tiling, tile, [this](int number) { sweep(number); }) {
    for (const NestOp &op : nest.ops)
      if (op.combinedAxes() != tiling.sideAxes)
        rowAxes |= op.combinedAxes();
    planPasses(buffers.tensors());
  }

  void run() {
    if (tiling.clusterSize() > 1)
      mailboxes =
          startCluster(b, static_cast<int>(std::ranges::count_if(
                              passes, [](const Pass &pass) { return !pass.reductions.empty(); })));
    if (side.reductions.empty())
      return emitRow();
    for (int stage = 0; stage < tiling.stages - 1 && !tiling.stashed.empty(); ++stage) {
      if (stage > 0)
        b.emit(instr::Sync{Sync::AsyncCopies, stage});
      prefetchRows(tile.loopingDim(tiling.sideAxes), stage);
    }
    awaitCluster();
    std::vector<int> roots = rootsOf(side, false);
    for (const Pass &pass : passes)
      std::ranges::copy(rootsOf(pass), std::back_inserter(roots));
    std::vector<Partials> partials =
        walk(tiling.sideAxes, side.reductions, roots, [&] { emitRow(); });
    combine(tiling.sideAxes, side.reductions, partials);
    emitSinks({{}, side.sinks}, tiling.sideAxes);
  }

private:
  void planPasses(const std::vector<NestTensor> &tensors) {
    std::vector<int> phases = phasesOf(nest, rowAxes);
    int last = *std::ranges::max_element(phases);
    passes.resize(last + 1);
    int lastAlongRow = 0;
    for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
      if (!nest.ops[number].as<nest::Reduce>())
        continue;
      bool isRow = nest.ops[number].combinedAxes() == rowAxes;
      (isRow ? passes[phases[number] - 1] : side).reductions.push_back(number);
      lastAlongRow = std::max(lastAlongRow, isRow ? phases[number] - 1 : last);
    }
    auto phaseOf = [&](const Sink &sink) {
      int phase = 0;
      for (int input : inputsOf(sink))
        phase = std::max(phase, phases[input]);
      return phase;
    };
    for (const Sink &sink : nest.sinks)
      if ((sink.axes & rowAxes) != 0)
        lastAlongRow = std::max(lastAlongRow, phaseOf(sink));

    std::vector<bool> afterSide = dependingOn(nest, side.reductions);
    for (const Sink &sink : nest.sinks) {
      // What is written in place waits until no pass can read the old elements again.
      bool isInPlace = sink.isStore() && tensors[sink.tensor].overwrites >= 0;
      if (usesAny(sink, afterSide))
        side.sinks.push_back(&sink);
      else if ((sink.axes & rowAxes) == 0)
        perRow.sinks.push_back(&sink);
      else
        passes[isInPlace ? lastAlongRow : phaseOf(sink)].sinks.push_back(&sink);
    }
  }

  std::vector<int> rootsOf(const Pass &pass, bool withSinks = true) const {
    std::vector<int> roots;
    for (int reduction : pass.reductions)
      std::ranges::copy(inputsOf(nest.ops[reduction]), std::back_inserter(roots));
    for (const Sink *sink : withSinks ? pass.sinks : std::vector<const Sink *>())
      std::ranges::copy(inputsOf(*sink), std::back_inserter(roots));
    return roots;
  }

  void emitRow() {
    if (tiling.copiesAsync && side.reductions.empty())
      fillStash();
    loadAhead();
    for (const Pass &pass : passes) {
      if (pass.isEmpty())
        continue;
      std::vector<Partials> partials = walk(rowAxes, pass.reductions, rootsOf(pass), [&] {
        values.issueLoads(values.pending(rootsOf(pass)));
        // The side reductions read their operands before a store in place can change them.
        if (&pass == &passes.back())
          values.issueLoads(values.pending(rootsOf(side, false)));
        for (const Sink *sink : pass.sinks)
          values.emitSink(*sink, rowAxes);
      });
      combine(rowAxes, pass.reductions, partials);
    }
    emitSinks(perRow, rowAxes);
    values.issueLoads(values.pending(rootsOf(side, false)));
  }

  void emitSinks(const Pass &pass, AxisSet combined) {
    values.issueLoads(values.pending(rootsOf(pass)));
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
      if (op.as<nest::Load>() && inputsOf(op).empty() && (op.axes & later) == 0 && !isUnpacked)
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

  /// Starts copying the rows of an iteration to the stash, where iterations take turns.
  void prefetchRows(int dim, const Expr &iteration) {
    // As a variable, each iteration gives the stash the same layout.
    tile.moveTo(dim, b.variable(b.index(iteration), tile.iterations(dim) + tiling.stages - 1));
    values.fillStash(mod(iteration, tiling.stages), tiling.stages, true);
    values.forget(tiling.dims[dim].axisSet());
  }

  /// Moves to an iteration's tile, and gets its stashed loads.
  void enter(int dim, const Expr &iteration) {
    if (tiling.stashed.empty())
      return tile.moveTo(dim, iteration);
    if (!side.reductions.empty()) {
      b.emit(instr::Sync{Sync::AsyncCopies, tiling.stages - 2});
      prefetchRows(dim, iteration + tiling.stages - 1);
    }
    tile.moveTo(dim, iteration);
    if (!side.reductions.empty())
      values.readStash(mod(iteration, tiling.stages));
    else if (std::exchange(isStashFilled, true))
      values.readStash(iteration);
    else
      values.fillStash(iteration, tile.iterations(dim), false);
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
      if (side.reductions.empty() || (nest.ops[number].axes & rowAxes) == 0)
        for (Point point : tile.points(nest.ops[number].axes))
          values.at({number}, point);
  }

  Folder folderOf(int number) const { return {b, nest, number}; }

  std::vector<Point> rowsOf(int number) const {
    const NestOp &op = nest.ops[number];
    return tile.points(op.axes & ~op.combinedAxes());
  }

  Carried startCarrying(int number) {
    Carried carried(rowsOf(number).size());
    for (auto &variables : carried)
      for (Reg value : folderOf(number).identity())
        variables.push_back(b.newVariable(value));
    // All rows of a thread count the same points.
    if (const auto *reduce = nest.ops[number].as<nest::Reduce>();
        reduce && reduce->combiner == Combiner::Welford && nest.ops[number].operands.size() == 1)
      for (auto &variables : carried)
        variables.back() = carried[0].back();
    return carried;
  }

  std::vector<Tuple> read(const Carried &carried) {
    std::map<int, Reg> known;
    std::vector<Tuple> rows(carried.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      for (int variable : carried[row]) {
        if (!known.contains(variable))
          known[variable] = b.read(variable);
        rows[row].push_back(known[variable]);
      }
    }
    return rows;
  }

  void write(const Carried &carried, const std::vector<Tuple> &rows) {
    for (size_t row = 0; row < rows.size(); ++row)
      for (size_t i = 0; i < rows[row].size(); ++i)
        b.write(carried[row][i], rows[row][i]);
  }

  /// Adds the tile's points to each row's total.
  std::vector<Tuple> absorb(int number, std::vector<Tuple> totals) {
    const NestOp &op = nest.ops[number];
    b.origin = op.origin;
    Folder folder = folderOf(number);
    std::vector<Point> rows = rowsOf(number);
    totals.resize(rows.size());
    const std::vector<Value> &operands = absorbedValues(nest, op);
    for (size_t row = 0; row < rows.size(); ++row) {
      std::vector<MaskedTuple> elements;
      for (Point point : tile.points(op.combinedAxes()))
        if (Expr inside = tile.isInside(point, op.combinedAxes()); !never(inside))
          elements.push_back({values.at(operands, rows[row] + point), b.mask(inside)});
      if (!elements.empty())
        totals[row] = folder.absorb(totals[row], elements);
      if (totals[row].empty())
        totals[row] = folder.identity();
    }
    return totals;
  }

  /// Runs `body` for each of the block's tiles along `axes`, and gives this thread's totals.
  std::vector<Partials> walk(AxisSet axes, const std::vector<int> &reductions,
                             std::span<const int> roots, const std::function<void()> &body) {
    std::vector<Partials> partials;
    int dim = tile.loopingDim(axes);
    if (dim < 0) {
      body();
      for (int number : reductions)
        partials.push_back({folderOf(number), absorb(number, {})});
      return partials;
    }

    AxisSet varying = tiling.dims[dim].axisSet();
    values.forget(varying);
    hoist(varying, roots);
    for (int number : values.pending(roots))
      if (nest.ops[number].as<nest::Sweep>())
        carries[number] = startCarrying(number);
    for (int number : reductions)
      carries[number] = startCarrying(number);
    auto visitTile = [&] {
      body();
      for (int number : reductions)
        write(carries[number], absorb(number, read(carries[number])));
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
      partials.push_back({folderOf(number), read(carries[number])});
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
    allReduce(b, team, partials, team.cluster > 1 ? mailboxes.at(usedMailboxes++) : 0);
    for (size_t i = 0; i < reductions.size(); ++i) {
      std::vector<Point> rows = rowsOf(reductions[i]);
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
    for (Point row : rowsOf(number)) {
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
    std::vector<Point> rows = rowsOf(number);
    std::vector<Point> along = tile.points(rowAxes);
    bool isCarried = carries.contains(number);
    std::vector<Tuple> carried =
        isCarried ? read(carries[number]) : std::vector<Tuple>(rows.size());

    std::vector<ScanRow> scanned(rows.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      scanned[row].carry = carried[row];
      for (Point point : along)
        scanned[row].elements.push_back(values.at(op.operands, rows[row] + point));
    }
    scanTile(b, tile.team(rowAxes), folderOf(number), tile.lanesAlong(rowAxes), scanned);
    for (size_t row = 0; row < rows.size(); ++row) {
      carried[row] = scanned[row].carry;
      for (size_t i = 0; i < along.size(); ++i)
        values.define(number, rows[row] + along[i], scanned[row].elements[i]);
    }
    if (isCarried)
      write(carries[number], carried);
  }

  KernelBuilder &b;
  const Nest &nest;
  const Tiling &tiling;
  Tile tile;
  Evaluator values;
  AxisSet rowAxes = 0;
  std::vector<Pass> passes;
  Pass perRow; ///< Sinks that lack the row's axes.
  Pass side;
  std::map<int, Carried> carries;
  std::vector<Expr> mailboxes;
  size_t usedMailboxes = 0;
  bool hasAwaitedCluster = false;
  bool isStashFilled = false;
};

} // namespace

std::vector<int> phasesOf(const Nest &nest, AxisSet axes) {
  std::vector<int> phases;
  for (const NestOp &op : nest.ops) {
    int phase = 0;
    for (int input : inputsOf(op))
      phase = std::max(phase, phases[input]);
    phases.push_back(phase + (op.as<nest::Reduce>() && op.combinedAxes() == axes ? 1 : 0));
  }
  return phases;
}

void emitTile(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling,
              Reg block) {
  TileEmitter(b, buffers, nest, tiling, block).run();
}

} // namespace fusec
