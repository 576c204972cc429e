// Convolutions and pools: each way of reading a window, against the reference interpreter.
#include "TilingCases.h"

namespace fusec {
namespace {

/// N is a batch with a large hint, which is 2 unless a case has sizes.
void check(std::initializer_list<TilingCase> cases) {
  for (TilingCase each : cases) {
    each.graph.insert(0, "symbol N with hint=8192;");
    if (each.sizes.empty())
      each.sizes = {{"N", 2}};
    checkTiling(each);
  }
}

/// `formula` sees x and w with their channels first, as ops do.
std::string channelsLast(const std::string &x, const std::string &w, const std::string &formula) {
  return fmt::format("input a: {};input b: {};x = movedim(a, -1, 1);w = movedim(b, -1, 1);"
                     "y = movedim({}, 1, -1);output y",
                     x, w, formula);
}

std::string channelsFirst(const std::string &x, const std::string &w, const std::string &formula) {
  return fmt::format("input x: {};input w: {};y = {};output y", x, w, formula);
}

const std::string warpgroups = "wgmma,-split,-swapped,-cluster";

TEST_CASE("TMA reads a window in place, with one to three spatial axes") {
  check({{channelsLast("bf16[N, 9, 7, 64]", "bf16[16, 3, 3, 64]", "relu(conv2d(x, w, padding=1))"),
          "wgmma,128x16,cluster=1x2,-split,-swapped", "cluster=1x2"},
         {channelsLast("f16[N, 9, 8, 64]", "f16[24, 3, 2, 64]",
                       "conv2d(x, w, none, [2, 1], [2, 0], [1, 2])"),
          "wgmma,swapped,cluster=2x1,-split", "swapped"},
         {channelsLast("bf16[N, 40, 64]", "bf16[16, 5, 64]", "conv1d(x, w, none, [3], [2])"),
          "wgmma,split=1,-deep,-swapped", "split=1", 2},
         {channelsLast("bf16[N, 3, 4, 5, 64]", "bf16[16, 2, 2, 2, 64]", "conv3d(x, w, padding=1)"),
          warpgroups, "wgmma"},
         {channelsLast("bf16[N, 9, 7, 64]", "bf16[16, 1, 1, 64]", "conv2d(x, w, stride=2)"),
          warpgroups, "wgmma"},
         {channelsLast("bf16[N, 41, 64]", "bf16[16, 3, 64]", "conv1d(x, w, none, [2])"), warpgroups,
          "wgmma"}});
}

TEST_CASE("Fewer channels take shorter panels, and groups move along the channels") {
  check({{channelsLast("bf16[N, 6, 7, 32]", "bf16[16, 3, 3, 32]", "conv2d(x, w, padding=1)"),
          warpgroups, "wgmma"},
         {channelsLast("bf16[N, 6, 7, 48]", "bf16[48, 5, 1, 16]",
                       "conv2d(x, w, padding=2, groups=3)"),
          "wgmma,cluster=2x1,-split,-swapped", "wgmma"}});
}

TEST_CASE("Other images are copied once, with their channels last and filled up") {
  check({{channelsFirst("bf16[N, 24, 6, 7]", "bf16[16, 24, 3, 3]", "conv2d(x, w, padding=1)"),
          "wgmma,-split", "wgmma", 3},
         {channelsLast("bf16[N, 13, 12, 3]", "bf16[16, 7, 7, 3]", "conv2d(x, w, none, [2], [3])"),
          warpgroups, "wgmma", 3},
         {channelsFirst("f32[N, 32, 6, 7]", "f32[64, 32, 3, 3]", "conv2d(x, w, padding=1)"),
          "-split", "fma", 3}});
}

TEST_CASE("Warps gather a window without a copy") {
  check({{channelsLast("bf16[N, 6, 7, 8]", "bf16[16, 3, 3, 8]", "conv2d(x, w, padding=1)"),
          "-wgmma,-halo,-split", "mma"},
         {channelsFirst("bf16[N, 1, 9, 9]", "bf16[16, 1, 3, 3]", "conv2d(x, w)"), "-wgmma,-split",
          "mma"}});
}

TEST_CASE("The taps of a row share one load of its pixels and their halo") {
  const std::string halo = "halo,-split";
  check(
      {{channelsLast("bf16[N, 9, 7, 32]", "bf16[24, 3, 3, 32]", "relu(conv2d(x, w, padding=1))"),
        halo + ",64x32,2x16", "halo 2x16"},
       {channelsLast("f16[N, 6, 19, 48]", "f16[16, 2, 3, 24]",
                     "conv2d(x, w, none, [1, 2], [1, 3], [2, 3], 2)"),
        halo + ",128x16,2x24", "halo"},
       {channelsLast("f32[N, 3, 4, 5, 8]", "f32[4, 2, 2, 3, 8]", "conv3d(x, w, padding=1)"),
        "halo,split=1,-deep", "halo", 2},
       {channelsLast("bf16[N, 5, 6, 16]", "bf16[16, 4, 4, 16]",
                     "conv_transpose2d(x, w, none, [2], [1])"),
        halo, "halo", 2},
       {channelsFirst("bf16[N, 12, 6, 7]", "bf16[20, 12, 3, 3]", "conv2d(x, w)"), halo, "halo", 3},
       {"symbol W with hint=20;" +
            channelsLast("bf16[N, 5, W, 8]", "bf16[16, 3, 5, 8]", "conv2d(x, w, padding=2)"),
        halo,
        "halo",
        1,
        {{"N", 2}, {"W", 13}}}});
}

TEST_CASE("An infinity just beyond a window's taps stays out of its sum") {
  const std::string x = "where(x > 2.5, inf, x)";
  check({{channelsLast("bf16[N, 9, 20, 3]", "bf16[16, 3, 7, 3]",
                       "conv2d(" + x + ", abs(w), none, [2], [1, 3])"),
          "halo,-split", "halo", 4},
         {channelsLast("bf16[N, 5, 9, 8]", "bf16[16, 2, 3, 8]",
                       "conv2d(" + x + ", abs(w), padding=1)"),
          "halo,-split", "halo", 2}});
}

TEST_CASE("A transposed convolution skips the taps that a phase lacks") {
  const auto upsample = [](int taps, const char *geometry) {
    return channelsLast("bf16[N, 5, 4, 64]", fmt::format("bf16[64, {0}, {0}, 16]", taps),
                        fmt::format("conv_transpose2d(x, w, none, {})", geometry));
  };
  check({{upsample(4, "[2], [1]"), warpgroups, "wgmma", 2},
         {upsample(3, "[2], [1], [1]"), "wgmma,turns,cluster=2x1,-split,-swapped", "wgmma", 2},
         {upsample(3, "[2], [1], [1]"), "-wgmma,-split", "mma", 2},
         {upsample(1, "[2], [0], [1]"), warpgroups, "wgmma", 2},
         {upsample(2, "[3, 2], [1], [2, 1]"), warpgroups, "wgmma", 4}});
}

TEST_CASE("Interleaved groups and phases cover every tile once, over several rounds") {
  const std::string grouped = channelsLast("bf16[N, 12, 13, 48]", "bf16[120, 3, 3, 16]",
                                           "conv2d(x, w, padding=1, groups=3)");
  const std::string phased = channelsLast("bf16[N, 12, 13, 64]", "bf16[64, 3, 3, 16]",
                                          "conv_transpose2d(x, w, none, [2], [1], [1])");
  check({{grouped, "wgmma,64x16,-split,-swapped,-cluster", "interleaved"},
         {grouped, "wgmma,64x64,swapped,-split,-cluster", "interleaved"},
         {grouped, "halo,64x16,-split", "interleaved"},
         {phased, "wgmma,64x16,-split,-swapped,-cluster", "interleaved", 2},
         {phased, "-wgmma,-halo,split=1,-deep", "interleaved", 3}});
}

TEST_CASE("The gradient of the weights sums over a window's pixels") {
  const std::string graph =
      "input a: bf16[N, 6, 7, 64];input b: bf16[N, 6, 7, 16];input w: bf16[16, 64, 3, 3];"
      "_, y, _ = convolution_backward(movedim(b, -1, 1), movedim(a, -1, 1), w, none, [1], [1], "
      "[1], "
      "false, [0], 1, [false, true, false]);output y";
  check({{graph, "wgmma,64x64,cluster=2x1,-split,-swapped", "wgmma"},
         {graph, "-wgmma,-split", "mma"}});
}

TEST_CASE("A thread's results share a window's inputs, also where the runs do not fit evenly") {
  const std::string depthwise = "conv2d(x, w, padding=3, groups=24)";
  check(
      {{channelsLast("bf16[N, 9, 11, 24]", "bf16[24, 7, 7, 1]", depthwise), "", "windows", 2},
       {channelsFirst("f32[N, 24, 9, 16]", "f32[24, 1, 7, 7]", depthwise), "", "windows"},
       {channelsFirst("f32[N, 4, 70]", "f32[4, 1, 37]", "conv1d(x, w, groups=4)"), "", "windows"},
       {"input x: f16[N, 3, 13, 17];y, i = max_pool2d_with_indices(x, [4], [1], [1], [2]);"
        "output y, i",
        "", "windows"},
       {"symbol W with hint=64;input x: f16[N, 3, 8, W];y = avg_pool2d(x, [3], [1], [1]);output y",
        "",
        "scalar",
        1,
        {{"N", 2}, {"W", 13}}}});
}

TEST_CASE("Pools write into the slices of their concatenation") {
  check({{"input x: f16[N, 2, 8, 8];a = max_pool2d(x, [5], [1], [2]);"
          "y = cat([max_pool2d(a, [5], [1], [2]), a], 1);output y",
          "", "windows", 2}});
}

TEST_CASE("Planes that interleave are stored as whole vectors") {
  check({{"input x: f16[N, 3, 3, 7, 30];y = permute(x, [0, 3, 4, 2, 1]) * 2.0;output y", "",
          "interleaving"}});
}

} // namespace
} // namespace fusec
