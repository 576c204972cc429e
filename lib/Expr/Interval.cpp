// Constant bounds of expressions, in arithmetic that saturates to the infinities.
#include "Internal.h"

#include <algorithm>

namespace fusec::detail {
namespace {

constexpr int64_t infinity = Interval::infinity;

bool isInfinite(int64_t end) { return end == infinity || end <= -infinity; }

/// `fallback` is the infinity on this end's side, which is always a true bound.
int64_t addEnds(int64_t a, int64_t b, int64_t fallback) {
  int64_t result = 0;
  return isInfinite(a) || isInfinite(b) || __builtin_add_overflow(a, b, &result) ? fallback
                                                                                 : result;
}

int64_t multiplyEnds(int64_t a, int64_t b) {
  if (a == 0 || b == 0)
    return 0;
  int64_t result = 0;
  if (isInfinite(a) || isInfinite(b) || __builtin_mul_overflow(a, b, &result))
    return (a < 0) == (b < 0) ? infinity : -infinity;
  return result;
}

Interval rangeOfQuotient(Interval a, Interval b) {
  if (b.min < 0)
    return {};
  int64_t least = std::max<int64_t>(b.min, 1);
  int64_t most = std::max<int64_t>(b.max, 1);
  auto divide = [](int64_t end, int64_t by) {
    return isInfinite(end) ? end : applyAtom(AtomKind::FloorDiv, end, by);
  };
  Interval range{divide(a.min, a.min < 0 ? least : most), divide(a.max, a.max < 0 ? most : least)};
  return b.min == 0 ? Interval{std::min<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)}
                    : range;
}

Interval rangeOfRemainder(Interval a, Interval b) {
  if (b.min < 0)
    return {};
  int64_t most = isInfinite(b.max) ? infinity : std::max<int64_t>(b.max - 1, 0);
  return {0, a.min >= 0 ? std::min(a.max, most) : most};
}

} // namespace

Interval operator+(Interval a, Interval b) {
  return {addEnds(a.min, b.min, -infinity), addEnds(a.max, b.max, infinity)};
}

Interval operator*(Interval a, Interval b) {
  auto [least, most] = std::minmax({multiplyEnds(a.min, b.min), multiplyEnds(a.min, b.max),
                                    multiplyEnds(a.max, b.min), multiplyEnds(a.max, b.max)});
  return {least, most};
}

Interval rangeOfAtom(const Atom &atom) {
  if (atom.kind == AtomKind::Symbol)
    return {std::max(atom.symbol.range.min, -infinity), atom.symbol.range.max};
  Interval a = atom.operands.front().range();
  Interval b = atom.operands.back().range();
  switch (atom.kind) {
  case AtomKind::Index: return {0, isInfinite(a.max) ? infinity : std::max<int64_t>(a.max - 1, 0)};
  case AtomKind::FloorDiv: return rangeOfQuotient(a, b);
  case AtomKind::Mod: return rangeOfRemainder(a, b);
  case AtomKind::Min:
  case AtomKind::Max:
  case AtomKind::Log2Ceil:
  case AtomKind::Pow2:
    return {applyAtom(atom.kind, a.min, b.min), applyAtom(atom.kind, a.max, b.max)};
  default: return {0, 1};
  }
}

} // namespace fusec::detail
