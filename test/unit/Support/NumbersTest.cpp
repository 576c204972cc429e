// Elements, the operations on them, and tensor files.
#include "Catch.h"
#include "fusec/Support/Error.h"
#include "fusec/Support/Safetensors.h"
#include "fusec/Support/ScalarOp.h"

#include <cmath>

using namespace fusec;
using enum DType;

namespace {

const double inf = HUGE_VAL;
Literal f32(double value) { return Literal::ofFloat(F32, value); }
Literal integer(DType type, int64_t value) { return Literal::ofInt(type, value); }

std::string fileWith(const std::string &header, size_t dataBytes) {
  return Tensor::of({I64, header.size()}).bytes + header + std::string(dataBytes, '\0');
}

NamedTensors readAll(std::string_view contents) {
  const Safetensors file(contents, "f");
  NamedTensors tensors;
  for (const std::string &name : file.names())
    tensors[name] = file.read(name).value();
  return tensors;
}

} // namespace

TEST_CASE("narrow floats round to nearest, ties to even") {
  const DType type = GENERATE(F8E4M3, F8E5M2, F16, BF16);
  const uint64_t sign = uint64_t{1} << (8 * byteSize(type) - 1);
  int mistakes = 0;
  for (uint64_t bits = 0; std::isfinite(Literal{type, bits + 1}.toFloat()); ++bits) {
    const double low = Literal{type, bits}.toFloat();
    const double middle = (low + Literal{type, bits + 1}.toFloat()) / 2;
    const std::pair<double, uint64_t> cases[] = {{low, bits},
                                                 {-low, bits | sign},
                                                 {std::nextafter(middle, 0), bits},
                                                 {middle, bits + bits % 2},
                                                 {std::nextafter(middle, inf), bits + 1}};
    for (const auto &[value, expected] : cases)
      mistakes += Literal::ofFloat(type, value).bits != expected ? 1 : 0;
  }
  CHECK(mistakes == 0);
  CHECK(std::isnan(Literal::ofFloat(type, std::nan("")).toFloat()));
}

TEST_CASE("conversions at the ends of each type") {
  CHECK(Literal::ofFloat(F16, 1).bits == 0x3c00);
  CHECK(Literal::ofFloat(BF16, 1).bits == 0x3f80);
  CHECK(Literal{F16, 1}.toFloat() == 0x1p-24);
  CHECK(Literal{F8E4M3, 1}.toFloat() == 0x1p-9);
  CHECK(Literal::ofFloat(F16, 65519).toFloat() == 65504);
  CHECK(Literal::ofFloat(F16, 65520).toFloat() == inf);
  CHECK(Literal::ofFloat(F8E5M2, 61440).toFloat() == inf);
  CHECK(Literal::ofFloat(F8E4M3, 1e300).toFloat() == 448);
  CHECK(Literal::lowest(F8E4M3).toFloat() == -448);
  CHECK(Literal::lowest(I16).toInt() == -32768);
  CHECK(Literal::highest(I64).toInt() == INT64_MAX);
  CHECK(Literal::highest(Bool).bits == 1);
  CHECK(Literal::ofFloat(I64, 1e30).toInt() == INT64_MAX);
  CHECK(Literal::ofFloat(U8, -1.5).toInt() == 255);
  // Going through f64 would make this a tie, and round it down.
  CHECK(integer(F32, (int64_t{1} << 60) + (int64_t{1} << 36) + 1).toFloat() == 0x1.000002p60);
  CHECK(toString(Literal::ofFloat(BF16, 0.1)) == "0.1");
  CHECK(toString(f32(0.1)) == "0.1");
  CHECK(parseDType("torch.bfloat16") == BF16);
  CHECK(!parseDType("torch."));
}

TEST_CASE("operations on special values") {
  using enum ScalarOp;
  const Literal nan = f32(std::nan("")), lowest = Literal::lowest(I64);
  const struct {
    ScalarOp op;
    std::vector<Literal> operands;
    Literal result;
  } cases[] = {
      {Add, {integer(U8, 200), integer(U8, 200)}, integer(U8, 144)},
      {Div, {lowest, integer(I64, -1)}, lowest},
      {Rem, {lowest, integer(I64, -1)}, integer(I64, 0)},
      {Div, {integer(I8, -7), integer(I8, 2)}, integer(I8, -3)},
      {Shl, {integer(I32, 1), integer(I32, 32)}, integer(I32, 0)},
      {Shr, {integer(I16, -5), integer(I16, -1)}, integer(I16, -1)},
      {Shr, {integer(U8, 200), integer(U8, 9)}, integer(U8, 0)},
      {ShrUnsigned, {integer(I8, -1), integer(I8, 4)}, integer(I8, 15)},
      {MulHighUnsigned, {integer(I32, -1), integer(I32, -1)}, integer(I32, -2)},
      {Gcd, {integer(I32, -12), integer(I32, 18)}, integer(I32, 6)},
      {IntPow, {integer(I32, -1), integer(I32, -3)}, integer(I32, -1)},
      {IntPow, {integer(I32, 2), integer(I32, -1)}, integer(I32, 0)},
      {Not, {integer(Bool, 1)}, integer(Bool, 0)},
      {Max, {f32(1), nan}, nan},
      {Max, {f32(-0.0), f32(0)}, f32(0)},
      {Min, {f32(0), f32(-0.0)}, f32(-0.0)},
      {Sub, {f32(inf), f32(inf)}, nan},
      {Ne, {nan, nan}, integer(Bool, 1)},
      {Fma, {f32(1 + 0x1p-23), f32(1 - 0x1p-23), f32(-1)}, f32(-0x1p-46)},
      {NextAfter, {f32(1), f32(2)}, f32(1 + 0x1p-23)},
      {RoundEven, {f32(2.5)}, f32(2)},
      {Sigmoid, {f32(-inf)}, f32(0)},
      {Erfinv, {f32(-1)}, f32(-inf)},
  };
  for (const auto &[op, operands, result] : cases) {
    INFO(info(op).name << " of " << toString(operands[0]));
    CHECK(evaluate(op, result.type, operands) == result);
  }
}

TEST_CASE("erfinv inverts erf, in the tail too") {
  const double y = GENERATE(1e-300, 1e-9, 0.1, 0.49, 0.5, 0.9, 1 - 1e-6, 1 - 0x1p-53);
  const Literal operand = Literal::ofFloat(F64, y);
  const double x = evaluate(ScalarOp::Erfinv, F64, {&operand, 1}).toFloat();
  CHECK(std::fabs(y < 0.5 ? std::erf(x) / y - 1 : std::erfc(x) / (1 - y) - 1) < 2e-14);
}

TEST_CASE("tensor files read back") {
  const NamedTensors tensors{{"a \"b\"", {U8, {3}, "abc"}},
                             {"empty", Tensor::zeros(BF16, {0, 5})},
                             {"scalar", Tensor::of(f32(2))},
                             {"z", Tensor::zeros(C128, {2})}};
  CHECK(readAll(toSafetensors(tensors)) == tensors);
}

TEST_CASE("bad tensor files are refused") {
  const auto entry = [](const std::string &fields) {
    return fileWith("{\"x\":{" + fields + "}}", 8);
  };
  const std::string whole = R"({"dtype":"F64","shape":[],"data_offsets":[0,8]})";
  const std::pair<std::string, const char *> cases[] = {
      {"abc", "too short"},
      {std::string(16, '\xff'), "runs past"},
      {fileWith("[1", 0), "not a JSON object"},
      {fileWith(R"({"x": 1})", 0), "has no dtype"},
      {entry(R"("dtype":"U64","shape":[1],"data_offsets":[0,8])"), "unsupported dtype 'U64'"},
      {entry(R"("dtype":"F32","shape":[-2])"), "list of sizes"},
      {entry(R"("dtype":"F32","shape":[3],"data_offsets":[0,12])"), "outside"},
      {entry(R"("dtype":"F32","shape":[1],"data_offsets":[8,4])"), "outside"},
      {entry(R"("dtype":"F32","shape":[4611686018427387906],"data_offsets":[0,8])"), "not fit"},
      {fileWith("{\"x\":" + whole + ",\"x\":" + whole + "}", 8), "two tensors named 'x'"},
      {fileWith("{\"x\":" + whole + ",\"y\":" + whole + "}", 8), "'y' overlaps"},
  };
  for (const auto &[contents, expected] : cases) {
    std::string message;
    try {
      readAll(contents);
    } catch (const Error &error) {
      message = error.what();
    }
    INFO(message);
    CHECK(message.find(expected) != std::string::npos);
  }
}
