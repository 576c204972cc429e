// The parity of a phase is that of the number of times that the ring has wrapped.
#include "Pipeline.h"

namespace fusec {

Pipeline::Pipeline(KernelBuilder &b, int stages, int readers, int clusterSize, bool maySendNothing)
    : b(b), stages(stages), readers(readers), clusterSize(clusterSize),
      senders(maySendNothing ? clusterSize : 1), mbarriers(b.allocateShared(sharedBytes(stages))) {}

void Pipeline::initialize() {
  for (int step = 0; step < stages; ++step) {
    b.emit(instr::InitMbarrier{full(step), senders});
    b.emit(instr::InitMbarrier{empty(step), readers * clusterSize});
  }
  b.sync(instr::Sync::Kind::MbarrierFence);
}

/// In the first round this passes at once.
void Pipeline::awaitEmpty(const Expr &step) {
  b.emit(instr::Wait{empty(step), b.i32(mod(floorDiv(step, stages) + 1, 2))});
}

Reg Pipeline::acquire(const Expr &step, const Expr &bytes) {
  awaitEmpty(step);
  b.emit(instr::Arrive{full(step), b.i32(bytes)});
  const Expr block =
      b.variable(b.special(instr::Special::Kind::Block), std::numeric_limits<int32_t>::max());
  for (int other = 1; other < senders; ++other)
    b.emit(instr::Arrive{.mbarrier = full(step),
                         .clusterRank = b.i32(mod(block + other, clusterSize))});
  return full(step);
}

void Pipeline::drain(const Expr &steps) {
  if (clusterSize > 1)
    b.loop(stages, [&](const Expr &extra) { awaitEmpty(steps + extra); });
}

void Pipeline::wait(const Expr &step) {
  b.emit(instr::Wait{full(step), b.i32(mod(floorDiv(step, stages), 2))});
}

void Pipeline::release(const Expr &step, const Expr &condition) {
  const Expr lane = mod(b.thread(), warpSize);
  b.emit(instr::Arrive{.mbarrier = empty(step),
                       .clusterRank = clusterSize > 1 ? b.i32(mod(lane, clusterSize)) : Reg(),
                       .mask = b.mask(condition && lt(lane, clusterSize))});
}

} // namespace fusec
