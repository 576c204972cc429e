// Fourier transforms of the lengths that take several stages, against their definition.
#include "Formulas.h"

#include <complex>
#include <numbers>

namespace fusec {
namespace {

using Complex = std::complex<double>;

/// Numbers that repeat with a period that divides no tested length.
const std::string signal =
    " 0.5 -1.25 2 0.75 -0.5 -2 1.5 0.25 -1 3 -0.125 1 -1.75 0.375 -0.625 2.5 "
    "-3 0.125 1.125 -0.875 0.0625 -1.5 0.625";

Complex elementOf(const Tensor &x, int64_t position) {
  if (!isComplex(x.type))
    return x.get(position).toFloat();
  return {x.get(2 * position).toFloat(), x.get(2 * position + 1).toFloat()};
}

Tensor emulated(const std::string &input, const std::string &formula) {
  RunOptions options;
  options.device = Device::Emulator;
  return runFormula(options, {input}, formula).outputs.at("y");
}

TEST_CASE("An FFT of any length agrees with the definition") {
  // Two and three stages, a prime radix, Bluestein's method, and twiddles computed at launch.
  const int64_t length = GENERATE(400, 2048, 2 * 61, 67, 3 * 211, 33 * 1024);
  const auto [type, op] = GENERATE(std::pair("f32", "fft_rfft"), std::pair("c64", "fft_fft"));
  INFO(op << " of " << length);
  const std::string input = fmt::format("{}[{}]{}", type, length, signal);
  const Tensor x = parseTensor(input), y = emulated(input, fmt::format("{}(a)", op));
  REQUIRE(y.shape == std::vector{isComplex(x.type) ? length : length / 2 + 1});

  double largest = 0, error = 0;
  for (int64_t k = 0; k < y.shape[0]; ++k)
    largest = std::max(largest, std::abs(elementOf(y, k)));
  for (int64_t k = y.shape[0] - 1; k >= 0; k -= 1 + length / 256) {
    Complex total = 0;
    for (int64_t j = 0; j < length; ++j)
      total += elementOf(x, j) *
               std::polar(1.0, -2 * std::numbers::pi * double(j * k % length) / double(length));
    error += std::norm(total - elementOf(y, k));
  }
  CHECK(std::sqrt(error) < 1e-6 * largest);
}

TEST_CASE("An inverse FFT restores the signal") {
  const int64_t length = GENERATE(75, 400, 67, 134);
  const std::string input = fmt::format("f64[{}, 3]{}", length, signal);
  const Tensor x = parseTensor(input);
  const Tensor y = emulated(input, fmt::format("fft_irfft(fft_rfft(a, dim=0), {}, 0)", length));
  REQUIRE(y.shape == x.shape);
  double error = 0;
  for (int64_t i = 0; i < x.count(); ++i)
    error += std::norm(elementOf(x, i) - elementOf(y, i));
  CHECK(std::sqrt(error / double(x.count())) < 4e-15);
}

TEST_CASE("Short transforms are exact") {
  checkRows({
      {{"i32[4] 1 2 3 5"}, "fft_rfft(a)", "c64[3] 11 0 -2 3 -3 0"},
      {{"c64[3] 11 7 -2 3 -3 7"}, "fft_irfft(a)", "f32[4] 1 2 3 5"},
      {{"i32[5] 0 1 2 3 4"}, "fft_fftshift(a)", "i32[5] 3 4 0 1 2"},
      {{}, "fft_fftfreq(4, 0.5)", "f32[4] 0 0.5 -1 -0.5"},
      {{}, "hann_window(4)", "f32[4] 0 0.5 1 0.5"},
  });
  checkRefusal({"bf16[4] 1"}, "fft_fft(a)", "f32, f64 or a complex dtype");
  checkRefusal({"f32[4] 1"}, "fft_fft(a, 0)", "1 to 2^30 elements");
  checkRefusal({"f32[4] 1"}, "stft(a, 8, return_complex=true)", "no shorter than n_fft");
}

} // namespace
} // namespace fusec
