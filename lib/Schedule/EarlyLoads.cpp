// Only loads before the first exchange between threads move, since those hold registers at once
// anyway.
#include "EarlyLoads.h"

#include <algorithm>

namespace fusec {
namespace {

bool isSync(const Instr &instr, instr::Sync::Kind kind) {
  const auto *sync = std::get_if<instr::Sync>(&instr);
  return sync && sync->kind == kind;
}

class LoadMover {
public:
  LoadMover(Kernel &kernel, const std::set<int> &weightParameters)
      : body(kernel.body), isLate(kernel.regTypes.size()) {
    for (const Instr &instr : body)
      if (const auto *param = std::get_if<instr::Param>(&instr);
          param && weightParameters.contains(param->index))
        weights.insert(param->result.id);
  }

  void run() {
    const auto wait = std::ranges::find_if(
        body, [](const Instr &instr) { return isSync(instr, instr::Sync::Kind::PriorKernels); });
    std::vector<Body::iterator> moved, arithmetic;
    for (auto at = wait; at != body.end() && (at == wait || mayBePassed(*at)); ++at) {
      if (!canMove(*at))
        continue;
      arithmetic.push_back(at);
      if (auto *load = std::get_if<instr::Load>(&*at)) {
        load->isEarly = true;
        moved = arithmetic;
      }
    }
    auto place = wait;
    for (const auto at : moved)
      std::rotate(place++, at, at + 1);
  }

private:
  static bool mayBePassed(const Instr &instr) {
    return std::holds_alternative<instr::Constant>(instr) ||
           std::holds_alternative<instr::Param>(instr) ||
           std::holds_alternative<instr::Special>(instr) ||
           std::holds_alternative<instr::Compute>(instr) ||
           std::holds_alternative<instr::Repack>(instr) ||
           std::holds_alternative<instr::Load>(instr) ||
           isSync(instr, instr::Sync::Kind::ReleaseNext);
  }

  /// Also notes its results, if they are not there before the wait. A weight's own are not.
  bool canMove(const Instr &instr) {
    auto late = [&](Reg reg) { return reg && isLate[reg.id]; };
    auto noteLate = [&](std::span<const Reg> results) {
      for (Reg result : results)
        isLate[result.id] = true;
      return false;
    };
    if (const auto *load = std::get_if<instr::Load>(&instr)) {
      noteLate(load->results);
      const Address &address = load->address;
      return address.space == Space::Global && weights.contains(address.base.id) &&
             !late(address.offset) && !late(load->mask);
    }
    if (const auto *compute = std::get_if<instr::Compute>(&instr))
      return std::ranges::none_of(compute->operands, late) || noteLate({&compute->result, 1});
    if (const auto *param = std::get_if<instr::Param>(&instr))
      return !late(param->element) || noteLate({&param->result, 1});
    if (const auto *repack = std::get_if<instr::Repack>(&instr))
      return noteLate(repack->results);
    return !std::holds_alternative<instr::Sync>(instr);
  }

  Body &body;
  std::vector<bool> isLate; ///< By register.
  std::set<int> weights;    ///< The registers that point to them.
};

} // namespace

void loadBeforeWaiting(Kernel &kernel, const std::set<int> &weightParameters) {
  LoadMover(kernel, weightParameters).run();
}

} // namespace fusec
