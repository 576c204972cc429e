// Rows that do not fit in registers: kept in shared memory, streamed, or split across kernels.
#include "Reductions.h"

#include "../Emit/RowPasses.h"
#include "../Rewrite/Rewrite.h"

#include <algorithm>

namespace fusec {
namespace {

/// For each pass over a row, the ops that it needs directly.
std::map<int, std::vector<int>> rootsByPass(const NestLayout &layout) {
  const Nest &nest = layout.nest;
  std::vector<int> phases = phasesOf(nest, layout.form.inner);
  std::map<int, std::vector<int>> roots;
  auto add = [&](const std::vector<int> &inputs) {
    int phase = 0;
    for (int input : inputs)
      phase = std::max(phase, phases[input]);
    std::ranges::copy(inputs, std::back_inserter(roots[phase]));
  };
  for (int reduction : layout.form.rowReductions)
    add(inputsOf(nest.ops[reduction]));
  for (const Sink &sink : nest.sinks)
    if ((sink.axes & layout.form.inner) != 0)
      add(inputsOf(sink));
  return roots;
}

Candidate streamCandidate(const NestLayout &layout, const Streaming &streaming,
                          const Vectors &vectors, std::string_view kind, const Expr &blocks,
                          bool clustered) {
  Tiling tiling = streaming.tile(layout, vectors);
  loopingDim(tiling).blocks = blocks;
  loopingDim(tiling).clustered = clustered;
  std::string cluster = clustered ? fmt::format(" by clusters of {}", toString(blocks)) : "";
  return {fmt::format("{}{}, {}", kind, cluster, vectors.label),
          vectors.nest,
          tiling,
          {vectors.required}};
}

/// Whether no GPU holds the nest's data once the symbol `length` is `least`, as soon happens to
/// square matrices.
bool outgrowsMemory(const Nest &nest, const Expr &length, int64_t least) {
  constexpr int64_t mostPoints = int64_t{1} << 36;
  const Atom *own = length.atom();
  if (!own || own->kind != AtomKind::Symbol)
    return false;
  Expr points = substitute(nest.size(nest.allAxes()), [&](const Atom &atom) -> std::optional<Expr> {
    if (atom.kind != AtomKind::Symbol)
      return std::nullopt;
    Symbol grown = atom.symbol;
    grown.range.min =
        std::clamp(atom.hash == own->hash ? least : 1, atom.range.min, atom.range.max);
    return Expr::symbol(grown);
  });
  return points.range().min > mostPoints;
}

} // namespace

TileDim &loopingDim(Tiling &tiling) { return *std::ranges::find_if(tiling.dims, &TileDim::loops); }

int passCount(const NestLayout &layout) { return static_cast<int>(rootsByPass(layout).size()); }

std::vector<int> loadsToStash(const NestLayout &layout) {
  const Nest &nest = layout.nest;
  std::vector<int> passesThatNeed(nest.ops.size());
  for (const auto &[pass, roots] : rootsByPass(layout)) {
    std::vector<bool> needed(nest.ops.size());
    for (int root : roots)
      needed[root] = true;
    for (size_t number = needed.size(); number-- > 0;) {
      passesThatNeed[number] += needed[number];
      if (needed[number] && !nest.ops[number].as<nest::Reduce>())
        for (int input : inputsOf(nest.ops[number]))
          needed[input] = true;
    }
  }
  std::vector<int> loads;
  for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
    const NestOp &op = nest.ops[number];
    if (op.as<nest::Load>() && passesThatNeed[number] > 1 && inputsOf(op).empty() &&
        includes(op.axes, nest.allAxes() & ~layout.unrolled))
      loads.push_back(number);
  }
  return loads;
}

void offerStreams(const NestLayout &layout, const Streaming &streaming, Offers &offers, int cluster,
                  const Expr &preferred) {
  for (const Vectors &vectors : streaming.vectors(layout)) {
    Candidate candidate =
        streamCandidate(layout, streaming, vectors, "streamed", cluster, cluster > 1);
    candidate.preferred = preferred;
    offers.add(candidate);
  }
}

void offerFallback(const NestLayout &layout, const Streaming &streaming, Offers &offers) {
  offers.add(streamCandidate(layout, streaming, layout.fallback(), "streamed", 1, false));
}

Expr offerStashes(const NestLayout &layout, const Streaming &streaming, Offers &offers) {
  constexpr int reservedBytes = 16 * 1024; // For the exchange of partial results.
  constexpr int leastBytes = 16 * 1024;    // Less is not worth sharing with another block.
  const Target &target = offers.planner.target;
  int mostBytes = target.sharedBytesPerBlock() - reservedBytes;
  // With three blocks to a multiprocessor, one can load while the others compute.
  int usualBytes = std::min(64 * 1024, mostBytes);
  int largestCluster = target.hasClusters() && layout.form.sweeps.empty() ? 16 : 1;
  std::vector<int> stashed = loadsToStash(layout);
  if (stashed.empty())
    return 0;

  Expr hasRoom = 0;
  for (int cluster = 1; cluster <= largestCluster && !always(hasRoom); cluster *= 2) {
    bool isLargest = cluster == largestCluster;
    for (const Vectors &vectors : streaming.vectors(layout)) {
      Candidate candidate = streamCandidate(layout, streaming, vectors, "held in shared memory",
                                            cluster, cluster > 1);
      Tiling &tiling = candidate.tiling;
      int bytesPerStep = bytesPerPoint(layout.nest, stashed);
      Expr rowTiles = 1;
      for (const TileDim &dim : tiling.dims) {
        bytesPerStep *= dim.loops ? 1 : dim.tilePoints();
        rowTiles = rowTiles * (dim.loops ? 1 : dim.tileCount(layout.nest));
      }
      TileDim &row = loopingDim(tiling);
      // An odd row fills its last step poorly, and a block has few steps.
      if (vectors.peelTo)
        row.repeats = std::min(row.repeats, 2);
      Expr length = layout.nest.size(row.axisSet());
      auto longestIn = [&](int bytes) {
        return int64_t{bytes / bytesPerStep / row.tilePoints()} * row.tilePoints() * cluster;
      };
      auto needsAtMost = [&](int bytes) { return le(length, longestIn(bytes)); };
      // Few rows go on to a larger cluster, as long as its blocks have enough to do.
      Expr areFew = lt(rowTiles * cluster * 2, smCount());
      bool expectsFewRows = atHints(rowTiles) < atHints(smCount());
      // A block that has its multiprocessor to itself needs more threads.
      if (&row == tiling.dims.data() && isLargest && cluster > 1 &&
          (expectsFewRows || !always(needsAtMost(usualBytes))))
        row.threads = atHints(areFew) != 0 ? 1024 : 512;
      // Left to itself, ptxas saves registers by waiting for one shifted operand after another.
      if (row.hasMargin)
        tiling.minBlocksPerSm = 1024 / tiling.threads();
      tiling.stashed = stashed;
      tiling.copiesAsync =
          target.hasAsyncCopy() &&
          vectors.lanes * byteSize(layout.nest.ops[stashed[0]].types[0]) >= leastAsyncBytes;
      tiling.maxSharedBytes = target.sharedBytesPerBlock();
      candidate.required.push_back(needsAtMost(mostBytes));
      if (!isLargest)
        candidate.preferred = expectsFewRows
                                  ? needsAtMost(usualBytes) && (!areFew || needsAtMost(leastBytes))
                                  : needsAtMost(usualBytes);
      hasRoom = isLargest ? needsAtMost(mostBytes) : candidate.preferred;
      if (outgrowsMemory(layout.nest, length, longestIn(usualBytes)))
        hasRoom = 1;
      offers.add(candidate);
    }
  }
  return hasRoom;
}

std::vector<int> keptAxes(const NestLayout &layout, AxisSet over) {
  std::vector<int> kept;
  for (int axis = 0; axis < static_cast<int>(layout.nest.extents.size()); ++axis)
    if (has(layout.unrolled & ~over, axis))
      kept.push_back(axis);
  std::ranges::copy(layout.ordered(~over), std::back_inserter(kept));
  return kept;
}

void offerSplit(const NestLayout &layout, const Streaming &streaming, const Split &split,
                Offers &offers) {
  if (!layout.form.sweeps.empty() || !offers.maySplit || split.parts == 1)
    return;
  offers.add("split across blocks", {split.required}, split.preferred, [&] {
    std::vector<int> phases = phasesOf(layout.nest, layout.form.inner);
    Spill spill{{}, split.over, keptAxes(layout, split.over), split.capacity};
    std::ranges::copy_if(layout.form.rowReductions, std::back_inserter(spill.reductions),
                         [&](int number) { return phases[number] == 1; });
    Planner &planner = offers.planner;
    std::vector<Nest> nests = splitAcrossBlocks(layout.nest, spill, split.parts, planner.buffers);

    // The tiling must keep to the axes of the whole nest, from which the parts were counted.
    NestLayout first = layout;
    first.nest = nests[0];
    first.form = std::get<Form>(formOf(first.nest, planner.buffers.tensors()));
    Offers shares(planner);
    std::vector<Vectors> forms = streaming.vectors(first);
    forms.push_back(first.fallback());
    for (const Vectors &vectors : forms)
      shares.add(streamCandidate(first, streaming, vectors, "partial results", split.parts, false));
    return planner.followedBy(std::move(shares).finish(), std::span(nests).subspan(1));
  });
}

void offerChunkedScans(const NestLayout &layout, int64_t chunk, const Expr &preferred,
                       Offers &offers) {
  const Nest &nest = layout.nest;
  const Form &form = layout.form;
  std::vector<int> axes = layout.ordered(form.inner);
  if (form.sweeps.empty() || !form.rowReductions.empty() || axes.size() != 1 || !offers.maySplit)
    return;
  std::vector<bool> followsScan = dependingOn(nest, form.sweeps);
  for (int scan : form.sweeps)
    for (int input : inputsOf(nest.ops[scan]))
      if (followsScan[input])
        return;
  if (!std::ranges::all_of(nest.sinks,
                           [&](const Sink &sink) { return sink.axes == nest.allAxes(); }))
    return;

  // Chunks have a constant length, and would hide whether the whole is a multiple of the vectors.
  std::vector<Vectors> forms = has(form.inner, layout.contiguous)
                                   ? layout.vectors(form.inner, false)
                                   : std::vector<Vectors>{{.label = "whole", .nest = nest}};
  for (const Vectors &vectors : forms) {
    const bool endsApart = has(form.inner, layout.contiguous) && !vectors.isAligned;
    const Expr required = endsApart ? ge(nest.extents[axes[0]], chunk) : vectors.required;
    const std::string label = endsApart ? "the last apart" : vectors.label;
    offers.add("scanned in chunks, " + label, {required}, preferred, [&] {
      Planner &planner = offers.planner;
      std::vector<Nest> nests =
          chunkScans(vectors.nest, axes[0], chunk, endsApart, planner.buffers);
      Steps steps;
      for (const Nest &part : nests) {
        const bool rereads = &part == &nests[2];
        std::ranges::move(planner.plan(part, {.maySplit = false, .reversed = rereads}),
                          std::back_inserter(steps));
      }
      return steps;
    });
  }
}

} // namespace fusec
