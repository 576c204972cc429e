// Cooley and Tukey's FFT, in Stockham's order and with large radices. Each stage is one product of
// real matrices, so a transform makes a few passes over memory and needs no schedule of its own.
// A length with a large prime factor becomes a convolution, by Bluestein's method.
#include "Fft.h"

#include "Families.h"
#include "Product.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

namespace fusec {
namespace {

/// A stage of radix r does 8r operations for the 16 bytes that it moves in f32. At 32, a GPU takes
/// about as long for either.
constexpr int64_t largestRadix = 32;
constexpr int64_t largestPrimeRadix = 64;
/// More twiddle factors than this are computed at launch, to keep the module small.
constexpr int64_t largestTable = 1 << 15;

/// The radices of the fewest stages, as equal as they can be. None if a prime factor is too large.
std::optional<std::vector<int64_t>> chooseRadices(int64_t length) {
  std::vector<int64_t> primes;
  for (int64_t divisor = 2; divisor <= largestPrimeRadix; ++divisor)
    for (; length % divisor == 0; length /= divisor)
      primes.insert(primes.begin(), divisor);
  if (length > 1)
    return std::nullopt;
  for (size_t stages = 1;; ++stages) {
    std::vector<int64_t> radices(stages, 1);
    bool fits = true;
    for (int64_t prime : primes) {
      int64_t &least = *std::ranges::min_element(radices);
      fits &= least == 1 || least * prime <= largestRadix;
      least *= prime;
    }
    if (fits)
      return radices;
  }
}

/// The `order`th roots of unity, taken clockwise unless `isInverse`.
struct Roots {
  /// Exact at the quarter turns.
  std::complex<double> at(int64_t power) const {
    const int64_t quarters = 4 * (power % order);
    const int64_t nearest = (quarters + order / 2) / order;
    const double rest = double(quarters - nearest * order) / double(order);
    std::complex<double> root = std::polar(1.0, std::numbers::pi / 2 * rest);
    for (int64_t turn = 0; turn < nearest; ++turn)
      root = {-root.imag(), root.real()};
    return isInverse ? root : std::conj(root);
  }

  /// For a tensor of i64 powers.
  Val at(const Val &powers, DType type) const {
    Val angles = cast(remainder(powers, order), DType::F64) *
                 ((isInverse ? 2 : -2) * std::numbers::pi / double(order));
    Val re = cos(angles);
    return cast(makeComplex(re, sin(angles)), complexType(type));
  }

  int64_t order;
  bool isInverse;
};

/// The factors w^(k j) for k below `done` and j below `radix`, as [done, 1, radix].
Val twiddles(Trace &trace, int64_t done, int64_t radix, bool isInverse, DType type) {
  const Roots roots{done * radix, isInverse};
  if (roots.order > largestTable) {
    Grid i(trace, {done, 1, radix});
    return roots.at(i.value(i[0] * i[2]), type);
  }
  Tensor table = Tensor::zeros(complexType(type), {done, 1, radix});
  for (int64_t place = 0; place < roots.order; ++place) {
    const std::complex<double> root = roots.at(place / radix * (place % radix));
    table.set(2 * place, Literal::ofFloat(realType(type), root.real()));
    table.set(2 * place + 1, Literal::ofFloat(realType(type), root.imag()));
  }
  return fromData(trace, table);
}

/// The real matrix of a short transform. A complex number takes two of its rows or columns.
Val dftMatrix(Trace &trace, const Dft &dft, DType type) {
  const Roots roots{dft.length, dft.isInverse};
  const int64_t partsIn = isComplex(type) ? 2 : 1, partsOut = dft.keepsRealPart ? 1 : 2;
  const int64_t rows = dft.length * partsIn, columns = dft.kept * partsOut;
  Tensor matrix = Tensor::zeros(realType(type), {rows, columns});
  for (int64_t row = 0; row < rows; ++row) {
    const std::complex<double> unit = row % partsIn == 0 ? 1 : std::complex<double>(0, 1);
    for (int64_t column = 0; column < columns; ++column) {
      const std::complex<double> term =
          unit * roots.at(row / partsIn * (column / partsOut)) * dft.scale;
      matrix.set(row * columns + column,
                 Literal::ofFloat(matrix.type, column % partsOut == 0 ? term.real() : term.imag()));
    }
  }
  return fromData(trace, matrix);
}

/// `x` with its last `count` axes seen as `sizes`.
Val withLastAxes(const Val &x, int count, const Shape &sizes) {
  return reshape(x, chain({Shape(x.shape().begin(), x.shape().end() - count), sizes}));
}

/// Transforms the last axis by its definition.
Val multiplyByMatrix(const Val &x, const Dft &dft) {
  Val rows = isComplex(x.type()) ? withLastAxes(viewAsReal(x), 2, {2 * dft.length}) : x;
  Val parts = matmul(rows, dftMatrix(x.trace(), dft, x.type()));
  return dft.keepsRealPart ? parts : viewAsComplex(withLastAxes(parts, 1, {dft.kept, 2}));
}

/// Between stages, the last two axes are [done, left]: element [k, m] is result k of the transform
/// of the `done` inputs m, m + left, m + 2 left... A stage joins `radix` of those transforms.
Val inStages(const Val &x, const Dft &dft, const std::vector<int64_t> &radices) {
  const int last = x.rank() + 1;
  Val y = withLastAxes(x, 1, {1, dft.length});
  int64_t done = 1;
  for (int64_t radix : radices) {
    const int64_t left = dft.length / done / radix;
    Val groups = moveAxis(withLastAxes(y, 1, {radix, left}), last - 1, last);
    if (done > 1)
      groups = groups * twiddles(x.trace(), done, radix, dft.isInverse, x.type());
    Dft stage{radix, dft.isInverse};
    if (left == 1)
      stage = {radix, dft.isInverse, dft.scale, (dft.kept + done - 1) / done, dft.keepsRealPart};
    Val joined = moveAxis(multiplyByMatrix(groups, stage), last, last - 2);
    done *= stage.kept;
    y = withLastAxes(joined, 3, {done, left});
  }
  return slice(selectAt(y, x.rank(), 0), x.rank() - 1, 0, dft.kept);
}

/// As 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution between two products with a
/// chirp.
Val byConvolution(const Val &x, const Dft &dft) {
  Trace &trace = x.trace();
  const int last = x.rank() - 1;
  const auto padded = int64_t(std::bit_ceil(uint64_t(dft.length + dft.kept - 1)));
  auto chirp = [&](const Val &j) {
    return Roots{2 * dft.length, dft.isInverse}.at(j * j, x.type());
  };

  Val signal = x * chirp(iota(trace, {dft.length}, 0));
  signal = trace.call("constant_pad_nd", {signal, Shape{0, padded - dft.length}});
  Val lags = iota(trace, {padded}, 0);
  Val filter = conj(chirp(where(lt(lags, dft.kept), lags, padded - lags)));
  Val spectrum = fft(signal, last, {padded});
  spectrum = spectrum * fft(filter, 0, {padded});
  Val y = fft(spectrum, last, {padded, true, dft.scale / double(padded), dft.kept});
  y = y * chirp(iota(trace, {dft.kept}, 0));
  return dft.keepsRealPart ? real(y) : y;
}

} // namespace

Val fft(const Val &x, int axis, const Dft &dft) {
  const int last = x.rank() - 1;
  Val rows = moveAxis(x, axis, last);
  const std::optional<std::vector<int64_t>> radices = chooseRadices(dft.length);
  return moveAxis(radices ? inStages(rows, dft, *radices) : byConvolution(rows, dft), last, axis);
}

} // namespace fusec
