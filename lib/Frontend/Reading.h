// What the readers of the two forms have in common.
#pragma once

#include "Json.h"

namespace fusec {

/// The text of a file without its byte-order mark. Refuses other encodings and oversized files.
std::string_view graphText(std::string_view source);

Argument toArgument(const Json &json);

/// These take `4096.0` for 4096. `what` names the field in messages.
int64_t toInteger(const Argument &argument, std::string_view what);
Argument::List toSizes(Argument argument, std::string_view what);

/// Checks where each statement stands: see `OpGraph::entries`.
void appendEntry(OpGraph &graph, const Word &name, OpGraph entry);
std::vector<Word> toAliases(const Argument &list);
void appendNode(OpGraph &graph, OpNode node);

} // namespace fusec
