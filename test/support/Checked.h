// Runs a graph on random inputs in the emulator, and checks every variant against the interpreter.
#pragma once

#include "Catch.h"
#include "fusec/Run/Run.h"

namespace fusec {

inline RunReport runChecked(const std::string &text, const SymbolValues &sizes = {},
                            RunOptions options = {}) {
  options.allVariants = true;
  options.inputs.sizes = sizes;
  RunReport report;
  INFO(text.substr(0, 1000));
  CHECK_NOTHROW(report = runGraph({"test.fuse", text + "\n"}, options));
  return report;
}

} // namespace fusec
