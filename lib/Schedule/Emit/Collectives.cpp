// Shuffles within a warp, shared memory within a block, and remote stores within a cluster.
#include "Collectives.h"

#include <array>

namespace fusec {
namespace {

using Shuffle = instr::Shuffle::Kind;
using Sync = instr::Sync::Kind;

Reg asI32(KernelBuilder &b, const Expr &value) { return b.convert(b.index(value), DType::I32); }

Tuple shuffled(KernelBuilder &b, Shuffle kind, Tuple tuple, const Expr &lane) {
  for (Reg &value : tuple)
    value = b.shuffle(kind, value, lane);
  return tuple;
}

/// Tuples in shared memory, by row and slot, for each team of the block.
class Board {
public:
  Board(KernelBuilder &b, const Team &team, const Folder &folder, int rows, int slots)
      : slots(slots), b(b), team(team), types(folder.types) {
    // In a loop two copies take turns, so that one barrier an iteration is enough.
    int size = rows * slots * team.groups;
    int copies = b.loopCounter().isConstant() ? 1 : 2;
    origin = mod(b.loopCounter(), copies) * size + team.group;
    for (DType type : types)
      regions.push_back(b.allocateShared(copies * size * byteSize(type)));
  }

  void write(const Expr &row, const Expr &slot, const Tuple &tuple, const Expr &when,
             const std::optional<Expr> &rank = {}, Reg mbarrier = {}) const {
    for (size_t i = 0; i < types.size(); ++i) {
      Address address = at(i, row, slot);
      if (rank)
        address.clusterRank = asI32(b, *rank);
      b.emit(instr::Store{{tuple[i]}, address, b.mask(when), Reuse::Unknown, mbarrier});
    }
  }

  Tuple read(const Expr &row, const Expr &slot, Reg mask = {}) const {
    Tuple tuple;
    for (size_t i = 0; i < types.size(); ++i)
      tuple.push_back(b.load(at(i, row, slot), 1, mask)[0]);
    return tuple;
  }

  const int slots;

private:
  Address at(size_t i, const Expr &row, const Expr &slot) const {
    return b.shared(regions[i], types[i], origin + (row * slots + slot) * team.groups);
  }

  KernelBuilder &b;
  const Team &team;
  std::vector<DType> types;
  Expr origin;
  std::vector<Expr> regions;
};

class Reducer {
public:
  Reducer(KernelBuilder &b, const Team &team, std::span<Partials> reductions)
      : b(b), team(team), reductions(reductions), members(team.lanes() * team.slots),
        member(team.slot * team.lanes() + team.lane) {}

  void acrossLanes() {
    if (team.lanes() == 1)
      return;
    for (Partials &reduction : reductions)
      for (Tuple &row : reduction.rows)
        row = reduction.folder.combine(std::array{MaskedTuple{row}}, butterfly(team.lanes()));
  }

  void acrossSlots() {
    std::vector<Board> boards =
        post(team.slots, [&](const Board &board, int row, const Tuple &tuple) {
          board.write(row, team.slot, tuple, eq(team.lane, 0));
        });
    b.sync(Sync::Block);
    collect(std::move(boards));
  }

  /// Each block writes to all, so that none reads from a block that may have left.
  void acrossBlocks(const Expr &mbarriers) {
    int bytes = 0;
    bool canCountBytes = true;
    for (const Partials &reduction : reductions) {
      for (DType type : reduction.folder.types) {
        bytes += byteSize(type) * rowCount(reduction) * team.cluster * team.groups;
        canCountBytes &= byteSize(type) >= 4;
      }
    }
    // A block can be one iteration ahead of another, so mbarriers take turns as boards do.
    Reg mbarrier = canCountBytes
                       ? asI32(b, mbarriers + mod(b.loopCounter(), 2) * instr::mbarrierBytes)
                       : Reg();
    std::vector<Board> boards =
        post(team.cluster, [&](const Board &board, int row, const Tuple &tuple) {
          for (int first = 0; first < team.cluster; first += members)
            board.write(row, team.rank, tuple, lt(first + member, team.cluster), first + member,
                        mbarrier);
        });
    if (mbarrier) {
      Reg parity = asI32(b, mod(floorDiv(b.loopCounter(), 2), 2));
      b.emit(instr::Arrive{
          .mbarrier = mbarrier, .expectedBytes = b.i32(bytes), .mask = b.mask(eq(b.thread(), 0))});
      b.emit(instr::Wait{.mbarrier = mbarrier, .parity = parity, .acquiresCluster = true});
    } else {
      b.sync(Sync::ClusterArrive);
      b.sync(Sync::ClusterWait);
    }
    collect(std::move(boards));
  }

private:
  static int rowCount(const Partials &reduction) { return static_cast<int>(reduction.rows.size()); }

  Folder::Across butterfly(int lanes) const {
    return [this, lanes](const Folder &folder, Tuple tuple) {
      for (size_t bit = 0; (1 << bit) < lanes; ++bit)
        tuple = folder.merge(tuple, shuffled(b, Shuffle::Xor, tuple, team.laneBits[bit]));
      return tuple;
    };
  }

  std::vector<Board> post(int slots,
                          const std::function<void(const Board &, int, const Tuple &)> &write) {
    std::vector<Board> boards;
    for (const Partials &reduction : reductions) {
      boards.emplace_back(b, team, reduction.folder, rowCount(reduction), slots);
      for (int row = 0; row < rowCount(reduction); ++row)
        write(boards.back(), row, reduction.rows[row]);
    }
    return boards;
  }

  /// The slots from `first` on, `step` apart.
  std::vector<MaskedTuple> read(const Board &board, const Expr &row, const Expr &first,
                                int step) const {
    std::vector<MaskedTuple> parts;
    for (int slot = 0; slot < board.slots; slot += step) {
      Reg exists = b.mask(lt(first + slot, board.slots));
      parts.push_back({board.read(row, first + slot, exists), exists});
    }
    return parts;
  }

  void collect(std::vector<Board> boards) {
    constexpr int fewReads = 16;
    int rows = rowCount(reductions[0]);
    if (members > 1 && rows * boards[0].slots > fewReads * (rows > 2 ? 1 : team.lanes()))
      boards = condense(boards);
    int slots = boards[0].slots;
    bool mergesCheaply = reductions.size() == 1 && reductions[0].folder.types.size() == 1;
    int lanes = 1;
    while (lanes < team.lanes() && lanes < slots && slots > (mergesCheaply ? 8 : 4))
      lanes *= 2;
    for (size_t i = 0; i < reductions.size(); ++i) {
      for (int row = 0; row < rowCount(reductions[i]); ++row) {
        std::vector<MaskedTuple> parts = read(boards[i], row, mod(team.lane, lanes), lanes);
        reductions[i].rows[row] =
            slots == 1 ? parts[0].values : reductions[i].folder.combine(parts, butterfly(lanes));
      }
    }
  }

  /// With much to read, the members first share out the work, and leave boards with fewer slots.
  std::vector<Board> condense(const std::vector<Board> &boards) {
    constexpr int readsPerMember = 8;
    std::vector<Board> condensed;
    int slots = rowCount(reductions[0]) > 2 ? 1 : (boards[0].slots - 1) / readsPerMember + 1;
    for (size_t i = 0; i < reductions.size(); ++i) {
      const Folder &folder = reductions[i].folder;
      int rows = rowCount(reductions[i]);
      condensed.emplace_back(b, team, folder, rows, slots);
      for (int first = 0; first < rows * slots; first += members) {
        Expr row = floorDiv(first + member, slots);
        Expr slot = mod(first + member, slots);
        b.when(b.mask(lt(row, rows)), [&] {
          condensed[i].write(row, slot, folder.combine(read(boards[i], row, slot, slots)), 1);
        });
      }
    }
    b.sync(Sync::Block);
    return condensed;
  }

  KernelBuilder &b;
  const Team &team;
  std::span<Partials> reductions;
  int members;
  Expr member;
};

/// A run's place among its warp's: what the earlier lanes hold, and what they hold with this one.
struct LanePrefix {
  Tuple before, through;
};

LanePrefix scanLanes(KernelBuilder &b, const Team &team, const Folder &folder, Tuple total) {
  if (team.laneBits.empty())
    return {{}, total};
  for (size_t bit = 0; bit < team.laneBits.size(); ++bit) {
    Tuple earlier = shuffled(b, Shuffle::Up, total, team.laneBits[bit]);
    total = folder.select(b.mask(ge(team.lane, 1 << bit)), folder.merge(earlier, total), total);
  }
  Tuple earlier = shuffled(b, Shuffle::Up, total, team.laneBits[0]);
  return {folder.select(b.mask(gt(team.lane, 0)), earlier, folder.identity()), total};
}

Tuple fromLane(KernelBuilder &b, const Team &team, const Tuple &tuple, const Expr &lane) {
  if (team.laneBits.empty())
    return tuple;
  return shuffled(b, Shuffle::From, tuple,
                  mod(b.thread(), warpSize) + (lane - team.lane) * team.laneBits[0]);
}

/// Of one row's runs in a tile. An empty tuple stands for nothing.
struct RunPrefixes {
  std::vector<Tuple> before; ///< What precedes this warp's part of each.
  Tuple total;
};

RunPrefixes scanRunsOfWarp(KernelBuilder &b, const Team &team, const Folder &folder,
                           std::span<const LanePrefix> runs) {
  RunPrefixes found;
  for (const LanePrefix &run : runs) {
    found.before.push_back(found.total);
    found.total = folder.merge(found.total, fromLane(b, team, run.through, team.lanes() - 1));
  }
  return found;
}

/// Every thread reads each warp's total.
RunPrefixes scanSlotsInTurn(KernelBuilder &b, const Team &team, const Folder &folder,
                            const Board &board, int firstRun, int runs) {
  RunPrefixes found;
  for (int run = firstRun; run < firstRun + runs; ++run) {
    Tuple before = found.total.empty() ? folder.identity() : found.total;
    for (int slot = 0; slot < team.slots; ++slot) {
      found.total = folder.merge(found.total, board.read(run, slot));
      before = folder.select(b.mask(eq(team.slot, slot + 1)), found.total, before);
    }
    found.before.push_back(before);
  }
  return found;
}

/// Each lane reads one warp's total, and the lanes scan them.
RunPrefixes scanSlotsAcrossLanes(KernelBuilder &b, const Team &team, const Folder &folder,
                                 const Board &board, int firstRun, int runs) {
  RunPrefixes found;
  for (int done = 0; done < runs;) {
    const int together = std::min(team.lanes() / team.slots, runs - done);
    const Reg exists = b.mask(lt(team.lane, together * team.slots));
    const Tuple own = board.read(firstRun + done, team.lane, exists);
    const LanePrefix prefix =
        scanLanes(b, team, folder, folder.select(exists, own, folder.identity()));
    const Tuple before = folder.merge(found.total, prefix.before);
    for (int run = 0; run < together; ++run, ++done)
      found.before.push_back(fromLane(b, team, before, run * team.slots + team.slot));
    found.total = folder.merge(found.total, fromLane(b, team, prefix.through, team.lanes() - 1));
  }
  return found;
}

} // namespace

std::vector<Expr> startCluster(KernelBuilder &b, int count) {
  std::vector<Expr> pairs(count);
  for (Expr &pair : pairs)
    pair = b.allocateShared(2 * instr::mbarrierBytes);
  b.when(b.mask(eq(b.thread(), 0)), [&] {
    for (const Expr &pair : pairs)
      for (const Expr &mbarrier : {pair, pair + instr::mbarrierBytes})
        b.emit(instr::InitMbarrier{asI32(b, mbarrier)});
    b.sync(Sync::MbarrierFence);
  });
  b.sync(Sync::ClusterStarted);
  return pairs;
}

void allReduce(KernelBuilder &b, const Team &team, std::span<Partials> reductions,
               const Expr &mbarriers) {
  if (reductions.empty())
    return;
  Reducer reducer(b, team, reductions);
  reducer.acrossLanes();
  if (team.slots > 1)
    reducer.acrossSlots();
  if (team.cluster > 1)
    reducer.acrossBlocks(mbarriers);
}

void scanTile(KernelBuilder &b, const Team &team, const Folder &folder, int lanes,
              std::span<ScanRow> rows) {
  int runsPerRow = static_cast<int>(rows[0].elements.size()) / lanes;
  std::optional<Board> board;
  if (team.slots > 1)
    board.emplace(b, team, folder, static_cast<int>(rows.size()) * runsPerRow, team.slots);

  std::vector<LanePrefix> prefixes;
  for (ScanRow &row : rows) {
    for (size_t i = 0; i < row.elements.size(); ++i) {
      if (i % lanes != 0)
        row.elements[i] = folder.merge(row.elements[i - 1], row.elements[i]);
      if ((i + 1) % lanes != 0)
        continue;
      prefixes.push_back(scanLanes(b, team, folder, row.elements[i]));
      if (board)
        board->write(std::ssize(prefixes) - 1, team.slot, prefixes.back().through,
                     eq(team.lane, team.lanes() - 1));
    }
  }
  if (board)
    b.sync(Sync::Block);

  constexpr int fewSlots = 4;
  const auto scanSlots =
      team.slots > fewSlots && team.slots <= team.lanes() ? scanSlotsAcrossLanes : scanSlotsInTurn;
  int firstRun = 0;
  for (ScanRow &row : rows) {
    const auto own = std::span(prefixes).subspan(firstRun, runsPerRow);
    const RunPrefixes inTile = board ? scanSlots(b, team, folder, *board, firstRun, runsPerRow)
                                     : scanRunsOfWarp(b, team, folder, own);
    // The carry is the largest term, so it is rounded once a tile, not once a warp.
    for (size_t run = 0; run < own.size(); ++run) {
      Tuple before = inTile.before[run];
      if (!own[run].before.empty())
        before = folder.merge(before, own[run].before);
      before = before.empty() ? row.carry : folder.merge(row.carry, before);
      for (Tuple &element : std::span(row.elements).subspan(run * lanes, lanes))
        element = folder.merge(before, element);
    }
    row.carry = folder.merge(row.carry, inTile.total);
    firstRun += runsPerRow;
  }
}

} // namespace fusec
