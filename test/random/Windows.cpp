// The batch is mostly a symbol, whose large hint picks the blockings that real images get.
#include "Windows.h"

#include <algorithm>
#include <numeric>

namespace fusec::fuzz {
namespace {

using enum DType;
using fmt::format;

class WindowWriter {
public:
  explicit WindowWriter(Sketch &sketch)
      : graph(sketch), type(graph.oneOf({BF16, BF16, F16, F32})),
        rank(graph.oneOf({1, 2, 2, 2, 3})), isChannelsLast(graph.chance(50)),
        taps(perAxis({1, 2, 3, 3, 3, 5})), stride(perAxis({1, 1, 1, 2, 3})),
        dilation(perAxis({1, 1, 1, 2})) {
    if (rank == 1)
      taps[0] = graph.oneOf({3, 4, 9, 19, 37});
    if (rank == 3)
      for (Expr &count : taps)
        count = min(count, 3);
    for (int k = 0; k < rank; ++k) {
      padding.push_back(graph.chance(70) ? floorDiv(taps[k], 2) : 0);
      const int64_t size = ((taps[k] - 1) * dilation[k]).constantTerm() +
                           graph.between(1, rank == 1 ? 40 : 16 / (rank * rank - rank));
      sizes.push_back(graph.chance(10) ? graph.symbol(size) : size);
    }
    batch = graph.chance(75) ? graph.symbol(graph.oneOf({1, 1, 2, 3, 0})) : graph.between(1, 2);
  }

  void write() {
    graph.allowElements(1 << 16);
    const std::optional<Item> y =
        graph.chance(30) ? pool(image(graph.oneOf({1, 3, 8, 24}))) : convolve();
    if (!y)
      return;
    if (graph.chance(25))
      pool(y->name);
    if (graph.chance(25)) {
      const std::string other = graph.input(type, y->shape).name;
      graph.define(format("cat([{}, relu({})], 1)", other, y->name), graph.contents(*y));
    } else if (isChannelsLast) {
      graph.view(format("movedim({}, 1, -1)", y->name), *y);
    }
  }

private:
  Shape perAxis(std::initializer_list<int64_t> values) {
    Shape drawn(rank, graph.oneOf(values));
    if (graph.chance(30))
      std::ranges::generate(drawn, [&] { return graph.oneOf(values); });
    return drawn;
  }

  std::string tensor(const Expr &first, const Expr &channels, Shape shape) {
    shape.insert(isChannelsLast ? shape.end() : shape.begin(), channels);
    shape.insert(shape.begin(), first);
    const std::string name = graph.input(type, shape).name;
    return isChannelsLast ? format("movedim({}, -1, 1)", name) : name;
  }
  std::string image(const Expr &channels) { return tensor(batch, channels, sizes); }

  std::optional<Item> pool(const std::string &x) {
    const std::string window =
        format("{}, {}, {}, {}", x, toString(taps), toString(stride), toString(padding));
    if (graph.chance(30))
      return graph.define(format("avg_pool{}d({})", rank, window), {false});
    if (graph.chance(25))
      return graph.define(format("max_pool{}d_with_indices({})", rank, window), {false}, 0);
    return graph.define(format("max_pool{}d({}, {})", rank, window, toString(dilation)), {false});
  }

  std::optional<Item> convolve() {
    const bool isDepthwise = graph.chance(25), isTransposed = graph.chance(30);
    const int64_t groups = isDepthwise ? graph.oneOf({6, 8, 24}) : graph.oneOf({1, 1, 1, 2});
    const int64_t inputs = isDepthwise ? 1 : graph.oneOf({1, 3, 8, 12, 16, 32, rank < 3 ? 64 : 4});
    const int64_t outputs = isDepthwise ? graph.oneOf({1, 1, 2}) : graph.oneOf({2, 9, 16});
    const std::string x = image(groups * inputs);
    const std::string w = isTransposed ? tensor(groups * inputs, outputs, taps)
                                       : tensor(groups * outputs, inputs, taps);
    const std::string geometry =
        format("{}, {}, {}, {}, [0], {}", toString(stride), toString(padding), toString(dilation),
               isTransposed, groups);
    const std::string bias = graph.chance(50) ? graph.input(type, {groups * outputs}).name : "none";
    std::optional<Item> y =
        graph.define(format("convolution({}, {}, {}, {})", x, w, bias, geometry), {false});
    if (y && graph.chance(25)) {
      const std::string dy = tensor(batch, y->shape[1], {y->shape.begin() + 2, y->shape.end()});
      graph.defineAll(format("convolution_backward({}, {}, {}, none, {}, [true, true, true])", dy,
                             x, w, geometry),
                      3);
    }
    return y;
  }

  Sketch &graph;
  DType type;
  int rank; ///< Of the spatial axes.
  bool isChannelsLast;
  Shape taps, stride, dilation, padding, sizes;
  Expr batch;
};

} // namespace

void addWindows(Sketch &graph) {
  graph.set("tiling", graph.chance(70) ? graph.between(1, 1 << 20) : 0);
  graph.set("halo", graph.chance(30));
  WindowWriter(graph).write();
}

} // namespace fusec::fuzz
