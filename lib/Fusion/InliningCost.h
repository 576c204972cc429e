// What it costs to compute a value wherever it is needed, instead of storing it.
#pragma once

#include "fusec/Graph/Graph.h"

namespace fusec {

/// One element of a node, with all that is inlined into it.
struct InliningCost {
  std::vector<int> cone;   ///< The nodes, down to those that are stored.
  double copies = 1;       ///< An estimate of the ops that they make.
  double instructions = 0; ///< Loads and their index arithmetic included.
  /// The most that one tensor gives it, through reductions that are written out.
  int64_t terms = 1;
  Expr offset; ///< The longest of the loads', in the node's axes.
  bool hasLongOffset = false;
  /// It only repeats other values, as a broadcast or a window does, so storing it would not help.
  bool isRepetition = false;

  static InliningCost ofStored(const Graph &graph, int number);
  /// `costs` has those of all earlier nodes.
  static InliningCost ofInlined(const Graph &graph, int number,
                                std::span<const InliningCost> costs);

  /// Whether a nest that held it would be too slow to compile, or run out of registers.
  bool isExcessive() const;
};

/// For each node, how often its users' views and windows compute each element. Broadcasts do not
/// count, since a thread's points share them.
std::vector<double> countEvaluations(const Graph &graph);

/// For each node, how many times its size the largest broadcast of it has.
std::vector<double> measureBroadcasts(const Graph &graph);

/// Whether the instructions that so many evaluations repeat take longer than a kernel that stores
/// the node.
bool isCheaperToStore(const Node &node, const InliningCost &cost, double evaluations);
/// The same for a node that is broadcast to `growth` times its size.
bool isCheaperToBroadcastStored(const Node &node, const InliningCost &cost, double growth);

/// How many times its source's size a view has.
double growthOf(const Graph &graph, const Node &view);

/// Whether the node is a view that is the same all along some axis.
bool broadcasts(const Node &node);

/// Whether the node only converts to a larger type.
bool widensOperand(const Graph &graph, const Node &node);

} // namespace fusec
