// Tells the files that fusec wrote from those that it must not replace.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace fusec {

/// In the metadata of a model's weights, it marks them as written by fusec.
constexpr const char *weightsSourceKey = "fusec.source";

/// For a path that the user did not give. Throws an `Error` if a file is there, unless it is empty
/// or `isOwn` knows its contents for an earlier output.
void protectUsersFile(const std::string &path, const std::function<bool(std::string_view)> &isOwn);

/// The same for the kind of output or dump that has this extension, such as ".c".
void protectUsersFile(const std::string &path, std::string_view extension);

} // namespace fusec
