// Puts the C stub together: the header, the runtime, each architecture's plan and its device code.
#include "Functions.h"
#include "Library.h"
#include "Runtime.h"
#include "fusec/Host/Host.h"

#include <algorithm>

namespace fusec {
namespace host {
namespace {

std::string suffixOf(const DeviceCode &code) { return fmt::format("sm{}", code.plan->target.sm); }

std::string kernelTable(const DeviceCode &code) {
  CWriter out;
  out.open(fmt::format("static const struct kernel kernels_{}[] =", suffixOf(code)));
  for (const Kernel &kernel : code.plan->kernels)
    out.line("{{{}, {}, {}, {}, {:d}}},", stringLiteral(kernel.name), kernel.threads,
             kernel.clusterSize, kernel.maxSharedBytes, kernel.launchesEarly);
  if (code.plan->kernels.empty())
    out.line("{{NULL, 0, 0, 0, 0}}, /* C has no empty array. */");
  out.close(";\n");
  return out.text();
}

std::string images(const DeviceCode &code) {
  const std::string suffix = suffixOf(code);
  return wordArray("cubin_" + suffix, code.cubin) + wordArray("ptx_" + suffix, code.ptx) +
         wordArray("constants_" + suffix, code.plan->constants);
}

std::string targetTable(std::span<const DeviceCode> targets) {
  CWriter out;
  out.open("\nstatic const struct target targets[] =");
  for (const DeviceCode &code : targets)
    out.line("{{{1}, cubin_{0}, ptx_{0}, kernels_{0}, {2}, constants_{0}, {3}, workspace_{0}, "
             "follow_{0}}},",
             suffixOf(code), code.plan->target.sm, code.plan->kernels.size(),
             code.plan->constants.size());
  out.close(";");
  return out.text();
}

std::string errorStringFunction(const Abi &abi) {
  const std::string &driver = abi.statuses.back().identifier;
  CWriter out;
  out.open(abi.expand("const char *$name_error_string(int status)"));
  out.line("const char *text = NULL;");
  out.open("switch (status)");
  for (const Status &status : std::span(abi.statuses).first(abi.statuses.size() - 1))
    out.line("case {}: return {};", status.identifier, stringLiteral(status.message));
  out.line("default: break;");
  out.close();
  out.line("if (status > {0} && status - {0} <= CUDA_ERROR_UNKNOWN)", driver);
  out.line("  cuGetErrorString((CUresult)(status - {}), &text);", driver);
  out.line("return text ? text : \"unknown status\";");
  out.close();
  return out.text();
}

} // namespace
} // namespace host

std::string emitStub(std::span<const DeviceCode> targets) {
  using namespace host;
  ensure(!targets.empty(), "a stub has a target");
  const Abi abi(targets.front().plan->interface);
  Helpers helpers;
  size_t mostKernels = 1;
  std::string functions = checkFunction(abi, helpers), data;
  for (const DeviceCode &code : targets) {
    mostKernels = std::max(mostKernels, code.plan->kernels.size());
    functions += kernelTable(code);
    functions += workspaceFunction(*code.plan, suffixOf(code), abi, helpers);
    functions += planFunction(*code.plan, suffixOf(code), abi, helpers);
    data += images(code);
  }

  std::string text = emitHeader(abi.interface);
  text += "\n#include <stdlib.h>\n#include <string.h>\n\n";
  text += fmt::format("enum {{ MOST_KERNELS = {} }};\n", mostKernels);
  text += abi.expand(runtimeTypes());
  text += abi.expand(runtimeHelpers(helpers));
  text += abi.expand(libraryCode(targets.front().plan->callsLibrary()));
  text += functions;
  text += "/* The device code and the constants, as little-endian words. */\n" + data;
  text += targetTable(targets);
  text += abi.expand(runtimeEntryPoints());
  return text + errorStringFunction(abi);
}

} // namespace fusec
