// Checks the sizes of a call as a launch does, but with messages that give their values.
#include "fusec/Graph/Interface.h"

namespace fusec {

void checkSymbols(const Interface &interface, const SymbolValues &symbols) {
  for (const Symbol &symbol : interface.symbols) {
    const auto found = symbols.find(symbol.name);
    if (found == symbols.end())
      fail({}, "the size {} has no value", symbol.name);
    const int64_t value = found->second;
    if (value < symbol.range.min)
      fail({}, "{} is {}, but must be at least {}", symbol.name, value, symbol.range.min);
    if (value > symbol.range.max)
      fail({}, "{} is {}, but must be at most {}", symbol.name, value, symbol.range.max);
    if (value % symbol.multipleOf != 0)
      fail({}, "{} is {}, but must be a multiple of {}", symbol.name, value, symbol.multipleOf);
  }
  for (const Requirement &requirement : interface.requirements)
    if (evaluate(requirement.condition, symbols) == 0)
      throw Error(requirement.message, requirement.loc);
}

} // namespace fusec
