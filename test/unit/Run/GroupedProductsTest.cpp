// Products of groups whose offsets are on the device.
#include "Checked.h"
#include "Formulas.h"

namespace fusec {
namespace {

TEST_CASE("Each form of _grouped_mm gives its groups' products") {
  const std::string rows = "f32[4, 1] 1 2 3 4", weights = "f32[3, 1, 2] 1 2 nan nan 10 20";
  const std::string offsets = "i32[3] 1 1 3", product = "_grouped_mm(a, b, c)";
  checkRows({
      {{rows, weights, offsets}, product, "f32[4, 2] 1 2 20 40 30 60 0 0"},
      {{rows, weights, "i32[3] 0"}, product, "f32[4, 2] 0"},
      {{rows, weights, offsets},
       "_grouped_mm(transpose(b, 1, 2), t(a), c)",
       "f32[2, 4] 1 20 30 0 2 40 60 0"},
      {{"f32[1, 4] 1 2 3 nan", "f32[4, 2] 1 inf 3 4 5 6 nan nan", offsets},
       product,
       "f32[3, 1, 2] 1 inf 0 0 21 26"},
      {{"bf16[2, 1, 2] 1 2 3 4"}, "_grouped_mm(a, transpose(a, 1, 2))", "bf16[2, 1, 1] 5 25"},
      {{"f16[0, 1] 0", "f16[3, 1, 2] 1", "i32[3] 0"}, product, "f16[0, 2] 0"},
      {{rows, "f32[0, 1, 2] 0", "i32[0] 0"}, product, "f32[4, 2] 0"},
      {{"f32[1, 0] 0", "f32[0, 2] 0", "i32[3] 0"}, product, "f32[3, 1, 2] 0"},
      {{rows, weights, "i64[3] 1 1 3"},
       "transformers.grouped_mm_fallback(a, b, c)",
       "f32[4, 2] 1 2 20 40 30 60 0 0"},
  });
}

TEST_CASE("Groups of several tiles give what a product of each row gives") {
  // Small integers make every sum exact, so the results must be equal.
  const std::string formula = R"(
    x = _to_copy(reshape(remainder(arange(4000), 7), [400, 10]), dtype=f32)
    w = _to_copy(reshape(remainder(arange(150), 11), [5, 10, 3]), dtype=f32)
    owns = _to_copy(bucketize(arange(400), a, right=true)[:, none] == arange(5), dtype=f32)
    z = einsum("mg,mk,gkn->mn", [owns, x, w])
    rows_agree = all(_grouped_mm(x, w, a) == z)
    sums_agree = all(_grouped_mm(t(x), z, a) == einsum("mg,mk,mn->gkn", [owns, x, z]))
    y = stack([rows_agree, sums_agree]))";
  for (std::string offsets : {"0 128 257 257 400", "400 400 400 400 400", "0 0 0 0 399",
                              "1 2 131 260 389", "127 256 256 300 300"}) {
    INFO(offsets);
    checkRows({{{"i32[5] " + offsets}, formula, "bool[2] 1"}});
  }
}

TEST_CASE("Every variant of a grouped product is right at any count of rows") {
  const std::string graph = R"(
    input x: bf16[M, 16]
    input w: bf16[12, 10, 16]
    input ids: i32[M] with meta={"range": [0, 12]}
    offsets = cumsum(histc(ids, 12, 0, 11), 0, dtype=i32)
    y = _grouped_mm(x, transpose(w, 1, 2), offsets)
    gradient = _grouped_mm(t(x), x, offsets)
    output y
    output gradient)";
  for (int rows : {0, 1, 5, 130})
    runChecked(graph, {{"M", rows}});
}

TEST_CASE("Bad offsets are reported, and never read out of bounds") {
  RunOptions unchecked;
  unchecked.flags.options.indexErrors = IndexErrors::Ignore;
  for (std::string offsets : {"3 1 4", "-1 2 4", "1 2 5", "2147483647 -2147483648 2147483647"}) {
    INFO(offsets);
    const Texts inputs{"f32[4, 2] 0", "f32[3, 2, 2] 1", "i32[3] " + offsets};
    checkRefusal(inputs, "_grouped_mm(a, b, c)", "an offset is negative");
    checkRows({{inputs, "_grouped_mm(a, b, c)", "f32[4, 2] 0"},
               {inputs, "_grouped_mm(t(a), a, c)", "f32[3, 2, 2] 0"}},
              unchecked);
  }
}

TEST_CASE("_grouped_mm refuses what PyTorch does") {
  const Texts inputs{"bf16[4, 2] 1", "bf16[3, 2, 2] 1", "i32[3] 1"};
  checkRefusal(inputs, "_grouped_mm(a, b)", "expected offsets");
  checkRefusal(inputs, "_grouped_mm(b, b, c)", "both operands have rank 3");
  checkRefusal(inputs, "_grouped_mm(a, b, c[:2])", "a size of 3 along axis 0");
  checkRefusal(inputs, "_grouped_mm(t(a), b, c)", "a size of 4 along axis 1");
  checkRefusal(inputs, "_grouped_mm(a, b, _to_copy(c, dtype=i64))", "the dtype i32");
  checkRefusal(inputs, "_grouped_mm(a, b, c, a)", "add the bias to the result");
  checkRefusal(inputs, "_grouped_mm(a, b, c, out_dtype=f32)", "the operands' dtype, bf16");
}

} // namespace
} // namespace fusec
