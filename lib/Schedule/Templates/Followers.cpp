// A barrier orders a block's own accesses to global memory, so it can stand in for the end of a
// kernel as long as no block needs the results of another.
#include "Followers.h"

#include "NestLayout.h"
#include "PartialSort.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

/// Each adds to the kernel's code.
constexpr size_t mostFollowers = 8;

/// A nest whose `rowAxes` together count the rows.
struct RowNest {
  Nest nest;
  std::vector<int> rowAxes;
};

/// Takes axes in the given order, and splits the last of them if it has too many points.
std::optional<RowNest> dividedIntoRows(const Nest &nest, std::span<const int> order,
                                       const Expr &rows) {
  std::vector<int> rowAxes;
  Expr missing = rows;
  for (int axis : order) {
    if (missing == 1 || has(nest.combinedAxes(), axis))
      continue;
    rowAxes.push_back(axis);
    if (std::optional<Expr> rest = exactDiv(missing, nest.extents[axis])) {
      missing = *rest;
      continue;
    }
    std::optional<Expr> within = exactDiv(nest.extents[axis], missing);
    if (!within)
      return std::nullopt;
    Shape extents = nest.extents;
    extents[axis] = missing;
    extents.push_back(*within);
    Coordinates axes = axisIndices(extents);
    axes[axis] = axes[axis] * *within + axes.back();
    axes.pop_back();
    return RowNest{withAxes(nest, extents, axes), rowAxes};
  }
  return missing == 1 ? std::optional(RowNest{nest, rowAxes}) : std::nullopt;
}

class FollowerTiler {
public:
  FollowerTiler(int written, Expr rows, int threads, const std::vector<NestTensor> &tensors)
      : rows(std::move(rows)), threads(threads), tensors(tensors), isByRows{{written, true}} {}

  std::optional<Candidate> tile(const Nest &original) {
    std::optional<RowNest> divided = dividedIntoRows(original, outermostFirst(original), rows);
    if (!divided || isPartialSort(original))
      return std::nullopt;
    NestLayout layout(divided->nest, tensors);
    layout.unrolled = 0;
    const Nest &nest = layout.nest;
    AxisSet within = nest.allAxes();
    Expr row = 0;
    for (int axis : divided->rowAxes) {
      within &= ~only(axis);
      row = row * nest.extents[axis] + Expr::index(axisFamily, axis, nest.extents[axis]);
    }
    if ((nest.combinedAxes() != 0 && nest.combinedAxes() != within) ||
        !layout.form.sideReductions.empty() || !always(le(nest.size(within), threads)) ||
        !staysInRow(nest, row))
      return std::nullopt;
    for (const Sink &sink : nest.sinks)
      if (sink.isStore())
        isByRows[sink.tensor] = isInRow(sink.tensor, sink.offset, row);
    Tiling tiling = layout.fallback().tiling();
    tiling.dims = {{layout.ordered(within), 1, threads, 1, 1}, {divided->rowAxes}};
    return Candidate{"", nest, tiling};
  }

private:
  /// The nest's axes, by their strides in the first tensor that it reads from this kernel.
  std::vector<int> outermostFirst(const Nest &nest) const {
    std::vector<int> order(nest.extents.size());
    std::iota(order.begin(), order.end(), 0);
    for (const NestOp &op : nest.ops) {
      if (const auto *load = op.as<nest::Load>(); load && isByRows.contains(load->tensor)) {
        const Shape strides = linearStrides(load->offset, order.size());
        std::ranges::stable_sort(order, std::greater(),
                                 [&](int axis) { return atHints(strides[axis]); });
        break;
      }
    }
    return order;
  }

  /// Whether `offset` lies in the part of the tensor's memory that has the number `row`.
  bool isInRow(int tensor, const Expr &offset, const Expr &row) const {
    std::optional<Expr> length = exactDiv(product(tensors[tensor].shape), rows);
    return rows == 1 || (length && always(contains({*length}, {offset - row * *length})));
  }

  /// An update in place could overtake another block's reads of the old values.
  bool staysInRow(const Nest &nest, const Expr &row) const {
    auto overwrites = [&](const Sink &sink) {
      return sink.isStore() && tensors[sink.tensor].overwrites >= 0;
    };
    auto readsOtherRows = [&](const NestOp &op) {
      const auto *load = op.as<nest::Load>();
      auto written = load ? isByRows.find(load->tensor) : isByRows.end();
      return written != isByRows.end() &&
             !(written->second && isInRow(load->tensor, load->offset, row));
    };
    return std::ranges::none_of(nest.sinks, overwrites) &&
           std::ranges::none_of(nest.ops, readsOtherRows);
  }

  Expr rows;
  int threads;
  const std::vector<NestTensor> &tensors;
  /// For each tensor that the kernel writes, whether every block writes the part with its number.
  std::map<int, bool> isByRows;
};

} // namespace

std::vector<Candidate> tileFollowers(int written, const Expr &rows, int threads,
                                     std::span<const Nest> nests,
                                     const std::vector<NestTensor> &tensors) {
  FollowerTiler tiler(written, rows, threads, tensors);
  std::vector<Candidate> followers;
  for (const Nest &nest : nests.first(std::min(nests.size(), mostFollowers))) {
    std::optional<Candidate> follower = tiler.tile(nest);
    if (!follower)
      break;
    followers.push_back(std::move(*follower));
  }
  return followers;
}

} // namespace fusec
