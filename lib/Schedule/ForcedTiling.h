// The hidden flag `--tiling`, which picks among a template's tilings for tests and measurements.
#pragma once

#include <algorithm>
#include <sstream>
#include <string>
#include <vector>

namespace fusec {

/// Those between the commas.
inline std::vector<std::string> wordsOf(const std::string &flag) {
  std::vector<std::string> words;
  std::istringstream stream(flag);
  for (std::string word; std::getline(stream, word, ',');)
    words.push_back(word);
  return words;
}

/// Keeps the tilings whose label has the word or, after a `-`, lacks it. `any=N` keeps the Nth.
template <typename Tiling> void keepTilings(std::vector<Tiling> &tilings, const std::string &word) {
  if (word.starts_with("any=") && !tilings.empty()) {
    tilings = {tilings[std::stoul(word.substr(word.find('=') + 1)) % tilings.size()]};
    return;
  }
  const bool excludes = word.starts_with('-');
  const std::string sought = excludes ? " " + word.substr(1) : " " + word + " ";
  std::erase_if(tilings, [&](const Tiling &tiling) {
    return ((" " + toString(tiling) + " ").find(sought) != std::string::npos) == excludes;
  });
}

} // namespace fusec
