// Debug locations, which tie instructions to the lines of the graph's file.
#pragma once

#include "../Builder.h"
#include "fusec/CodeGen/GpuModule.h"

namespace fusec::codegen {

class LineTable {
public:
  LineTable(Builder &builder, const SourceLines &lines);

  /// Follows the creation of the kernel's function.
  void begin(llvm::Function &function, const Kernel &kernel);
  /// An origin that has no place in the file leaves the location as it is.
  void locate(int origin);

private:
  SourceLoc placeOf(int origin) const;
  void moveTo(SourceLoc loc);

  Builder &builder;
  const SourceLines &lines;
  llvm::DICompileUnit *unit = nullptr;
  llvm::DISubprogram *scope = nullptr;
};

} // namespace fusec::codegen
