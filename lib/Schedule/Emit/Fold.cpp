// Tuples are costly to merge one element at a time, so a thread folds all that it holds at once.
#include "Fold.h"

#include <algorithm>
#include <cmath>

namespace fusec {

using enum ScalarOp;

Folder::Folder(KernelBuilder &b, Combiner combiner, std::vector<DType> tupleTypes)
    : types(std::move(tupleTypes)), b(b), combiner(combiner),
      program(mergeProgram(combiner, types)) {}

Tuple Folder::identity() const {
  Tuple tuple;
  for (const Literal &literal : fusec::identity(combiner, types))
    tuple.push_back(b.constant(literal));
  return tuple;
}

Tuple Folder::merge(const Tuple &earlier, const Tuple &later) const {
  if (earlier.empty())
    return later;
  Tuple inputs = earlier;
  inputs.insert(inputs.end(), later.begin(), later.end());
  return b.run(program, inputs, combiner == Combiner::Softmax ? Accuracy::Relaxed : Accuracy::Full);
}

Tuple Folder::select(Reg mask, const Tuple &whenTrue, const Tuple &whenFalse) const {
  Tuple chosen;
  for (size_t i = 0; i < whenTrue.size(); ++i)
    chosen.push_back(b.select(mask, whenTrue[i], whenFalse[i]));
  return chosen;
}

Reg Folder::approximate(ScalarOp op, Reg value) const {
  return b.apply(op, {value}, types[0] == DType::F32 ? Accuracy::Relaxed : Accuracy::Full);
}

/// As a tree, which is both shallower and more accurate than a chain.
Tuple Folder::mergeAll(std::vector<Tuple> tuples) const {
  for (size_t gap = 1; gap < tuples.size(); gap *= 2)
    for (size_t i = 0; i + gap < tuples.size(); i += 2 * gap)
      tuples[i] = merge(tuples[i], tuples[i + gap]);
  return tuples[0];
}

/// Folds each run of elements that share a mask, so that a vector is masked once.
Tuple Folder::mergeRuns(std::span<const MaskedTuple> elements) const {
  std::vector<Tuple> folded;
  for (size_t next = 0; next < elements.size();) {
    Reg mask = elements[next].mask;
    std::vector<Tuple> run;
    while (next < elements.size() && elements[next].mask == mask)
      run.push_back(elements[next++].values);
    folded.push_back(select(mask, mergeAll(std::move(run)), identity()));
  }
  return mergeAll(std::move(folded));
}

Reg Folder::reduce(Combiner with, std::span<const MaskedTuple> elements,
                   const std::function<Reg(Reg)> &transform) const {
  std::vector<MaskedTuple> transformed;
  for (const MaskedTuple &element : elements)
    transformed.push_back({{transform(element.values[0])}, element.mask});
  return Folder(b, with, {b.type(transformed[0].values[0])}).absorb({}, transformed)[0];
}

/// Sorts each k elements with Batcher's odd-even merge network, and merges those lists.
Tuple Folder::largestSorted(std::vector<Tuple> elements) const {
  size_t k = types.size();
  std::vector<Tuple> lists;
  for (size_t first = 0; first < elements.size(); first += k) {
    Tuple list = identity();
    size_t count = std::min(k, elements.size() - first);
    for (size_t i = 0; i < count; ++i)
      list[i] = elements[first + i][0];
    for (size_t width = 1; width < count; width *= 2) {
      for (size_t gap = width; gap > 0; gap /= 2) {
        for (size_t i = 0; i + gap < count; ++i) {
          bool leadsPair = i >= gap % width && (i - gap % width) / gap % 2 == 0;
          if (!leadsPair || i / (2 * width) != (i + gap) / (2 * width))
            continue;
          Reg swapped = b.apply(Lt, {list[i], list[i + gap]});
          Reg larger = b.select(swapped, list[i + gap], list[i]);
          list[i + gap] = b.select(swapped, list[i], list[i + gap]);
          list[i] = larger;
        }
      }
    }
    lists.push_back(std::move(list));
  }
  return mergeAll(std::move(lists));
}

/// Finds the extreme value first, and then the least index that holds it.
Tuple Folder::firstExtreme(std::span<const MaskedTuple> elements) const {
  Reg extreme = reduce(combiner == Combiner::ArgMax ? Combiner::Max : Combiner::Min, elements,
                       std::identity());
  std::vector<MaskedTuple> candidates;
  for (const MaskedTuple &element : elements) {
    Reg value = element.values[0];
    Reg holds = b.apply(Eq, {value, extreme});
    if (isFloat(types[0]))
      holds = b.apply(Or, {holds, b.apply(Ne, {value, value})});
    candidates.push_back({{b.select(holds, element.values[1], identity()[1])}, element.mask});
  }
  return {extreme, reduce(Combiner::Min, candidates, std::identity())};
}

Tuple Folder::absorbSoftmax(const Tuple &total, std::span<const MaskedTuple> elements) const {
  Reg largest = reduce(Combiner::Max, elements, std::identity());
  if (!total.empty())
    largest = b.apply(Max, {total[0], largest});
  // While all is -inf the sum stays 0, where -inf - -inf would spoil it for good.
  Reg shift = b.select(b.apply(Eq, {largest, number(-INFINITY)}), number(0), largest);
  auto weight = [&](Reg value) { return approximate(Exp, b.apply(Sub, {value, shift})); };
  Reg sum = reduce(Combiner::Sum, elements, weight);
  return {largest, total.empty() ? sum : b.apply(Fma, {total[1], weight(total[0]), sum})};
}

Tuple Folder::absorbWelford(const Tuple &total, std::span<const MaskedTuple> elements) const {
  auto shareOfOne = [&](Reg count) {
    return approximate(Reciprocal, b.apply(Max, {count, number(1)}));
  };
  Reg count = reduce(Combiner::Sum, elements, [&](Reg) { return number(1); });
  Reg mean = b.apply(Mul, {reduce(Combiner::Sum, elements, std::identity()), shareOfOne(count)});
  Reg squares = reduce(Combiner::Sum, elements, [&](Reg value) {
    Reg deviation = b.apply(Sub, {value, mean});
    return b.apply(Mul, {deviation, deviation});
  });
  if (total.empty())
    return {mean, squares, count};
  Reg allCount = b.apply(Add, {total[2], count});
  Reg delta = b.apply(Sub, {mean, total[0]});
  Reg step = b.apply(Mul, {delta, b.apply(Mul, {count, shareOfOne(allCount)})});
  return {b.apply(Add, {total[0], step}),
          b.apply(Fma, {b.apply(Mul, {step, total[2]}), delta, b.apply(Add, {total[1], squares})}),
          allCount};
}

Tuple Folder::absorb(const Tuple &total, std::span<const MaskedTuple> elements) const {
  if (elements[0].values.size() < types.size()) {
    if (combiner == Combiner::Softmax)
      return absorbSoftmax(total, elements);
    if (combiner == Combiner::Welford)
      return absorbWelford(total, elements);
    std::vector<Tuple> masked;
    for (const MaskedTuple &element : elements)
      masked.push_back(select(element.mask, element.values, identity()));
    return merge(total, largestSorted(std::move(masked)));
  }
  if ((combiner == Combiner::ArgMax || combiner == Combiner::ArgMin) && elements.size() > 2)
    return merge(total, firstExtreme(elements));
  return merge(total, mergeRuns(elements));
}

} // namespace fusec
