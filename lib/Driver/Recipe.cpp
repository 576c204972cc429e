// A recipe is JSON: the graph's path and text, and the command.
#include "fusec/Driver/Recipe.h"

#include "Paths.h"
#include "fusec/Driver/Compile.h"
#include "fusec/Driver/Tool.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <nlohmann/json.hpp>

namespace fusec {

std::string writeRecipe(const SourceFile &source, const std::vector<std::string> &command) {
  // The program may run in another folder, and must find the files that the graph names.
  const std::string path = source.name == standardInputName
                               ? source.name
                               : std::filesystem::absolute(source.name).string();
  const nlohmann::json recipe = {{"path", path}, {"text", source.text}, {"command", command}};
  return recipe.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Module followRecipe(std::string_view text, int sm) {
  const auto recipe = nlohmann::json::parse(text);
  CLI::App app("", "fusec-emulator");
  CompileFlags given;
  addCompileFlags(app, given);
  app.allow_extras();
  Module module;
  const auto command = recipe.at("command").get<std::vector<std::string>>();
  const CommandResult result = runCommand(app, command, [&](SourceFile &source) {
    source = {recipe.at("path"), recipe.at("text")};
    const CompileFlags flags{given.options, {{sm}}, given.name, given.fixedSymbols, given.entries};
    module = std::move(compile(source, flags, Stage::Plan).targets[0].module);
  });
  if (result.status != 0)
    throw Error(result.errors);
  return module;
}

} // namespace fusec
