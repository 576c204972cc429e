// A rehearsal is a launch on a device that only counts.
#include "fusec/Run/Rehearsal.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <span>

namespace fusec {
namespace {

class Forcer : public RtChooser {
public:
  explicit Forcer(const ForcedVariants &forced, Rehearsal *notes = nullptr)
      : RtChooser{&chooseFor}, forced(forced), notes(notes) {}

private:
  static int chooseFor(RtChooser *self, RtCall *call, const RtChoice *choice, int preferred) {
    return static_cast<Forcer *>(self)->pick(call, *choice, preferred);
  }

  /// A variant whose conditions overflow is not legal, but does not fail the call.
  static bool isLegal(RtCall *call, const RtVariant &variant) {
    const bool holds = rtIsLegal(call, &variant) && call->status == RtSuccess;
    call->status = RtSuccess;
    return holds;
  }

  int pick(RtCall *call, const RtChoice &choice, int preferred) {
    const ChoiceId id{call->stage, choice.variants.start};
    const std::span variants(RT_ITEMS(RtVariant, call->words, choice.variants),
                             choice.variants.count);
    const auto wish = forced.find(id);
    const int number =
        wish != forced.end() && isLegal(call, variants[wish->second]) ? wish->second : preferred;
    if (!notes || !call->enqueues)
      return number;
    path.resize(call->choiceDepth);
    if (notes->taken.emplace(id, number).second) {
      notes->labels.emplace_back(RT_AT(char, call->words, variants[number].label));
      for (int other = 0; other < std::ssize(variants); ++other)
        if (other != number && isLegal(call, variants[other]))
          notes->alternatives.push_back({{id, other}, {path.begin(), path.end()}});
    }
    path.emplace_back(id, number);
    return number;
  }

  const ForcedVariants &forced;
  Rehearsal *notes;
  std::vector<std::pair<ChoiceId, int>> path; ///< The variants that enclose the current choice.
};

/// A copy of the real module whose device counts launches instead of running them.
struct CountingModule : RtModule {
  Rehearsal *notes = nullptr;
  mutable std::set<uint64_t> runningLoops; ///< By their flags' addresses.

  static const CountingModule &of(const RtModule *module) {
    return *static_cast<const CountingModule *>(module);
  }
};

RtDevice countingDevice(RtDevice device) {
  device.launch = [](RtCall *call, const RtLaunch *launch, int64_t blocks, int64_t) {
    Rehearsal &notes = *CountingModule::of(call->module).notes;
    ++notes.launches;
    notes.threads += blocks * rtKernel(call, launch)->threads;
    return 0;
  };
  device.multiply = [](RtCall *call, const RtProduct *, const RtMatmul *) {
    ++CountingModule::of(call->module).notes->launches;
    return 0;
  };
  device.encodeTensorMap = [](RtCall *, const RtTensorMap *, void *) { return 0; };
  device.download = [](const RtModule *module, void *to, uint64_t flag, size_t bytes, void *) {
    std::set<uint64_t> &running = CountingModule::of(module).runningLoops;
    const bool starts = running.insert(flag).second;
    if (!starts)
      running.erase(flag);
    std::memset(to, starts, bytes);
    return 0;
  };
  return device;
}

/// Forces as many of the wanted variants as one run can take.
ForcedVariants forceTogether(const std::vector<const Rehearsal::Alternative *> &wanted) {
  ForcedVariants forced;
  for (const Rehearsal::Alternative *alternative : wanted) {
    ForcedVariants needed = alternative->path;
    needed.insert(alternative->variant);
    const bool agrees = std::ranges::all_of(needed, [&](const auto &entry) {
      const auto found = forced.find(entry.first);
      return found == forced.end() || found->second == entry.second;
    });
    if (agrees)
      forced.merge(needed);
  }
  return forced;
}

} // namespace

int launchForcing(const RtModule &module, const void *args, uint64_t workspace, void *stream,
                  const ForcedVariants &forced) {
  Forcer forcer(forced);
  return rtLaunch(&module, 0, args, workspace, stream, forced.empty() ? nullptr : &forcer);
}

Rehearsal rehearse(const RtModule &module, const void *args, uint64_t workspace,
                   const ForcedVariants &forced) {
  Rehearsal notes;
  const RtDevice device = countingDevice(*module.device);
  CountingModule counting{module, &notes};
  counting.device = &device;
  Forcer forcer(forced, &notes);
  notes.status = rtLaunch(&counting, 0, args, workspace, nullptr, &forcer);
  return notes;
}

std::vector<ForcedVariants>
coverVariants(const std::function<Rehearsal(const ForcedVariants &)> &rehearse) {
  std::vector<ForcedVariants> runs;
  std::set<ForcedVariants::value_type> covered;
  std::deque<Rehearsal> rehearsals;
  std::vector<const Rehearsal::Alternative *> wanted;
  do {
    runs.push_back(forceTogether(wanted));
    const Rehearsal &notes = rehearsals.emplace_back(rehearse(runs.back()));
    covered.insert(notes.taken.begin(), notes.taken.end());
    // Count the first as covered even if a loop's counter kept it from running, so that this ends.
    if (!wanted.empty())
      covered.insert(wanted.front()->variant);
    for (const Rehearsal::Alternative &alternative : notes.alternatives)
      wanted.push_back(&alternative);
    std::erase_if(wanted, [&](const auto *other) { return covered.contains(other->variant); });
  } while (!wanted.empty());
  return runs;
}

} // namespace fusec
