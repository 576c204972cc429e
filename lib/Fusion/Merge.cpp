// Any pairing of two nests' axes keeps their meaning. A good one makes their accesses coincide.
#include "fusec/Fusion/Merge.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/Hazards.h"
#include "fusec/Fusion/Matmul.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <array>
#include <bit>

namespace fusec {
namespace {

/// Refines the axes of two nests into pieces, and pairs pieces of equal extent.
class AxisPairing {
public:
  AxisPairing(const Shape &first, const Shape &second) : axisCounts{first.size(), second.size()} {
    for (size_t side = 0; side < 2; ++side)
      for (size_t axis = 0; axis < axisCounts[side]; ++axis)
        pieces[side].push_back({axis, 1, (side == 0 ? first : second)[axis]});
  }

  /// Pairs pieces that take equal steps through one tensor.
  void pairByOffsets(const Expr &first, const Expr &second) {
    if (isComplete())
      return;
    Shape firstStrides = linearStrides(first, axisCounts[0]);
    Shape secondStrides = linearStrides(second, axisCounts[1]);
    pairWhile([&](const Piece &a, const Piece &b) {
      return firstStrides[a.axis] != 0 &&
             firstStrides[a.axis] * a.step == secondStrides[b.axis] * b.step;
    });
  }

  /// No access asks for these pairs, so they cut a row only once, as for the results of a top-k.
  void pairRemaining(AxisSet firstCombined, AxisSet secondCombined) {
    auto cuts = [](AxisSet combined, const Piece &piece, const Piece &by) {
      return std::popcount(combined) > 1 && has(combined, piece.axis) &&
             exactDiv(piece.extent, by.extent);
    };
    pairWhile([](const Piece &a, const Piece &b) { return a.extent == b.extent; });
    pairWhile([&](const Piece &a, const Piece &b) {
      return a.extent == b.extent || (!cuts(firstCombined, a, b) && !cuts(secondCombined, b, a));
    });
  }

  /// Whether all pieces of one nest are paired, so that the other's domain holds its domain.
  bool isComplete() const {
    auto allPaired = [](auto &side) { return std::ranges::all_of(side, &Piece::isPaired); };
    return allPaired(pieces[0]) || allPaired(pieces[1]);
  }

  /// Numbers the pieces that are still alone, and gives the extents of all.
  Shape finish() {
    for (auto &side : pieces)
      for (Piece &piece : side)
        if (!piece.isPaired())
          piece.number = addAxis(piece.extent);
    // Pairing runs from the innermost axes outwards; nests read better the other way round.
    for (auto &side : pieces)
      for (Piece &piece : side)
        piece.number = static_cast<int>(extents.size()) - 1 - piece.number;
    return {extents.rbegin(), extents.rend()};
  }

  Coordinates axesOf(size_t side) const {
    Coordinates axes(axisCounts[side]);
    for (const Piece &piece : pieces[side])
      axes[piece.axis] =
          axes[piece.axis] + piece.step * Expr::index(axisFamily, piece.number, piece.extent);
    return axes;
  }

private:
  struct Piece {
    size_t axis;
    Expr step, extent;
    int number = -1;

    bool isPaired() const { return number >= 0; }
  };

  int addAxis(const Expr &extent) {
    extents.push_back(extent);
    return static_cast<int>(extents.size()) - 1;
  }

  /// Leaves the piece with `extent`, and makes the rest of it a new piece.
  bool narrow(std::vector<Piece> &side, size_t index, const Expr &extent) {
    Piece piece = side[index];
    auto rest = exactDiv(piece.extent, extent);
    if (!rest || rest->range().min < 0)
      return false;
    side[index].extent = extent;
    if (*rest != 1)
      side.push_back({piece.axis, piece.step * extent, *rest});
    return true;
  }

  bool pairOne(const std::function<bool(const Piece &, const Piece &)> &fit) {
    auto &[first, second] = pieces;
    for (size_t a = first.size(); a-- > 0;) {
      for (size_t b = second.size(); b-- > 0;) {
        if (first[a].isPaired() || second[b].isPaired() || !fit(first[a], second[b]))
          continue;
        if (narrow(first, a, second[b].extent) || narrow(second, b, first[a].extent)) {
          first[a].number = second[b].number = addAxis(first[a].extent);
          return true;
        }
      }
    }
    return false;
  }

  void pairWhile(const std::function<bool(const Piece &, const Piece &)> &fit) {
    while (pairOne(fit)) {
    }
  }

  std::array<size_t, 2> axisCounts;
  std::array<std::vector<Piece>, 2> pieces;
  Shape extents;
};

/// Tensors and offsets, the largest accesses first. A random stream counts as a tensor below -1.
std::vector<std::pair<int, Expr>> loadsOf(const Nest &nest) {
  std::vector<std::pair<int, Expr>> loads;
  for (const NestOp &op : nest.ops) {
    if (const auto *load = op.as<nest::Load>())
      loads.emplace_back(load->tensor, load->offset);
    else if (const auto *random = op.as<nest::Random>())
      loads.emplace_back(-2 - random->stream, random->position);
  }
  std::ranges::stable_sort(loads, std::greater(), [&](const auto &load) {
    return atHints(nest.size(axesOf(load.second, nest.ops)));
  });
  return loads;
}

AxisPairing pairAxes(const Nest &first, const Nest &second) {
  AxisPairing pairing(first.extents, second.extents);
  auto secondLoads = loadsOf(second);
  auto pairWithLoadsOf = [&](int tensor, const Expr &offset) {
    for (const auto &[loaded, at] : secondLoads)
      if (loaded == tensor)
        pairing.pairByOffsets(offset, at);
  };
  for (const Sink &sink : first.sinks)
    pairWithLoadsOf(sink.tensor, sink.offset);
  for (const auto &[tensor, offset] : loadsOf(first))
    pairWithLoadsOf(tensor, offset);
  pairing.pairRemaining(first.combinedAxes(), second.combinedAxes());
  return pairing;
}

/// Whether a reduction of `nest`, which runs over `own` of the merged axes, would be repeated along
/// the others.
bool repeatsReduction(const Nest &nest, AxisSet own, AxisSet all) {
  return own != all && std::ranges::any_of(nest.ops, &NestOp::combinedAxes);
}

/// Whether the nest reduces one row that fits in registers, as a norm does in decoding, and only
/// the other nest needs the outcome. Each row of a matrix can then repeat it, which saves a launch.
bool isWorthRepeating(const Nest &nest, const std::function<bool(int tensor)> &isWanted) {
  constexpr int64_t longestRow = 8192;
  std::vector<int> reductions;
  for (int number = 0; number < std::ssize(nest.ops); ++number)
    if (const NestOp &op = nest.ops[number]; op.combinedAxes() != 0) {
      if (op.as<nest::Sweep>() || op.combinedAxes() != nest.allAxes())
        return false;
      reductions.push_back(number);
    }
  const std::vector<bool> isOutcome = dependingOn(nest, reductions);
  return nest.size(nest.allAxes()).constant().value_or(longestRow + 1) <= longestRow &&
         std::ranges::none_of(nest.sinks, [&](const Sink &sink) {
           return usesAny(sink, isOutcome) && (!sink.isStore() || isWanted(sink.tensor));
         });
}

/// Whether the nest only reduces rows, which are contiguous.
bool reducesDenseRows(const Nest &nest, const std::vector<NestTensor> &tensors) {
  return !hasContraction(nest) &&
         std::ranges::none_of(nest.ops, [](const NestOp &op) { return op.as<nest::Sweep>(); }) &&
         has(nest.combinedAxes(), contiguousAxis(accessesOf(nest, tensors), nest.allAxes()));
}

AxisSet contractedAxes(const Nest &nest) {
  AxisSet axes = 0;
  for (const NestOp &op : nest.ops)
    if (const auto *reduce = op.as<nest::Reduce>(); reduce && reduce->factorType)
      axes |= reduce->over;
  return axes;
}

/// Whether the scatter leaves its value at each of its offsets. Nothing is read from an empty
/// tensor, so a mask may still test for that.
bool isPlain(const Nest &nest, const Sink &scatter, const std::vector<NestTensor> &tensors) {
  if (!scatter.mask)
    return writesPointByPoint(nest, scatter);
  const NestOp &mask = nest[scatter.mask];
  const auto *constant = mask.as<nest::Constant>();
  const auto *index = mask.as<nest::Index>();
  return writesPointByPoint(nest, scatter) &&
         ((constant && constant->value.bits != 0) ||
          (index && index->expr == gt(product(tensors[scatter.tensor].shape), 0)));
}

} // namespace

std::variant<Nest, std::string> merge(const Nest &first, const Nest &second,
                                      const std::vector<NestTensor> &tensors,
                                      const std::function<bool(int tensor)> &isWanted) {
  AxisPairing pairing = pairAxes(first, second);
  if (!pairing.isComplete())
    return "their shapes do not fit in one loop nest";
  Shape extents = pairing.finish();
  if (extents.size() >= maxAxes)
    return "they have too many axes";

  NestBuilder builder(extents);
  NestCopier copyFirst(first, builder, pairing.axesOf(0));
  NestCopier copySecond(second, builder, pairing.axesOf(1));
  AxisSet all = builder.peek().allAxes();
  // An epilogue runs once, after the sum over K.
  AxisSet k = copyFirst.mapAxes(contractedAxes(first)) | copySecond.mapAxes(contractedAxes(second));
  const AxisSet firstAxes = copyFirst.mapAxes(first.allAxes());
  auto eachRowRepeatsFirst = [&] {
    return copySecond.mapAxes(second.combinedAxes()) == firstAxes &&
           isWorthRepeating(first, isWanted) && reducesDenseRows(second, tensors);
  };
  if ((repeatsReduction(first, firstAxes | k, all) && !eachRowRepeatsFirst()) ||
      repeatsReduction(second, copySecond.mapAxes(second.allAxes()) | k, all))
    return "a reduction would be computed more than once";

  copyFirst.copyOps();
  std::multimap<int, Sink> stores;
  for (const Sink &original : first.sinks) {
    Sink sink = copyFirst(original);
    if (sink.isStore())
      stores.emplace(sink.tensor, sink);
    if (!sink.isStore() || isWanted(sink.tensor))
      builder.addSink(std::move(sink));
  }
  for (const Sink &sink : second.sinks)
    if (sink.scatters && stores.contains(tensors[sink.tensor].overwrites))
      return "a scatter must wait for all of its base";

  std::string refusal;
  copySecond.copyAll([&](int, const NestOp &op) -> std::vector<Value> {
    const auto *load = op.as<nest::Load>();
    auto store = load ? stores.find(load->tensor) : stores.end();
    if (store == stores.end())
      return {};
    const Sink &sink = store->second;
    if (stores.count(load->tensor) > 1) {
      refusal = "it is written in several parts";
      return {sink.value};
    }
    if (sink.scatters && areDisjoint(load->offset, sink.offset)) {
      nest::Load fromBase{tensors[sink.tensor].overwrites, load->offset, load->guard};
      return {builder.add({fromBase, {}, op.types})};
    }
    if (sink.scatters && (sink.offset != load->offset || !isPlain(builder.peek(), sink, tensors)))
      refusal = "a reader must wait for all of a scatter";
    else if (sink.offset != load->offset)
      refusal = "it is read at other places than it is written";
    return {sink.value};
  });
  if (!refusal.empty())
    return refusal;

  Nest merged = normalizeAxes(std::move(builder).finish());
  if (!hasContraction(merged))
    if (auto form = formOf(merged, tensors); auto *reason = std::get_if<std::string>(&form))
      return *reason;
  if (hasInPlaceHazard(merged, tensors))
    return "an update in place would overtake a read";
  return merged;
}

} // namespace fusec
