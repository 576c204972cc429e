// From a product's 16-bit factor, the search goes back through a maximum to another product.
#include "AttentionRegions.h"

#include <algorithm>

namespace fusec {
namespace {

using Kind = AttentionPart::Kind;

/// The factors, if the nest's one reduction is a sum of products.
std::span<const Value> factorsOf(const Nest &nest) {
  const auto sum = std::ranges::find_if(nest.ops, &NestOp::combinedAxes);
  const auto *reduce = sum == nest.ops.end() ? nullptr : sum->as<nest::Reduce>();
  if (!reduce || reduce->combiner != Combiner::Sum)
    return {};
  return operandsOf(nest, sum->operands[0], ScalarOp::Mul);
}

bool takesMaximum(const Nest &nest) {
  return std::ranges::any_of(nest.ops, [](const NestOp &op) {
    return op.as<nest::Reduce>() && op.as<nest::Reduce>()->combiner == Combiner::Max;
  });
}

class RegionFinder {
public:
  explicit RegionFinder(const NestProgram &program)
      : program(program), writers(program.tensors.size(), -1), parts(program.nests.size()) {}

  std::vector<std::optional<AttentionPart>> run() && {
    for (int number = 0; number < std::ssize(program.nests); ++number) {
      const Nest &nest = program.nests[number];
      for (Value factor : factorsOf(nest))
        for (DType type : {DType::F16, DType::BF16})
          if (const auto *load = nest[beforeWidening(nest, factor, type)].as<nest::Load>();
              load && program.tensors[load->tensor].type == type)
            tryWeights(load->tensor, number);
      for (const Sink &sink : nest.sinks)
        if (sink.isStore() && program.tensors[sink.tensor].role == NestTensor::Role::Temporary)
          writers[sink.tensor] = number;
    }
    return std::move(parts);
  }

private:
  Expr sizeOf(int tensor) const { return product(program.tensors[tensor].shape); }

  /// The nests from the product that `tensor` comes from up to its own writer, with the reductions
  /// beside them. Empty if it comes from no product.
  std::set<int> pathTo(int tensor, const Expr &size, int depth) const {
    const int writer = writers[tensor];
    if (writer < 0 || forwards.contains(writer) || depth == 0)
      return {};
    const Nest &nest = program.nests[writer];
    if (!factorsOf(nest).empty())
      return sizeOf(tensor) == size ? std::set{writer} : std::set<int>();
    std::set<int> path;
    if (nest.size(nest.allAxes()) == size)
      for (int read : tensorsRead(nest, program.tensors))
        path.merge(pathTo(read, size, depth - 1));
    if (!path.empty())
      path.insert(writer);
    return path;
  }

  void tryWeights(int weights, int mixing) {
    constexpr int longestPath = 6;
    const std::set<int> path = pathTo(weights, sizeOf(weights), longestPath);
    auto multiplies = [&](int nest) { return !factorsOf(program.nests[nest]).empty(); };
    const bool isForward =
        std::ranges::count_if(path, multiplies) == 1 &&
        std::ranges::any_of(path, [&](int nest) { return takesMaximum(program.nests[nest]); });
    // A gradient has no maximum, but its op has marked both its scores and its weights.
    const bool isGradient = program.tensors[weights].inSlabs &&
                            std::ranges::count_if(path, [&](int nest) {
                              const Sink &sink = program.nests[nest].sinks[0];
                              return sink.isStore() && program.tensors[sink.tensor].inSlabs;
                            }) > 1;
    if (!isForward && !isGradient)
      return;
    if (isForward)
      forwards.insert(path.begin(), path.end());
    for (int nest : path)
      parts[nest] = {mixing, multiplies(nest) ? Kind::Scoring : Kind::Softmax};
    parts[mixing] = {mixing, Kind::Mixing};
  }

  const NestProgram &program;
  std::vector<int> writers; ///< Of temporaries, as far as the search has come.
  std::vector<std::optional<AttentionPart>> parts;
  std::set<int> forwards; ///< Nests that a gradient reads totals from, and must leave alone.
};

} // namespace

std::vector<std::optional<AttentionPart>> findAttentionParts(const NestProgram &program) {
  return RegionFinder(program).run();
}

bool staysPart(Kind kind, const Nest &part, const Nest &other, const Nest &merged,
               const std::vector<NestTensor> &tensors) {
  auto reductions = [](const Nest &nest) {
    return std::ranges::count_if(nest.ops, &NestOp::combinedAxes);
  };
  if (reductions(merged) != reductions(part) ||
      std::ranges::any_of(merged.sinks, [&](const Sink &sink) {
        return !sink.isStore() || sink.scatters || tensors[sink.tensor].overwrites >= 0;
      }))
    return false;
  const std::set<int> read = tensorsRead(other, tensors);
  const bool follows =
      std::ranges::any_of(part.sinks, [&](const Sink &sink) { return read.contains(sink.tensor); });
  return merged.sinks.size() <= part.sinks.size() || (follows && kind != Kind::Scoring);
}

} // namespace fusec
