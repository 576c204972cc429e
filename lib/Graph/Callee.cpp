// Callees as the printed IRs show them.
#include "fusec/Graph/Callee.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace fusec {

std::string toString(const Callee &callee) {
  if (const auto *function = std::get_if<ExternFunction>(&callee))
    return fmt::format("extern {:?}", function->name) +
           (function->integers.empty() ? "" : " integers=" + toString(function->integers)) +
           (function->floats.empty() ? "" : fmt::format(" floats={}", function->floats));
  const auto &collective = std::get<Collective>(callee);
  std::string text(collectiveNames[int(collective.kind)]);
  if (collective.kind != Collective::Kind::AllGather)
    text += fmt::format(" {}", rankReductionNames[int(collective.reduction)]);
  if (collective.ranks > 0)
    text += fmt::format(" ranks={}", collective.ranks);
  return collective.group.empty() ? text : fmt::format("{} group={:?}", text, collective.group);
}

} // namespace fusec
