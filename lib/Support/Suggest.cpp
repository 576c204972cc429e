// Finding the name that a user meant, by edit distance.
#include "fusec/Support/Suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <optional>
#include <utility>

namespace fusec {
namespace {

constexpr size_t longestName = 200;

bool sameLetter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

/// Counts insertions, deletions, replacements and swaps of neighbours, ignoring case.
size_t editDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), previous(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::swap(older, previous);
    std::swap(previous, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      size_t replaced = previous[j - 1] + (sameLetter(a[i - 1], b[j - 1]) ? 0 : 1);
      row[j] = std::min({replaced, previous[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && sameLetter(a[i - 1], b[j - 2]) && sameLetter(a[i - 2], b[j - 1]))
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

} // namespace

std::string didYouMean(std::string_view name, const std::vector<std::string_view> &candidates) {
  if (name.size() > longestName)
    return "";
  size_t tolerance = (name.size() + 1) / 3;
  std::optional<std::pair<size_t, std::string_view>> best;
  for (std::string_view candidate : candidates) {
    if (candidate == name || candidate.size() > name.size() + tolerance)
      continue;
    std::pair scored{editDistance(name, candidate), candidate};
    if (scored.first <= tolerance && (!best || scored < *best))
      best = scored;
  }
  return best ? "; did you mean '" + std::string(best->second) + "'?" : "";
}

} // namespace fusec
