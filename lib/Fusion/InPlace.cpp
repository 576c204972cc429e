// Nests are pure until here: each write makes a new tensor, which only asks for another's memory.
#include "InPlace.h"

#include "Dependences.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>

namespace fusec {
namespace {

using Role = NestTensor::Role;

/// Adds a tensor like `from`, and gives the nest that copies one to the other.
Nest addCopy(std::vector<NestTensor> &tensors, int from, Role role, int overwrites) {
  NestTensor copy = tensors[from];
  copy.name += ".copy";
  copy.role = role;
  copy.overwrites = overwrites;
  NestBuilder builder(copy.shape);
  Expr offset = dot(axisIndices(copy.shape), copy.strides);
  builder.addSink({.value = builder.load(from, copy.type, offset),
                   .axes = builder.peek().allAxes(),
                   .tensor = static_cast<int>(tensors.size()),
                   .offset = offset});
  tensors.push_back(std::move(copy));
  return normalizeAxes(std::move(builder).finish());
}

int firstVersion(const std::vector<NestTensor> &tensors, int tensor) {
  while (tensors[tensor].overwrites >= 0)
    tensor = tensors[tensor].overwrites;
  return tensor;
}

} // namespace

void orderOverwrites(NestProgram &program) {
  auto &[interface, origins, tensors, nests, cuts] = program;
  Dependences dependences(nests.size());
  std::vector<int> writers(tensors.size(), -1);
  std::vector<std::vector<int>> readers(tensors.size());
  std::map<int, int> inputOfUpdate;
  for (int nest = 0; nest < static_cast<int>(nests.size()); ++nest) {
    for (int tensor : tensorsRead(nests[nest], tensors)) {
      readers[tensor].push_back(nest);
      if (writers[tensor] >= 0)
        dependences.addEdge(writers[tensor], nest);
    }
    for (const Sink &sink : nests[nest].sinks) {
      if (!sink.isStore())
        continue;
      writers[sink.tensor] = nest;
      if (tensors[sink.tensor].role == Role::Update)
        inputOfUpdate[sink.tensor] = firstVersion(tensors, sink.tensor);
    }
  }

  std::vector<std::vector<Nest>> copiesBefore(nests.size());
  for (int nest = 0; nest < static_cast<int>(nests.size()); ++nest) {
    for (const Sink &sink : nests[nest].sinks) {
      int old = sink.isStore() ? tensors[sink.tensor].overwrites : -1;
      if (old < 0)
        continue;
      auto comesAfter = [&](int reader) { return dependences.reaches(nest, reader); };
      if (std::ranges::none_of(readers[old], comesAfter)) {
        for (int reader : readers[old])
          dependences.addEdge(reader, nest);
        continue;
      }
      tensors[sink.tensor].overwrites = sink.scatters ? static_cast<int>(tensors.size()) : -1;
      if (sink.scatters)
        copiesBefore[nest].push_back(addCopy(tensors, old, Role::Temporary, -1));
    }
  }

  std::vector<Nest> ordered;
  for (int nest : dependences.order()) {
    std::ranges::move(copiesBefore[nest], std::back_inserter(ordered));
    ordered.push_back(std::move(nests[nest]));
  }
  for (auto [update, input] : inputOfUpdate) {
    if (firstVersion(tensors, update) == input)
      continue;
    ordered.push_back(addCopy(tensors, update, Role::Update, input));
    tensors[update].role = Role::Temporary;
    cuts.push_back({update, "the input that it replaces is still needed"});
  }
  nests = std::move(ordered);
}

} // namespace fusec
