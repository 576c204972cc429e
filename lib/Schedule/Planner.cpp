// Picks a template for each nest, and compiles the variants that it offers.
#include "Planner.h"

#include "Emit/EmitTile.h"
#include "Matmul/FewRows.h"
#include "Matmul/Offer.h"
#include "Matmul/Window.h"
#include "Templates/CrosswiseLoads.h"
#include "Templates/Reductions.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>

namespace fusec {
namespace {

/// Whether a row's contiguous runs are shorter than a cache line, with other rows in between.
bool hasShortRuns(const NestLayout &layout) {
  std::vector<int> axes = layout.ordered(layout.nest.allAxes());
  auto run = layout.nest.extents[layout.contiguous].constant();
  return run && *run * byteSize(layout.major[0].type) < lineBytes && axes.size() > 2 &&
         has(layout.form.outer, axes[axes.size() - 2]) &&
         layout.ordered(layout.form.inner).size() > 1;
}

/// Half as many threads along the loop, which have half as many partial results to exchange.
std::optional<Candidate> withFewerThreads(Candidate candidate) {
  Tiling &tiling = candidate.tiling;
  auto loop = std::ranges::find_if(tiling.dims, &TileDim::loops);
  if (loop == tiling.dims.end() || !tiling.stashed.empty() || loop->threads % 2 != 0 ||
      tiling.threads() % (2 * warpSize) != 0)
    return std::nullopt;
  loop->threads /= 2;
  return candidate;
}

void addConditions(Variant &variant, std::span<const Expr> conditions) {
  for (const Expr &condition : conditions)
    if (!always(condition) && std::ranges::count(variant.required, condition) == 0)
      variant.required.push_back(condition);
}

} // namespace

Planner::Planner(const NestProgram &program, Plan &plan, const Options &options)
    : buffers(program.tensors, plan), target(plan.target), options(options), result(plan),
      launchesEarly(options.dependentLaunch && target.hasDependentLaunch()) {}

Steps Planner::plan(const Nest &nest, Purpose purpose) {
  if (hasContraction(nest)) {
    // A slab may have left a single row.
    const auto found = asMatmul(nest, buffers.tensors());
    const auto *matmul = std::get_if<Matmul>(&found);
    return matmul ? planMatmul(withPlainWindows(*matmul, buffers.tensors()), *this, purpose)
                  : plan(withoutContractions(nest), purpose);
  }
  std::optional<int> rowAxis = purpose.maySplit && !purpose.isFallback
                                   ? symbolicRowAxis(nest, buffers.tensors(), options.fewRows)
                                   : std::nullopt;
  if (!rowAxis)
    return generate(nest, purpose);

  Offers offers(*this);
  const int64_t covered = offerFewRows(nest, *rowAxis, Interval::infinity, offers);
  const bool isFallback = always(le(nest.extents[*rowAxis], covered));
  offers.add("generated", {}, 1, [&] {
    return generate(
        nest,
        {.maySplit = !isFallback, .isFallback = isFallback, .shortestRow = purpose.shortestRow});
  });
  return std::move(offers).finish();
}

Steps Planner::generate(const Nest &nest, Purpose purpose) {
  const Nest normal = normalizeAxes(nest);
  Offers offers(*this, purpose);
  if (offerWindows(normal, offers))
    return std::move(offers).finish();
  NestLayout layout(splitAtConcatenations(normal), buffers.tensors());
  Steps steps;
  if (purpose.maySplit && !purpose.isFallback)
    for (const Nest &copy : transposeCrosswiseLoads(layout, buffers))
      std::ranges::move(generate(copy, purpose), std::back_inserter(steps));
  const Form &form = layout.form;
  if (form.inner == 0) {
    for (const Candidate &candidate : pointwiseCandidates(layout, purpose))
      offers.add(candidate);
  } else if (!form.sorts.empty()) {
    offerSorts(layout, offers);
  } else if (!form.sideReductions.empty()) {
    offerRowsWithSideReductions(layout, offers);
  } else if (layout.contiguous >= 0 && has(form.outer, layout.contiguous) &&
             !layout.ordered(form.inner).empty()) {
    offerColumns(layout, offers);
  } else {
    if (purpose.maySplit && form.sweeps.empty() && !layout.major.empty() &&
        layout.contiguous >= 0) {
      if (layout.crosswise >= 0 && form.outer == 0 && passCount(layout) == 1)
        offerTransposingReduction(layout, offers);
      else if (hasShortRuns(layout))
        offerShortRunsAsColumns(layout, offers);
    }
    offerRows(layout, offers);
  }
  std::ranges::move(std::move(offers).finish(), std::back_inserter(steps));
  return steps;
}

Steps Planner::followedBy(Steps first, std::span<const Nest> later) {
  for (const Nest &nest : later) {
    bool combinesParts = &nest == later.data();
    std::ranges::move(plan(nest, {.maySplit = !combinesParts, .reversed = !combinesParts}),
                      std::back_inserter(first));
  }
  return first;
}

KernelBuilder Planner::newKernel(DType indexType, int threads) const {
  return {target, indexType, threads, launchesEarly};
}

Draft Planner::draft(const Candidate &candidate, DType indexType) {
  const Tiling &tiling = candidate.tiling;
  KernelBuilder b(target, indexType, tiling.threads(), launchesEarly && tiling.mayLaunchEarly);
  emitTile(b, buffers, candidate.nest, tiling, b.special(instr::Special::Kind::Block));
  auto [kernel, needs] = std::move(b).finish();
  kernel.minBlocksPerSm = tiling.minBlocksPerSm;
  kernel.clusterSize = tiling.clusterSize();
  kernel.maxSharedBytes =
      static_cast<int>(needs.sharedBytes.constant().value_or(tiling.maxSharedBytes));
  std::ranges::copy(candidate.required, std::back_inserter(needs.required));
  needs.required.push_back(le(needs.sharedBytes, tiling.maxSharedBytes > 0
                                                     ? tiling.maxSharedBytes
                                                     : target.sharedBytesPerBlock()));
  return {std::move(kernel), std::move(needs), tiling.blocks(candidate.nest), indexType};
}

Draft finishDraft(KernelBuilder &&b, const Expr &blocks, int minBlocksPerSm) {
  const DType indexType = b.indexType();
  auto [kernel, needs] = std::move(b).finish();
  kernel.minBlocksPerSm = minBlocksPerSm;
  kernel.maxSharedBytes = static_cast<int>(needs.sharedBytes.constantTerm());
  return {std::move(kernel), std::move(needs), blocks, indexType};
}

Draft draftWithLeastIndices(const Nest &nest, bool fitsAnySize,
                            const std::function<Draft(DType)> &make) {
  if (fitsAnySize && nest.size(nest.allAxes()).range().max > std::numeric_limits<int32_t>::max())
    return make(DType::I64);
  Draft narrow = make(DType::I32);
  bool fits = std::ranges::all_of(narrow.needs.fitsIndexType, [&](const Expr &condition) {
    return !fitsAnySize && atHints(condition) == 1;
  });
  return fits ? narrow : make(DType::I64);
}

Draft Planner::draft(const Candidate &candidate) {
  return draftWithLeastIndices(candidate.nest, candidate.tiling.fitsAnySize,
                               [&](DType indexType) { return draft(candidate, indexType); });
}

Variant Planner::launch(std::string label, Draft draft) {
  Variant variant{std::move(label)};
  for (auto [buffer, bytes] : draft.needs.alignments)
    if (!buffers.isAlwaysAligned(buffer, bytes))
      variant.alignments.push_back({buffer, bytes});
  addConditions(variant, draft.needs.required);
  addConditions(variant, draft.needs.fitsIndexType);
  if (std::ranges::any_of(variant.required, never))
    return variant;

  auto [entry, isNew] = kernelsByText.emplace(toString(draft.kernel), result.kernels.size());
  if (isNew)
    result.kernels.push_back(std::move(draft.kernel));
  variant.steps = {
      Launch{entry->second, draft.blocks, draft.needs.sharedBytes, draft.needs.arguments}};
  return variant;
}

Variant Planner::compile(const Candidate &candidate) {
  Draft made = draft(candidate);
  if (made.kernel.maxSharedBytes >
      (candidate.tiling.fitsAnySize ? target.portableSharedBytes() : target.sharedBytesPerBlock()))
    if (std::optional<Candidate> smaller = withFewerThreads(candidate))
      return compile(*smaller);
  Variant variant = launch(candidate.label, std::move(made));
  variant.preferred = candidate.preferred;
  return variant;
}

bool Offers::isReachable(std::span<const Expr> required, const Expr &preferred) const {
  return !isClosed && !never(preferred) && std::ranges::none_of(required, never);
}

void Offers::add(Candidate candidate) {
  // Blocks that loop have no common end to start from.
  candidate.tiling.reversed =
      reversed && std::ranges::none_of(candidate.tiling.dims, &TileDim::loops);
  if (isReachable(candidate.required, candidate.preferred) &&
      (!isFallback || candidate.tiling.fitsAnySize))
    add(planner.compile(candidate));
}

void Offers::add(std::string label, std::vector<Expr> required, const Expr &preferred,
                 const std::function<Steps()> &makeSteps) {
  if (!isReachable(required, preferred))
    return;
  Variant variant{.label = std::move(label), .preferred = preferred};
  addConditions(variant, required);
  for (Step &step : makeSteps()) {
    auto *choice = std::get_if<Choice>(&step);
    if (!choice || choice->variants.size() > 1) {
      variant.steps.push_back(std::move(step));
      continue;
    }
    Variant &sole = choice->variants[0];
    addConditions(variant, sole.required);
    std::ranges::copy(sole.alignments, std::back_inserter(variant.alignments));
    std::ranges::move(sole.steps, std::back_inserter(variant.steps));
  }
  add(std::move(variant));
}

void Offers::add(Variant variant) {
  if (!isReachable(variant.required, variant.preferred))
    return;
  isClosed = planner.alwaysRuns(variant);
  variants.push_back(std::move(variant));
}

Steps Offers::finish() && {
  ensure(isClosed, "some variant is legal at every size");
  return {Choice{std::move(variants)}};
}

} // namespace fusec
