// Random tensors and dropout. Most draws take one 32-bit word of Philox for each element.
#include "Random.h"

#include "Families.h"
#include "fusec/Ops/Maths.h"

#include <cmath>
#include <numbers>

namespace fusec {
namespace {

using OptionalType = std::optional<DType>;
using OptionalFormat = std::optional<MemoryFormat>;

int precision(DType type) { return type == DType::F64 ? 53 : 24; }

/// In [0, 1): f32 from i32 words, and f64 from i64 ones.
Val toUnitInterval(const Val &words) {
  DType type = words.type() == DType::I64 ? DType::F64 : DType::F32;
  Val top = pointwise(ScalarOp::ShrUnsigned, {words, 8 * byteSize(type) - precision(type)});
  return cast(top, type) * std::ldexp(1.0, -precision(type));
}

/// In [0, 1), in the opmath type of `type`.
Val drawUnit(Trace &trace, const Shape &shape, DType type) {
  return toUnitInterval(type == DType::F64 ? randomLongs(trace, shape) : randomBits(trace, shape));
}

/// Rounding may reach the open end of an interval; such values move to the closed one.
Val roundBelow(const Val &x, const Val &low, const Val &high, DType type) {
  if (x.type() == type && low.constant() == 0 && high.constant() == 1)
    return x;
  Val rounded = cast(x, type);
  return where(eq(rounded, cast(high, type)), cast(low, type), rounded);
}

DType expectInexactType(Trace &trace, DType type) {
  if (!isInexact(type))
    trace.fail("dtype",
               fmt::format("expected a float or complex dtype, but got {}", toString(type)));
  return type;
}

/// Checks a number at compile time if it is known then, and otherwise on the device.
void expectThat(const Val &number, const Val &condition, const std::string &what) {
  if (std::optional<double> holds = condition.constant())
    expect(number, *holds != 0, what);
  else
    condition.trace().assertThat(condition, "expected " + what);
}

Val uniform(Trace &trace, const Shape &shape, DType type, const Val &low, const Val &high) {
  if (isComplex(expectInexactType(trace, type))) {
    Val re = uniform(trace, shape, realType(type), low, high);
    return makeComplex(re, uniform(trace, shape, realType(type), low, high));
  }
  expectThat(high, le(low, high), "an upper end that is no less than the lower");
  Val x = scaled(drawUnit(trace, shape, type), high - low);
  return roundBelow(low.constant() == 0 ? x : x + low, low, high, type);
}

/// In the opmath type of `type`. Inverting the distribution takes half the words of Box-Muller.
Val standardNormal(Trace &trace, const Shape &shape, DType type) {
  auto draw = [&] { // With a variance of 1/2.
    Val halfStep = std::ldexp(1.0, -precision(realType(type)));
    return elementary(ScalarOp::Erfinv, drawUnit(trace, shape, realType(type)) * 2 - 1 + halfStep);
  };
  if (!isComplex(expectInexactType(trace, type)))
    return draw() * std::numbers::sqrt2;
  Val re = draw();
  return makeComplex(re, draw());
}

Val normal(Trace &trace, const Shape &shape, DType type, const Val &mean, const Val &deviation) {
  expectThat(deviation, ge(expectReal(deviation), 0), "a standard deviation of 0 or more");
  // A real mean is that of both parts.
  Val center = isComplex(type) && mean.isScalar() ? makeComplex(real(mean), real(mean)) : mean;
  return narrowTo(standardNormal(trace, shape, type) * deviation + center, type);
}

/// Bools that are true with probability `p`.
Val bernoulli(Trace &trace, const Shape &shape, const Val &p) {
  std::optional<double> known = p.constant();
  if (!known)
    return lt(drawUnit(trace, shape, p.isScalar() ? DType::F32 : p.type()), expand(p, shape));
  int64_t threshold = std::llround(std::ldexp(*known, 32)) + std::numeric_limits<int32_t>::min();
  if (threshold > std::numeric_limits<int32_t>::max())
    return full(trace, shape, true, DType::Bool);
  return lt(randomBits(trace, shape), threshold);
}

Val bernoulliLike(Trace &trace, Val x, Val p) {
  expectProbability(expectFloat(p));
  return laidOutLike(cast(bernoulli(trace, x.shape(), p), expectReal(x).type()), x);
}

/// Takes the high half of a random word times the range. A range above 2^24 takes a 64-bit word,
/// to keep the bias small.
Val randomInteger(Trace &trace, const Shape &shape, DType type, const Val &low, const Val &high) {
  if (isComplex(type))
    trace.fail("dtype", "expected a real dtype");
  expectRank(expectInteger(high), 0, 0);
  if (low.asSize() && high.asSize())
    trace.require(lt(*low.asSize(), *high.asSize()), "high", "expected low < high");
  if (!isFloat(type) && low.constant() && high.constant() &&
      (*low.constant() < Literal::lowest(type).toFloat() ||
       *high.constant() - 1 > Literal::highest(type).toFloat()))
    trace.fail("high", fmt::format("expected a range that {} can hold", toString(type)));
  Val range = cast(high, DType::I64) - low;
  bool isShort = range.constant() > 0 && range.constant() <= 0x1p24;
  Val words = isShort ? randomBits(trace, shape) : randomLongs(trace, shape);
  Val offset = pointwise(ScalarOp::MulHighUnsigned, {words, cast(range, words.type())});
  return cast(cast(offset, DType::I64) + low, type);
}

/// `name(parameters, *, dtype...)`, and the same with a generator.
Signatures factory(const std::string &name, const std::string &generatorOverload,
                   const std::string &parameters, const std::string &more = "") {
  std::string options = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
                        "bool? pin_memory=None" +
                        more;
  return {fmt::format("{}({}, *, {})", name, parameters, options),
          fmt::format("{}.{}({}, *, Generator? generator, {})", name.substr(0, name.find('.')),
                      generatorOverload, parameters, options)};
}

Signatures likeFactory(const std::string &name, const std::string &generatorOverload,
                       const std::string &parameters) {
  return factory(name, generatorOverload, parameters, ", MemoryFormat? memory_format=None");
}

void addFloatFactory(OpTable &ops, const std::string &name,
                     Val (*draw)(Trace &, const Shape &, DType)) {
  ops.add(factory(name, "generator", "SymInt[] size"),
          [draw](Trace &trace, Shape shape, OptionalType dtype) {
            expectSizes(trace, shape, "size");
            return draw(trace, shape, dtype.value_or(trace.defaultType));
          });
  ops.add(likeFactory(name + "_like", "generator", "Tensor self"),
          [draw](Trace &trace, Val x, OptionalType dtype, OptionalFormat format) {
            return laidOutLike(draw(trace, x.shape(), dtype.value_or(x.type())), x, format);
          });
}

void addIntegerFactories(OpTable &ops) {
  auto like = [](Trace &trace, Val x, Val low, Val high, OptionalType dtype,
                 OptionalFormat format) {
    return laidOutLike(randomInteger(trace, x.shape(), dtype.value_or(x.type()), low, high), x,
                       format);
  };
  auto likeFromZero = [like](Trace &trace, Val x, Val high, OptionalType dtype,
                             OptionalFormat format) {
    return like(trace, x, 0, high, dtype, format);
  };
  ops.add(factory("randint", "generator", "SymInt high, SymInt[] size"),
          [](Trace &trace, Val high, Shape shape, OptionalType dtype) {
            expectSizes(trace, shape, "size");
            return randomInteger(trace, shape, dtype.value_or(DType::I64), 0, high);
          });
  ops.add(factory("randint.low", "low_generator", "SymInt low, SymInt high, SymInt[] size"),
          [](Trace &trace, Val low, Val high, Shape shape, OptionalType dtype) {
            expectSizes(trace, shape, "size");
            return randomInteger(trace, shape, dtype.value_or(DType::I64), low, high);
          });
  ops.add(likeFactory("randint_like", "generator", "Tensor self, SymInt high"), likeFromZero);
  ops.add(likeFactory("randint_like.Tensor", "Tensor_generator", "Tensor self, Tensor high"),
          likeFromZero);
  ops.add(likeFactory("randint_like.low_dtype", "low_generator_dtype",
                      "Tensor self, SymInt low, SymInt high"),
          like);
}

void addUniform(OpTable &ops) {
  addFloatFactory(ops, "rand", [](Trace &trace, const Shape &shape, DType type) {
    return uniform(trace, shape, type, 0.0, 1.0);
  });
  ops.add("uniform(Tensor self, float from=0., float to=1., *, Generator? generator=None)",
          [](Trace &trace, Val x, Val low, Val high) {
            return laidOutLike(uniform(trace, x.shape(), expectInexact(x).type(), low, high), x);
          })
      .inPlace();
  ops.add("prims.uniform(SymInt[] shape, *, Scalar low, Scalar high, ScalarType dtype, "
          "Device device, SymInt[] stride, Generator? generator=None)",
          [](Trace &trace, Shape shape, Val low, Val high, DType type, Shape strides) {
            expectSizes(trace, shape, "shape");
            if (strides.size() != shape.size())
              trace.fail("stride", "expected one stride for each size");
            return withStrides(uniform(trace, shape, type, low, high), strides);
          });
  ops.add("philox_rand(SymInt[] size, Tensor seed, Tensor offset, int[]? stride=None, "
          "Device? device=None, ScalarType? dtype=None) -> (Tensor, Tensor)",
          [](Trace &trace, Shape shape, Val seed, Val offset, std::optional<Shape> strides,
             OptionalType dtype) {
            expectSizes(trace, shape, "size");
            if (strides)
              trace.fail("stride", "expected None");
            DType type = dtype.value_or(trace.defaultType);
            if (!isFloat(type))
              trace.fail("dtype", "expected a float dtype");
            auto word = [](const Val &x) {
              return cast(withShape(expectInteger(x), {}), DType::I64);
            };
            Val unit = toUnitInterval(randomBits(shape, word(seed), word(offset)));
            Val used = full(trace, {}, trace.scalar(product(shape)), DType::I64);
            return Vals{roundBelow(unit, 0.0, 1.0, type), used};
          });
}

Val normalLike(Trace &trace, Val x, Val mean, Val deviation) {
  return laidOutLike(normal(trace, x.shape(), expectInexact(x).type(), mean, deviation), x);
}

void addNormal(OpTable &ops) {
  addFloatFactory(ops, "randn", [](Trace &trace, const Shape &shape, DType type) {
    return narrowTo(standardNormal(trace, shape, type), type);
  });
  ops.add({"normal.Tensor_float(Tensor mean, float std=1., *, Generator? generator=None)",
           "normal.float_Tensor(float mean, Tensor std, *, Generator? generator=None)",
           "normal.Tensor_Tensor(Tensor mean, Tensor std, *, Generator? generator=None)"},
          [](Trace &trace, Val mean, Val deviation) {
            DType type = expectInexact(mean.isScalar() ? deviation : mean).type();
            return normal(trace, broadcastShape({mean, deviation}), type, mean, deviation);
          });
  ops.add("normal.float_float(float mean, float std, SymInt[] size, *, Generator? generator=None, "
          "ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
          "bool? pin_memory=None)",
          [](Trace &trace, Val mean, Val deviation, Shape shape, OptionalType dtype) {
            expectSizes(trace, shape, "size");
            return normal(trace, shape, dtype.value_or(trace.defaultType), mean, deviation);
          });
  ops.add("prims.normal(SymInt[] shape, *, Scalar mean, Scalar std, ScalarType dtype, "
          "Device device, bool requires_grad, Generator? generator=None)",
          [](Trace &trace, Shape shape, Val mean, Val deviation, DType type) {
            expectSizes(trace, shape, "shape");
            return normal(trace, shape, type, mean, deviation);
          });
  ops.add("normal_functional(Tensor self, float mean=0., float std=1., *, "
          "Generator? generator=None)",
          normalLike);
  ops.add("normal_(Tensor(a!) self, float mean=0., float std=1., *, Generator? generator=None)",
          [](Trace &trace, Val x, Val mean, Val deviation) {
            assign(x, normalLike(trace, x, mean, deviation));
            return x;
          });
}

void addOtherDistributions(OpTable &ops) {
  ops.add("exponential(Tensor self, float lambd=1., *, Generator? generator=None)",
          [](Trace &trace, Val x, Val rate) {
            expectThat(rate, gt(rate, 0), "a positive rate");
            DType type = expectFloat(x).type();
            // Never 0, since samplers divide by the result.
            Val unit = maximum(drawUnit(trace, x.shape(), type), std::ldexp(0.5, -precision(type)));
            return laidOutLike(narrowTo(log1p(-unit) * (-1.0 / rate), type), x);
          })
      .inPlace();
  ops.add("bernoulli(Tensor self, *, Generator? generator=None)",
          [](Trace &trace, Val p) { return bernoulliLike(trace, p, p); });
  ops.add({"bernoulli.p(Tensor self, float p, *, Generator? generator=None)",
           "bernoulli.Tensor(Tensor self, Tensor p, *, Generator? generator=None)"},
          bernoulliLike);
  ops.add({"bernoulli_.float(Tensor(a!) self, float p=0.5, *, Generator? generator=None)",
           "bernoulli_.Tensor(Tensor(a!) self, Tensor p, *, Generator? generator=None)"},
          [](Trace &trace, Val x, Val p) {
            assign(x, bernoulliLike(trace, x, p));
            return x;
          });
}

Vals dropout(Trace &trace, Val x, Val p, std::optional<bool> isTraining) {
  expectProbability(p);
  if (isTraining == false || p.constant() == 0)
    return {x, full(trace, x.shape(), true, DType::Bool)};
  Val wide = widen(expectFloat(x));
  Val kept = bernoulli(trace, x.shape(), 1.0 - p);
  // A product, since a dropped NaN stays NaN.
  Val factor = where(kept, cast(1.0 / (1.0 - p), wide.type()), 0);
  return {laidOutLike(narrowTo(wide * factor, x.type()), x), laidOutLike(kept, x)};
}

void addDropout(OpTable &ops) {
  ops.add("native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)", dropout);
  ops.add("dropout(Tensor(a) input, float p, bool train)",
          [](Trace &trace, Val x, Val p, bool isTraining) {
            return dropout(trace, x, p, isTraining)[0];
          })
      .inPlace();
  ops.add("native_dropout_backward(Tensor grad_output, Tensor mask, float scale)", Promote::Common,
          [](Val grad, Val mask, Val scale) { return grad * mask * scale; });
}

/// Sorts random keys. They have 64 bits, so ties are too rare to matter.
Val permutation(Trace &trace, Expr n, OptionalType dtype) {
  expectSizes(trace, {n}, "n");
  DType type = dtype.value_or(DType::I64);
  Val order = argSort(randomLongs(trace, {n}));
  // A float holds every whole number up to the first power of two n for which n + 1 rounds to n.
  int64_t most = isInexact(type) ? 1 : Literal::highest(type).toInt();
  while (isInexact(type) &&
         Literal::ofInt(realType(type), most + 1).bits != Literal::ofInt(realType(type), most).bits)
    most *= 2;
  trace.require(le(n - 1, most), "n",
                fmt::format("{} does not hold every number below n", toString(type)));
  return cast(order, type);
}

} // namespace

Val randomLongs(Trace &trace, const Shape &shape) {
  Val high = cast(randomBits(trace, shape), DType::I64) << 32;
  return high | (cast(randomBits(trace, shape), DType::I64) & 0xffffffffLL);
}

void expectProbability(const Val &p) {
  expectThat(p, ge(p, 0) & le(p, 1), "a probability between 0 and 1");
}

void addRandomOps(OpTable &ops) {
  ops.add({"randperm(SymInt n, *, ScalarType? dtype=None)",
           "randperm.generator(SymInt n, *, Generator? generator, ScalarType? dtype=None)"},
          permutation);
  addUniform(ops);
  addNormal(ops);
  addIntegerFactories(ops);
  addOtherDistributions(ops);
  addDropout(ops);
}

} // namespace fusec
