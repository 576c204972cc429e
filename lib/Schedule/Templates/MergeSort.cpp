// Blocks sort runs, and each pass then merges those in pairs. A pass first finds where in the two
// runs each tile of its result starts, so that a block reads just what it writes.
#include "MergeSort.h"

#include "../Emit/Sorting.h"

#include <algorithm>

namespace fusec {
namespace {

using enum ScalarOp;

constexpr int mergeThreads = 128;
constexpr int tilesPerRun = 4;
constexpr const char *passName = "$pass";

class MergeSorter {
public:
  MergeSorter(int keys, Expr rows, Expr length, Planner &planner)
      : planner(planner), buffers(planner.buffers), keys(keys), rows(std::move(rows)),
        length(std::move(length)), format(buffers.tensors()[keys].type),
        // Odd, and such that a run fits in any GPU's shared memory.
        perThread(format.bytes() > 8 ? 9 : 15), tileLength(mergeThreads * perThread),
        runLength(tilesPerRun * tileLength), tiles(ceilDiv(this->length, tileLength)),
        passes(log2Ceil(ceilDiv(this->length, runLength))) {}

  MergeSort run() && {
    for (DType type : format.types)
      parts.push_back(buffers.addTemporary("items", type, (passes == 0 ? 1 : 2) * rows * length));
    Steps steps{launch(tilesPerRun * mergeThreads, rows * ceilDiv(length, runLength),
                       &MergeSorter::sortRun)};
    if (passes == 0)
      return {steps, parts.back()};
    starts = buffers.addTemporary("starts", DType::I32, rows * tiles);
    Steps pass{launch(mergeThreads, ceilDiv(rows * tiles, mergeThreads), &MergeSorter::findStart),
               launch(mergeThreads, rows * tiles, &MergeSorter::mergeTile)};
    steps.emplace_back(Repeat{passName, passes, std::move(pass)});
    return {steps, parts.back()};
  }

private:
  using Emitter = void (MergeSorter::*)(KernelBuilder &, const Expr &block);

  /// A tile of a pass's result. Its registers count items from the start of the row.
  struct Merge {
    Expr row;
    RunPair runs;
    Reg place;
  };

  static Expr pass() { return Expr::symbol({passName, {0, 31}, 1, 0}); }
  static Reg narrow(KernelBuilder &b, const Expr &expr) {
    return b.convert(b.index(expr), DType::I32);
  }

  /// Few indices are global, so 64 bits cost little, and one variant serves all sizes.
  Step launch(int threads, const Expr &blocks, Emitter emit) {
    KernelBuilder b = planner.newKernel(DType::I64, threads);
    (this->*emit)(b, b.variable(b.special(instr::Special::Kind::Block), blocks));
    return planner.launch("", finishDraft(std::move(b), blocks, 2)).steps[0];
  }

  Address address(KernelBuilder &b, int tensor, const Expr &offset) {
    return b.global(buffers.of(tensor), buffers.tensors()[tensor].type, offset,
                    buffers.span(tensor));
  }

  /// The halves of the items' tensors take turns, so that the last pass writes the first half.
  ItemArray itemsOf(KernelBuilder &b, const Expr &row, const Expr &passesLeft) {
    std::vector<Address> addresses;
    for (int part : parts)
      addresses.push_back(address(b, part, (mod(passesLeft, 2) * rows + row) * length));
    return {b, addresses};
  }

  static Team wholeBlock(KernelBuilder &b, int threads) {
    return {.slots = threads, .slot = b.thread()};
  }

  /// Writes a block's items to the row from `first` on, neighbours by neighbouring threads.
  void writeOut(KernelBuilder &b, const ItemArray &from, const ItemArray &to, const Expr &first,
                int threads) const {
    for (int i = 0; i < perThread; ++i) {
      Expr index = i * threads + b.thread();
      Tuple item = from.load(narrow(b, index));
      Reg position = narrow(b, first + index);
      to.store(position, item, b.mask(lt(first + index, length)));
    }
  }

  void sortRun(KernelBuilder &b, const Expr &block) {
    constexpr int threads = tilesPerRun * mergeThreads;
    Coordinates at = delinearize(block, {rows, ceilDiv(length, runLength)});
    std::vector<Tuple> items;
    for (int i = 0; i < perThread; ++i) {
      Expr position = at[1] * runLength + i * threads + b.thread();
      Reg exists = b.mask(lt(position, length));
      Reg key = b.load(address(b, keys, at[0] * length + position), 1, exists)[0];
      items.push_back(format.pack(b, key, narrow(b, position), exists));
    }
    ItemArray sorted = sortInTeam(b, format, wholeBlock(b, threads), std::move(items));
    writeOut(b, sorted, itemsOf(b, at[0], passes), at[1] * runLength, threads);
  }

  Merge locate(KernelBuilder &b, const Coordinates &rowAndTile) const {
    Expr run = runLength * pow2(pass());
    Expr begin = floorDiv(rowAndTile[1], 2 * tilesPerRun * pow2(pass())) * 2 * run;
    return {rowAndTile[0],
            {narrow(b, begin), narrow(b, min(begin + run, length)),
             narrow(b, min(begin + 2 * run, length))},
            narrow(b, rowAndTile[1] * tileLength)};
  }

  void findStart(KernelBuilder &b, const Expr &block) {
    Expr number = block * mergeThreads + b.thread();
    b.when(b.mask(lt(number, rows * tiles)), [&] {
      Expr tile = b.hold(number, rows * tiles);
      Merge merge = locate(b, delinearize(tile, {rows, tiles}));
      Reg start = mergePath(b, itemsOf(b, merge.row, passes - pass()), merge.runs, merge.place,
                            pass() + log2Ceil(runLength + 1));
      b.emit(instr::Store{{start}, address(b, starts, tile)});
    });
  }

  void mergeTile(KernelBuilder &b, const Expr &block) {
    Coordinates at = delinearize(block, {rows, tiles});
    auto [row, runs, place] = locate(b, at);
    Reg left = b.apply(Sub, {runs.end, place});
    Reg hasNext = b.apply(Lt, {narrow(b, tileLength), left});
    Reg firstBegin = b.load(address(b, starts, block), 1)[0];
    Reg firstEnd = b.load(address(b, starts, block + 1), 1, hasNext)[0];
    Reg fromFirst = b.apply(Sub, {b.select(hasNext, firstEnd, runs.middle), firstBegin});
    Reg secondBegin = b.apply(Sub, {b.apply(Add, {place, runs.middle}), firstBegin});
    Reg secondShift = b.apply(Sub, {secondBegin, fromFirst});

    ItemArray source = itemsOf(b, row, passes - pass());
    std::vector<Tuple> items;
    for (int i = 0; i < perThread; ++i) {
      Reg index = narrow(b, i * mergeThreads + b.thread());
      Reg shift = b.select(b.apply(Lt, {index, fromFirst}), firstBegin, secondShift);
      Reg exists = b.apply(Lt, {index, left});
      Tuple item = source.load(b.apply(Add, {index, shift}), exists);
      items.push_back(selectItem(b, exists, item, format.padding(b)));
    }
    ItemArray tile = ItemArray::inSharedMemory(b, format, tileLength, wholeBlock(b, mergeThreads));
    for (int i = 0; i < perThread; ++i)
      tile.store(narrow(b, i * mergeThreads + b.thread()), items[i]);
    b.sync(instr::Sync::Kind::Block);
    RunPair halves{narrow(b, 0), fromFirst, narrow(b, tileLength)};
    mergeInPlace(b, tile, halves, narrow(b, b.thread() * perThread), perThread,
                 log2Ceil(tileLength / 2 + 1));
    writeOut(b, tile, itemsOf(b, row, passes - pass() - 1), at[1] * tileLength, mergeThreads);
  }

  Planner &planner;
  Buffers &buffers;
  int keys;
  Expr rows, length;
  ItemFormat format;
  int perThread, tileLength, runLength;
  Expr tiles; ///< In a row.
  Expr passes;
  std::vector<int> parts; ///< The tensors of the items.
  int starts = -1;        ///< For each tile, where it starts in the first of its runs.
};

} // namespace

MergeSort planMergeSort(int keys, const Expr &rows, const Expr &length, Planner &planner) {
  return MergeSorter(keys, rows, length, planner).run();
}

} // namespace fusec
