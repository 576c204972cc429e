// The simplifier: the forms that schedules rely on, and its soundness by enumeration.
#include "Catch.h"

#include "fusec/Expr/Shape.h"
#include "fusec/Support/Error.h"

#include <fmt/ranges.h>

#include <array>
#include <random>

using namespace fusec;

namespace {

/// The values of S, T, i0 < S, i1 < 4, i2 < T and U, which is even and may be negative.
using Point = std::array<int64_t, 6>;

std::vector<Expr> variables() {
  Expr s = Expr::symbol({"S"});
  Expr t = Expr::symbol({"T"});
  Expr u = Expr::symbol({.name = "U", .range = {}, .multipleOf = 2});
  return {s, t, Expr::index('i', 0, s), Expr::index('i', 1, 4), Expr::index('i', 2, t), u};
}

std::vector<Point> allPoints() {
  std::vector<Point> points;
  for (int64_t s : {0, 1, 2, 5})
    for (int64_t t : {0, 1, 3, 4})
      for (int64_t i = 0, n = std::max<int64_t>(t, 1); i < std::max<int64_t>(s, 1) * 4 * n; ++i)
        points.push_back({s, t, i / (4 * n), i / n % 4, i % n, std::ssize(points) % 7 * 2 - 6});
  return points;
}

int64_t valueAt(const Expr &expr, const Point &point) {
  return evaluate(expr, [&](const Atom &atom) {
    const std::string &name = atom.symbol.name;
    return point.at(atom.kind == AtomKind::Index ? 2 + atom.number : name == "U" ? 5 : name == "T");
  });
}

/// Nothing is promised of an index without values, or of a division by 0.
using Outcome = std::optional<int64_t>;

/// An expression beside its values, worked out without the simplifier.
struct Sample {
  Expr expr;
  std::vector<Outcome> values;
};

class Sampler {
public:
  Sample draw(int depth) {
    if (depth == 0)
      return pick(3) == 0 ? leaf(pick(17) - 4) : leaf(variables().at(pick(6)));
    Sample a = draw(depth - 1);
    switch (pick(14)) {
    case 0: return zip(a, draw(depth - 1), std::minus<>());
    case 1:
    case 2: return zip(a, divisor(), std::multiplies<>());
    case 3:
    case 4: return quotient(a, divisor());
    case 5:
    case 6: return remainder(a, divisor());
    case 7: return extreme(a, draw(depth - 1));
    case 8: return condition(a, draw(depth - 1));
    case 9: return digits(a);
    case 10: return zip(a, draw(depth / 2), std::multiplies<>());
    case 11: return choice(condition(a, draw(0)), draw(depth / 2), draw(depth / 2));
    default: return zip(a, draw(depth - 1), std::plus<>());
    }
  }

  const std::vector<Point> points = allPoints();

private:
  int pick(int count) { return static_cast<int>(random() % count); }

  Sample leaf(const Expr &expr) const {
    Sample sample{expr, {}};
    const Atom *index = expr.hasIndices() ? expr.atom() : nullptr;
    for (const Point &point : points)
      sample.values.push_back(
          index && valueAt(index->operands[0], point) == 0 ? Outcome() : valueAt(expr, point));
    return sample;
  }

  Sample divisor() {
    auto v = variables();
    if (pick(12) == 0)
      return draw(1);
    Shape choices{2, 3, 4, 8, 12, -2, v[0], v[1], 4 * v[1], v[0] * v[1], v[0] + 1};
    return leaf(choices.at(pick(static_cast<int>(choices.size()))));
  }

  template <typename F> static Sample zip(Sample a, const Sample &b, const Expr &expr, F apply) {
    for (size_t i = 0; i < a.values.size(); ++i)
      a.values[i] = a.values[i] && b.values[i] ? apply(*a.values[i], *b.values[i]) : Outcome();
    return {expr, a.values};
  }
  template <typename F> static Sample zip(const Sample &a, const Sample &b, F apply) {
    return zip(a, b, apply(a.expr, b.expr), apply);
  }

  static Outcome pythonMod(int64_t a, int64_t b) { return b == 0 ? Outcome() : (a % b + b) % b; }
  static Sample quotient(const Sample &a, const Sample &b) {
    return zip(a, b, floorDiv(a.expr, b.expr), [](int64_t x, int64_t y) {
      return y == 0 ? Outcome() : (x - *pythonMod(x, y)) / y;
    });
  }
  static Sample remainder(const Sample &a, const Sample &b) {
    return zip(a, b, mod(a.expr, b.expr), pythonMod);
  }
  Sample extreme(const Sample &a, const Sample &b) {
    if (pick(2) == 0)
      return zip(a, b, min(a.expr, b.expr), [](int64_t x, int64_t y) { return std::min(x, y); });
    return zip(a, b, max(a.expr, b.expr), [](int64_t x, int64_t y) { return std::max(x, y); });
  }
  Sample condition(const Sample &a, const Sample &b) {
    return pick(3) == 0 ? zip(a, b, eq(a.expr, b.expr), std::equal_to<>())
                        : zip(a, b, ge(a.expr, b.expr), std::greater_equal<>());
  }
  Sample choice(const Sample &test, const Sample &a, const Sample &b) const {
    const Sample otherwise = zip(leaf(1), test, std::minus<>());
    return zip(zip(test, a, std::multiplies<>()), zip(otherwise, b, std::multiplies<>()),
               select(test.expr, a.expr, b.expr), std::plus<>());
  }
  /// Two digits of `a`, joined as a reshape would.
  Sample digits(const Sample &a) {
    Sample base = divisor();
    Sample high = pick(2) == 0 ? quotient(a, base) : remainder(quotient(a, base), divisor());
    Sample low = remainder(a, base);
    return zip(zip(high, base, std::multiplies<>()), low,
               dot(Shape{high.expr, low.expr}, Shape{base.expr, 1}), std::plus<>());
  }

  std::mt19937 random{1}; // NOLINT(bugprone-random-generator-seed)
};

void checkByEnumeration(int rounds) {
  Sampler sampler;
  for (int round = 0; round < rounds; ++round) {
    auto [expr, values] = sampler.draw(1 + round % 4);
    Expr tight = maximumOverIndices(expr);
    Expr monotone = upperBound(expr);
    int64_t divisor = expr.knownDivisor();
    INFO("round " << round << ": " << toString(expr) << " <= " << toString(tight) << ", "
                  << toString(monotone));
    REQUIRE(!(tight.hasIndices() || monotone.hasIndices()));
    for (size_t i = 0; i < values.size(); ++i) {
      if (!values[i])
        continue;
      const Point &point = sampler.points[i];
      Point larger = point;
      ++larger[i % 2];
      const int64_t value = *values[i], bound = valueAt(monotone, point);
      if (valueAt(expr, point) != value || value < expr.range().min || value > expr.range().max ||
          (divisor == 0 ? value : value % divisor) != 0 || value > valueAt(tight, point) ||
          value > bound || bound > valueAt(monotone, larger))
        FAIL(fmt::format("at {} the value is {}", point, value));
    }
  }
}

} // namespace

TEST_CASE("simplified expressions keep their values, ranges, divisors and bounds") {
  checkByEnumeration(3000);
}

TEST_CASE("so do many more", "[.long]") { checkByEnumeration(200'000); }

TEST_CASE("reshapes cancel") {
  auto v = variables();
  for (const Shape &shape : {Shape{v[0], 4, v[1]}, Shape{3, 5, 7, 2}, Shape{v[0], v[1] + 1, 8}}) {
    Expr position = Expr::index('p', 0, product(shape));
    CHECK(toString(linearize(delinearize(position, shape), shape)) == "p0");
    Coordinates axes = axisIndices(shape);
    CHECK(toString(delinearize(linearize(axes, shape), shape)) == toString(axes));
    CHECK(always(contains(shape, delinearize(position, shape))));
  }
}

TEST_CASE("the lanes of a vector differ by a constant") {
  Expr vector = Expr::index('p', 0, Expr::symbol({"N"}));
  CHECK(toString(mod(8 * vector + 3, 768)) == "8 * (p0 % 96) + 3");
  CHECK(toString(floorDiv(8 * vector + 3, 768)) == "p0 // 96");
  CHECK(lt(8 * vector + 3, 64) == lt(8 * vector, 64));
}

TEST_CASE("overflow is an error") {
  Expr large = int64_t(1) << 40;
  CHECK_THROWS_AS(large * large, Error);
  CHECK_THROWS_AS(evaluate(large * Expr::symbol({"N"}), SymbolValues{{"N", 1 << 30}}), Error);
}
