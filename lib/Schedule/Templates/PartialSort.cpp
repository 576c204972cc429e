// The k smallest keys of a row lie in the k groups whose minima are smallest. So one kernel reads
// the rows with the whole GPU and stores the minimum of each group of 32 keys. In the second, a
// block for each row picks k groups, computes their keys again, and picks k of those.
#include "PartialSort.h"

#include "../Emit/EmitTile.h"
#include "../Emit/Evaluator.h"
#include "../Emit/Shortlist.h"
#include "../Emit/Sorting.h"
#include "../Rewrite/Rewrite.h"
#include "Followers.h"
#include "NestLayout.h"

#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>

namespace fusec {
namespace {

using enum ScalarOp;

constexpr int groupLength = 32;
constexpr int mostItemsPerThread = 16;

/// A partial sort's nest over the two axes of rows and positions.
struct KeyRows {
  KeyRows(const Nest &sort, const std::vector<NestTensor> &tensors);

  const Expr &rows() const { return keys.extents[0]; }
  const Expr &length() const { return keys.extents[1]; }
  Expr groups() const { return ceilDiv(length(), groupLength); }
  /// Of the second kernel. Fewer sort faster, but need more steps for the minima of a long row.
  int threads() const {
    constexpr int few = 256;
    return 4 * kept <= few && atHints(groups()) <= few * mostItemsPerThread ? few : 2 * few;
  }

  Nest keys; ///< Its one sink has the key as its value, and the place of the sort's result.
  int kept = 0;
};

KeyRows::KeyRows(const Nest &sort, const std::vector<NestTensor> &tensors) {
  NestLayout layout(sort, tensors);
  layout.unrolled = 0;
  const int number = layout.form.sorts[0];
  kept = *sort.ops[number].as<nest::Sweep>()->kept;

  NestBuilder builder({sort.size(layout.form.outer), sort.size(layout.form.inner)});
  Coordinates axes(sort.extents.size());
  auto flatten = [&](const std::vector<int> &parts, const Expr &position) {
    Shape extents;
    for (int axis : parts)
      extents.push_back(sort.extents[axis]);
    Coordinates coordinates = delinearize(position, extents);
    for (size_t i = 0; i < parts.size(); ++i)
      axes[parts[i]] = coordinates[i];
  };
  std::vector<int> outer = layout.ordered(layout.form.outer);
  std::ranges::sort(outer);
  flatten(outer, builder.axis(0));
  flatten(layout.ordered(layout.form.inner), builder.axis(1));

  NestCopier copy(sort, builder, axes);
  copy.copyOps(
      [&](int at, const NestOp &op) { return at == number ? op.operands : std::vector<Value>(); });
  Sink sink = copy(sort.sinks[0]);
  sink.mask = {};
  builder.addSink(std::move(sink));
  keys = std::move(builder).finish();
}

/// Stores the least key of each group. A row's last group repeats the last key if it is not full.
Nest groupMinima(const Nest &keys, int minima) {
  const Expr &length = keys.extents[1];
  std::optional<Expr> wholeGroups = exactDiv(length, groupLength);
  Expr groups = wholeGroups.value_or(ceilDiv(length, groupLength));
  NestBuilder builder({keys.extents[0], groups, groupLength});
  Expr position = builder.axis(1) * groupLength + builder.axis(2);
  NestCopier copy(keys, builder,
                  {builder.axis(0), wholeGroups ? position : min(position, length - 1)});
  copy.copyOps();
  builder.origin = keys.sinks[0].origin;
  Value least = builder.add(
      {nest::Reduce{Combiner::Min, only(2)}, {copy(keys.sinks[0].value)}, {DType::I32}});
  builder.addSink({.value = least,
                   .axes = only(0) | only(1),
                   .tensor = minima,
                   .offset = builder.axis(0) * groups + builder.axis(1)});
  return std::move(builder).finish();
}

Steps planMinima(const KeyRows &sort, int minima, Planner &planner) {
  auto plan = [&](const Nest &keys) {
    return planner.plan(groupMinima(keys, minima), {.maySplit = false});
  };
  Offers offers(planner);
  offers.add("minima of whole groups", {eq(mod(sort.length(), groupLength), 0)}, 1,
             [&] { return plan(assumingMultiple(sort.keys, 1, groupLength)); });
  offers.add("minima of groups", {}, 1, [&] { return plan(sort.keys); });
  return std::move(offers).finish();
}

/// Writes the second kernel's search. An item is a key with the number of its group or position.
class RowPicker {
public:
  RowPicker(KernelBuilder &b, Buffers &buffers, const KeyRows &sort, int minima)
      : b(b), buffers(buffers), sort(sort), minima(minima), threads(sort.threads()),
        block(b.special(instr::Special::Kind::Block)), row(b.variable(block, sort.rows())) {}

  void run() {
    b.origin = sort.keys.sinks[0].origin;
    b.when(b.mask(gt(sort.length(), 0)), [&] {
      Shortlist groups(b, threads, sort.kept, format.padding(b)[0]);
      offerMinima(groups);
      Shortlist keys(b, threads, sort.kept, limitOfKeys(groups.limit()));
      keys.offer(keysOf(share(groups.item())));
      store(keys.item());
    });
  }

private:
  Reg i32(const Expr &expr) { return b.convert(b.index(expr), DType::I32); }

  Address address(int tensor, const Expr &offset) {
    return b.global(buffers.of(tensor), buffers.tensors()[tensor].type, offset,
                    buffers.span(tensor));
  }

  void offerMinima(Shortlist &list) {
    const Expr groups = sort.groups();
    const int perThread = std::max(
        divideUp(std::min<int64_t>(groups.range().max, threads * mostItemsPerThread), threads), 1);
    b.loop(ceilDiv(groups, threads * perThread), [&](const Expr &tile) {
      std::vector<Reg> items;
      for (int i = 0; i < perThread; ++i) {
        Expr group = (tile * perThread + i) * threads + b.thread();
        Reg exists = b.mask(lt(group, groups));
        Reg key = b.load(address(minima, row * groups + group), 1, exists)[0];
        items.push_back(format.pack(b, key, i32(group), exists)[0]);
      }
      list.offer(items);
    });
  }

  /// Each chosen group has a key no larger than the last one's minimum, and at no later position
  /// if it ties. So the limit for keys is that for groups, with a position for the group's number.
  Reg limitOfKeys(Reg limitOfGroups) {
    Reg group = b.apply(And, {limitOfGroups, b.integer(DType::I64, 0xffffffff)});
    Reg further = b.apply(Mul, {group, b.integer(DType::I64, groupLength - 1)});
    Reg isOpen = b.apply(Eq, {limitOfGroups, format.padding(b)[0]});
    return b.select(isOpen, limitOfGroups, b.apply(Add, {limitOfGroups, further}));
  }

  /// The region of shared memory that then holds the chosen groups' numbers, with -1 for none.
  Expr share(Reg item) {
    Expr chosen = b.allocateShared(threads * byteSize(DType::I32));
    b.emit(instr::Store{{b.convert(item, DType::I32)}, b.shared(chosen, DType::I32, b.thread())});
    b.sync(instr::Sync::Kind::Block);
    return chosen;
  }

  /// This thread's items from the chosen groups, each of which one warp reads.
  std::vector<Reg> keysOf(const Expr &chosen) {
    const int candidates = sort.kept * groupLength;
    NestBuilder builder({sort.rows(), candidates});
    // Stands for the candidate's position, which is defined below at each point.
    Value position = builder.add({nest::Index{builder.axis(1)}, {}, {DType::I32}});
    NestCopier copy(sort.keys, builder,
                    {builder.axis(0), builder.coordinate(position, sort.length())});
    copy.copyOps();
    const Value key = copy(sort.keys.sinks[0].value);

    Tiling tiling{.dims = {{{1}, 1, threads, divideUp(candidates, threads)}, {{0}}},
                  .vectorBytes = 0,
                  .mayRequireStrides = false};
    Tile tile(b, builder.peek(), tiling, block);
    Evaluator values(b, buffers, builder.peek(), tiling, tile, {});
    std::vector<SortPoint> points;
    for (Point point : tile.points(only(1))) {
      const Expr &candidate = tile.coordinate(point, 1);
      Reg group = b.load(b.shared(chosen, DType::I32, floorDiv(candidate, groupLength)), 1)[0];
      Reg at =
          b.apply(Add, {b.apply(Mul, {group, i32(groupLength)}), i32(mod(candidate, groupLength))});
      Reg isInRow = b.both(b.apply(Le, {i32(0), at}), b.apply(Lt, {at, i32(sort.length())}));
      values.define(position.node, point, {at});
      points.push_back({{}, at, b.both(b.mask(tile.isInside(point, only(1))), isInRow)});
    }
    values.issueLoads(values.pending({&key.node, 1}));
    std::vector<Reg> items;
    for (Point point : tile.points(only(1))) {
      const SortPoint &found = points[items.size()];
      items.push_back(format.pack(b, values.at(key, point), found.position, found.exists)[0]);
    }
    return items;
  }

  void store(Reg item) {
    const Sink &sink = sort.keys.sinks[0];
    Expr offset = substitute(sink.offset, axisFamily, Coordinates{row, b.thread()});
    b.emit(instr::Store{{b.convert(b.convert(item, DType::I32), DType::I64)},
                        address(sink.tensor, offset),
                        b.mask(lt(b.thread(), min(sort.length(), sort.kept)))});
  }

  KernelBuilder &b;
  Buffers &buffers;
  const KeyRows &sort;
  const int minima, threads;
  const Reg block;
  const Expr row;
  const ItemFormat format{DType::I32};
};

std::vector<Candidate> followersOf(const KeyRows &sort, std::span<const Nest> later,
                                   const Buffers &buffers) {
  const Sink &sink = sort.keys.sinks[0];
  Coordinates axes = axisIndices(sort.keys.extents);
  if (sink.offset != axes[0] * sort.kept + axes[1])
    return {};
  return tileFollowers(sink.tensor, sort.rows(), sort.threads(), later, buffers.tensors());
}

/// Few indices are global, so 64 bits cost little, and one variant serves all sizes.
Draft draftPicks(const KeyRows &sort, int minima, std::span<const Candidate> followers,
                 Planner &planner) {
  KernelBuilder b = planner.newKernel(DType::I64, sort.threads());
  RowPicker(b, planner.buffers, sort, minima).run();
  for (const Candidate &follower : followers) {
    b.sync(instr::Sync::Kind::Block);
    emitTile(b, planner.buffers, follower.nest, follower.tiling,
             b.special(instr::Special::Kind::Block));
  }
  // Few rows leave each block a multiprocessor, and all the registers that it wants.
  return finishDraft(std::move(b), sort.rows(), atHints(sort.rows()) > atHints(smCount()) ? 2 : 1);
}

} // namespace

bool isPartialSort(const Nest &nest) {
  return std::ranges::any_of(nest.ops, [](const NestOp &op) {
    const auto *sweep = op.as<nest::Sweep>();
    return sweep && sweep->kept;
  });
}

size_t countFollowers(const Nest &sort, std::span<const Nest> later, const Buffers &buffers) {
  return followersOf({sort, buffers.tensors()}, later, buffers).size();
}

Steps planPartialSort(const Nest &nest, std::span<const Nest> followers, Planner &planner) {
  constexpr int sharedBytesOfAnyGpu = 48 * 1024;
  const KeyRows sort(nest, planner.buffers.tensors());
  const int minima =
      planner.buffers.addTemporary("minima", DType::I32, sort.rows() * sort.groups());
  Steps steps = planMinima(sort, minima, planner);

  std::vector<Candidate> joined = followersOf(sort, followers, planner.buffers);
  Draft picks = draftPicks(sort, minima, joined, planner);
  while (picks.kernel.maxSharedBytes > sharedBytesOfAnyGpu) {
    joined.pop_back();
    picks = draftPicks(sort, minima, joined, planner);
  }
  steps.emplace_back(Choice{{planner.launch("", std::move(picks))}});
  for (const Nest &rest : followers.subspan(joined.size()))
    std::ranges::move(planner.plan(rest), std::back_inserter(steps));
  return steps;
}

} // namespace fusec
