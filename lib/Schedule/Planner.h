// Turns nests into steps of a launch plan.
#pragma once

#include "Emit/Buffers.h"
#include "Emit/KernelBuilder.h"
#include "Emit/Tiling.h"

#include "fusec/Support/Options.h"

namespace fusec {

/// One kernel for a nest.
struct Candidate {
  std::string label;
  Nest nest;
  Tiling tiling;
  std::vector<Expr> required;
  Expr preferred = 1;
};

/// A kernel that is not in the plan yet.
struct Draft {
  Kernel kernel;
  LaunchNeeds needs;
  Expr blocks;
  DType indexType = DType::I32;
};

/// For a kernel whose shared memory has one size.
Draft finishDraft(KernelBuilder &&b, const Expr &blocks, int minBlocksPerSm);

/// Why a nest is being planned, which limits the variants that are worth having.
struct Purpose {
  bool maySplit = true;
  bool isFallback = false;  ///< It runs only where a better variant cannot.
  bool reversed = false;    ///< The kernel before has just read the same tensors.
  bool isPacked = false;    ///< It shares a kernel with others, whose shared memory would add up.
  int shortestRow = 32;     ///< Shorter ones are too rare to have variants of their own.
  bool hasManyRows = false; ///< A product's few rows have had their variants.
  bool isRare = false;      ///< A product is worth only one tiling.
};

class Planner {
public:
  Planner(const NestProgram &program, Plan &plan, const Options &options);

  Steps plan(const Nest &nest, Purpose purpose = {});
  /// `first`, then the nest that combines its partial results, then any that uses the totals.
  Steps followedBy(Steps first, std::span<const Nest> later);

  KernelBuilder newKernel(DType indexType, int threads) const;
  Draft draft(const Candidate &candidate, DType indexType);
  /// With 32-bit indices, if those do at the hints.
  Draft draft(const Candidate &candidate);
  /// Adds the kernel to the plan, unless an equal one is there.
  Variant launch(std::string label, Draft draft);
  Variant compile(const Candidate &candidate);
  bool alwaysRuns(const Variant &variant) const { return result.alwaysRuns(variant); }

  Buffers buffers;
  const Target &target;
  const Options &options;

private:
  /// For a nest without contractions.
  Steps generate(const Nest &nest, Purpose purpose);

  Plan &result;
  bool launchesEarly;
  std::map<std::string, int> kernelsByText;
};

/// What `make` gives for 32-bit indices if those do: at the hints, or for a kernel that
/// `fitsAnySize`, always.
Draft draftWithLeastIndices(const Nest &nest, bool fitsAnySize,
                            const std::function<Draft(DType)> &make);

/// The variants of one choice, best first. Those that could never be chosen are not compiled.
class Offers {
public:
  explicit Offers(Planner &planner, Purpose purpose = {})
      : planner(planner), maySplit(purpose.maySplit), shortestRow(purpose.shortestRow),
        isFallback(purpose.isFallback), reversed(purpose.reversed) {}

  void add(Candidate candidate);
  /// A step that is a choice of only one variant passes its conditions on to the new variant.
  void add(std::string label, std::vector<Expr> required, const Expr &preferred,
           const std::function<Steps()> &makeSteps);
  void add(Variant variant);
  /// Whether a variant that always runs has been added.
  bool isComplete() const { return isClosed; }
  /// The variants so far. One that no launch could reach is not added.
  size_t count() const { return variants.size(); }
  Steps finish() &&;

  Planner &planner;
  const bool maySplit;
  const int shortestRow;

private:
  bool isReachable(std::span<const Expr> required, const Expr &preferred) const;

  bool isFallback, reversed;
  std::vector<Variant> variants;
  bool isClosed = false;
};

} // namespace fusec
