// The compiler's command.
#include "fusec/Driver/Compile.h"
#include "fusec/Driver/Outputs.h"
#include "fusec/Driver/Tool.h"
#include "fusec/Ops/OpTable.h"
#include "fusec/Support/Files.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

using namespace fusec;

namespace {

void addOutputFlags(CLI::App &app, OutputFlags &flags) {
  app.add_option("-o", flags.path, "The main output: .cubin, .fatbin, .ptx, .ll, .c, or -")
      ->option_text("FILE");
  app.add_option("--emit", flags.kinds,
                 "Write only these: cubin fatbin ptx llvm c h manifest json text dot weights")
      ->option_text("KIND[,...]")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_flag("--MD", flags.writeDepfile, "Write a dependency file beside the output");
  app.add_option("--MF", flags.depfile, "Write a dependency file with this name")
      ->option_text("FILE");
  app.add_flag("--MP", flags.phonyInputs, "Let Make go on if a file that the graph read is gone");
  app.add_flag("--explain", flags.explain, "Describe each kernel, and why there are not fewer");
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app(
      "Compiles a graph of tensor ops into fused GPU kernels and the C that launches them.",
      "fusec");
  std::string input;
  OutputFlags outputs;
  CompileFlags flags;
  bool showOps = false, showPasses = false;
  app.add_option("graph", input, "A .json, .fuse or .onnx file, or - for standard input")
      ->type_name("");
  addOutputFlags(app, outputs);
  app.add_flag_callback(
      "--for-emulator", [&] { outputs.emulatedCommand.emplace(argv + 1, argv + argc); },
      "Write a stub that links with libfusec-emulator in place of CUDA");
  app.add_flag("--list-ops", showOps, "Print the ops and their signatures");
  app.add_flag("--list-passes", showPasses, "Print the passes in order");
  addCompileFlags(app, flags);

  return runTool(app, argc, argv, [&](SourceFile &source) {
    if (showOps || showPasses)
      return writeFiles({{standardStream, showOps ? listOps() : listPasses()}});
    if (input.empty())
      throw UsageError("no graph was given");
    compileToFiles(input, flags, outputs, source);
  });
}
