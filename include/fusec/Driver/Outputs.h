// The files that the command writes: which ones, under what names, and what they hold.
#pragma once

#include "fusec/Driver/Flags.h"
#include "fusec/Support/Source.h"

namespace fusec {

struct OutputFlags {
  std::string path;               ///< `-o`
  std::vector<std::string> kinds; ///< `--emit`
  bool writeDepfile = false;
  std::string depfile;
  bool phonyInputs = false; ///< `-MP`
  bool explain = false;
  /// With `--for-emulator`: the command's arguments, from which the emulator compiles again.
  std::optional<std::vector<std::string>> emulatedCommand;
};

/// Compiles the graph at `input` as far as the outputs need, and writes all of them or none.
/// `source` receives the graph's file, so that the caller can quote it in an error.
void compileToFiles(const std::string &input, const CompileFlags &flags, const OutputFlags &outputs,
                    SourceFile &source);

} // namespace fusec
