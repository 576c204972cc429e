// Each piece stores a version of the tensor, which takes over the memory of the one before.
#include "Concatenations.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Matmul.h"
#include "fusec/Fusion/NestBuilder.h"
#include "fusec/Fusion/Slides.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace fusec {
namespace {

using Role = NestTensor::Role;

/// The share of a concatenation's elements from which their producers should write them.
constexpr double worthwhileShare = 1.0 / 3;
constexpr int shortestRunBytes = 32;

struct AxisCut {
  size_t axis = 0;
  Expr position;
};

/// Where the first selection by position alone cuts an axis in two.
std::optional<AxisCut> findCut(const Nest &nest) {
  for (size_t number = nest.ops.size(); number-- > 0;) {
    const std::span<const Value> choice =
        operandsOf(nest, {static_cast<int>(number)}, ScalarOp::Select);
    const auto *index = choice.empty() ? nullptr : nest[choice[0]].as<nest::Index>();
    const Atom *test = index ? index->expr.atom() : nullptr;
    if (!test || test->kind != AtomKind::NonNegative)
      continue;
    const Coordinates axes = axisIndices(nest.extents);
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const Expr position = test->operands[0] + axes[axis] + 1;
      if (!position.hasIndices() && always(ge(position, 0) && le(position, nest.extents[axis])))
        return AxisCut{axis, position};
    }
  }
  return std::nullopt;
}

void addPieces(const Nest &nest, std::vector<Nest> &pieces, std::optional<size_t> along = {}) {
  const std::optional<AxisCut> cut = findCut(nest);
  if (!cut || cut->axis != along.value_or(cut->axis) || cut->position == 0 ||
      cut->position == nest.extents[cut->axis]) {
    pieces.push_back(normalizeAxes(nest));
    return;
  }
  for (const auto &[start, end] :
       {std::pair(Expr(0), cut->position), {cut->position, nest.extents[cut->axis]}}) {
    Shape extents = nest.extents;
    extents[cut->axis] = end - start;
    Coordinates axes = axisIndices(extents);
    axes[cut->axis] = axes[cut->axis] + start;
    addPieces(withAxes(nest, extents, axes), pieces, cut->axis);
  }
}

class Splitter {
public:
  explicit Splitter(NestProgram &program)
      : program(program), tensors(program.tensors), producers(tensors.size(), -1),
        hasPointwiseReader(tensors.size()) {
    for (const Nest &nest : program.nests)
      if (!hasContraction(nest) && !findSlidingWindow(nest))
        for (int tensor : tensorsRead(nest, tensors))
          hasPointwiseReader[tensor] = true;
  }

  void run() {
    std::vector<Nest> nests;
    for (Nest &nest : program.nests) {
      const int producer =
          nest.combinedAxes() != 0 ? static_cast<int>(nests.size()) : producerOf(nest);
      for (const Sink &sink : nest.sinks)
        if (sink.isStore() && !sink.scatters)
          producers[sink.tensor] = producer;
      std::vector<Nest> pieces = piecesOf(nest);
      if (pieces.empty()) {
        nests.push_back(std::move(nest));
        continue;
      }
      producers[nest.sinks[0].tensor] = -1;
      chain(pieces, nest);
      std::ranges::move(pieces, std::back_inserter(nests));
    }
    program.nests = std::move(nests);
  }

private:
  /// The last reduction, product or scan of which the nest reads the whole result, or else -1.
  int producerOf(const Nest &nest) const {
    int last = -1;
    for (const NestOp &op : nest.ops)
      if (const auto *load = op.as<nest::Load>();
          load && op.axes == nest.allAxes() && op.axes != 0 &&
          nest.size(op.axes) == product(tensors[load->tensor].shape))
        last = std::max(last, producers[load->tensor]);
    return last;
  }

  /// Pieces that interleave finely would each write parts of the same sectors.
  bool storesLongRuns(const Nest &piece) const {
    const Sink &sink = piece.sinks[0];
    const Shape strides = linearStrides(sink.offset, piece.extents.size());
    Expr run = 1;
    const AxisRun order = byStride(piece.allAxes(), strides);
    for (int axis : std::views::reverse(order))
      run = strides[axis] == run ? run * piece.extents[axis] : run;
    return atHints(run * byteSize(tensors[sink.tensor].type)) >= shortestRunBytes;
  }

  /// None if the nest is better left whole.
  std::vector<Nest> piecesOf(const Nest &nest) const {
    const Sink &sink = nest.sinks[0];
    if (nest.combinedAxes() != 0 || nest.sinks.size() > 1 || !sink.isStore() || sink.scatters)
      return {};
    const NestTensor &whole = tensors[sink.tensor];
    const bool staysStored = whole.role == Role::Output ||
                             (whole.role == Role::Temporary && !hasPointwiseReader[sink.tensor]);
    auto readsProducer = [&](int tensor) { return producers[tensor] >= 0; };
    if (!staysStored || whole.inSlabs || whole.overwrites >= 0 || !findCut(nest) ||
        std::ranges::none_of(tensorsRead(nest, tensors), readsProducer))
      return {};

    std::vector<Nest> pieces;
    addPieces(nest, pieces);
    double produced = 0;
    for (const Nest &piece : pieces)
      if (producerOf(piece) >= 0 && storesLongRuns(piece))
        produced += static_cast<double>(atHints(piece.size(piece.allAxes())));
    if (pieces.size() < 2 ||
        produced < worthwhileShare * static_cast<double>(atHints(nest.size(nest.allAxes()))))
      return {};
    // A piece that waited for a later producer could not join its own. Plain copies come last.
    std::ranges::stable_sort(
        pieces, {}, [&](const Nest &piece) { return static_cast<unsigned>(producerOf(piece)); });
    return pieces;
  }

  void chain(std::vector<Nest> &pieces, const Nest &whole) {
    const int result = whole.sinks[0].tensor;
    int before = -1;
    for (Nest &piece : pieces) {
      Sink &sink = piece.sinks[0];
      piece.stage = whole.stage;
      if (&piece != &pieces.back()) {
        NestTensor version = tensors[result];
        version.role = Role::Temporary;
        version.name += fmt::format(".piece{}", &piece - pieces.data());
        sink.tensor = static_cast<int>(tensors.size());
        tensors.push_back(std::move(version));
      }
      sink.scatters = before >= 0;
      tensors[sink.tensor].overwrites = std::exchange(before, sink.tensor);
    }
  }

  NestProgram &program;
  std::vector<NestTensor> &tensors;
  std::vector<int> producers; ///< By tensor, as for `producerOf`.
  std::vector<bool> hasPointwiseReader;
};

} // namespace

void splitConcatenations(NestProgram &program) { Splitter(program).run(); }

} // namespace fusec
