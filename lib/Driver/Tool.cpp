// The outermost layer of a command-line tool.
#include "fusec/Driver/Tool.h"

#include "fusec/Support/Files.h"
#include "fusec/Support/Suggest.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace fusec {
namespace {

enum ExitStatus : uint8_t { Success = 0, Failure = 1, BadUsage = 2, Bug = 70 };

/// Clang and nvcc spell these with one dash, which CLI11 takes for a run of short flags.
constexpr std::string_view singleDashFlags[] = {"-MD", "-MF", "-MP", "-Xptxas", "-lineinfo"};

/// The arguments as CLI11 wants them: with two dashes, and last first.
std::vector<std::string> translateArguments(std::span<const std::string> argv) {
  std::vector<std::string> arguments;
  bool flagsEnded = false;
  for (size_t i = 0; i < argv.size(); ++i) {
    std::string argument = argv[i];
    flagsEnded = flagsEnded || argument == "--";
    if (!flagsEnded && argument == "-Xptxas" && i + 1 < argv.size())
      argument = fmt::format("{}={}", argument, argv[++i]); // Its value starts with a dash.
    for (std::string_view flag : singleDashFlags)
      if (!flagsEnded && argument.substr(0, argument.find('=')) == flag)
        argument.insert(0, "-");
    arguments.push_back(std::move(argument));
  }
  std::ranges::reverse(arguments);
  return arguments;
}

std::string withSingleDashes(std::string text) {
  for (std::string_view flag : singleDashFlags)
    if (size_t at = text.find(fmt::format("-{}", flag)); at != std::string::npos) {
      text.erase(at, 1);
      if (size_t padding = text.find("  ", at); padding < text.find('\n', at))
        text.insert(padding, " ");
    }
  return text;
}

[[noreturn]] void failOnExtraArgument(const CLI::App &app, const std::string &argument) {
  if (!argument.starts_with('-'))
    throw UsageError(fmt::format("unexpected argument '{}'", argument));
  std::vector<std::string> known;
  for (const CLI::Option *option : app.get_options())
    known.push_back(withSingleDashes(option->get_name()));
  std::string flag = argument.substr(0, argument.find('='));
  throw UsageError(fmt::format("unknown flag '{}'{}", flag, didYouMean(flag, known)));
}

/// Returns false if the command line asked only for a text, which is now printed.
bool parseCommandLine(CLI::App &app, std::span<const std::string> argv) {
  app.get_formatter()->column_width(32);
  try {
    app.parse(translateArguments(argv));
    return true;
  } catch (const CLI::CallForHelp &) {
    writeFiles({{standardStream, withSingleDashes(app.help())}});
  } catch (const CLI::CallForVersion &version) {
    writeFiles({{standardStream, fmt::format("{}\n", version.what())}});
  } catch (const CLI::ExtrasError &) {
    failOnExtraArgument(app, app.remaining().front());
  } catch (const std::runtime_error &error) {
    throw UsageError(withSingleDashes(error.what()));
  }
  return false;
}

} // namespace

CommandResult runCommand(CLI::App &app, std::span<const std::string> arguments,
                         const std::function<void(SourceFile &)> &body) {
  const std::string &tool = app.get_name();
  SourceFile source;
  try {
    if (parseCommandLine(app, arguments))
      body(source);
    return {Success, ""};
  } catch (const UsageError &error) {
    return {BadUsage,
            fmt::format("{0}: error: {1}\nRun '{0} --help' for the flags.\n", tool, error.what())};
  } catch (const Error &error) {
    return {Failure, render(error, source, tool)};
  } catch (const std::bad_alloc &) {
    return {Failure, tool + ": error: out of memory\n"};
  } catch (const std::exception &error) {
    return {Bug,
            fmt::format("{}: internal error: {}\nThis is a bug in fusec.\n", tool, error.what())};
  }
}

int runTool(CLI::App &app, int argc, char **argv, const std::function<void(SourceFile &)> &body) {
  app.set_version_flag("--version", app.get_name() + " " FUSEC_VERSION, "Print the version");
  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  const CommandResult result = runCommand(app, arguments, body);
  std::fputs(result.errors.c_str(), stderr);
  return result.status;
}

} // namespace fusec
