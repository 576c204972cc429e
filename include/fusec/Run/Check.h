// Decides whether a device's results are right.
#pragma once

#include "fusec/Run/Reference.h"

namespace fusec {

/// A float is right if it is no further from the wide run than twice the eager run's worst error in
/// that tensor, plus one unit in its last place. Any other element, and a NaN or an infinity, must
/// equal that of one of the runs. PyTorch's own error on a GPU is not at hand, so before it rejects
/// a result the checker lets perturbed runs stand for the eager one too.
class Checker {
public:
  /// Interprets the graph. Both arguments must outlive the checker.
  Checker(const Graph &graph, const RunArguments &arguments, Options options = {});

  /// One line for each tensor that is wrong.
  std::vector<std::string> findMistakes(const Outcome &actual);

private:
  const Graph &graph;
  const RunArguments &arguments;
  Options options;
  Outcome wide;
  std::vector<Outcome> witnesses; ///< The eager run, then the perturbed ones so far.
};

} // namespace fusec
