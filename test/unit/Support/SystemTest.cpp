// Diagnostics, files and processes.
#include "Catch.h"
#include "fusec/Support/Files.h"
#include "fusec/Support/Process.h"
#include "fusec/Support/Source.h"
#include "fusec/Support/Suggest.h"

#include <filesystem>

using namespace fusec;
namespace fs = std::filesystem;

TEST_CASE("only close names are suggested") {
  std::vector<std::string> names{"softmax", "sum", "sub", "relu"};
  CHECK(didYouMean("sotfmax", names) == "; did you mean 'softmax'?");
  CHECK(didYouMean("ReLU", names) == "; did you mean 'relu'?");
  CHECK(didYouMean("suz", names) == "; did you mean 'sub'?");
  CHECK(didYouMean("conv", names).empty());
}

TEST_CASE("the caret stands under the error") {
  auto shown = [](const std::string &text, SourceLoc loc) {
    return render(Error("bad", loc), {"g", text}, "tool");
  };
  CHECK(shown("", {}) == "tool: error: bad\n");
  CHECK(shown("a\r\n\té = x\r\n", {2, 7}) == "g:2:7: error: bad\n\té = x\n\t    ^\n");
  CHECK(shown("\xEF\xBB\xBFx\x1B", {1, 1}) == "g:1:1: error: bad\nx?\n^\n");
  CHECK(shown("a\n", {2, 1}) == "g:2:1: error: bad\n\n^\n");
  CHECK(shown(std::string(5000, 'a'), {1, 2001}) ==
        fmt::format("g:1:2001: error: bad\n...{}...\n{:>104}\n", std::string(200, 'a'), "^"));
}

TEST_CASE("files are written all or none") {
  TempDirectory directory;
  std::string first = directory.file("first"), link = directory.file("link");
  writeFiles({{first, "old"}});
  fs::create_symlink(first, link);

  CHECK_THROWS_AS(writeFiles({{first, "new"}, {directory.file("missing/second"), ""}}), Error);
  CHECK_THROWS_AS(writeFiles({{first, "new"}, {directory.path(), ""}}), Error);
  CHECK_THROWS_AS(writeFiles({{first, "new"}, {"/dev/full", "x"}}), Error);
  CHECK_THROWS_AS(writeFiles({{first, "new"}, {link, "other"}}), Error);
  CHECK_THROWS_AS(writeFiles({{link, "new"}}, {first}), Error);
  CHECK(readFile(first) == "old");
  CHECK(std::distance(fs::directory_iterator(directory.path()), {}) == 2);

  writeFiles({{link, "new"}});
  CHECK(readFile(first) == "new");
  CHECK_THROWS_AS(readFile(first, 2), Error);
}

TEST_CASE("a program gets its arguments as they are") {
  ProcessResult echo = runProgram({"echo", "$HOME; `a b`"});
  CHECK(echo.status == 0);
  CHECK(echo.output == "$HOME; `a b`\n");
  CHECK(runProgram({"false"}).status == 1);
  CHECK_THROWS_AS(runProgram({"/missing/program"}), Error);
}
