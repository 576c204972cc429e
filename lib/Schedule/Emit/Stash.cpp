// The part of the evaluator that keeps loads in shared memory, or fetches them ahead.
#include "Evaluator.h"

namespace fusec {
namespace {

/// The bytes that each chunk takes in the stash, for a whole block; each starts aligned.
int stashBytes(std::span<const Chunk> chunks, int threads) {
  int bytes = 0;
  for (const Chunk &chunk : chunks)
    bytes += chunk.bytes() * threads;
  return bytes;
}

} // namespace

/// A prefetch gains nothing from a copy that the thread must wait for.
bool Evaluator::bypassesStash(const Chunk &chunk) const {
  return tiling.sideAxes != 0 && chunk.bytes() < leastAsyncBytes;
}

void Evaluator::enqueue(size_t place, const Chunk &chunk) {
  std::vector<Reg> loaded = b.load(addressOf(chunk), chunk.count(), chunk.first.mask);
  std::vector<int> &queue = queues[place];
  while (queue.size() < loaded.size() * prefetchStages)
    queue.push_back(b.newVariable(b.integer(chunk.first.type, 0)));
  for (size_t i = 0; i < queue.size(); ++i) {
    size_t next = i + loaded.size();
    b.write(queue[i], next < queue.size() ? b.read(queue[next]) : loaded[next - queue.size()]);
  }
}

std::vector<Reg> Evaluator::oldest(size_t place, const Chunk &chunk) {
  std::vector<Reg> front;
  for (int variable : std::span(queues.at(place)).first(chunk.count()))
    front.push_back(b.read(variable));
  return front;
}

/// A thread reads back only what it has stashed itself, so the stash needs no barrier.
std::vector<Address> Evaluator::stashAddresses(const Batch &batch, const Expr &slot) {
  std::vector<Address> addresses;
  Expr start = slot * stashBytes(batch.chunks, tiling.threads());
  for (const Chunk &chunk : batch.chunks) {
    DType type = chunk.first.type;
    addresses.push_back(b.shared(*stashRegion, type,
                                 *exactDiv(start, byteSize(type)) + b.thread() * chunk.count()));
    start = start + chunk.bytes() * tiling.threads();
  }
  return addresses;
}

void Evaluator::fillStash(const Expr &slot, const Expr &slots, bool isAsync) {
  Batch stashed = batch(tiling.stashed);
  if (!stashRegion)
    stashRegion = b.allocateShared(slots * stashBytes(stashed.chunks, tiling.threads()));
  std::vector<Address> places = stashAddresses(stashed, slot);
  std::vector<instr::Store> stores;
  for (size_t i = 0; i < places.size(); ++i) {
    const Chunk &chunk = stashed.chunks[i];
    b.origin = originOf(stashed, chunk);
    if (bypassesStash(chunk)) {
      if (tiling.queuesShortLoads)
        enqueue(i, chunk);
      continue;
    }
    if (isAsync && chunk.bytes() >= leastAsyncBytes) {
      b.emit(instr::AsyncCopy{places[i], addressOf(chunk), chunk.count(), chunk.first.mask});
      continue;
    }
    stores.push_back({b.load(addressOf(chunk), chunk.count(), chunk.first.mask), places[i]});
    deliver(stashed, chunk, stores.back().values);
  }
  for (instr::Store &store : stores)
    b.emit(std::move(store));
}

void Evaluator::readStash(const Expr &slot) {
  Batch stashed = batch(tiling.stashed);
  std::vector<Address> places = stashAddresses(stashed, slot);
  for (size_t i = 0; i < places.size(); ++i) {
    const Chunk &chunk = stashed.chunks[i];
    if (!bypassesStash(chunk))
      deliver(stashed, chunk, b.load(places[i], chunk.count()));
    else if (tiling.queuesShortLoads)
      deliver(stashed, chunk, oldest(i, chunk));
    else
      deliver(stashed, chunk, b.load(addressOf(chunk), chunk.count(), chunk.first.mask));
  }
}

} // namespace fusec
