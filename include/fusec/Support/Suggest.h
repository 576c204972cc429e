// Finding the name that a user meant.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusec {

/// The end of a message about a misspelled `name`: "; did you mean 'NEAREST'?", or nothing if no
/// candidate is close. Of equally close candidates, the first in alphabetical order wins.
std::string didYouMean(std::string_view name, const std::vector<std::string_view> &candidates);

/// The same for any range of strings.
template <typename Range> std::string didYouMean(std::string_view name, const Range &candidates) {
  std::vector<std::string_view> views;
  for (const auto &candidate : candidates)
    views.emplace_back(candidate);
  return didYouMean(name, views);
}

} // namespace fusec
