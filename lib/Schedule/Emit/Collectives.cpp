// Shuffles within a warp, shared memory within a block, and remote stores within a cluster.
#include "Collectives.h"

namespace fusec {
namespace {

using Shuffle = instr::Shuffle::Kind;
using Sync = instr::Sync::Kind;

Tuple shuffled(KernelBuilder &b, Shuffle kind, Tuple tuple, const Expr &lane) {
  for (Reg &value : tuple)
    value = b.shuffle(kind, value, lane);
  return tuple;
}

/// Tuples in shared memory, by row and slot, for each team of the block.
class Board {
public:
  Board(KernelBuilder &b, const Team &team, const Folder &folder, int rows, int slots)
      : b(b), team(team), types(folder.types), slots(slots) {
    // In a loop two copies take turns, so that one barrier an iteration is enough.
    int size = rows * slots * team.groups;
    int copies = b.loopCounter().isConstant() ? 1 : 2;
    origin = mod(b.loopCounter(), copies) * size + team.group;
    for (DType type : types)
      regions.push_back(b.allocateShared(copies * size * byteSize(type)));
  }

  void write(const Expr &row, const Expr &slot, const Tuple &tuple, const Expr &when,
             const std::optional<Expr> &rank = {}) const {
    for (size_t i = 0; i < types.size(); ++i) {
      Address address = at(i, row, slot);
      if (rank)
        address.clusterRank = b.convert(b.index(*rank), DType::I32);
      b.emit(instr::Store{{tuple[i]}, address, b.mask(when)});
    }
  }

  Tuple read(const Expr &row, const Expr &slot, Reg mask = {}) const {
    Tuple tuple;
    for (size_t i = 0; i < types.size(); ++i)
      tuple.push_back(b.load(at(i, row, slot), 1, mask)[0]);
    return tuple;
  }

private:
  Address at(size_t i, const Expr &row, const Expr &slot) const {
    return b.shared(regions[i], types[i], origin + (row * slots + slot) * team.groups);
  }

  KernelBuilder &b;
  const Team &team;
  std::vector<DType> types;
  int slots;
  Expr origin;
  std::vector<Expr> regions;
};

class Reducer {
public:
  Reducer(KernelBuilder &b, const Team &team, std::span<Partials> reductions)
      : b(b), team(team), reductions(reductions), members(team.lanes() * team.slots),
        member(team.slot * team.lanes() + team.lane) {}

  void acrossLanes() {
    for (Partials &reduction : reductions)
      for (Tuple &row : reduction.rows)
        row = butterfly(reduction.folder, row, team.lanes());
  }

  void acrossSlots() {
    std::vector<Board> boards =
        post(team.slots, [&](const Board &board, int row, const Tuple &tuple) {
          board.write(row, team.slot, tuple, eq(team.lane, 0));
        });
    b.sync(Sync::Block);
    collect(boards, team.slots);
  }

  /// Each block writes to all, so that none reads from a block that may have left.
  void acrossBlocks() {
    std::vector<Board> boards =
        post(team.cluster, [&](const Board &board, int row, const Tuple &tuple) {
          for (int first = 0; first < team.cluster; first += members)
            board.write(row, team.rank, tuple, lt(first + member, team.cluster), first + member);
        });
    b.sync(Sync::ClusterArrive);
    b.sync(Sync::ClusterWait);
    collect(boards, team.cluster);
  }

private:
  static int rowCount(const Partials &reduction) { return static_cast<int>(reduction.rows.size()); }

  Tuple butterfly(const Folder &folder, Tuple tuple, int lanes) const {
    for (size_t bit = 0; (1 << bit) < lanes; ++bit)
      tuple = folder.merge(tuple, shuffled(b, Shuffle::Xor, tuple, team.laneBits[bit]));
    return tuple;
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

  /// The total of a row's slots, which `lanes` lanes read between them.
  Tuple total(const Folder &folder, const Board &board, const Expr &row, int slots,
              int lanes) const {
    std::vector<MaskedTuple> parts;
    for (int first = 0; first < slots; first += lanes) {
      Expr slot = first + mod(team.lane, lanes);
      Reg exists = b.mask(lt(slot, slots));
      parts.push_back({board.read(row, slot, exists), exists});
    }
    return butterfly(folder, folder.absorb({}, parts), lanes);
  }

  void collect(const std::vector<Board> &boards, int slots) {
    constexpr int fewReads = 16;
    if (rowCount(reductions[0]) > 2 && rowCount(reductions[0]) * slots > fewReads && members > 1)
      return collectByRow(boards, slots);
    bool mergesCheaply = reductions.size() == 1 && reductions[0].folder.types.size() == 1;
    int lanes = 1;
    while (lanes < team.lanes() && lanes < slots && slots > (mergesCheaply ? 8 : 4))
      lanes *= 2;
    for (size_t i = 0; i < reductions.size(); ++i)
      for (int row = 0; row < rowCount(reductions[i]); ++row)
        reductions[i].rows[row] = total(reductions[i].folder, boards[i], row, slots, lanes);
  }

  /// With many rows, each member totals one and tells the others.
  void collectByRow(const std::vector<Board> &boards, int slots) {
    std::vector<Board> totals;
    for (size_t i = 0; i < reductions.size(); ++i) {
      const Folder &folder = reductions[i].folder;
      int rows = rowCount(reductions[i]);
      totals.emplace_back(b, team, folder, rows, 1);
      for (int first = 0; first < rows; first += members) {
        Expr row = first + member;
        b.when(b.mask(lt(row, rows)),
               [&] { totals[i].write(row, 0, total(folder, boards[i], row, slots, 1), 1); });
      }
    }
    b.sync(Sync::Block);
    for (size_t i = 0; i < reductions.size(); ++i)
      for (int row = 0; row < rowCount(reductions[i]); ++row)
        reductions[i].rows[row] = totals[i].read(row, 0);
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

} // namespace

void allReduce(KernelBuilder &b, const Team &team, std::span<Partials> reductions) {
  if (reductions.empty())
    return;
  Reducer reducer(b, team, reductions);
  reducer.acrossLanes();
  if (team.slots > 1)
    reducer.acrossSlots();
  if (team.cluster > 1)
    reducer.acrossBlocks();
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

  for (int run = 0; run < static_cast<int>(prefixes.size()); ++run) {
    ScanRow &row = rows[run / runsPerRow];
    Tuple before = row.carry;
    if (board) {
      if (before.empty())
        before = folder.identity();
      for (int slot = 0; slot < team.slots; ++slot) {
        row.carry = folder.merge(row.carry, board->read(run, slot));
        before = folder.select(b.mask(eq(team.slot, slot + 1)), row.carry, before);
      }
    } else {
      Tuple total = prefixes[run].through;
      if (!team.laneBits.empty())
        total = shuffled(b, Shuffle::From, total,
                         mod(b.thread(), 32) + (team.lanes() - 1 - team.lane) * team.laneBits[0]);
      row.carry = folder.merge(row.carry, total);
    }
    if (!prefixes[run].before.empty())
      before = folder.merge(before, prefixes[run].before);
    for (int lane = 0; lane < lanes; ++lane) {
      Tuple &element = row.elements[run % runsPerRow * lanes + lane];
      element = folder.merge(before, element);
    }
  }
}

} // namespace fusec
