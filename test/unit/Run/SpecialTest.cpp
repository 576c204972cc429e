// Literal results of the special functions, the losses, and the rarer ops that move data.
#include "Formulas.h"

namespace fusec {
namespace {

TEST_CASE("Special functions hold 13 digits on each side of a change of method") {
  struct Function {
    std::string formula, arguments;
    std::vector<double> expected; ///< From mpmath, at 40 digits.
  };
  const std::vector<Function> functions{
      {"digamma(a)",
       "-2.25 0.125 1 300",
       {4.158583564657972, -8.388492663295855, -0.5772156649015329, 5.702114882064637}},
      {"polygamma(1, a)",
       "-2.25 0.125 1 300",
       {19.37941051186914, 65.38813344498803, 1.6449340668482264, 0.0033388950617146778}},
      {"polygamma(1, a)",
       "-1000.0078125 -8.00390625 -7.99609375 -0.5",
       {16387.28926503784, 65539.17250906651, 65539.17240130618, 8.934802200544679}},
      {"gelu_backward(ones_like(a), a, approximate=\"tanh\")",
       "-6 -1 0 3",
       {-7.709973930953696e-10, -0.08296408384578255, 0.5, 1.0115841666309697}},
      {"polygamma(4, a)",
       "-2.25 0.125 1 300",
       {24481.479910902563, -786445.9854310638, -24.88626612344088, -7.456927296601148e-10}},
      {"special_zeta(a, 0.5)",
       "1.0625 2 7.5 90",
       {18.050021021803595, 4.934802200544679, 181.06825960583927, 1.2379400392853803e+27}},
      {"igamma(a, a * 0.875)",
       "0.0078125 1.25 12 1000",
       {0.9660466878882218, 0.5629417916009825, 0.36127477566268124, 1.893893881252547e-05}},
      {"igammac(a, a + 1)",
       "0.0078125 1.25 12 1000",
       {0.0017052334460669425, 0.15499954779476377, 0.3531649328512704, 0.4831885470702138}},
      {"special_erfcx(a)",
       "-3.5 0.25 9 1000",
       {417962.4224457703, 0.7703465477309968, 0.06230772403777468, 0.0005641893014533876}},
      {"special_ndtri(a)",
       "1e-100 0.125 0.625 0.9375",
       {-21.273453560965326, -1.150349380376008, 0.31863936396437514, 1.5341205443525463}},
      {"special_log_ndtr(a)",
       "-100 -2 0.5 8",
       {-5005.524208694205, -3.783184333682032, -0.3689464152886564, -6.220960574271786e-16}},
      {"special_bessel_y1(a)",
       "0.25 1 4 7",
       {-2.7041052293152825, -0.7812128213002887, 0.3979257105571, -0.30266723702418485}},
      {"special_i1e(a)",
       "-900 0.25 63 64",
       {-0.013292533222590655, 0.09811262869736824, 0.04996131922862468, 0.04957414432031241}},
      {"special_modified_bessel_k0(a)",
       "0.001 2 2.0625 50",
       {7.023688800562382, 0.11389387274953344, 0.10550071349007924, 3.4101677497894956e-23}},
      {"special_scaled_modified_bessel_k1(a)",
       "0.001 2 2.0625 5000",
       {1000.9967345590684, 1.0334768470686886, 1.0137210353691468, 0.017725867766374102}},
      {"special_airy_ai(a)",
       "-10 -2 1.875 12",
       {0.04024123848644319, 0.22740742820168558, 0.04212963624499835, 1.3931846888753607e-13}},
      {"special_chebyshev_polynomial_w(a, 71)",
       "-1 -0.375 1 1.125",
       {-1.0, 1.2060328044152042, 143.0, 4674278348686245.0}},
      {"special_legendre_polynomial_p(0.75, a)",
       "0 1 2 40",
       {1.0, 0.75, 0.34375, -0.1508384732555388}},
      {"special_laguerre_polynomial_l(0.75, a)",
       "0 1 2 40",
       {1.0, 0.25, -0.21875, -0.24556044771051205}},
      {"special_hermite_polynomial_h(0.75, a)",
       "0 1 2 40",
       {1.0, 1.5, 0.25, 3.989477733068625e+29}},
  };
  for (const auto &[formula, arguments, expected] : functions) {
    // Only the polynomials have code of their own in a kernel.
    RunOptions options;
    options.device =
        formula.find("polynomial") == std::string::npos ? Device::Reference : Device::Emulator;
    Tensor y = runFormula(options, {"f64[4] " + arguments}, formula).outputs.at("y");
    for (int i = 0; i < 4; ++i) {
      INFO(formula << " at element " << i << " of " << arguments);
      CHECK(std::abs(y.get(i).toFloat() / expected[i] - 1) < 1e-13);
    }
  }
}

TEST_CASE("Integer linspace rounds as on CUDA") {
  checkRows({{{"i64[1] 0"}, "linspace(4, -3, 50, dtype=i64)[13:16] + a", "i64[3] 2 1 1"}});
}

TEST_CASE("A softmax's gradient has the dtype of its output") {
  checkRefusal({"f32[2] 1", "f16[2] 0.5"}, "_softmax_backward_data(a, b, 0, f16)",
               "the gradient's dtype, f32");
}

TEST_CASE("Special functions have PyTorch's values at their poles and ends") {
  checkRows({
      {{"f32[4] 0 -0 -3 inf"}, "digamma(a)", "f32[4] -inf inf nan inf"},
      {{"f32[4] 1 0.5 2 2.5", "f32[4] 3 3 -1 -0.5"},
       "special_zeta(a, b)",
       "f32[4] inf nan inf nan"},
      {{"f32[5] 0 0 2 2 -1", "f32[5] 0 1 0 inf 1"}, "igamma(a, b)", "f32[5] nan 1 0 1 nan"},
      {{"f32[3] 0 1 2"}, "special_ndtri(a)", "f32[3] -inf inf nan"},
      {{"f32[2] 0 -1"}, "special_modified_bessel_k1(a)", "f32[2] inf nan"},
      {{"i64[4] -1 0 1 3"}, "special_chebyshev_polynomial_t(2, a)", "f32[4] 0 1 2 26"},
  });
}

TEST_CASE("Losses and distances") {
  Texts pair{"f32[4] 0 1 4 -4", "f32[4] 0 0.5 1 -1"};
  checkRows({
      {pair, "mse_loss(a, b)", "f32[] 4.5625"},
      {pair, "huber_loss(a, b, 0, 2.0)", "f32[4] 0 0.125 4 4"},
      {pair, "smooth_l1_loss(a, b, 2, 0.0)", "f32[] 6.5"},
      {{"f32[2] 200 -200", "f32[2] 0 1"}, "binary_cross_entropy_with_logits(a, b)", "f32[] 200"},
      {{"f32[4] 1 2 4 8", "i64[] 2"}, "multi_margin_loss(a, b)", "f32[] 1.25"},
      {{"f32[4] 1 2 4 8", "i64[4] 3 0 -1 1"}, "multilabel_margin_loss(a, b)", "f32[] 1.5"},
      {{"f32[4, 1] 0 1 3 7"}, "pdist(a)", "f32[6] 1 3 7 2 6 4"},
      {{"f32[2, 2] 1 -2 3 4"}, "linalg_matrix_norm(a, inf)", "f32[] 7"},
  });
}

TEST_CASE("Sampling, folding and bags") {
  Texts image{"f32[1, 1, 2, 2] 1 2 3 4", "f32[1, 1, 3, 2] 0 0 2 -1 nan 0"};
  Texts bags{"f32[3, 1] 1 2 4", "i64[4] 2 0 1 1", "i64[3] 0 2 2"};
  checkRows({
      {image, "grid_sampler_2d(a, b, 0, 0, true)", "f32[1, 1, 1, 3] 2.5 1 0"},
      {image, "grid_sampler_2d(a, b, 0, 2, true)", "f32[1, 1, 1, 3] 2.5 1.5 2"},
      {{"f32[1, 1, 1, 4] 7 0 0 14"},
       "_upsample_bilinear2d_aa(a, [1, 2], false)",
       "f32[1, 1, 1, 2] 3 6"},
      {{"f32[2, 2] 1 2 4 8"}, "col2im(a, [1, 3], [1, 2], 1, 0, 1)", "f32[1, 1, 3] 1 6 8"},
      {{"f32[1, 3] 1 2 3"}, "reflection_pad1d(a, [2, 1])", "f32[1, 6] 3 2 1 2 3 2"},
      {{"i32[4] 0", "bool[4] 1 0 0 1", "i32[3] 5 6 7"},
       "masked_scatter(a, b, c)",
       "i32[4] 5 0 0 6"},
      {{"i32[5] 3 1 3 1 2"}, "_, y = mode(a)", "i64[] 3"},
      {{}, "y, _ = sort(randperm(5))", "i64[5] 0 1 2 3 4"},
      {bags, "y, _, _, _ = _embedding_bag(a, b, c, mode=1)", "f32[3, 1] 2.5 0 2"},
      {bags, "_, _, _, y = _embedding_bag(a, b, c, mode=2)", "i64[3, 1] 2 -1 1"},
  });
}

TEST_CASE("An op that fusec lacks by design says why") {
  for (auto [formula, reason] : {std::pair("aten.linalg_svd.default(a)", "needs a linear solver"),
                                 {"linalg_matrix_norm(a, 2)", "needs a linear solver"},
                                 {"to_sparse_csr(a)", "needs sparse tensors"},
                                 {"nonzero(a)", "size depends on data"}})
    checkRefusal({"f32[2, 2] 1"}, formula, reason);
}

} // namespace
} // namespace fusec
