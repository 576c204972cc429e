// The op table as text: `--list-ops` and the op reference.
#include "fusec/Ops/OpTable.h"

#include "Refusals.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace fusec {
namespace {

const char *toString(Autocast policy) {
  switch (policy) {
  case Autocast::None: return "";
  case Autocast::Lower: return "lower";
  case Autocast::Fp32: return "fp32";
  case Autocast::Fp32SetOpt: return "fp32_set_opt";
  case Autocast::Fp32Append: return "fp32_append";
  case Autocast::Promote: return "promote";
  case Autocast::Parts: return "its parts'";
  }
  return "";
}

std::string overloadText(const Signature &signature) {
  return (signature.overload.empty() ? "" : "." + signature.overload) + signature.tail;
}

} // namespace

std::string listOps() {
  std::map<std::string, std::string> lines;
  auto append = [&](const std::string &name, const Signature &signature) {
    std::string &line = lines[name];
    line += (line.empty() ? "" : " | ") + overloadText(signature);
  };
  for (const auto &[name, records] : opTable().ops()) {
    // A bare name that ATen lacks means the op of another namespace.
    const std::string &bare = records[0].signature.name;
    bool answersToBareName =
        records[0].signature.space != "fusec" && !opTable().ops().contains(bare);
    for (const OpRecord &record : records) {
      append(name, record.signature);
      if (answersToBareName)
        append(bare, record.signature);
      if (record.hasInPlaceForm)
        append(name + "_", record.signature);
    }
  }
  std::string text;
  for (const auto &[name, signatures] : lines)
    text += fmt::format("{} {}\n", name, signatures);
  return text;
}

std::string opReference() {
  std::string text = R"(# Ops

This page is generated from the op table. To regenerate it, run
`FUSEC_UPDATE_DOCS=1 build/bin/testOps`.

Ops have the names, arguments and meanings of PyTorch's ATen ops, and `prims.` ops those of
`torch.ops.prims`. Every op also accepts and ignores `device`, `layout` and `pin_memory`. The result
of an op with a `Tensor(a)` argument may be a view of it, and a `Tensor(a!)` is written. An op marked
"in place" has the form `NAME_` too. The `fusec.` ops are the compiler's primitives, as its dumps
spell them.

| Op | Signatures | In place | Autocast |
|---|---|---|---|
)";
  for (const auto &[name, records] : opTable().ops()) {
    std::string signatures;
    for (const OpRecord &record : records)
      signatures +=
          fmt::format("{}`{}`", signatures.empty() ? "" : "<br>", overloadText(record.signature));
    bool isInPlace = std::ranges::any_of(records, &OpRecord::hasInPlaceForm);
    Autocast policy = std::ranges::max(records, {}, &OpRecord::autocast).autocast;
    text += fmt::format("| `{}` | {} | {} | {} |\n", name, signatures, isInPlace ? "yes" : "",
                        toString(policy));
  }
  text += R"(
## Refused ops

These ops of PyTorch are errors that give the reason. So are the orders 2, -2 and `nuc` of
`linalg_matrix_norm`.

| Ops | Each |
|---|---|
)";
  for (const auto &[reason, names] : refusals())
    text += fmt::format("| `{}` | {} |\n", fmt::join(names, "`, `"), reason);
  return text;
}

} // namespace fusec
