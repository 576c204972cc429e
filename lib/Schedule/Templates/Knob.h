#pragma once
#include <cstdlib>
namespace fusec {
inline int knob(const char *name, int value) {
  const char *set = std::getenv(name);
  return set ? std::atoi(set) : value;
}
} // namespace fusec
