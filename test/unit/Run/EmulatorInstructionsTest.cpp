// What each instruction computes: in the emulator, and also on a GPU if there is one.
#include "KernelCases.h"
#include "KernelRuns.h"

#include <cmath>

using namespace fusec;
using namespace fusec::test;

namespace {

constexpr int edgeCount = 32;

Literals edgeValues(DType type) {
  Literals values{Literal::lowest(type), Literal::highest(type)};
  if (isFloat(type))
    for (double x : {0.0, 1.0, 0.3, 0.5, 2.5, 3.5, 11.25, 87.75, 100.0, 1e-40, 1e-8, 1e20, 3e38,
                     5e-324, double(NAN)})
      for (double signedX : {x, -x})
        values.push_back(Literal::ofFloat(type, signedX));
  else
    for (int64_t x :
         {0L, 1L, 2L, 3L, 7L, 8L, 12L, 15L, 16L, 31L, 32L, 63L, 64L, 1000L, 0x123456789aL})
      for (int64_t signedX : {x, -x})
        values.push_back(Literal::ofInt(type, signedX));
  return values;
}

/// Every pattern of the top 16 bits, and for wider types the ties in rounding them and their
/// neighbours.
Literals castOperands(DType type) {
  const int width = 8 * byteSize(type);
  Literals values;
  for (uint64_t top = 0; top < 0x10000; ++top) {
    if (width <= 16) {
      values.push_back({type, top & (type == DType::Bool ? 1 : (1U << width) - 1)});
      continue;
    }
    const uint64_t half = uint64_t{1} << (width - 17);
    const uint64_t tails[] = {0, 1, half, half + 1, half - 1, half / 8, half / 16 + 1};
    values.push_back({type, top << (width - 16) | tails[top % std::size(tails)]});
  }
  values.resize(width == 8 ? 512 : values.size());
  std::ranges::copy(edgeValues(type), values.end() - edgeCount);
  return values;
}

bool isNan(Literal value) { return isFloat(value.type) && std::isnan(value.toFloat()); }
bool same(Literal a, Literal b) { return a == b || (isNan(a) && isNan(b)); }

/// The relative error that a GPU may make.
double tolerance(ScalarOp op, DType type, Accuracy accuracy, double x) {
  const bool isRounded = op == ScalarOp::Div || op == ScalarOp::Reciprocal || op == ScalarOp::Sqrt;
  if (!isFloat(type) || (!isRounded && op < ScalarOp::Rsqrt))
    return 0;
  if (accuracy == Accuracy::Relaxed && op == ScalarOp::Exp)
    return 0x1p-22 * (2 + std::abs(x));
  if (accuracy == Accuracy::Relaxed && op == ScalarOp::Sigmoid)
    return 0x1p-20 + 0x1p-22 * (2 + std::abs(x));
  if (accuracy == Accuracy::Full && isRounded)
    return 0;
  return type == DType::F32 ? 0x1p-20 : 0x1p-49;
}

bool isClose(ScalarOp op, Literal got, Literal expected, double tolerance) {
  if (same(got, expected) || tolerance == 0 || !std::isfinite(expected.toFloat()))
    return same(got, expected);
  const double denormal = Literal{got.type, 1}.toFloat();
  double slack = 2 * denormal;
  // As in PyTorch, a sigmoid is 0 once exp(-x) overflows.
  if (op == ScalarOp::Sigmoid && got.bits == 0)
    slack = 0x1p21 * denormal;
  // CUDA gives no relative bound near the zeros of lgamma, and an absolute one for J and Y.
  if (op == ScalarOp::Lgamma)
    slack = tolerance;
  if (op >= ScalarOp::BesselJ0 && op <= ScalarOp::BesselY1)
    slack = got.type == DType::F32 ? 2.2e-6 : 5e-12;
  return std::abs(got.toFloat() - expected.toFloat()) <=
         tolerance * std::abs(expected.toFloat()) + slack;
}

void checkOps(const Literals &xs, const Literals &ys, Accuracy accuracy) {
  const DType type = xs[0].type;
  const Plan plan = everyOp(type, int(xs.size()), accuracy);
  const std::vector<ScalarOp> ops = opsOf(type);
  onEachDevice(plan, {xs, ys}, [&](const RunResult &result, bool isGpu) {
    for (size_t k = 0; k < ops.size(); ++k) {
      const DType resultType = plan.interface.outputs[k].type;
      std::string wrong;
      for (size_t i = 0; i < xs.size() && wrong.empty(); ++i) {
        Literals operands{xs[i], ys[i], xs[i]};
        if (ops[k] == ScalarOp::Select)
          operands = {{DType::Bool, i % 2}, xs[i], ys[i]};
        operands.resize(info(ops[k]).arity);
        const Literal expected = evaluate(ops[k], resultType, operands);
        const Literal got = element(result.outputs[k], resultType, i);
        if (!isClose(ops[k], got, expected,
                     isGpu ? tolerance(ops[k], type, accuracy, xs[i].toFloat()) : 0))
          wrong = fmt::format("{} of {} and {} is {}, not {}", info(ops[k]).name, toString(xs[i]),
                              toString(ys[i]), toString(got), toString(expected));
      }
      CHECK(wrong == "");
    }
  });
}

void checkOpsAtEdges(DType type, Accuracy accuracy) {
  Literals xs, ys;
  for (Literal x : edgeValues(type))
    for (Literal y : edgeValues(type)) {
      xs.push_back(x);
      ys.push_back(y);
    }
  checkOps(xs, ys, accuracy);
}

/// Empty if `outputs` hold the cast of each operand, and that cast's f32 value.
std::string findWrongCast(Cast cast, const Literals &operands, const TensorBytes *outputs) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (cast.op == ScalarOp::Convert && isNan(operands[i]) && isInteger(cast.type))
      continue;
    const Literal expected = evaluate(cast.op, cast.type, {&operands[i], 1});
    const Literal got = element(outputs[0], cast.type, i);
    const Literal widened = element(outputs[1], DType::F32, i);
    if (!same(got, expected) || !same(widened, evaluate(ScalarOp::Convert, DType::F32, {&got, 1})))
      return fmt::format("{} of {} to {} is {} (as f32 {}), not {}", info(cast.op).name,
                         toString(operands[i]), toString(cast.type), toString(got),
                         toString(widened), toString(expected));
  }
  return "";
}

int merge(Combiner combiner, int a, int b) {
  if (combiner == Combiner::Max || combiner == Combiner::Min)
    return combiner == Combiner::Max ? std::max(a, b) : std::min(a, b);
  return combiner == Combiner::Sum ? a + b : a * b;
}

} // namespace

TEST_CASE("kernels compute every operation as evaluate does", "[instructions]") {
  for (DType type : realTypes) {
    INFO(toString(type));
    checkOpsAtEdges(type, Accuracy::Full);
  }
}

TEST_CASE("relaxed operations keep their bounds over all magnitudes", "[instructions]") {
  checkOpsAtEdges(DType::F32, Accuracy::Relaxed);
  // Strides of about the golden ratio spread evenly over the bit patterns.
  Literals xs, ys;
  for (uint32_t i = 0; i < 16384; ++i) {
    xs.push_back({DType::F32, i * 0x9e3779b9U});
    ys.push_back({DType::F32, i * i * 0x9e3779b9U});
  }
  checkOps(xs, ys, Accuracy::Relaxed);
}

TEST_CASE("kernels cast between all types, singly and in vectors", "[instructions]") {
  for (DType from : realTypes) {
    const Literals all = castOperands(from);
    const std::vector<Cast> casts = castsOf(from);
    for (int width : {1, 2, 16}) {
      INFO(toString(from) << " x " << width);
      const Literals operands(width == 16 ? all.begin() : all.end() - 512, all.end());
      onEachDevice(everyCast(from, int(operands.size()), width), {operands},
                   [&](const RunResult &result, bool) {
                     for (size_t k = 0; k < casts.size(); ++k)
                       CHECK(findWrongCast(casts[k], operands, &result.outputs[2 * k]) == "");
                   });
    }
  }
}

TEST_CASE("any byte but zero is true, and true is stored as one", "[instructions]") {
  TestKernel k;
  const std::vector<Reg> bools = k.load(k.global(DType::Bool, k.input(DType::Bool, 4)), 4);
  k.store(k.global(DType::Bool, k.output(DType::Bool, 4)), bools);
  checkOutput(k.finish(), {numbers(DType::U8, 4, [](int i) { return 64 * i; })},
              numbers(DType::U8, 4, [](int i) { return i > 0; }));
}

TEST_CASE("atomics merge every type and leave their neighbours alone", "[instructions]") {
  for (DType type : realTypes)
    for (int width : {1, 2, 16 / byteSize(type)}) {
      INFO(toString(type) << " x " << width);
      // Sums and products of these are exact in every type and order.
      const auto operand = [](int i) { return i * i % 7 % 3; };
      const auto initial = [](int i) { return i % 3; };
      std::vector<Literals> inputs(5, numbers(type, 3 * width, initial));
      inputs[0] = numbers(type, 3 * width, operand);
      onEachDevice(everyAtomic(type, width), inputs, [&](const RunResult &result, bool) {
        for (int k = 0; k < std::ssize(atomicCombiners); ++k) {
          const Literals expected = numbers(type, 3 * width, [&](int i) {
            int value = initial(i);
            for (int thread = 0; thread < 3 && i / width == 1; ++thread)
              value = merge(atomicCombiners[k], value, operand(thread * width + i % width));
            return value;
          });
          CHECK((result.updatedInputs.at(k + 1) == toBytes(expected)));
        }
      });
    }
}

TEST_CASE("shuffles move every type", "[instructions]") {
  for (DType type : realTypes) {
    INFO(toString(type));
    const auto at = [](int i) { return i % 3 * -i; };
    onEachDevice(everyShuffle(type), {numbers(type, 64, at)}, [&](const RunResult &result, bool) {
      const std::vector<TensorBytes> expected{
          toBytes(numbers(type, 64, [&](int i) { return at(i ^ 5); })),
          toBytes(numbers(type, 64, [&](int i) { return at(i % 32 < 3 ? i : i - 3); })),
          toBytes(numbers(type, 64, [&](int i) { return at(i / 32 * 32 + 7); }))};
      CHECK((result.outputs == expected));
    });
  }
}

TEST_CASE("loops, array parameters and barriers work together", "[instructions]") {
  const int sums[] = {0, 3, 53, 753, 9753};
  checkOutput(loopAndBarrier(), {},
              numbers(DType::I32, 64, [&](int t) { return sums[(63 - t) % 5]; }));
}

TEST_CASE("an asynchronous copy lands at its wait", "[instructions]") {
  for (int width : {1, 2, 4})
    checkOutput(
        copyThroughShared(width), {numbers(DType::I32, 31 * width, [](int i) { return i + 1; })},
        numbers(DType::I32, 32 * width, [&](int i) { return i < 31 * width ? i + 1 : 0; }), 80);
}

TEST_CASE("the blocks of a cluster reach each other's shared memory", "[instructions]") {
  for (int size : {2, 8, 16}) {
    const int threads = 32 * size;
    checkOutput(passAroundCluster(size), {},
                numbers(DType::I32, 2 * threads,
                        [&](int i) { return i / threads * threads + (i + 32) % threads; }),
                90);
  }
}
