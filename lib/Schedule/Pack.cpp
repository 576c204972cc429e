// A launch costs more than a small nest's work, and an optimizer step has hundreds of them.
#include "Pack.h"

#include "Alike.h"
#include "Emit/EmitTile.h"
#include "Rewrite/Rewrite.h"
#include "Templates/Templates.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>

namespace fusec {
namespace {

using enum ScalarOp;

/// A nest's candidates, one for each variant of the launch. The last is legal everywhere.
struct Member {
  std::vector<Candidate> candidates;
  HiddenNumbers hidden;
};

/// A member as one variant runs it.
struct Instance {
  const Candidate *candidate = nullptr;
  Draft draft;
  size_t body = 0; ///< Equal where the code is.
};

void revealNumbers(Draft &draft, const HiddenNumbers &hidden) {
  auto reveal = [&](Expr &expr) { expr = hidden.reveal(expr); };
  reveal(draft.blocks);
  std::ranges::for_each(draft.needs.required, reveal);
  std::ranges::for_each(draft.needs.fitsIndexType, reveal);
  for (LaunchArgument &argument : draft.needs.arguments)
    if (auto *size = std::get_if<Expr>(&argument))
      reveal(*size);
}

/// All have the same type of index.
std::vector<Instance> draftAll(std::span<const Member> members, size_t variant, Planner &planner) {
  std::vector<Instance> instances;
  DType indexType = DType::I32;
  for (const Member &member : members) {
    const Candidate &candidate = member.candidates[variant];
    instances.push_back({&candidate, planner.draft(candidate)});
    indexType = std::max(indexType, instances.back().draft.indexType);
  }
  std::map<std::string, size_t> bodies;
  for (size_t number = 0; number < members.size(); ++number) {
    auto &[candidate, draft, body] = instances[number];
    if (draft.indexType != indexType)
      draft = planner.draft(*candidate, indexType);
    body = bodies.emplace(toString(draft.kernel), bodies.size()).first->second;
    revealNumbers(draft, members[number].hidden);
  }
  return instances;
}

/// How many of the first instances have room for their parameters in one kernel.
size_t countFitting(std::span<const Instance> instances) {
  constexpr int startBytes = 4;
  constexpr int mostPadding = 4;
  std::set<size_t> bodies;
  int bytes = 0;
  size_t count = 0;
  for (const Instance &instance : instances) {
    int padding = bodies.insert(instance.body).second ? mostPadding : 0;
    bytes += startBytes + padding;
    for (const KernelParam &param : instance.draft.kernel.params)
      bytes += byteSize(param.type) + padding;
    if (bytes > maxParameterBytes && count > 0)
      break;
    ++count;
  }
  return count;
}

void gatherNeeds(LaunchNeeds &all, const LaunchNeeds &one) {
  for (auto [buffer, bytes] : one.alignments)
    all.alignments[buffer] = std::max(all.alignments[buffer], bytes);
  std::ranges::copy(one.required, std::back_inserter(all.required));
  std::ranges::copy(one.fitsIndexType, std::back_inserter(all.required));
}

/// The last instance that starts at or before `block`, by binary search.
Reg findInstance(KernelBuilder &b, Reg block, int starts, int count) {
  Reg found = b.integer(DType::I32, 0);
  for (int step = powerOfTwoAtLeast(count) / 2; step > 0; step /= 2) {
    Reg probe = b.apply(Min, {b.apply(Add, {found, b.integer(DType::I32, step)}),
                              b.integer(DType::I32, count - 1)});
    found = b.select(b.apply(Le, {b.readParameter(starts, probe), block}), probe, found);
  }
  return found;
}

/// Adds the blocks and the arguments of the instances of one body to those of `packed`.
void emitBody(KernelBuilder &b, Buffers &buffers, std::span<const Instance *const> instances,
              Draft &packed) {
  std::vector<LaunchArgument> &arguments = packed.needs.arguments;
  for (const Instance *instance : instances) {
    arguments.emplace_back(packed.blocks);
    packed.blocks = packed.blocks + instance->draft.blocks;
    gatherNeeds(packed.needs, instance->draft.needs);
  }
  arguments.emplace_back(packed.blocks);
  for (size_t parameter = 0; parameter < instances[0]->draft.needs.arguments.size(); ++parameter)
    for (const Instance *instance : instances)
      arguments.push_back(instance->draft.needs.arguments[parameter]);

  int count = static_cast<int>(instances.size());
  int starts = b.addParameterArray("starts", DType::I32, count + 1);
  auto startOf = [&](int instance) {
    return b.readParameter(starts, b.integer(DType::I32, instance));
  };
  Reg block = b.special(instr::Special::Kind::Block);
  Reg hasBegun = b.apply(Le, {startOf(0), block});
  b.when(b.both(hasBegun, b.apply(Lt, {block, startOf(count)})), [&] {
    Reg instance = findInstance(b, block, starts, count);
    b.beginParameterArrays(instance, count);
    const Candidate &candidate = *instances[0]->candidate;
    emitTile(b, buffers, candidate.nest, candidate.tiling,
             b.apply(Sub, {block, b.readParameter(starts, instance)}));
  });
}

Variant pack(std::span<const Instance> instances, Planner &planner) {
  std::map<size_t, std::vector<const Instance *>> byBody;
  for (const Instance &instance : instances)
    byBody[instance.body].push_back(&instance);
  const Draft &first = instances[0].draft;
  KernelBuilder b = planner.newKernel(first.indexType, first.kernel.threads);
  Draft packed;
  for (const auto &[body, sharers] : byBody)
    emitBody(b, planner.buffers, sharers, packed);
  auto [kernel, needs] = std::move(b).finish();
  packed.kernel = std::move(kernel);
  packed.needs.sharedBytes = needs.sharedBytes;
  packed.kernel.maxSharedBytes = static_cast<int>(needs.sharedBytes.constantTerm());
  return planner.launch(
      fmt::format("{} nests packed, {}", instances.size(), instances[0].candidate->label),
      std::move(packed));
}

Steps planMembers(std::span<const Member> members, Planner &planner) {
  std::vector<std::vector<Instance>> variants;
  for (size_t variant = 0; variant < members[0].candidates.size(); ++variant)
    variants.push_back(draftAll(members, variant, planner));
  Steps steps;
  for (size_t first = 0; first < members.size();) {
    size_t count = members.size();
    for (std::span<const Instance> instances : variants)
      count = std::min(count, countFitting(instances.subspan(first)));
    Offers offers(planner);
    for (std::span<const Instance> instances : variants)
      offers.add(pack(instances.subspan(first, count), planner));
    std::ranges::move(std::move(offers).finish(), std::back_inserter(steps));
    first += count;
  }
  return steps;
}

Steps planPointwise(std::span<const Nest> nests, Planner &planner) {
  std::vector<Member> members;
  for (auto &[nest, hidden] : generalize(nests)) {
    std::vector<Candidate> candidates = pointwiseCandidates(
        NestLayout(splitAtConcatenations(nest), planner.buffers.tensors()), {.isPacked = true});
    members.push_back({{candidates.front(), candidates.back()}, std::move(hidden)});
  }
  return planMembers(members, planner);
}

/// `blocks` walk over the nest's only axis between them.
Candidate walking(std::string label, const Vectors &vectors, const Expr &blocks) {
  constexpr int threads = 256;
  constexpr int repeats = 4;
  Tiling tiling = vectors.tiling();
  tiling.dims = {{{0}, vectors.lanes, threads, repeats, blocks, true}};
  if (vectors.lanes > 1)
    tiling.dims[0].peelTo = 0;
  return {std::move(label) + ", " + vectors.label, vectors.nest, tiling};
}

/// One launch for the partial results of all, and one for their totals.
Steps planWholeReductions(std::span<const Nest> nests, Planner &planner) {
  constexpr int pointsPerPart = 16384;
  constexpr int mostParts = 1024;
  std::vector<Member> partials, totals;
  for (GeneralNest &general : generalize(nests)) {
    hideLength(general);
    NestLayout layout(general.nest, planner.buffers.tensors());
    Expr parts = min(max(ceilDiv(layout.nest.extents[0], pointsPerPart), 1), mostParts);
    Spill spill{layout.form.rowReductions, layout.form.inner, {}, general.hidden.reveal(parts)};
    std::vector<Nest> halves = splitAcrossBlocks(layout.nest, spill, parts, planner.buffers);
    ensure(halves.size() == 2, "nothing along the axis waits for a whole reduction");

    layout.nest = halves[0];
    int lanes = layout.lanesAlong(0);
    Vectors vectors{fmt::format("vectors of {}", lanes), layout.nest, lanes};
    partials.push_back({{walking("partial results", vectors, parts),
                         walking("partial results", layout.fallback(), parts)},
                        general.hidden});
    layout.nest = normalizeAxes(halves[1]);
    totals.push_back({{walking("totals", layout.fallback(), 1)}, general.hidden});
  }
  Steps steps = planMembers(partials, planner);
  std::ranges::move(planMembers(totals, planner), std::back_inserter(steps));
  return steps;
}

} // namespace

Steps planGroup(std::span<const Nest> nests, Planner &planner) {
  bool reduces = std::ranges::any_of(nests[0].ops, &NestOp::combinedAxes);
  if (nests.size() > (reduces ? 2 : 1))
    return reduces ? planWholeReductions(nests, planner) : planPointwise(nests, planner);
  Steps steps;
  for (const Nest &nest : nests)
    std::ranges::move(planner.plan(nest), std::back_inserter(steps));
  return steps;
}

} // namespace fusec
