// The short-time Fourier transform, its inverse, and the windows that go with them.
#include "Families.h"
#include "fusec/Ops/Maths.h"

#include <numbers>

namespace fusec {
namespace {

using Length = std::optional<int64_t>;
using Flag = std::optional<bool>;

/// How a signal is cut into frames.
struct Framing {
  Framing(const Val &x, int64_t length, Length givenHop, Length givenWidth,
          const std::optional<Val> &givenWindow)
      : hop(givenHop.value_or(length / 4)), width(givenWidth.value_or(length)) {
    Trace &trace = x.trace();
    if (length <= 0)
      trace.fail("n_fft", "expected a length above 0");
    if (hop <= 0)
      trace.fail("hop_length", "expected a length above 0");
    if (width <= 0 || width > length)
      trace.fail("win_length", "expected a length from 1 to n_fft");
    Val values = givenWindow ? withShape(*givenWindow, {width})
                             : full(trace, {width}, 1, realType(x.type()));
    margin = (length - width) / 2;
    Grid i(trace, {length});
    window = i.readOr(values, {i[0] - margin}, 0);
  }

  int64_t hop, width;
  int64_t margin = 0; ///< The zeros before the window.
  Val window;         ///< As long as a frame.
};

Val padEnds(const Val &x, int64_t amount, const std::string &mode) {
  return x.trace().call("pad", {x, Shape{amount, amount}, mode});
}

Val stft(Trace &trace, Val x, int64_t length, Length hop, Length width, std::optional<Val> window,
         bool isCentred, std::string padding, bool isNormalized, Flag isHalved, Flag givesComplex,
         Flag alignsToWindow) {
  expectRank(expectInexact(x), 1, 2);
  const Framing framing(x, length, hop, width, window);
  const bool hasComplex = isComplex(x.type()) || isComplex(framing.window.type());
  if (!givesComplex && !hasComplex)
    trace.fail("return_complex", "expected return_complex for a real signal");
  if (isHalved == true && hasComplex)
    trace.fail("onesided", "the spectrum of a complex signal has no symmetry");
  if (isCentred && alignsToWindow)
    trace.fail("align_to_window", "expected center=False");
  if (isCentred)
    x = padEnds(x, length / 2, padding);
  expect(x, ge(x.size(-1), length), "a signal no shorter than n_fft");

  Shape shape = x.shape();
  shape.back() =
      floorDiv(x.size(-1) - (alignsToWindow == true ? framing.width : length), framing.hop) + 1;
  shape.emplace_back(length);
  if (alignsToWindow == true)
    x = padEnds(x, framing.margin, padding);
  Grid i(trace, shape);
  Coordinates source(i.coordinates().begin(), i.coordinates().end() - 1);
  source.back() = i[-2] * framing.hop + i[-1];
  Val frames = i.readOr(x, source, 0);
  expect(x, !isNarrowFloat(resultType({x, framing.window})), "f32, f64 or a complex dtype");

  Val spectra =
      trace.call(isHalved.value_or(!hasComplex) ? "fft_rfft" : "fft_fft", {frames * framing.window},
                 {{"norm", std::string(isNormalized ? "ortho" : "backward")}});
  spectra = moveAxis(spectra, x.rank(), x.rank() - 1);
  return givesComplex.value_or(true) ? spectra : viewAsReal(spectra);
}

/// For `count` samples from `start` on, the sum of the frames that cover each.
Val overlapAdd(const Val &frames, int64_t length, int64_t hop, int64_t start, const Expr &count) {
  Shape shape = frames.shape();
  shape.end()[-2] = count;
  shape.back() = ceilDiv(length, hop);
  Grid i(frames.trace(), shape);
  Coordinates source = i.coordinates();
  const Expr sample = i[-2] + start;
  source.end()[-2] = floorDiv(sample, hop) - i[-1];
  source.back() = mod(sample, hop) + i[-1] * hop;
  return sum(i.readOr(frames, source, 0), {frames.rank() - 1});
}

Val istft(Trace &trace, Val spectra, int64_t length, Length hop, Length width,
          std::optional<Val> window, bool isCentred, bool isNormalized, Flag givenIsHalved,
          std::optional<Expr> wanted, bool givesComplex) {
  expect(spectra, isComplex(spectra.type()), "a complex tensor");
  expectRank(spectra, 2, 3);
  expect(spectra, gt(spectra.numel(), 0), "at least one element");
  const Framing framing(spectra, length, hop, width, window);
  if (framing.hop > framing.width)
    trace.fail("hop_length", "expected at most win_length");
  const bool isHalved = givenIsHalved.value_or(spectra.size(-2) != length);
  const int64_t bins = isHalved ? length / 2 + 1 : length;
  expect(spectra, eq(spectra.size(-2), bins), fmt::format("{} frequencies", bins));
  if (givesComplex ? isHalved : isComplex(framing.window.type()))
    trace.fail("return_complex", "a onesided spectrum gives a real signal, and a complex window a "
                                 "complex one");

  const int last = spectra.rank() - 1;
  Val frames = trace.call(givesComplex ? "fft_ifft" : "fft_irfft",
                          {moveAxis(spectra, last - 1, last), length, -1,
                           std::string(isNormalized ? "ortho" : "backward")});
  const int64_t start = isCentred ? length / 2 : 0;
  const Expr covered = length + framing.hop * (spectra.size(-1) - 1) - start;
  const Expr total = wanted.value_or(covered - start);
  expectSizes(trace, {total}, "length");
  const Expr count = min(total, covered);
  Val squares = expand(framing.window * framing.window, {spectra.size(-1), length});
  Val envelope = overlapAdd(squares, length, framing.hop, start, count);
  constexpr double leastEnvelope = 1e-11;
  trace.assertThat(~lt(abs(envelope), leastEnvelope), "the windows must cover every sample");
  Val signal = overlapAdd(frames * framing.window, length, framing.hop, start, count) / envelope;
  return trace.call("constant_pad_nd", {signal, Shape{0, total - count}});
}

/// A window's value at the fraction `t` of its period.
using Taper = Val (*)(const Val &t);

Val raisedCosine(const Val &t, const Val &alpha, const Val &beta) {
  return alpha - beta * cos(2 * std::numbers::pi * t);
}

template <typename F>
Val window(Trace &trace, const Expr &length, bool isPeriodic, std::optional<DType> type, F taper) {
  expectSizes(trace, {length}, "window_length");
  if (type && !isFloat(*type))
    trace.fail("dtype", "expected a float dtype");
  Val t = cast(iota(trace, {length}, 0), DType::F64) / trace.scalar(length - int(!isPeriodic));
  return cast(where(trace.truth(eq(length, 1)), 1, taper(t)), type.value_or(trace.defaultType));
}

std::string windowSignature(std::string_view name, std::string_view overload,
                            std::string_view parameters) {
  return fmt::format("{}_window{}(int window_length{}, *, ScalarType? dtype=None)", name, overload,
                     parameters);
}

void addWindow(OpTable &ops, const char *name, Taper taper) {
  ops.add(windowSignature(name, "", ""), [=](Trace &trace, Expr length, std::optional<DType> type) {
    return window(trace, length, true, type, taper);
  });
  ops.add(windowSignature(name, ".periodic", ", bool periodic"),
          [=](Trace &trace, Expr length, bool isPeriodic, std::optional<DType> type) {
            return window(trace, length, isPeriodic, type, taper);
          });
}

void addWindows(OpTable &ops) {
  constexpr double hammingAlpha = 0.54, hammingBeta = 0.46;
  addWindow(ops, "bartlett", [](const Val &t) { return 1 - abs(2 * t - 1); });
  addWindow(ops, "blackman", [](const Val &t) {
    Val overtone = 0.08 * cos(4 * std::numbers::pi * t);
    return raisedCosine(t, 0.42, 0.5) + overtone;
  });
  addWindow(ops, "hann", [](const Val &t) { return raisedCosine(t, 0.5, 0.5); });
  addWindow(ops, "hamming",
            [](const Val &t) { return raisedCosine(t, hammingAlpha, hammingBeta); });
  auto hamming = [](Trace &trace, Expr length, bool isPeriodic, Val alpha, Val beta,
                    std::optional<DType> type) {
    return window(trace, length, isPeriodic, type,
                  [&](const Val &t) { return raisedCosine(t, alpha, beta); });
  };
  ops.add(windowSignature("hamming", ".periodic_alpha", ", bool periodic, float alpha"),
          [=](Trace &trace, Expr length, bool isPeriodic, Val alpha, std::optional<DType> type) {
            return hamming(trace, length, isPeriodic, alpha, hammingBeta, type);
          });
  ops.add(windowSignature("hamming", ".periodic_alpha_beta",
                          ", bool periodic, float alpha, float beta"),
          hamming);
}

} // namespace

void addSpectrogramOps(OpTable &ops) {
  const std::string framing =
      "(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, ";
  const std::string results = "bool normalized=False, bool? onesided=None, "
                              "bool? return_complex=None, bool? align_to_window=None)";
  ops.add("stft" + framing + results, [](Trace &trace, Val x, int64_t length, Length hop,
                                         Length width, std::optional<Val> window, bool isNormalized,
                                         Flag isHalved, Flag givesComplex, Flag alignsToWindow) {
    return stft(trace, x, length, hop, width, window, false, "constant", isNormalized, isHalved,
                givesComplex, alignsToWindow);
  });
  ops.add("stft.center" + framing + "bool center=True, str pad_mode=\"reflect\", " + results, stft);
  ops.add("istft" + framing +
              "bool center=True, bool normalized=False, bool? onesided=None, int? length=None, "
              "bool return_complex=False)",
          istft);
  addWindows(ops);
}

} // namespace fusec
