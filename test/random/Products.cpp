// Sizes lie around the edges of tiles, and the tiling is drawn too, since the cost model would pick
// the smallest for all of them.
#include "Products.h"

#include <algorithm>

namespace fusec::fuzz {
namespace {

using enum DType;
using fmt::format;

class ProductWriter {
public:
  explicit ProductWriter(Sketch &sketch)
      : graph(sketch), type(graph.oneOf({BF16, BF16, BF16, BF16, F16, F16, F32, F64, I32})),
        m(graph.chance(12) ? 1 : size({9, 16, 24, 33, 64, 72, 130, 200}, 50)),
        n(size({16, 24, 48, 64, 75, 128, 136, 272}, 10)),
        k(size({16, 40, 64, 64, 67, 128, 256, 576}, 10)) {
    if (graph.chance(25))
      batch = {size({2, 3}, 30)};
  }

  void write() {
    graph.allowElements(graph.valueOf(product(batch) * max(m, 128) * max(n, k) * 2));
    const int64_t kind = graph.between(0, 11);
    std::optional<Item> result;
    if (kind < 2 && type == BF16)
      result = kind == 0 ? ofBytes() : grouped();
    else if (kind < 4 && isFloat(type))
      result = ofDecodedWeights();
    else
      result = plain();
    if (result && isFloat(result->type))
      addEpilogue(*result);
  }

private:
  Expr size(std::initializer_list<int64_t> values, int symbolicPercent) {
    const int64_t value = graph.oneOf(values);
    if (!graph.chance(symbolicPercent))
      return value;
    return graph.symbol(graph.chance(20) ? graph.oneOf({0, 1, 5}) : value);
  }

  Contents sums() const { return {true, 16.0 * static_cast<double>(graph.valueOf(k))}; }

  /// A batch of matrices that is stored as it is, transposed, or within a wider one.
  std::string matrix(DType of, const Shape &leading, const Expr &rows, const Expr &columns) {
    auto input = [&](const Expr &down, const Expr &across) {
      Shape shape = leading;
      shape.insert(shape.end(), {down, across});
      return graph.input(of, shape).name;
    };
    if (graph.chance(45))
      return format("transpose({}, -1, -2)", input(columns, rows));
    if (graph.chance(15))
      return format("{}[..., 8:]", input(rows, columns + 8));
    return input(rows, columns);
  }

  std::optional<Item> plain() {
    left = matrix(type, batch, m, k);
    if (graph.chance(20))
      graph.define(format("sum({}, [-1])", left), sums());
    if (graph.chance(10))
      left = format("abs({})", left);
    // Like a norm, but exact.
    if (graph.chance(m == 1 ? 70 : 5))
      left = format("({0} - amax({0}, [-1], keepdim=true))", left);
    return timesLeft();
  }

  std::optional<Item> timesLeft() {
    const std::string right = matrix(type, graph.chance(50) ? batch : Shape(), k, n);
    return graph.define(format("{} @ {}", left, right), sums());
  }

  std::optional<Item> ofBytes() {
    if (graph.chance(40))
      return graph.define(format("_int_mm({}, {})", matrix(I8, {}, m, k), matrix(I8, {}, k, n)),
                          sums());
    const std::string a = matrix(graph.oneOf({F8E4M3, F8E5M2}), {}, m, k);
    const std::string b = matrix(F8E4M3, {}, k, n);
    const Expr blocks = graph.chance(50) ? 1 : ceilDiv(k, 128);
    const std::string rows = graph.input(F32, {m, blocks}).name;
    const std::string columns = graph.input(F32, {blocks, n}).name;
    return graph.define(format("_scaled_mm({}, {}, {}, {}, out_dtype={})", a, b, rows, columns,
                               graph.oneOf({"bf16", "f32"})),
                        {false});
  }

  std::optional<Item> grouped() {
    const std::string a = matrix(type, {}, m, k), b = matrix(type, {3}, k, n);
    const std::string ends = graph.indices({3}, m + 1);
    return graph.define(
        format("_grouped_mm({0}, {1}, to(gather({2}, 0, argsort({2}, 0)), i32))", a, b, ends),
        sums());
  }

  std::optional<Item> ofDecodedWeights() {
    const std::string x = matrix(type, batch, m, k);
    std::string codes = graph.input(graph.oneOf({I8, F8E4M3}), {n, k}).name;
    if (exactDiv(k, 2) && graph.chance(50))
      codes = format("reshape(stack([{0} & 15, {0} >> 4], 2), {1})",
                     graph.input(U8, {n, floorDiv(k, 2)}).name, toString(Shape{n, k}));
    const std::string scale = graph.input(type, {n, 1}).name;
    return graph.define(format("linear({}, to({}, {}) * {})", x, codes, toString(type), scale),
                        {false});
  }

  void addEpilogue(const Item &y) {
    const Contents rounded{false};
    const std::string half = toString(floorDiv(n, 2));
    switch (graph.between(0, 9)) {
    case 0:
      graph.define(format("relu({} + {})", y.name, graph.input(y.type, {n}).name), rounded);
      break;
    case 1:
      graph.define(format("{} + {}", y.name, graph.input(y.type, y.shape).name), rounded);
      break;
    case 2:
      if (const std::optional<Item> other = left.empty() ? std::nullopt : timesLeft())
        graph.define(format("relu({}) * {}", y.name, other->name), rounded);
      break;
    case 3:
      graph.define(format("{0}[..., :{1}] * relu({0}[..., {1}:])", y.name, half), rounded);
      break;
    case 4: rotateHeads(y); break;
    case 5:
      graph.define(
          format("{}({}, [{}])", graph.oneOf({"amax", "sum"}), y.name, graph.between(-2, -1)),
          rounded);
      break;
    default: break;
    }
  }

  void rotateHeads(const Item &y) {
    const int64_t half = graph.oneOf({4, 8, 32});
    Shape heads = y.shape;
    heads.back() = floorDiv(n, 2 * half);
    heads.emplace_back(2 * half);
    if (const auto q = graph.view(format("reshape({}, {})", y.name, toString(heads)), y))
      graph.define(format("{0} + cat([-{0}[..., {1}:], {0}[..., :{1}]], -1)", q->name, half),
                   {false});
  }

  Sketch &graph;
  DType type;
  Expr m, n, k;
  Shape batch;
  std::string left;
};

} // namespace

void addProduct(Sketch &graph) {
  graph.set("tiling", graph.chance(80) ? graph.between(1, 1 << 20) : 0);
  graph.set("generates", graph.chance(70) ? 1 : 0);
  ProductWriter(graph).write();
}

} // namespace fusec::fuzz
