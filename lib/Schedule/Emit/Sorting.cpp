// Each thread sorts its own items in registers. Then runs are merged in pairs, in a loop, so that
// the code does not grow with the row.
#include "Sorting.h"

#include <algorithm>
#include <bit>

namespace fusec {
namespace {

using enum ScalarOp;

Reg number(KernelBuilder &b, int64_t value) { return b.integer(DType::I32, value); }

Reg precedes(KernelBuilder &b, const Tuple &x, const Tuple &y) {
  Reg isLess = b.apply(Lt, {x[0], y[0]});
  if (x.size() == 1)
    return isLess;
  Reg isTied = b.apply(Eq, {x[0], y[0]});
  return b.apply(Or, {isLess, b.both(isTied, b.apply(Lt, {x[1], y[1]}))});
}

/// Batcher's odd-even merge network, less the exchanges with items that are not there.
void sortInRegisters(KernelBuilder &b, std::vector<Tuple> &items) {
  size_t count = items.size();
  for (size_t run = 1; run < count; run *= 2) {
    for (size_t gap = run; gap > 0; gap /= 2) {
      for (size_t low = gap % run; low + gap < count; ++low) {
        size_t high = low + gap;
        if ((low - gap % run) / gap % 2 != 0 || low / (2 * run) != high / (2 * run))
          continue;
        Reg swaps = precedes(b, items[high], items[low]);
        Tuple least = selectItem(b, swaps, items[high], items[low]);
        items[high] = selectItem(b, swaps, items[low], items[high]);
        items[low] = least;
      }
    }
  }
}

Reg positionIn(KernelBuilder &b, const Tuple &item) {
  return b.convert(b.convert(item.back(), DType::I32), DType::I64);
}

} // namespace

ItemFormat::ItemFormat(DType keyType) : types{DType::I64} {
  if (keyType == DType::I64)
    types.push_back(DType::I32);
}

Tuple ItemFormat::pack(KernelBuilder &b, Reg key, Reg position, Reg exists) const {
  Tuple item{key, position};
  if (types.size() == 1) {
    Reg high = b.apply(Shl, {b.convert(key, DType::I64), b.integer(DType::I64, 32)});
    item = {b.apply(Or, {high, b.convert(position, DType::I64)})};
  }
  return selectItem(b, exists, item, padding(b));
}

Tuple ItemFormat::padding(KernelBuilder &b) const {
  Tuple item;
  for (DType type : types)
    item.push_back(b.constant(Literal::highest(type)));
  return item;
}

int ItemFormat::bytes() const {
  int total = 0;
  for (DType type : types)
    total += byteSize(type);
  return total;
}

Tuple selectItem(KernelBuilder &b, Reg mask, const Tuple &whenTrue, const Tuple &whenFalse) {
  Tuple item;
  for (size_t part = 0; part < whenTrue.size(); ++part)
    item.push_back(b.select(mask, whenTrue[part], whenFalse[part]));
  return item;
}

ItemArray ItemArray::inSharedMemory(KernelBuilder &b, const ItemFormat &format, int count,
                                    const Team &team) {
  std::vector<Address> parts;
  for (DType type : format.types) {
    int bytes = (count + 1) * byteSize(type);
    parts.push_back(b.shared(b.allocateShared(bytes * team.groups) + bytes * team.group, type, 0));
  }
  return {b, parts};
}

Address ItemArray::at(Address part, Reg index) const {
  part.offset =
      part.offset ? b.apply(Add, {part.offset, b.convert(index, b.type(part.offset))}) : index;
  return part;
}

Tuple ItemArray::load(Reg index, Reg mask) const {
  Tuple item;
  for (const Address &part : parts)
    item.push_back(b.load(at(part, index), 1, mask)[0]);
  return item;
}

void ItemArray::store(Reg index, const Tuple &item, Reg mask) const {
  for (size_t part = 0; part < parts.size(); ++part)
    b.emit(instr::Store{{item[part]}, at(parts[part], index), mask});
}

void ItemArray::storeRun(Reg first, std::span<const Tuple> items) const {
  ItemArray shifted = *this;
  for (const Tuple &item : items) {
    shifted.store(first, item);
    for (Address &part : shifted.parts)
      ++part.displacement;
  }
}

Reg mergePath(KernelBuilder &b, const ItemArray &items, const RunPair &runs, Reg place,
              const Expr &steps) {
  Reg secondLength = b.apply(Sub, {runs.end, runs.middle});
  int low = b.newVariable(b.apply(Max, {runs.begin, b.apply(Sub, {place, secondLength})}));
  int high = b.newVariable(b.apply(Min, {place, runs.middle}));
  Reg mirror = b.apply(Add, {place, b.apply(Sub, {runs.middle, number(b, 1)})});
  b.loop(steps, [&](const Expr &) {
    Reg from = b.read(low);
    Reg to = b.read(high);
    b.when(b.apply(Lt, {from, to}), [&] {
      Reg probe = b.apply(ShrUnsigned, {b.apply(Add, {from, to}), number(b, 1)});
      Tuple first = items.load(probe);
      Reg isTooFar = precedes(b, items.load(b.apply(Sub, {mirror, probe})), first);
      b.write(low, b.select(isTooFar, from, b.apply(Add, {probe, number(b, 1)})));
      b.write(high, b.select(isTooFar, probe, to));
    });
  });
  return b.read(low);
}

void mergeInPlace(KernelBuilder &b, const ItemArray &items, const RunPair &runs, Reg place,
                  int count, const Expr &steps) {
  Reg inFirst = mergePath(b, items, runs, place, steps);
  Reg inSecond = b.apply(Sub, {b.apply(Add, {place, runs.middle}), inFirst});
  Tuple first = items.load(inFirst);
  Tuple second = items.load(inSecond);
  std::vector<Tuple> merged;
  while (true) {
    Reg firstIsSpent = b.apply(Le, {runs.middle, inFirst});
    Reg secondIsDue = b.apply(Or, {firstIsSpent, precedes(b, second, first)});
    Reg takesSecond = b.both(b.apply(Lt, {inSecond, runs.end}), secondIsDue);
    merged.push_back(selectItem(b, takesSecond, second, first));
    if (std::ssize(merged) == count)
      break;
    Reg next = b.apply(Add, {b.select(takesSecond, inSecond, inFirst), number(b, 1)});
    Tuple item = items.load(next);
    inFirst = b.select(takesSecond, inFirst, next);
    inSecond = b.select(takesSecond, next, inSecond);
    first = selectItem(b, takesSecond, first, item);
    second = selectItem(b, takesSecond, item, second);
  }
  b.sync(instr::Sync::Kind::Block);
  items.storeRun(place, merged);
  b.sync(instr::Sync::Kind::Block);
}

ItemArray sortInTeam(KernelBuilder &b, const ItemFormat &format, const Team &team,
                     std::vector<Tuple> items) {
  sortInRegisters(b, items);
  // Runs of an odd length start in different banks.
  if (items.size() % 2 == 0)
    items.push_back(format.padding(b));
  int count = static_cast<int>(items.size());
  unsigned members = team.lanes() * team.slots;
  ensure(std::has_single_bit(members), "a power of two of threads sort a row");

  ItemArray sorted = ItemArray::inSharedMemory(b, format, count * static_cast<int>(members), team);
  Reg member = b.convert(b.index(team.slot * team.lanes() + team.lane), DType::I32);
  Reg place = b.apply(Mul, {member, number(b, count)});
  sorted.storeRun(place, items);
  b.sync(instr::Sync::Kind::Block);
  if (members == 1)
    return sorted;
  b.loop(std::countr_zero(members), [&](const Expr &round) {
    Reg shift = b.convert(b.index(round), DType::I32);
    Reg length = b.apply(Shl, {number(b, count), shift});
    Reg leader = b.apply(And, {member, b.apply(Shl, {number(b, -2), shift})});
    RunPair runs{b.apply(Mul, {leader, number(b, count)})};
    runs.middle = b.apply(Add, {runs.begin, length});
    runs.end = b.apply(Add, {runs.middle, length});
    mergeInPlace(b, sorted, runs, place, count, round + log2Ceil(count + 1));
  });
  return sorted;
}

std::vector<Reg> sortTile(KernelBuilder &b, const Team &team, std::span<const SortPoint> points) {
  ItemFormat format(b.type(points[0].key));
  std::vector<Tuple> items;
  std::vector<Reg> places;
  for (const SortPoint &point : points) {
    items.push_back(format.pack(b, point.key, point.position, point.exists));
    places.push_back(b.select(point.exists, point.position, number(b, 0)));
  }

  std::vector<Reg> positions;
  auto isKnown = [&](Reg place) { return b.known(place).has_value(); };
  if (team.lanes() * team.slots == 1 && std::ranges::all_of(places, isKnown)) {
    sortInRegisters(b, items);
    for (Reg place : places)
      positions.push_back(positionIn(b, items[b.known(place)->toInt()]));
    return positions;
  }
  ItemArray sorted = sortInTeam(b, format, team, std::move(items));
  for (Reg place : places)
    positions.push_back(positionIn(b, sorted.load(place)));
  return positions;
}

} // namespace fusec
