// Groups refusals, since a model's layers repeat them.
#include "Refusals.h"

#include "fusec/Support/Error.h"

#include <algorithm>

namespace fusec::onnx {
namespace {

constexpr size_t maxGroups = 200;
constexpr size_t namesShown = 3;

std::string shortened(std::string_view text) {
  constexpr size_t longest = 400;
  std::string line(text.substr(0, longest));
  std::ranges::replace(line, '\n', ' ');
  return text.size() > longest ? line + "..." : line;
}

} // namespace

void Refusals::add(std::string_view kind, std::string_view name, std::string_view reason) {
  const Group fresh{shortened(kind), shortened(reason)};
  auto group = std::ranges::find_if(groups, [&](const Group &other) {
    return other.kind == fresh.kind && other.reason == fresh.reason;
  });
  if (group == groups.end() && groups.size() == maxGroups) {
    ++ungrouped;
    return;
  }
  if (group == groups.end())
    group = groups.insert(group, fresh);
  if (std::ranges::count(group->names, shortened(name)) == 0 && ++group->count <= namesShown)
    group->names.push_back(shortened(name));
}

void Refusals::throwIfAny() const {
  if (groups.empty())
    return;
  std::string message = "it has parts that fusec cannot import:";
  for (const auto &[kind, reason, names, count] : groups) {
    message += "\n  " + kind;
    for (const std::string &name : names)
      message += fmt::format("{} '{}'", &name == names.data() ? "" : ",", name);
    if (count > names.size())
      message += fmt::format(" and {} more", count - names.size());
    message += ": " + reason;
  }
  if (ungrouped > 0)
    message += fmt::format("\n  and {} more", ungrouped);
  throw Error(message);
}

} // namespace fusec::onnx
