// Kernels that between them hold every instruction, for the tests of both machines.
#pragma once

#include "TestKernel.h"

namespace fusec::test {

inline const std::vector<DType> realTypes = {
    DType::Bool, DType::U8,     DType::U16,    DType::U32, DType::I8,   DType::I16, DType::I32,
    DType::I64,  DType::F8E4M3, DType::F8E5M2, DType::F16, DType::BF16, DType::F32, DType::F64};

inline const std::vector<Combiner> atomicCombiners = {Combiner::Sum, Combiner::Product,
                                                      Combiner::Max, Combiner::Min};

/// The operations that take `type`, without the casts.
inline std::vector<ScalarOp> opsOf(DType type) {
  std::vector<ScalarOp> ops = {
#define SCALAR_OP(Name, ...) ScalarOp::Name,
#include "fusec/Support/ScalarOps.def"
  };
  // A polynomial of an arbitrary degree takes arbitrarily long.
  std::erase_if(ops,
                [&](ScalarOp op) { return isCast(op) || isPolynomial(op) || !accepts(op, type); });
  return ops;
}

/// An output for each of `opsOf(type)`, on the first operands of (x, y, x). Select has the lane's
/// lowest bit for its condition.
inline Plan everyOp(DType type, int count, Accuracy accuracy = Accuracy::Full) {
  TestKernel k(32, count / 32);
  const Reg i = k.threadInGrid();
  const Reg x = k.load(k.global(type, k.input(type, count), i))[0];
  const Reg y = k.load(k.global(type, k.input(type, count), i))[0];
  const Reg odd = k.cast(ScalarOp::Convert, k.op(ScalarOp::And, {i, k.i32(1)}), DType::Bool);
  for (ScalarOp op : opsOf(type)) {
    std::vector<Reg> operands =
        op == ScalarOp::Select ? std::vector{odd, x, y} : std::vector{x, y, x};
    operands.resize(info(op).arity);
    const Reg result = k.op(op, operands, accuracy);
    const DType resultType = k.kernel.type(result);
    k.store(k.global(resultType, k.output(resultType, count), i), {result});
  }
  return k.finish();
}

struct Cast {
  ScalarOp op;
  DType type;
};

inline std::vector<Cast> castsOf(DType from) {
  std::vector<Cast> casts;
  for (DType to : realTypes) {
    casts.push_back({ScalarOp::Convert, to});
    if (byteSize(to) == byteSize(from))
      casts.push_back({ScalarOp::Bitcast, to});
    if (from == DType::F32 && isNarrowFloat(to))
      casts.push_back({ScalarOp::Narrow, to});
  }
  return casts;
}

/// Two outputs for each of `castsOf(from)`: the cast, and its conversion to f32. A thread handles
/// `width` elements, in the widest accesses that hold them.
inline Plan everyCast(DType from, int count, int width) {
  TestKernel k(32, count / width / 32);
  const Reg i = k.op(ScalarOp::Mul, {k.threadInGrid(), k.i32(width)});
  const auto step = [&](DType type) { return std::min(width, 16 / byteSize(type)); };
  const auto storeCast = [&](Cast cast, std::vector<Reg> values) {
    for (Reg &value : values)
      value = k.cast(cast.op, value, cast.type);
    const Reg out = k.output(cast.type, count);
    for (int at = 0; at < width; at += step(cast.type))
      k.store(k.global(cast.type, out, i, at),
              {values.begin() + at, values.begin() + at + step(cast.type)});
    return values;
  };
  const Reg in = k.input(from, count);
  std::vector<Reg> values;
  for (int at = 0; at < width; at += step(from))
    for (Reg value : k.load(k.global(from, in, i, at), step(from)))
      values.push_back(value);
  for (Cast cast : castsOf(from))
    storeCast({ScalarOp::Convert, DType::F32}, storeCast(cast, values));
  return k.finish();
}

/// The first three threads merge `width` elements each into one updated input for each combiner,
/// from its element `width` on.
inline Plan everyAtomic(DType type, int width) {
  TestKernel k;
  const Reg active = k.op(ScalarOp::Lt, {k.thread(), k.i32(3)});
  const Reg i = k.op(ScalarOp::Mul, {k.thread(), k.i32(width)});
  const std::vector<Reg> values =
      k.load(k.global(type, k.input(type, 3L * width), i), width, active);
  for (Combiner combiner : atomicCombiners)
    k.add(instr::Atomic{combiner, values,
                        k.global(type, k.input(type, 3L * width, true), {}, width), active});
  return k.finish();
}

/// Three outputs: the input shuffled by xor 5, up by 3, and from lane 7.
inline Plan everyShuffle(DType type) {
  using Kind = instr::Shuffle::Kind;
  TestKernel k(64);
  const Reg x = k.load(k.global(type, k.input(type, 64), k.thread()))[0];
  for (auto [kind, lane] : {std::pair{Kind::Xor, 5}, {Kind::Up, 3}, {Kind::From, 7}}) {
    const Reg result = k.shuffle(kind, x, k.i32(lane));
    k.store(k.global(type, k.output(type, 64), k.thread()), {result});
  }
  return k.finish();
}

/// Thread t sums the first t % 5 elements of the table {3, 50, 700, 9000} in a loop, and the block
/// reverses the sums through shared memory. Threads from `limit` on trap.
inline Plan loopAndBarrier(int limit = 64) {
  TestKernel k(64);
  k.kernel.maxSharedBytes = 256;
  k.kernel.variableTypes = {DType::I32};
  const Reg t = k.thread();
  k.when(k.op(ScalarOp::Le, {k.i32(limit), t}), [&] { k.add(instr::Trap{"too \"far\" $1 {}\n"}); });
  k.add(instr::Write{0, k.i32(0)});
  instr::Loop loop{k.reg(DType::I32), k.i32(0), k.op(ScalarOp::Rem, {t, k.i32(5)}), k.i32(1)};
  loop.body = k.nest([&] {
    const Reg term = k.param({"table", DType::I32, 4}, {3, 50, 700, 9000}, loop.counter);
    k.add(
        instr::Write{0, k.op(ScalarOp::Add, {k.define(instr::Read{k.reg(DType::I32), 0}), term})});
  });
  k.add(loop);
  k.store(k.shared(DType::I32, t), {k.define(instr::Read{k.reg(DType::I32), 0})});
  k.sync(instr::Sync::Kind::Block);
  const std::vector<Reg> sum = k.load(k.shared(DType::I32, k.op(ScalarOp::Neg, {t}), 63));
  k.store(k.global(DType::I32, k.output(DType::I32, 64), t), sum);
  return k.finish();
}

/// Copies `width` i32 a thread through shared memory; the last thread's copy is masked off.
inline Plan copyThroughShared(int width, bool waits = true) {
  TestKernel k;
  k.kernel.maxSharedBytes = 32 * 4 * width;
  const Reg i = k.op(ScalarOp::Mul, {k.thread(), k.i32(width)});
  k.add(instr::AsyncCopy{k.shared(DType::I32, i),
                         k.global(DType::I32, k.input(DType::I32, 31L * width), i), width,
                         k.op(ScalarOp::Lt, {k.thread(), k.i32(31)})});
  if (waits)
    k.sync(instr::Sync::Kind::AsyncCopies);
  const std::vector<Reg> values = k.load(k.shared(DType::I32, i), width);
  k.add(instr::Store{
      values, k.global(DType::I32, k.output(DType::I32, 32L * width), i), {}, Reuse::Never});
  return k.finish();
}

/// Two clusters, launched early. Each thread hands its number in the grid to the next block of its
/// cluster, and outputs what the block after the next was handed: the next block's number.
inline Plan passAroundCluster(int size) {
  using Kind = instr::Sync::Kind;
  TestKernel k(32, 2 * size);
  k.kernel.clusterSize = size;
  k.kernel.maxSharedBytes = 128;
  k.kernel.launchesEarly = true;
  const auto slotAhead = [&](int distance) {
    const Reg rank =
        k.op(ScalarOp::Rem, {k.op(ScalarOp::Add, {k.block(), k.i32(distance)}), k.i32(size)});
    return k.shared(DType::I32, k.thread(), 0, rank);
  };
  const auto meet = [&](Kind arrival) {
    k.sync(arrival);
    k.sync(Kind::ClusterWait);
  };
  k.sync(Kind::ReleaseNext);
  meet(Kind::ClusterStarted);
  const Reg i = k.threadInGrid();
  k.store(slotAhead(1), {i});
  meet(Kind::ClusterArrive);
  const std::vector<Reg> received = k.load(slotAhead(2));
  k.sync(Kind::PriorKernels);
  k.store(k.global(DType::I32, k.output(DType::I32, 64L * size), i), received);
  meet(Kind::ClusterStarted);
  return k.finish();
}

} // namespace fusec::test
