// Debug locations that become PTX's `.file` and `.loc` directives, and nothing else.
#include "LineTable.h"

#include <llvm/IR/DIBuilder.h>

#include <algorithm>

namespace fusec::codegen {

LineTable::LineTable(Builder &builder, const SourceLines &lines) : builder(builder), lines(lines) {
  builder.module.addModuleFlag(llvm::Module::Warning, "Debug Info Version",
                               llvm::DEBUG_METADATA_VERSION);
  llvm::DIBuilder debug(builder.module);
  // ptxas ends a string at a double quote, even an escaped one.
  std::string path = lines.file.string();
  std::ranges::replace(path, '"', '_');
  llvm::DIFile *file = debug.createFile(path, "");
  unit = debug.createCompileUnit(llvm::dwarf::DW_LANG_C, file, "fusec", /*isOptimized=*/true, "", 0,
                                 "", llvm::DICompileUnit::DebugDirectivesOnly);
  debug.finalize();
}

void LineTable::begin(llvm::Function &function, const Kernel &kernel) {
  // What comes before the first op's code, such as index arithmetic, counts as part of that op.
  SourceLoc first;
  forEachInstr(kernel.body, [&](const Instr &instr) {
    if (!first)
      first = placeOf(instr.origin);
  });
  llvm::DIBuilder debug(builder.module, /*AllowUnresolved=*/false, unit);
  scope =
      debug.createFunction(unit, kernel.name, "", unit->getFile(), first.line,
                           debug.createSubroutineType(debug.getOrCreateTypeArray({})), first.line,
                           llvm::DINode::FlagZero, llvm::DISubprogram::SPFlagDefinition);
  debug.finalizeSubprogram(scope);
  function.setSubprogram(scope);
  moveTo(first);
}

void LineTable::locate(int origin) {
  if (const SourceLoc loc = placeOf(origin))
    moveTo(loc);
}

SourceLoc LineTable::placeOf(int origin) const {
  return origin < 0 ? SourceLoc() : lines.byOrigin.at(origin);
}

void LineTable::moveTo(SourceLoc loc) {
  builder.SetCurrentDebugLocation(
      llvm::DILocation::get(builder.getContext(), loc.line, loc.column, scope));
}

} // namespace fusec::codegen
