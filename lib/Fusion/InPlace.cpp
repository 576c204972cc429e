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
Nest addCopy(std::vector<NestTensor> &tensors, int from, Role role, int overwrites, int stage) {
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
  Nest nest = normalizeAxes(std::move(builder).finish());
  nest.stage = stage;
  return nest;
}

int firstVersion(const std::vector<NestTensor> &tensors, int tensor) {
  while (tensors[tensor].overwrites >= 0)
    tensor = tensors[tensor].overwrites;
  return tensor;
}

} // namespace

void orderOverwrites(NestProgram &program) {
  std::vector<NestTensor> &tensors = program.tensors;
  std::vector<Nest> &nests = program.nests;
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
    std::set<int> seen;
    for (const Sink &sink : nests[nest].sinks) {
      int old = sink.isStore() ? tensors[sink.tensor].overwrites : -1;
      if (old < 0 || !seen.insert(sink.tensor).second)
        continue;
      std::vector<int> oldReaders = readers[old];
      auto isInLaterStage = [&](int reader) { return nests[reader].stage > nests[nest].stage; };
      // After its loop, a carried tensor is wanted as the last round left it.
      if (tensors[old].role == Role::Carried)
        std::erase_if(oldReaders, isInLaterStage);
      auto comesAfter = [&](int reader) {
        return isInLaterStage(reader) || dependences.reaches(nest, reader);
      };
      if (std::ranges::none_of(oldReaders, comesAfter)) {
        for (int reader : oldReaders)
          dependences.addEdge(reader, nest);
        continue;
      }
      tensors[sink.tensor].overwrites = sink.scatters ? static_cast<int>(tensors.size()) : -1;
      if (sink.scatters)
        copiesBefore[nest].push_back(addCopy(tensors, old, Role::Temporary, -1, nests[nest].stage));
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
    int stage =
        tensors[input].role == Role::Input ? program.lastStage() : nests[writers[update]].stage;
    ordered.push_back(addCopy(tensors, update, Role::Update, input, stage));
    tensors[update].role = Role::Temporary;
    program.cuts.push_back({update, "the input that it replaces is still needed"});
  }
  std::ranges::stable_sort(ordered, {}, &Nest::stage);
  nests = std::move(ordered);
}

} // namespace fusec
