// The ops of torch.fft.
#include "../Strides.h"
#include "Families.h"
#include "Fft.h"
#include "fusec/Ops/Maths.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusec {
namespace {

using Dims = std::vector<int64_t>;

/// The transform of a real signal is symmetric, so half of it will do. Only the last of the
/// transformed axes is halved.
enum class Form : uint8_t { Whole, ToHalf, FromHalf };
/// The values are those of ATen's `normalization`.
enum class Scaling : uint8_t { None, ByRoot, ByLength };

constexpr int64_t longestSignal = int64_t{1} << 30;

/// Cuts an axis short, or extends it with zeros.
Val resized(const Val &x, int axis, const Expr &length) {
  Shape shape = x.shape();
  shape[axis] = length;
  Grid i(x.trace(), shape);
  return i.readOr(x, i.coordinates(), 0);
}

/// The whole spectrum of a real signal of `length` elements, from its first half.
Val mirrored(const Val &half, int axis, int64_t length) {
  Shape shape = half.shape();
  shape[axis] = length;
  Grid i(half.trace(), shape);
  Coordinates source = i.coordinates();
  source[axis] = min(i[axis], length - i[axis]);
  Val z = i.read(resized(half, axis, length / 2 + 1), source);
  Val im = imag(z);
  return makeComplex(real(z), where(i.holds(le(2 * i[axis], length)), im, -im));
}

/// Rounding may leave an imaginary part where a real signal has none, and its sign would show in
/// the phase.
Val withRealEnds(const Val &spectrum, int axis, int64_t length) {
  Grid i(spectrum.trace(), spectrum.shape());
  Val isEnd = i.holds(eq(i[axis], 0) || eq(2 * i[axis], length));
  return makeComplex(real(spectrum), where(isEnd, 0, imag(spectrum)));
}

Val asSignal(const Val &self) {
  Val x = isInexact(self.type()) ? self : cast(self, self.trace().defaultType);
  expect(self, !isNarrowFloat(x.type()), "f32, f64 or a complex dtype");
  return x;
}

struct Transform {
  /// `lengths` are those of the signal. One of -1 follows from `self`.
  Val apply(const Val &self, const std::vector<int> &axes, Shape lengths) const {
    Val x = asSignal(form == Form::ToHalf ? expectReal(self) : self);
    if (axes.empty() && form != Form::Whole)
      x.trace().fail("dim", "expected at least one axis");
    for (size_t k = 0; k < axes.size(); ++k) {
      const Expr &size = x.size(axes[k]);
      if (lengths[k] == -1)
        lengths[k] = form == Form::FromHalf && k + 1 == axes.size() ? 2 * size - 2 : size;
      expect(self, lengths[k].isConstant(), "a signal whose length is known at compile time");
      expect(self, gt(lengths[k], 0) && le(lengths[k], longestSignal),
             "a signal of 1 to 2^30 elements");
    }

    // The halved axis comes first on the way to a spectrum, and last on the way back.
    for (size_t step = 0; step < axes.size(); ++step) {
      const size_t k = form == Form::FromHalf ? step : axes.size() - 1 - step;
      x = along(x, axes[k], lengths[k].constantTerm(), k + 1 == axes.size() ? form : Form::Whole);
    }
    if (axes.empty())
      x = cast(x, complexType(x.type()));
    return withStrides(x, stridesInOrder(x.shape(), memoryOrder(self, axes)));
  }

  Val along(const Val &x, int axis, int64_t length, Form own) const {
    Dft dft{length, isInverse};
    if (scaling != Scaling::None)
      dft.scale = 1 / (scaling == Scaling::ByRoot ? std::sqrt(double(length)) : double(length));
    if (own == Form::FromHalf) {
      dft.keepsRealPart = true;
      return fft(mirrored(x, axis, length), axis, dft);
    }
    if (own == Form::ToHalf)
      dft.kept = length / 2 + 1;
    Val spectrum = fft(resized(x, axis, length), axis, dft);
    return isComplex(x.type()) ? spectrum : withRealEnds(spectrum, axis, length);
  }

  /// Eager puts the transformed axes innermost.
  std::vector<int> memoryOrder(const Val &x, const std::vector<int> &axes) const {
    std::vector<int> order = strideOrder(x.shape(), eagerStrides(x));
    std::ranges::stable_sort(order, {}, [&](int axis) {
      return std::ranges::count(axes, axis) + int(form != Form::Whole && axis == axes.back());
    });
    return order;
  }

  Form form;
  bool isInverse;
  Scaling scaling = Scaling::None;
};

Scaling namedScaling(Trace &trace, const std::optional<std::string> &name, bool isInverse) {
  if (name == "ortho")
    return Scaling::ByRoot;
  if (name && name != "forward" && name != "backward")
    trace.fail("norm", fmt::format("expected 'forward', 'backward' or 'ortho', not '{}'", *name));
  return (name == "forward") != isInverse ? Scaling::ByLength : Scaling::None;
}

Scaling numberedScaling(Trace &trace, int64_t number) {
  if (number < 0 || number > int64_t(Scaling::ByLength))
    trace.fail("normalization", fmt::format("expected 0, 1 or 2, not {}", number));
  return Scaling(number);
}

std::vector<int> signalAxes(const Val &x, const Dims &dims) {
  expect(x, x.rank() > 0 || dims.empty(), "at least one axis");
  return axesOf(x, dims);
}

/// `fft_NAME`, and its forms for two axes and for any number.
void addTransforms(OpTable &ops, const char *name, Form form, bool isInverse) {
  using Norm = std::optional<std::string>;
  ops.add(fmt::format("fft_{}(Tensor self, SymInt? n=None, int dim=-1, str? norm=None)", name),
          [=](Trace &trace, Val x, std::optional<Expr> length, int64_t dim, Norm norm) {
            if (length == Expr(-1))
              trace.fail("n", "expected a length above 0");
            return Transform{form, isInverse, namedScaling(trace, norm, isInverse)}.apply(
                x, signalAxes(x, {dim}), {length.value_or(-1)});
          });
  auto signature = [name](char count, const char *dims) {
    return fmt::format("fft_{}{}(Tensor self, SymInt[1]? s=None, {}, str? norm=None)", name, count,
                       dims);
  };
  ops.add(
      {signature('2', "int[1] dim=[-2, -1]"), signature('n', "int[1]? dim=None")},
      [=](Trace &trace, Val x, std::optional<Shape> sizes, std::optional<Dims> dims, Norm norm) {
        if (!dims) {
          dims.emplace(sizes ? sizes->size() : x.shape().size());
          std::iota(dims->begin(), dims->end(), -std::ssize(*dims));
        }
        if (sizes && sizes->size() != dims->size())
          trace.fail("s", "expected a length for each axis in 'dim'");
        return Transform{form, isInverse, namedScaling(trace, norm, isInverse)}.apply(
            x, signalAxes(x, *dims), sizes.value_or(Shape(dims->size(), -1)));
      });
}

Val wholeAxes(const Transform &transform, const Val &x, const Dims &dims,
              const Expr &lastLength = -1) {
  Shape lengths(dims.size(), -1);
  if (!dims.empty())
    lengths.back() = lastLength;
  return transform.apply(x, signalAxes(x, dims), lengths);
}

/// The three ops that PyTorch makes all others of, and the prims, which never scale.
void addKernels(OpTable &ops) {
  ops.add("_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward)",
          [](Trace &trace, Val x, Dims dims, int64_t scaling, bool isForward) {
            return wholeAxes({Form::Whole, !isForward, numberedScaling(trace, scaling)}, x, dims);
          });
  ops.add("_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided)",
          [](Trace &trace, Val x, Dims dims, int64_t scaling, bool isHalved) {
            const Form form = isHalved ? Form::ToHalf : Form::Whole;
            return wholeAxes({form, false, numberedScaling(trace, scaling)}, expectFloat(x), dims);
          });
  ops.add("_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size)",
          [](Trace &trace, Val x, Dims dims, int64_t scaling, Expr length) {
            return wholeAxes({Form::FromHalf, true, numberedScaling(trace, scaling)}, x, dims,
                             length);
          });
  ops.add("prims.fft_c2c(Tensor self, *, int[] dim, bool forward)",
          [](Val x, Dims dims, bool isForward) {
            return wholeAxes({Form::Whole, !isForward}, x, dims);
          });
  ops.add("prims.fft_r2c(Tensor self, *, int[] dim, bool onesided)",
          [](Val x, Dims dims, bool isHalved) {
            return wholeAxes({isHalved ? Form::ToHalf : Form::Whole, false}, expectFloat(x), dims);
          });
  ops.add("prims.fft_c2r(Tensor self, *, int[] dim, SymInt last_dim_size)",
          [](Val x, Dims dims, Expr length) {
            return wholeAxes({Form::FromHalf, true}, x, dims, length);
          });
}

/// Moves the zero frequency to the middle, or back.
Val shifted(const Val &x, const std::optional<Dims> &dims, bool isInverse) {
  Grid i(x.trace(), x.shape());
  Coordinates source = i.coordinates();
  for (int axis : dims ? signalAxes(x, *dims) : allAxes(x))
    source[axis] = mod(i[axis] + floorDiv(x.size(axis) + int(!isInverse), 2), x.size(axis));
  return i.read(x, source);
}

Val frequencies(Trace &trace, const Expr &length, const Val &spacing, std::optional<DType> type,
                bool isHalved) {
  expectSizes(trace, {length}, "n");
  if (type && !isInexact(*type))
    trace.fail("dtype", "expected a float or complex dtype");
  Grid i(trace, {isHalved ? floorDiv(length, 2) + 1 : length});
  Expr cycles = isHalved ? i[0] : i[0] - length * ge(2 * i[0], length);
  return cast(i.value(cycles, DType::F64) / (spacing * trace.scalar(length)),
              type.value_or(trace.defaultType));
}

} // namespace

void addFourierOps(OpTable &ops) {
  addKernels(ops);
  addTransforms(ops, "fft", Form::Whole, false);
  addTransforms(ops, "ifft", Form::Whole, true);
  addTransforms(ops, "rfft", Form::ToHalf, false);
  addTransforms(ops, "ihfft", Form::ToHalf, true);
  addTransforms(ops, "hfft", Form::FromHalf, false);
  addTransforms(ops, "irfft", Form::FromHalf, true);
  for (bool isInverse : {false, true})
    ops.add(fmt::format("fft_{}fftshift(Tensor self, int[1]? dim=None)", isInverse ? "i" : ""),
            [=](Val x, std::optional<Dims> dims) { return shifted(x, dims, isInverse); });
  for (bool isHalved : {false, true})
    ops.add(fmt::format("fft_{}fftfreq(int n, float d=1., *, ScalarType? dtype=None)",
                        isHalved ? "r" : ""),
            [=](Trace &trace, Expr length, Val spacing, std::optional<DType> type) {
              return frequencies(trace, length, spacing, type, isHalved);
            });
}

} // namespace fusec
