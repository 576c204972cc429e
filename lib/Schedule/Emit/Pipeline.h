// A ring of stages in shared memory, which one thread fills by TMA and some warps empty.
#pragma once

#include "KernelBuilder.h"

namespace fusec {

/// Steps are numbered through a block's whole life. Each stage has two mbarriers: *full* ends a
/// phase when a step's bytes have landed, and *empty* when all its readers have let go. In a
/// cluster every block writes to every other, so all blocks' readers must.
class Pipeline {
public:
  /// `readers` warps of each block read each step. A block's bytes tell the others that it has seen
  /// the stage empty; if it `maySendNothing`, it arrives at their full mbarriers too.
  Pipeline(KernelBuilder &b, int stages, int readers, int clusterSize, bool maySendNothing);

  static int sharedBytes(int stages) { return 2 * stages * instr::mbarrierBytes; }
  /// By one thread, before a barrier of the cluster.
  void initialize();
  Expr stage(const Expr &step) const { return mod(step, stages); }

  /// Waits until the step's stage is free, and gives the mbarrier that must get `bytes`.
  Reg acquire(const Expr &step, const Expr &bytes);
  /// Keeps the block alive until other blocks are done with its mbarriers, after `steps` steps.
  void drain(const Expr &steps);

  /// These two are for whole warps. One must not wait a whole ring ahead of the other readers.
  void wait(const Expr &step);
  void release(const Expr &step, const Expr &condition = 1);

private:
  Reg full(const Expr &step) { return b.i32(mbarriers + stage(step) * instr::mbarrierBytes); }
  Reg empty(const Expr &step) {
    return b.i32(mbarriers + (stages + stage(step)) * instr::mbarrierBytes);
  }
  void awaitEmpty(const Expr &step);

  KernelBuilder &b;
  int stages, readers, clusterSize, senders;
  Expr mbarriers;
};

} // namespace fusec
