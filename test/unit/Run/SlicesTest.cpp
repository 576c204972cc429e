// Slices that move before the reductions that make them.
#include "Checked.h"

#include <fmt/format.h>

namespace fusec {
namespace {

TEST_CASE("A slice of a reduction's result is right when only it is computed") {
  for (std::string_view body : {
           "y = linear(rms_norm(h, [16]), w, w[:, 0])[:, -1:]",
           "y = view(mm(view(layer_norm(h, [16]), [B * T, 16]), t(w)), [B, T, 24])[:, :1]",
           "y = (h + gelu(linear(h, w)) @ w)[:, ::3]",
           "y = softmax(h @ transpose(h, 1, 2), -1)[:, -2:]",
           "_, i = max(linear(h, w), 2)\ny = gather(h, 2, i[..., none] % 16)[:1]",
           "y = linear(cumsum(h, 1), w)[:, -1:, 3:9]",
           "z = linear(h, w)\ny = z[:, :1] + z[:, -1:]",
           "y = linear(scaled_dot_product_attention(h, h, h, is_causal=true), w)[:, -1:]",
       })
    for (auto [batch, length] : {std::pair(2, 0), {3, 7}})
      runChecked(fmt::format("symbol B with max=4\nsymbol T with max=8\n"
                             "input h: f32[B, T, 16]\ninput w: f32[24, 16]\n{}\noutput y",
                             body),
                 {{"B", batch}, {"T", length}});
}

} // namespace
} // namespace fusec
