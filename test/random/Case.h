// A test case is a graph in the text form, whose first line says how to run it:
//   # sm=80 sms=2 misalign=1 seed=7 M=5
// Capitals are sizes. `specials=1` puts NaN and infinities among the inputs, `emulate=1` rounds
// after each op, `deterministic=1` orders scatters and `flag=1` turns bad indices into a status.
// `weights=1` makes weights of the inputs that can be, `generates=1` calls no library, and
// `tiling=N` picks among a product's or an attention's legal tilings, with `halo=1` among
// those that have a halo.
#pragma once

#include "fusec/Graph/Interface.h"
#include "fusec/Run/Run.h"

namespace fusec::fuzz {

using Lines = std::vector<std::string>;

Lines splitLines(const std::string &text);
std::string joinLines(const Lines &lines);

/// The words `NAME=N` of a first line.
using Settings = SymbolValues;
Settings parseSettings(const std::string &line);
std::string toLine(const Settings &settings);

/// The type and shape of a named value, unless the graph is refused at the case's sizes.
std::optional<Parameter> describeValue(const Lines &lines, const std::string &name);
/// Whether the reference interpreter runs the case.
bool isValid(const Lines &lines);
/// Runs every legal variant on inputs that are whole numbers, and throws if any is wrong.
RunReport runCase(const Lines &lines, Device device);

} // namespace fusec::fuzz
