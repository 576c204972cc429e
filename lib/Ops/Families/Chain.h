// Joins lists of sizes, coordinates, labels or values.
#pragma once

#include <vector>

namespace fusec {

template <typename T> std::vector<T> chain(std::initializer_list<std::vector<T>> lists) {
  std::vector<T> all;
  for (const std::vector<T> &list : lists)
    all.insert(all.end(), list.begin(), list.end());
  return all;
}

} // namespace fusec
