// The op table's own parts: signatures, promotion, the size parser and the generated reference.
#include "Catch.h"
#include "fusec/Ops/OpTable.h"
#include "fusec/Ops/SizeParser.h"
#include "fusec/Support/Files.h"

#include <cstdlib>
#include <set>

using namespace fusec;

TEST_CASE("signatures are read as ATen writes them") {
  const char *text = "prims.pool.two(Tensor(a!) self, Tensor?[] indices, int[2] stride=[1, 2], *, "
                     "str mode=\"a\", SymInt[]? size=None, bool? pin_memory=None) -> Tensor(a!)";
  Signature signature = parseSignature(text);
  CHECK(toString(signature) == text);
  CHECK(signature.opName() == "prims.pool");
  CHECK(signature.overload == "two");
  const std::vector<Param> &params = signature.params;
  REQUIRE(params.size() == 6);
  CHECK((params[0].isWritten && !params[0].isList));
  CHECK((params[1].hasOptionalItems && !params[1].isOptional));
  CHECK((params[2].repeat == 2 && params[2].defaultValue->as<Arg::List>()->size() == 2));
  CHECK((params[3].isKeywordOnly && *params[3].defaultValue->as<std::string>() == "a"));
  CHECK((params[4].isOptional && params[4].isList && params[4].kind == ParamKind::Int));
  CHECK(params[5].kind == ParamKind::Ignored);
}

TEST_CASE("no overload has two records") {
  for (const auto &[name, records] : opTable().ops()) {
    std::set<std::string> overloads;
    for (const OpRecord &record : records) {
      INFO(toString(record.signature));
      CHECK(overloads.insert(record.signature.overload).second);
    }
  }
}

TEST_CASE("dtypes promote as in PyTorch") {
  using enum DType;
  const DType cases[][3] = {{Bool, U8, U8},   {U8, I8, I16},    {I8, I64, I64},  {I64, F16, F16},
                            {F16, BF16, F32}, {BF16, F32, F32}, {F32, C64, C64}, {F64, C64, C128}};
  for (auto [a, b, result] : cases) {
    CHECK(promoteTypes(a, b) == result);
    CHECK(promoteTypes(b, a) == result);
  }
  CHECK(resultType({Val(Literal::ofInt(I8, 1)), 1000}) == I8);
  CHECK(resultType({Val(Literal::ofInt(I8, 1)), 0.5}) == F32);
  CHECK(resultType({Val(Literal::ofInt(F64, 1)), std::complex<double>()}) == C128);
}

TEST_CASE("sizes are read as Python reads them") {
  auto valueOf = [](const std::string &text) {
    auto named = [](const std::string &name, bool) { return Expr::symbol({name}); };
    return evaluate(parseSize(text, {}, named).value, SymbolValues{{"M", 7}, {"a`b", 3}});
  };
  CHECK(valueOf("2 + 3 * M - 1") == 22);
  CHECK(valueOf("-M // 2") == -4);
  CHECK(valueOf("-M % 4 * 2") == 2);
  CHECK(valueOf("max(1, min(M, 9, 5)) * (M >= 7)") == 5);
  CHECK(valueOf(quoteName("a`b") + " - 1") == 2);
  for (std::string bad :
       {"", "M +", "(M", "M M", "1.5", "M // 0", "sqrt(M)", "`M", "99999999999999999999"})
    CHECK_THROWS_AS(valueOf(bad), Error);
  CHECK_THROWS_AS(valueOf(std::string(100000, '(')), Error);
}

TEST_CASE("the op list has a line for each name that a graph can use") {
  std::string list = listOps();
  CHECK(list.find("\nt (Tensor(a) self)\nt_ (Tensor(a) self)\n") != std::string::npos);
  CHECK(list.find("\nbroadcast_in_dim (") != std::string::npos);
  CHECK(list.find("\nprims.broadcast_in_dim (") != std::string::npos);
}

TEST_CASE("docs/ops.md is current") {
  std::string path = FUSEC_SOURCE_DIR "/docs/ops.md";
  if (std::getenv("FUSEC_UPDATE_DOCS"))
    writeFiles({{path, opReference()}});
  INFO("regenerate it with: FUSEC_UPDATE_DOCS=1 build/bin/testOps");
  bool isCurrent = readFile(path) == opReference();
  CHECK(isCurrent);
}
