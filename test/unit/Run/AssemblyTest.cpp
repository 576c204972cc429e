// inline_asm_elementwise: it is assembled everywhere, and runs where there is a GPU.
#include "Devices.h"
#include "fusec/Driver/Compile.h"

namespace fusec {
namespace {

std::string assembly(const char *inputs, const char *text, const char *constraints,
                     const char *rest) {
  return fmt::format(
      R"(y = inline_asm_elementwise([{}], asm_str="{}", constraints="{}", dtype={}))", inputs, text,
      constraints, rest);
}

TEST_CASE("The user's PTX gets its registers", "[devices]") {
  for (const Row &row : std::vector<Row>{
           {{"f32[2, 1] 1 2", "f32[2] 3 4"},
            assembly("a, b + 1, a", "fma.rn.f32 $0, $1, $2, $3;", "=f,f,f,f", "f32"),
            "f32[2, 2] 5 6 10 12"},
           {{"bf16[2] 1 -2"}, assembly("a", "neg.f32 $0, $1;", "=f, f", "bf16"), "bf16[2] -1 2"},
           {{"i8[2] -1 3"}, assembly("a", "popc.b32 $0, $1;", "=r,r", "i32"), "i32[2] 8 2"},
           {{"f16[5] 1 2 3 4 5"},
            assembly("a, a", "mul.f16x2 $0, $1, $2;", "=r,r,r", "f16, pack=2"),
            "f16[5] 1 4 9 16 25"},
           {{"i64[3] 1 2 3"},
            assembly("a", ".reg .b64 t; mov.b64 t, $3; neg.s64 $0, $2; neg.s64 $1, t;", "=l,=l,l,l",
                     "i64, pack=2"),
            "i64[3] -1 -2 -3"}}) {
    INFO(row.formula);
    std::string inputs;
    for (char name = 'a'; const std::string &input : row.inputs)
      inputs += fmt::format("input {}: {}\n", name++, input.substr(0, input.find(']') + 1));
    const SourceFile source{"test.fuse", inputs + row.formula + "\noutput y\n"};
    CHECK(compile(source, {}, Stage::Cubin).targets[0].module.entries[0].steps.size() == 1);
    CHECK_THROWS_WITH(runFormula({}, row.inputs, row.formula), Catch::Contains("only a GPU"));
    if (gpu()) {
      const RunOptions options{.device = Device::Gpu, .flags = flagsFor(Device::Gpu)};
      CHECK(spell(runFormula(options, row.inputs, row.formula).outputs.at("y")) ==
            spell(parseTensor(row.expected)));
    }
  }
}

TEST_CASE("Assembly that does not fit its operands is refused") {
  for (auto [formula, reason] : {
           std::pair(assembly("a", "", "=f", "f32"), "just the registers"),
           {assembly("a", "", "=f,f,f", "f32"), "just the registers"},
           {assembly("a", "", "f,=f", "f32"), "not '=f'"},
           {assembly("a", "", "=f,h", "f32"), "$1 cannot hold f32"},
           {assembly("a", "mov.b32 $0, $2;", "=f,f", "f32"), "the number of a register"},
           {assembly("a", "", "=f,f", "f32, is_pure=false"), "expected pure"},
           {assembly("a", "", "=f,f", "f32"), "only a GPU"},
       })
    checkRefusal({"f32[2] 1"}, formula, reason);
}

} // namespace
} // namespace fusec
