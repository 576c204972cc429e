// Subgraphs, and the ops that run them.
#include "Formulas.h"
#include "fusec/Frontend/Frontend.h"

namespace fusec {
namespace {

const std::string library = R"(subgraph twice(x)
  y = x * 2
  return y
subgraph same(x)
  return x
subgraph bump(x)
  x += 1
  return
subgraph nested(x)
  y = invoke_subgraph(twice, [x])
  z = cond(sum(y) > 0, twice, same, [y])
  return y, z
subgraph pick(x, i)
  y = index_select(x, 0, i)
  return y
subgraph head(x, i)
  y = x[:1]
  return y
subgraph compose(p, q, r, s)
  factor = p * r
  offset = q * r + s
  return factor, offset
subgraph loop(x)
  y = invoke_subgraph(loop, [x])
  return y
subgraph peek(x)
  return a
)";

TEST_CASE("Subgraphs survive both forms") {
  std::string json = toJson(readText(library + "subgraph return() with meta=1\nreturn"));
  CHECK(readJson(json).subgraphs.size() == 10);
  CHECK(toJson(readText(toText(readJson(json)))) == json);
}

TEST_CASE("Subgraphs run in place of their calls") {
  checkRows({
      {{"f32[2] 1 2"}, library + "_, y = invoke_subgraph(nested, [a])", "f32[2] 4 8"},
      {{"f32[2] 1 -2"}, library + "_, y = invoke_subgraph(nested, [a])", "f32[2] 2 -4"},
      {{"f32[2] 1 2"}, library + "invoke_subgraph(bump, [a[1:]])\ny = a * 1", "f32[2] 1 3"},
      {{"f32[2] 1 2"}, library + "y = cond(true, twice, loop, [a])", "f32[2] 2 4"},
      {{"f32[2] 1 2", "i64[1] 7"}, library + "y = cond(b < 2, pick, head, [a, b])", "f32[1] 1"},
      {{"i32[7] 2 -1 3", "i32[7] 1 2"},
       library + "_, y = associative_scan(compose, [a, b])",
       "i32[7] 1 1 4 10 -9 -25 -49"},
      {{"i32[1] 2", "i32[1] 5"}, library + "_, y = associative_scan(compose, [a, b])", "i32[1] 5"},
  });
}

TEST_CASE("A bad use of a subgraph is refused") {
  for (auto [call, reason] : {
           std::pair("invoke_subgraph(twise, [a])", "did you mean 'twice'"),
           {"invoke_subgraph(pick, [a])", "takes 2 inputs, not 1"},
           {"invoke_subgraph(loop, [a])", "must not run itself"},
           {"invoke_subgraph(peek, [a])", "unknown name 'a'"},
           {"cond(b < 2, bump, same, [a])", "must not write its operands"},
           {"cond(b < 2, same, nested, [a])", "as many results"},
           {"cond(b < 2, same, same, [a, a])", "takes 1 input, not 2"},
           {"cond(b > 2, pick, head, [a, b])", "out of range"},
       })
    checkRefusal({"f32[2] 1", "i64[1] 7"}, library + "y = " + call, reason);
}

} // namespace
} // namespace fusec
