// Products of 8-bit floats, with a scale for each tensor, row or block of their operands.
#include "Families.h"
#include "Product.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

/// The values are those of PyTorch's `ScalingType`.
enum class Recipe : uint8_t { Tensor, Row, Block1x16, Block1x32, Block1x128, Block128x128 };
using Recipes = std::pair<Recipe, Recipe>;

/// The recipes of the two operands that go together, in the order that `_scaled_mm` tries them.
constexpr std::array<Recipes, 7> pairings{{{Recipe::Tensor, Recipe::Tensor},
                                           {Recipe::Row, Recipe::Row},
                                           {Recipe::Tensor, Recipe::Row},
                                           {Recipe::Row, Recipe::Tensor},
                                           {Recipe::Block1x128, Recipe::Block1x128},
                                           {Recipe::Block1x128, Recipe::Block128x128},
                                           {Recipe::Block128x128, Recipe::Block1x128}}};

constexpr int64_t blockSize = 128;

/// An operand with the summed axis last, so the second one is transposed.
struct ScaledMatrix {
  Val values;
  Recipe recipe;
  Val scale; ///< Has the shape `scaleShape(values, recipe)`.
};

Val transposed(const Val &x) { return permute(x, {1, 0}); }
Shape transposed(const Shape &shape) { return {shape[1], shape[0]}; }

Shape scaleShape(const Val &values, Recipe recipe) {
  const Expr &rows = values.size(0);
  if (recipe == Recipe::Tensor || recipe == Recipe::Row)
    return {recipe == Recipe::Row ? rows : 1, 1};
  return {recipe == Recipe::Block128x128 ? ceilDiv(rows, blockSize) : rows,
          ceilDiv(values.size(1), blockSize)};
}

/// The scaled values in f32, as [rows, blocks, 128]. Zeros fill up the last block.
Val scaledBlocks(const ScaledMatrix &x) {
  Grid i(x.values.trace(), {x.values.size(0), x.scale.size(1), blockSize});
  Val values = cast(i.readOr(x.values, {i[0], i[1] * blockSize + i[2]}, 0), DType::F32);
  Expr row = x.recipe == Recipe::Block128x128 ? floorDiv(i[0], blockSize) : i[0];
  return values * i.read(x.scale, {row, i[1]});
}

/// The product of the scaled operands plus `bias`, in f32.
Val scaledProduct(const ScaledMatrix &a, const ScaledMatrix &b, const std::optional<Val> &bias) {
  constexpr int row = 0, column = 1, block = 2, depth = 3;
  Val total;
  if (a.recipe == Recipe::Tensor || a.recipe == Recipe::Row) {
    // Every 8-bit float is a bf16, which lets the two kinds mix.
    Factor first{cast(a.values, DType::BF16), {row, depth}};
    total = contract(first, {cast(b.values, DType::BF16), {column, depth}}, {row, column});
    total = total * a.scale;
    total = total * transposed(b.scale);
  } else {
    Factor first{scaledBlocks(a), {row, block, depth}};
    total = contract(first, {scaledBlocks(b), {column, block, depth}}, {row, column});
  }
  if (!bias)
    return total;
  const Expr &columns = b.values.size(0);
  expect(expectFloat(*bias), eq(bias->numel(), columns), "an element for each column");
  return total + cast(reshape(*bias, {columns}), DType::F32);
}

/// Checks the matrices, and gives the dtype of their product.
DType productType(const Val &a, const Val &b, std::optional<DType> asked) {
  for (const Val &x : {a, b}) {
    expect(x, x.type() == DType::F8E4M3 || x.type() == DType::F8E5M2, "an 8-bit float tensor");
    expectRank(x, 2, 2);
  }
  expectAxis(b, 0, a.size(1));
  if (asked && !isFloat(*asked))
    a.trace().fail("out_dtype", "expected a float dtype");
  return asked.value_or(a.type());
}

const Val &expectScale(const Val &scale) {
  expect(scale, scale.type() != DType::F8E4M3,
         "the dtype f32, since f8 scales go with 4-bit floats, which fusec does not have");
  expect(scale, scale.type() == DType::F32, "the dtype f32");
  return scale;
}

/// A scale with one element, of any rank, as [1, 1].
Val singleScale(const Val &scale) {
  expect(expectScale(scale), eq(scale.numel(), 1), "one element");
  return reshape(withShape(scale, Shape(scale.rank(), 1)), {1, 1});
}

/// The condition under which `scale` suits a recipe. A symbolic size never means a single scale.
Expr fits(const Val &scale, Recipe recipe, const Shape &shape) {
  if (recipe == Recipe::Tensor)
    return scale.numel() == 1;
  return scale.rank() == 2 ? eq(scale.size(0), shape[0]) && eq(scale.size(1), shape[1]) : 0;
}

/// The recipes that the shapes of the scales stand for. Where symbols leave that open, the hints
/// decide, and the launch checks the shapes.
Recipes inferRecipes(const Val &a, const Val &b, const Val &scaleOfA, const Val &scaleOfB) {
  auto fitsA = [&](Recipe recipe) { return fits(scaleOfA, recipe, scaleShape(a, recipe)); };
  auto likelihood = [&](const Recipes &recipes) {
    auto [first, second] = recipes;
    Expr both = fitsA(first) && fits(scaleOfB, second, transposed(scaleShape(b, second)));
    return int(!never(both)) + int(atHints(both) != 0) + int(always(both));
  };
  Recipes best = *std::ranges::max_element(pairings, {}, likelihood);
  if (likelihood(best) > 0)
    return best;

  bool blamesB =
      std::ranges::any_of(pairings, [&](auto pair) { return !never(fitsA(pair.first)); });
  auto spelled = [&](Recipe recipe) {
    return toString(blamesB ? transposed(scaleShape(b, recipe)) : scaleShape(a, recipe));
  };
  a.trace().fail(blamesB ? scaleOfB : scaleOfA,
                 fmt::format("expected one element, or the shape {} for rows, {} for blocks of "
                             "1x128 or {} for blocks of 128x128{}",
                             spelled(Recipe::Row), spelled(Recipe::Block1x128),
                             spelled(Recipe::Block128x128),
                             blamesB ? ", in a recipe that goes with that of 'scale_a'" : ""));
}

/// Each scale has its axes in the order of its operand's.
Val scaledMm(Val a, Val b, Val scaleOfA, Val scaleOfB, std::optional<Val> bias,
             std::optional<Val> scaleOfResult, std::optional<DType> asked) {
  DType type = productType(a, b, asked);
  expectScale(scaleOfA);
  expectScale(scaleOfB);
  b = transposed(b);
  auto [first, second] = inferRecipes(a, b, scaleOfA, scaleOfB);
  scaleOfA =
      first == Recipe::Tensor ? singleScale(scaleOfA) : withShape(scaleOfA, scaleShape(a, first));
  scaleOfB = second == Recipe::Tensor
                 ? singleScale(scaleOfB)
                 : transposed(withShape(scaleOfB, transposed(scaleShape(b, second))));
  Val total = scaledProduct({a, first, scaleOfA}, {b, second, scaleOfB}, bias);
  if (scaleOfResult && byteSize(type) == 1)
    total = total * singleScale(*scaleOfResult);
  return narrowTo(total, type);
}

/// The recipe of the operand `name` of `_scaled_mm_v2`.
Recipe namedRecipe(Trace &trace, char name, const Vals &scales, const std::vector<int64_t> &recipes,
                   const std::vector<int64_t> &swizzles) {
  auto parameter = [name](const char *stem) { return fmt::format("{}_{}", stem, name); };
  for (int64_t recipe : recipes) {
    if (recipe < 0 || recipe > int64_t(Recipe::Block128x128))
      trace.fail(parameter("recipe"), fmt::format("expected a recipe from 0 to 5, not {}", recipe));
    if (Recipe(recipe) == Recipe::Block1x16)
      trace.fail(parameter("recipe"),
                 "blocks of 1x16 need 4-bit floats, which fusec does not have");
    if (Recipe(recipe) == Recipe::Block1x32)
      trace.fail(parameter("recipe"),
                 "blocks of 1x32 need swizzled scales, which fusec does not read");
  }
  if (recipes.size() != 1)
    trace.fail(parameter("recipe"), "expected one recipe");
  if (scales.size() != 1)
    trace.fail(parameter("scale"), "expected one tensor");
  if (std::ranges::any_of(swizzles, [](int64_t swizzle) { return swizzle != 0; }))
    trace.fail(parameter("swizzle"), "expected no swizzle for f32 scales");
  return Recipe(recipes[0]);
}

/// Reads a scale of `_scaled_mm_v2`, which has cuBLASLt's layout.
ScaledMatrix withCublasScale(const Val &values, Recipe recipe, const Val &scale, bool isSecond) {
  if (recipe == Recipe::Tensor)
    return {values, recipe, singleScale(scale)};
  expectScale(scale);
  Shape shape = scaleShape(values, recipe);
  if (recipe == Recipe::Block128x128) {
    Val padded = withShape(scale, {ceilDiv(shape[1], 4) * 4, shape[0]});
    return {values, recipe, transposed(slice(padded, 0, 0, shape[1]))};
  }
  if (recipe == Recipe::Row && isSecond)
    return {values, recipe, transposed(withShape(scale, transposed(shape)))};
  return {values, recipe, withShape(scale, shape)};
}

using Integers = std::vector<int64_t>;

Val scaledMmV2(Trace &trace, Val a, Val b, Vals scalesOfA, Integers recipesOfA,
               Integers swizzlesOfA, Vals scalesOfB, Integers recipesOfB, Integers swizzlesOfB,
               std::optional<Val> bias, std::optional<DType> asked, Integers summed) {
  Recipe first = namedRecipe(trace, 'a', scalesOfA, recipesOfA, swizzlesOfA);
  Recipe second = namedRecipe(trace, 'b', scalesOfB, recipesOfB, swizzlesOfB);
  if (std::ranges::count(pairings, Recipes(first, second)) == 0)
    trace.fail("recipe_b", "expected a recipe that goes with 'recipe_a': blocks go with blocks, "
                           "and at most one operand has those of 128x128");
  DType type = productType(a, b, asked);
  if (!summed.empty() && (summed.size() != 2 || axisOf(a, summed[0], "contraction_dim") != 1 ||
                          axisOf(b, summed[1], "contraction_dim") != 0))
    trace.fail("contraction_dim", "expected [1, 0] or an empty list");
  ScaledMatrix left = withCublasScale(a, first, scalesOfA[0], false);
  ScaledMatrix right = withCublasScale(transposed(b), second, scalesOfB[0], true);
  return narrowTo(scaledProduct(left, right, bias), type);
}

} // namespace

void addScaledProductOps(OpTable &ops) {
  ops.add("_scaled_mm(Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias=None, "
          "Tensor? scale_result=None, ScalarType? out_dtype=None, bool use_fast_accum=False)",
          scaledMm);
  ops.add("_scaled_mm_v2(Tensor self, Tensor mat2, Tensor[] scale_a, int[] recipe_a, "
          "int[] swizzle_a, Tensor[] scale_b, int[] recipe_b, int[] swizzle_b, Tensor? bias, "
          "ScalarType? out_dtype, int[] contraction_dim=[], bool use_fast_accum=False)",
          scaledMmV2);
}

} // namespace fusec
