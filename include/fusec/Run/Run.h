// Compiles a graph, runs it on a device and checks it: all that fusec-run does but read its flags.
#pragma once

#include "fusec/Driver/Flags.h"
#include "fusec/Run/EmulatedDevice.h"
#include "fusec/Run/Inputs.h"
#include "fusec/Support/Source.h"

namespace fusec {

enum class Device : uint8_t { Gpu, Emulator, Reference };

struct RunOptions {
  Device device = Device::Emulator;
  CompileFlags flags;
  InputOptions inputs;
  std::string checkpoint; ///< Of the weights. Without it, they are inputs like the others.
  bool check = false;
  bool allVariants = false; ///< Runs and checks every variant that is legal at these sizes.
  bool misalign = false;    ///< Puts each tensor one element past an aligned address.
  bool bench = false;       ///< For the GPU only.
  EmulatorOptions emulator; ///< Its seed is that of the inputs.
  /// `allVariants` leaves out a forced run that starts more threads, as one for long rows does on
  /// many short ones.
  int64_t mostForcedThreads = Interval::infinity;
  int64_t mostForcingSeconds = Interval::infinity; ///< After which it starts no more such runs.
};

struct RunReport {
  NamedTensors outputs;               ///< With the inputs that are updated.
  bool statusSet = false;             ///< Whether the run set `device_status`.
  int launches = 0;                   ///< In a run that forces no variant.
  std::vector<std::string> variants;  ///< The labels of those that ran, each once.
  std::vector<std::string> filesRead; ///< Those that the graph names, and the checkpoint's.
  std::string summary;                ///< Lines for people.
};

/// Throws an `Error` for a bad graph or input, and for results that fail the check.
RunReport runGraph(const SourceFile &source, const RunOptions &options);

} // namespace fusec
