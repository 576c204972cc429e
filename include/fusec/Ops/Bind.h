// Finds the op that a name means, and the overload that fits the arguments.
#pragma once

#include "fusec/Ops/OpTable.h"

namespace fusec {

/// Gives the value that a string stands for where a tensor or a number goes, or throws an `Error`.
/// Where `isSize`, a name that nothing has defined is a new symbol.
using ValueLookup = std::function<Val(const std::string &text, SourceLoc loc, bool isSize)>;

/// Throws an `Error` that points at the argument that fits worst in the overload that fits best.
Call bindCall(Trace &trace, const std::string &op, SourceLoc loc, const Arg::List &args,
              const std::vector<Keyword> &keywords, const ValueLookup &lookup);

/// Calls `visit` on each value in an argument, with the argument that holds it.
void forEachValue(Arg &arg, const std::function<void(Val &, const Arg &)> &visit);

} // namespace fusec
