// Edits of a case's lines. Most give a graph that the compiler refuses, which costs little.
#include "Shrink.h"

#include "Sketch.h"

#include <cctype>
#include <utility>

namespace fusec::fuzz {
namespace {

/// The name that a line `NAME = ...` or `_, NAME = ...` defines, or nothing.
std::string definedBy(const std::string &line) {
  size_t equals = line.find(" = ");
  if (equals == std::string::npos)
    return "";
  size_t start = line.starts_with("_, ") ? 3 : 0;
  return line.substr(start, line.find_first_of(", ", start) - start);
}

std::vector<Lines> withSimplerSettings(Lines lines) {
  std::vector<Lines> candidates;
  const Settings settings = parseSettings(lines[0]);
  for (const auto &[name, value] : settings) {
    Settings simpler = settings;
    if (std::isupper(name[0]) == 0)
      simpler.erase(name);
    else if (value > 16)
      simpler[name] = value / 16 + value % 8;
    if (simpler != settings) {
      lines[0] = toLine(simpler);
      candidates.push_back(lines);
    }
  }
  return candidates;
}

std::vector<Lines> withSimplerLine(const Lines &lines, size_t number) {
  if (number == 0)
    return withSimplerSettings(lines);
  std::vector<Lines> candidates{lines};
  candidates[0].erase(candidates[0].begin() + static_cast<ptrdiff_t>(number));
  auto replaceBy = [&](std::string text) { candidates.emplace_back(lines)[number] = text; };
  const std::string &line = lines[number];
  for (const char *attribute : {", strides=", " with strides="})
    if (size_t at = line.find(attribute); at != std::string::npos)
      replaceBy(line.substr(0, at));
  if (std::string name = definedBy(line); !name.empty())
    if (auto value = describeValue(lines, name))
      replaceBy(fmt::format("input {}: {}{}", name, toString(value->type), toString(value->shape)));
  // An output gives way to one of its operands.
  for (const std::string &definition : lines)
    if (line == "output " + definedBy(definition))
      for (const std::string &earlier : lines)
        if (std::string name = definedBy(earlier); !name.empty() && &earlier < &definition &&
                                                   findName(definition, name) != std::string::npos)
          replaceBy("output " + name);
  return candidates;
}

} // namespace

Lines shrink(Lines lines, const std::function<bool(const Lines &)> &stillFails) {
  for (bool changed = true; std::exchange(changed, false);) {
    for (size_t number = lines.size(); number-- > 0;) {
      for (Lines &candidate : withSimplerLine(lines, number)) {
        if (stillFails(candidate)) {
          lines = std::move(candidate);
          changed = true;
          break;
        }
      }
    }
  }
  return lines;
}

} // namespace fusec::fuzz
