// The ops of PyTorch that fusec lacks by design, and why.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace fusec {

/// Each reason completes a sentence about the op.
constexpr std::string_view needsSolver =
    "needs a linear solver or a factorization, which fusec does not have";

struct Refusal {
  std::string_view reason;
  std::vector<std::string_view> names; ///< Without a namespace. One that ends in `*` is a prefix.
};

std::span<const Refusal> refusals();
std::optional<std::string_view> whyRefused(std::string_view name);

} // namespace fusec
