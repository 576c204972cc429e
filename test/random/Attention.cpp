// Counts of queries and keys lie around the edges of tiles, and the tiling is drawn too.
#include "Attention.h"

namespace fusec::fuzz {
namespace {

using enum DType;
using fmt::format;

class AttentionWriter {
public:
  explicit AttentionWriter(Sketch &sketch)
      : graph(sketch), type(graph.oneOf({BF16, BF16, F16})), batch(size({1, 1, 2}, 30)),
        heads(graph.oneOf({1, 1, 2})), group(graph.oneOf({1, 1, 2, 3, 4})),
        queries(size({1, 1, 3, 16, 20, 40, 70, 130}, 50)),
        keys(size({5, 32, 49, 144, 272, 300}, 50)), depth(graph.oneOf({16, 16, 24, 32, 64, 80})) {}

  /// The reference interpreter is slow.
  bool isSmall() const {
    return graph.valueOf(batch * heads * group * queries * keys * depth) <= 1 << 20;
  }

  void write() {
    if (!isSmall())
      batch = heads = 1;
    if (!isSmall())
      depth = 16;
    if (!isSmall())
      group = 1;
    graph.allowElements(graph.valueOf(batch * heads * group * max(queries, keys) * 128));
    const Expr columns = graph.chance(70) ? depth : Expr(graph.oneOf({16, 40, 72}));
    const std::string query = format("{} * 0.25", sequence(type, heads * group, queries, depth));
    const std::string key = cache(depth), value = cache(columns);
    if (group == 1 && graph.chance(30))
      return spell(query, key, value);
    if (graph.chance(30))
      return differentiate(query, key, value, columns);
    std::string arguments = graph.chance(25) ? ", is_causal=true" : "";
    if (graph.chance(70))
      arguments = ", " + (graph.chance(70) ? mask() : bias()) + arguments;
    graph.define(format("scaled_dot_product_attention({}, {}, {}{}, enable_gqa=true)", query, key,
                        value, arguments),
                 {false});
  }

private:
  Expr size(std::initializer_list<int64_t> values, int symbolicPercent) {
    const int64_t value = graph.oneOf(values);
    if (!graph.chance(symbolicPercent))
      return value;
    return graph.symbol(graph.chance(10) ? graph.oneOf({0, 1}) : value);
  }

  /// [batch, heads, length, head], in one of the usual layouts.
  std::string sequence(DType of, const Expr &count, const Expr &length, const Expr &head) {
    if (graph.chance(40))
      return format("transpose({}, 1, 2)", graph.input(of, {batch, length, count, head}).name);
    if (graph.chance(10))
      return format("transpose({}, 2, 3)", graph.input(of, {batch, count, head, length}).name);
    return graph.input(of, {batch, count, length, head}).name;
  }

  std::string cache(const Expr &head) {
    constexpr int page = 16;
    if (const std::optional<Expr> pages = exactDiv(keys, page); pages && graph.chance(40))
      return format("transpose(reshape(index({}, [{}]), {}), 1, 2)",
                    graph.input(type, {5, page, heads, head}).name,
                    graph.indices({batch, *pages}, 5), toString(Shape{batch, keys, heads, head}));
    if (graph.chance(15))
      return format("(to({}, {}) * 0.5)", sequence(F8E4M3, heads, keys, head), toString(type));
    return sequence(type, heads, keys, head);
  }

  std::string condition() {
    const std::string key = format("arange({})", toString(keys));
    const std::string query = format("arange({})[:, none]", toString(queries));
    const std::string comparison = graph.oneOf({"<", "<=", ">", ">="});
    switch (graph.between(0, 5)) {
    case 0: return format("({} {} {} + {})", key, comparison, query, graph.between(-40, 200));
    case 1: return format("({} {} {})", key, comparison, graph.indices({batch, 1, 1, 1}, keys + 2));
    case 2: return format("({} {} {})", graph.indices({queries, 1}, keys + 2), comparison, key);
    case 3: return graph.input(Bool, {batch, 1, graph.chance(50) ? queries : 1, keys}).name;
    case 4: return format("({} // 100 == {})", key, graph.indices({batch, 1, queries, 1}, 3));
    default:
      return format("({} * 2 {} {})", key, comparison,
                    graph.indices({batch, 1, 1, 1}, 2 * keys + 1));
    }
  }

  std::string mask() {
    std::string all = condition();
    while (graph.chance(35))
      all += format(" {} {}", graph.oneOf({"&", "&", "&", "|"}), condition());
    return format("({})", all);
  }

  std::string bias() {
    if (graph.chance(40))
      return graph.input(type, {graph.chance(50) ? heads * group : 1, queries, keys}).name;
    return format("where({}, 0.0, {})", mask(), graph.oneOf({"-inf", "-3e38"}));
  }

  void differentiate(const std::string &query, const std::string &key, const std::string &value,
                     const Expr &columns) {
    const std::string grad = sequence(type, heads * group, queries, columns);
    const std::string result = sequence(type, heads * group, queries, columns);
    const std::string total = graph.input(F32, {batch, heads * group, queries}).name;
    const std::string options =
        format("{}{}", graph.chance(40),
               graph.chance(50) ? ", attn_mask=" + (graph.chance(50) ? mask() : bias()) : "");
    // A large log keeps the weights of whole-numbered scores small.
    graph.defineAll(format("_scaled_dot_product_flash_attention_for_cpu_backward({}, {}, {}, {}, "
                           "{}, {} + 20, 0.0, {})",
                           grad, query, key, value, result, total, options),
                    3);
  }

  void spell(const std::string &query, const std::string &key, const std::string &value) {
    std::string scores = format("to(({}) @ transpose({}, 2, 3), f32)", query, key);
    if (graph.chance(40))
      scores = format("tanh({} / 4) * 4", scores);
    if (graph.chance(60))
      scores = format("where({}, {}, -inf)", mask(), scores);
    graph.define(format("to(softmax({}, -1), {}) @ {}", scores, toString(type), value), {false});
  }

  Sketch &graph;
  DType type;
  Expr batch, heads, group, queries, keys, depth;
};

} // namespace

void addAttention(Sketch &graph) {
  graph.set("tiling", graph.chance(80) ? graph.between(1, 1 << 20) : 0);
  // A NaN that a mask hides reaches the reference's result, but not one whose tile is skipped.
  graph.set("specials", 0);
  AttentionWriter(graph).write();
}

} // namespace fusec::fuzz
