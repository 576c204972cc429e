// Updates in place share a launch where their accesses cannot meet, and only there.
#include "Checked.h"
#include "fusec/Fusion/Hazards.h"
#include "fusec/Support/Files.h"

#include <random>

namespace fusec {
namespace {

TEST_CASE("Offsets that are said to be disjoint never meet") {
  std::mt19937 random(1);
  auto draw = [&](int least, int most) { return least + int(random() % (most - least + 1)); };
  int proved = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    int period = draw(-12, 12);
    std::vector<Expr> offsets;
    std::set<int> reached[2];
    for (std::set<int> &places : reached) {
      int stride = period * draw(1, 2), step = draw(-2, 2), start = draw(-20, 20);
      int rows = draw(2, 5), columns = draw(1, 4);
      offsets.push_back(dot(axisIndices({rows, columns}), Shape{stride, step}) + start);
      for (int point = 0; point < rows * columns; ++point)
        places.insert(point / columns * stride + point % columns * step + start);
    }
    if (!areDisjoint(offsets[0], offsets[1]))
      continue;
    ++proved;
    INFO(toString(offsets[0]) << " and " << toString(offsets[1]));
    REQUIRE(
        std::ranges::none_of(reached[0], [&](int place) { return reached[1].contains(place); }));
  }
  CHECK(proved > 1000);
}

TEST_CASE("Updates in place wait only for what they could overtake") {
  struct Case {
    std::string body;
    int launches;
  };
  for (const auto &[body, launches] : std::vector<Case>{
           {"x[:, :32] += 1\nx[:, 32:] *= 2", 1},
           {"x[:, :33] += 1\nx[:, 32:] *= 2", 2},
           {"x[:, ::2] += 1\nx[:, 1::2] *= 2", 1},
           {"copy_(x[:, :32], x[:, 32:])", 1},
           {"copy_(x[:, :33], x[:, 31:] + 1)", 2},
           {"copy_(x[1:], x[:-1] + 1)", 2},
           {"copy_(x, cat([-x[:, 32:], x[:, :32]], 1) + x)", 1},
           {"copy_(x, view(stack([-x[:, 1::2], x[:, ::2]], 2), [M, 64]) + x)", 1},
           {"copy_(x, cat([x[:, 16:32], x[:, :16], x[:, 32:] * 2], 1))", 1},
           {"copy_(x, cat([x[:, 31:], x[:, :31]], 1))", 2},
           {"copy_(x, flip(x, [1]))", 2},
           {"x[:, :32] += 1\ny = x[:, :32] * x[:, 32:]\noutput y", 1},
           {"x[:, :32] += 1\ny = x[:, 1:33] * 2\noutput y", 2},
           {"y = x[:, 8:40] * 2\nfill_(x[:, :16], 3)\noutput y", 2},
       }) {
    INFO(body);
    std::string graph = "input x: i32[M, 64]\n" + body;
    CHECK(runChecked(graph, {{"M", 301}}).launches == launches);
    runChecked(graph, {{"M", 0}});
  }
}

TEST_CASE("Rotating two slices of a buffer and caching them is one launch") {
  RunOptions options{.allVariants = true};
  options.inputs.sizes = {{"T", 5}, {"P", 2}};
  std::string path = FUSEC_SOURCE_DIR "/samples/paged_rope_cache.json";
  CHECK(runGraph({path, readFile(path)}, options).launches == 1);
}

} // namespace
} // namespace fusec
