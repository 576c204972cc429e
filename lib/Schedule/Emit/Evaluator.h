// Computes a nest's values at a thread's points, and does its loads and sinks.
#pragma once

#include "Buffers.h"
#include "Fold.h"
#include "Tile.h"
#include "Vectorize.h"

namespace fusec {

class Evaluator {
public:
  /// Must define every point of the sweep with that number.
  using SweepHandler = std::function<void(int number)>;

  Evaluator(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling,
            const Tile &tile, SweepHandler sweep);

  /// The loads that `value` needs must have been issued.
  Reg at(Value value, Point point);
  Tuple at(std::span<const Value> values, Point point);
  /// A nest's expression in terms of registers.
  Expr resolve(const Expr &expr, Point point);
  void define(int number, Point point, Tuple results);
  /// Forgets the values that vary along `axes`, whose positions have changed.
  void forget(AxisSet axes);

  /// The ops that `roots` need and that are not known yet, in order.
  std::vector<int> pending(std::span<const int> roots) const;
  /// Issues the loads among `ops`, as many at once as their dependences allow.
  void issueLoads(std::span<const int> ops);
  /// The stash is shared memory with `slots` places for a tile of the tiling's stashed loads.
  void fillStash(const Expr &slot, const Expr &slots, bool isAsync);
  void readStash(const Expr &slot);
  /// `combined` are the axes that reductions have run over.
  void emitSink(const Sink &sink, AxisSet combined);

private:
  /// The elements that some Load ops read, and the op and point of each.
  struct Batch {
    std::vector<Chunk> chunks;
    std::vector<std::pair<int, Point>> readers;
  };

  Reg compute(const NestOp &op, Point point);
  Reg hostValue(const HostValue &value, DType type);
  Reg clamp(Reg value, const Expr &extent);
  bool hasMargin(const nest::Load &load) const;
  Batch batch(std::span<const int> loads, bool mayBeUnaligned = false);
  void deliver(const Batch &batch, const Chunk &chunk, const std::vector<Reg> &values);
  int originOf(const Batch &batch, const Chunk &chunk) const;
  Address addressOf(const Chunk &chunk);
  Reuse reuseOf(AxisSet axes) const;
  bool bypassesStash(const Chunk &chunk) const;
  void enqueue(size_t place, const Chunk &chunk);
  std::vector<Reg> oldest(size_t place, const Chunk &chunk);
  std::vector<Address> stashAddresses(const Batch &batch, const Expr &slot);
  VectorRules rules(bool allowsHoles) const;
  void emitAssertion(const Sink &sink, Reg failed);

  KernelBuilder &b;
  Buffers &buffers;
  const Nest &nest;
  const Tiling &tiling;
  const Tile &tile;
  SweepHandler sweep;
  std::vector<std::map<Point, Tuple>> values;
  std::optional<Expr> stashRegion;
  /// For each chunk that bypasses the stash, the variables of its stages, oldest first.
  std::map<size_t, std::vector<int>> queues;
  Expr currentPart;
};

} // namespace fusec
