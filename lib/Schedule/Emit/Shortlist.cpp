// A limit rules out nearly all items. The survivors are dealt to the threads and sorted with the
// list, in as many rounds as they need, which is usually one.
#include "Shortlist.h"

#include "Collectives.h"

namespace fusec {

using enum ScalarOp;

namespace {
constexpr int itemBytes = 8;
} // namespace

Shortlist::Shortlist(KernelBuilder &b, int threads, int count, Reg limit)
    : b(b), threads(threads), count(count), best(b.newVariable(padding())),
      bound(b.newVariable(limit)), held(b.newVariable(i32(0))),
      newcomers(b.allocateShared(threads * itemBytes)),
      exchanges(b.allocateShared(2 * threads * itemBytes)), last(b.allocateShared(itemBytes)) {}

Address Shortlist::slot(const Expr &region, Reg number) const {
  Address address = b.shared(region, DType::I64, 0);
  address.offset = number;
  return address;
}

void Shortlist::offer(std::span<const Reg> items) {
  Reg room = b.apply(Sub, {i32(threads), b.read(held)});
  b.when(b.apply(Lt, {room, survivorsOf(items).total}), [&] {
    // The threads' minima are items too, so the last of the smallest among them is a valid limit.
    Reg least = padding();
    for (Reg item : items)
      least = b.apply(Min, {least, item});
    tighten(sortAcrossBlock(least));
  });
  merge(items, survivorsOf(items));
}

Shortlist::Survivors Shortlist::survivorsOf(std::span<const Reg> items) {
  Survivors survivors;
  Reg below = limit();
  Reg own = i32(0);
  for (Reg item : items) {
    survivors.flags.push_back(b.apply(Lt, {item, below}));
    own = b.apply(Add, {own, b.convert(survivors.flags.back(), DType::I32)});
  }
  Team block{.laneBits = {1, 2, 4, 8, 16},
             .lane = mod(b.thread(), warpSize),
             .slots = threads / warpSize,
             .slot = floorDiv(b.thread(), warpSize)};
  ScanRow counts{{{own}}};
  scanTile(b, block, Folder(b, Combiner::Sum, {DType::I32}), 1, {&counts, 1});
  survivors.inEarlierThreads = b.apply(Sub, {counts.elements[0][0], own});
  survivors.total = counts.carry[0];
  return survivors;
}

/// The survivors queue behind the held items. After the first round, each round takes as many more
/// from the queue as there are threads beyond the list.
void Shortlist::merge(std::span<const Reg> items, const Survivors &survivors) {
  const int step = threads - count;
  Reg start = b.apply(Add, {b.read(held), survivors.inEarlierThreads});
  Reg end = b.apply(Add, {b.read(held), survivors.total});
  Reg beyondList = b.apply(Max, {b.apply(Sub, {end, i32(count)}), i32(1)});
  Reg rounds = b.apply(DivUnsigned, {b.apply(Add, {beyondList, i32(step - 1)}), i32(step)});
  rounds = b.apply(Min, {rounds, survivors.total});
  b.loop(b.variable(rounds, 2 * std::ssize(items) + 2), [&](const Expr &round) {
    Reg taken = b.convert(b.index(round * step), DType::I32);
    Reg firstFree = b.read(held);
    Reg place = b.apply(Sub, {start, taken});
    for (size_t i = 0; i < items.size(); ++i) {
      Reg isDue = b.both(b.apply(Le, {firstFree, place}), b.apply(Lt, {place, i32(threads)}));
      b.emit(instr::Store{{items[i]}, slot(newcomers, place), b.both(survivors.flags[i], isDue)});
      place = b.apply(Add, {place, b.convert(survivors.flags[i], DType::I32)});
    }
    b.sync(instr::Sync::Kind::Block);
    Reg isFree = b.apply(Le, {firstFree, thread()});
    Reg isFilled = b.both(isFree, b.apply(Lt, {thread(), b.apply(Sub, {end, taken})}));
    Reg newcomer = b.load(slot(newcomers, thread()), 1, isFilled)[0];
    Reg sorted = sortAcrossBlock(b.select(isFilled, newcomer, b.select(isFree, padding(), item())));
    b.write(best, sorted);
    b.write(held, i32(count));
    tighten(sorted);
  });
}

/// A bitonic network with an item in each thread. Partners in different warps meet in shared
/// memory, whose two halves take turns so that each step needs one barrier.
Reg Shortlist::sortAcrossBlock(Reg item) {
  auto hasBit = [&](int bit) { return b.apply(Ne, {b.apply(And, {thread(), i32(bit)}), i32(0)}); };
  int half = 0;
  for (int run = 2; run <= threads; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      Reg other;
      if (gap < warpSize) {
        other = b.shuffle(instr::Shuffle::Kind::Xor, item, gap);
      } else {
        half = 1 - half;
        Expr region = exchanges + half * threads * itemBytes;
        b.emit(instr::Store{{item}, slot(region, thread())});
        b.sync(instr::Sync::Kind::Block);
        other = b.load(slot(region, b.apply(Xor, {thread(), i32(gap)})), 1)[0];
      }
      Reg wantsLarger = b.apply(Xor, {hasBit(gap), hasBit(run)});
      item = b.select(b.apply(Xor, {b.apply(Lt, {other, item}), wantsLarger}), other, item);
    }
  }
  return item;
}

/// Lowers the limit to just above the last of the first `count` threads' items.
void Shortlist::tighten(Reg sorted) {
  Address cell = b.shared(last, DType::I64, 0);
  b.emit(instr::Store{{sorted}, cell, b.apply(Eq, {thread(), i32(count - 1)})});
  b.sync(instr::Sync::Kind::Block);
  Reg lastItem = b.load(cell, 1)[0];
  Reg above = b.apply(Add, {lastItem, b.integer(DType::I64, 1)});
  Reg before = limit();
  b.write(bound, b.select(b.apply(Lt, {lastItem, before}), above, before));
}

} // namespace fusec
