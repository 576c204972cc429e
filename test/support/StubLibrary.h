// Builds stubs with strict flags into a shared library, beside a stand-in for the driver.
#pragma once

#include "Catch.h"
#include "FakeDriver.h"
#include "fusec/Support/Files.h"
#include "fusec/Support/Process.h"

#include <fmt/format.h>

#include <dlfcn.h>

namespace fusec {

class StubLibrary {
public:
  struct Source {
    std::string text;
    bool isCpp;
  };

  explicit StubLibrary(const std::vector<Source> &stubs) {
    const TempDirectory folder;
    std::vector<std::string> link{"cc",
                                  "-shared",
                                  "-fPIC",
                                  "-I" FUSEC_CUDA_INCLUDE_DIR,
                                  FUSEC_SOURCE_DIR "/test/support/FakeDriver.c",
                                  "-o",
                                  folder.file("stubs.so")};
    for (const auto &[text, isCpp] : stubs) {
      const std::string source = folder.file(fmt::format("stub{}.c", link.size()));
      writeFiles({{source, text}});
      run({isCpp ? "c++" : "cc", "-x", isCpp ? "c++" : "c", isCpp ? "-std=c++11" : "-std=c99",
           "-Wall", "-Wextra", "-Wshadow", "-Werror", "-pedantic", "-fPIC", "-fno-exceptions",
           "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error", "-isystem",
           FUSEC_CUDA_INCLUDE_DIR, "-c", source, "-o", source + ".o"});
      link.push_back(source + ".o");
    }
    run(link);
    handle = dlopen(folder.file("stubs.so").c_str(), RTLD_NOW);
    REQUIRE(handle != nullptr);
  }

  template <typename T> T *find(const std::string &name) const {
    void *address = dlsym(handle, name.c_str());
    REQUIRE(address != nullptr);
    return reinterpret_cast<T *>(address);
  }

private:
  static void run(const std::vector<std::string> &command) {
    const ProcessResult result = runProgram(command);
    INFO(result.output);
    REQUIRE(result.status == 0);
  }

  void *handle = nullptr;
};

} // namespace fusec
