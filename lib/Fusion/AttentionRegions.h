// Finds attention before fusion, which must leave it in a form that its kernels can take.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// What a nest does in an attention.
struct AttentionPart {
  enum class Kind : uint8_t {
    Scoring, ///< Queries times keys.
    Softmax, ///< Any of the nests in between.
    Mixing,  ///< Weights times values.
  };
  int region = 0;
  Kind kind = Kind::Softmax;

  bool operator==(const AttentionPart &) const = default;
};

/// For each nest of a program that has just been lowered.
std::vector<std::optional<AttentionPart>> findAttentionParts(const NestProgram &program);

/// Whether `merged`, of a part and of `other`, can still be that part.
bool staysPart(AttentionPart::Kind kind, const Nest &part, const Nest &other, const Nest &merged,
               const std::vector<NestTensor> &tensors);

} // namespace fusec
