// Each template offers the variants that between them run a form of nest well at every size.
#pragma once

#include "../Planner.h"
#include "NestLayout.h"

namespace fusec {

/// In every pointwise block, so that any of them can share a launch.
constexpr int pointwiseThreads = 256;

/// The last candidate is legal everywhere.
std::vector<Candidate> pointwiseCandidates(const NestLayout &layout, Purpose purpose);
/// For a nest whose accesses are contiguous along two different axes.
Tiling transposingTiling(const NestLayout &layout, Vectors &vectors);

/// For windows that overlap. Gives false, and offers nothing, for any other nest.
bool offerWindows(const Nest &nest, Offers &offers);
/// For reductions and scans along the contiguous axis.
void offerRows(const NestLayout &layout, Offers &offers);
/// For rows with reductions across them on the side.
void offerRowsWithSideReductions(const NestLayout &layout, Offers &offers);
/// For reductions and scans across the contiguous axis.
void offerColumns(const NestLayout &layout, Offers &offers);
/// For rows whose contiguous runs are short, and lie side by side with those of other rows.
void offerShortRunsAsColumns(const NestLayout &layout, Offers &offers);
/// For any nest with a sort.
void offerSorts(const NestLayout &layout, Offers &offers);
/// For a partial sort, and then the nests that can follow it in its last kernel.
void offerPartialSorts(const Nest &sort, std::span<const Nest> followers, Offers &offers);
/// For a reduction of everything beside a transposition.
void offerTransposingReduction(const NestLayout &layout, Offers &offers);

} // namespace fusec
