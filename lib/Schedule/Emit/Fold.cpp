// Tuples are costly to merge two at a time, so most are combined through a few plain reductions.
#include "Fold.h"

#include "TopKNetwork.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

using enum ScalarOp;

auto part(size_t position) {
  return [position](const Tuple &tuple) { return tuple[position]; };
}

Combiner combinerOf(const NestOp &op) {
  const auto *reduce = op.as<nest::Reduce>();
  return reduce ? reduce->combiner : *op.as<nest::Sweep>()->combiner;
}

bool isMaskedToMantissa(const Nest &nest, Value value) {
  const auto *compute = nest[value].as<nest::Compute>();
  if (!compute || compute->op != And || nest.type(value) != DType::I64)
    return false;
  const auto *mask = nest[nest[value].operands[1]].as<nest::Constant>();
  return mask && mask->value.bits >> 52 == 0;
}

/// Folds each run of elements that share a mask on its own, so that a vector is masked once.
std::vector<MaskedTuple> foldRuns(std::span<const MaskedTuple> elements,
                                  const std::function<Tuple(std::vector<Tuple>)> &fold) {
  std::vector<MaskedTuple> folded;
  for (size_t next = 0; next < elements.size();) {
    Reg mask = elements[next].mask;
    std::vector<Tuple> run;
    while (next < elements.size() && elements[next].mask == mask)
      run.push_back(elements[next++].values);
    folded.push_back({fold(std::move(run)), mask});
  }
  return folded;
}

} // namespace

const std::vector<Value> &absorbedValues(const Nest &nest, const NestOp &reduce) {
  const NestOp &term = nest[reduce.operands[0]];
  const auto *compute = term.as<nest::Compute>();
  bool sumsProducts = combinerOf(reduce) == Combiner::Sum && isFloat(reduce.types[0]) && compute &&
                      compute->op == Mul;
  return sumsProducts ? term.operands : reduce.operands;
}

Folder::Folder(KernelBuilder &b, Combiner combiner, std::vector<DType> tupleTypes)
    : types(std::move(tupleTypes)), b(b), combiner(combiner) {
  if (combiner != Combiner::Softmax && combiner != Combiner::Welford)
    program = mergeProgram(combiner, types);
}

Folder::Folder(KernelBuilder &b, const Nest &nest, int number)
    : Folder(b, combinerOf(nest.ops[number]), nest.ops[number].types) {
  const NestOp &op = nest.ops[number];
  if (const auto *reduce = op.as<nest::Reduce>())
    accuracy = reduce->accuracy;
  hasSmallKeys = combiner == Combiner::TopK && isMaskedToMantissa(nest, op.operands[0]);
}

Tuple Folder::identity() const {
  Tuple tuple;
  for (const Literal &literal : fusec::identity(combiner, types))
    tuple.push_back(b.constant(literal));
  return tuple;
}

Tuple Folder::merge(const Tuple &earlier, const Tuple &later) const {
  if (earlier.empty())
    return later;
  if (combiner == Combiner::TopK)
    return TopKNetwork(b, hasSmallKeys).merge(earlier, later);
  Tuple inputs = earlier;
  inputs.insert(inputs.end(), later.begin(), later.end());
  return b.run(program, inputs);
}

Tuple Folder::select(Reg mask, const Tuple &whenTrue, const Tuple &whenFalse) const {
  Tuple chosen;
  for (size_t i = 0; i < whenTrue.size(); ++i)
    chosen.push_back(b.select(mask, whenTrue[i], whenFalse[i]));
  return chosen;
}

/// As a tree, which is both shallower and more accurate than a chain.
Tuple Folder::mergeAll(std::vector<Tuple> tuples) const {
  for (size_t gap = 1; gap < tuples.size(); gap *= 2)
    for (size_t i = 0; i + gap < tuples.size(); i += 2 * gap)
      tuples[i] = merge(tuples[i], tuples[i + gap]);
  return tuples[0];
}

Reg Folder::reduce(Combiner with, std::span<const MaskedTuple> elements, const Term &term,
                   const Across &across) const {
  std::vector<MaskedTuple> terms;
  for (const MaskedTuple &element : elements)
    terms.push_back({{term(element.values)}, element.mask});
  return Folder(b, with, {b.type(terms[0].values[0])}).combine(terms, across)[0];
}

Reg Folder::extremeOf(std::span<const MaskedTuple> elements, const Across &across) const {
  return reduce(combiner == Combiner::ArgMax ? Combiner::Max : Combiner::Min, elements, part(0),
                across);
}

Reg Folder::isExtreme(Reg value, Reg extreme) const {
  Reg isEqual = b.apply(Eq, {value, extreme});
  return isFloat(types[0]) ? b.apply(Or, {isEqual, b.apply(Ne, {value, value})}) : isEqual;
}

std::vector<MaskedTuple> Folder::extremesOfRuns(std::span<const MaskedTuple> elements) const {
  return foldRuns(elements, [&](const std::vector<Tuple> &run) {
    std::vector<MaskedTuple> unmasked;
    for (const Tuple &element : run)
      unmasked.push_back({element});
    Reg extreme = extremeOf(unmasked), index = run.back()[1];
    for (size_t i = run.size() - 1; i-- > 0;)
      index = b.select(isExtreme(run[i][0], extreme), run[i][1], index);
    return Tuple{extreme, index};
  });
}

/// Finds the extreme value first, and then the least index that holds it.
Tuple Folder::firstExtreme(std::span<const MaskedTuple> elements, const Across &across) const {
  Reg extreme = extremeOf(elements, across);
  auto candidate = [&](const Tuple &element) {
    return b.select(isExtreme(element[0], extreme), element[1], identity()[1]);
  };
  return {extreme, reduce(Combiner::Min, elements, candidate, across)};
}

/// Takes single values and whole tuples alike.
Tuple Folder::softmax(std::span<const MaskedTuple> elements, const Across &across) const {
  Reg largest = reduce(Combiner::Max, elements, part(0), across);
  // While all is -inf the sum stays 0, where -inf - -inf would spoil it for good.
  Reg shift = b.select(b.apply(Eq, {largest, number(-INFINITY)}), number(0), largest);
  auto weight = [&](const Tuple &element) {
    Reg power = b.apply(Exp, {b.apply(Sub, {element[0], shift})}, accuracy);
    return element.size() > 1 ? b.apply(Mul, {power, element[1]}) : power;
  };
  return {largest, reduce(Combiner::Sum, elements, weight, across)};
}

Reg Folder::shareOfOne(Reg count) const {
  return b.apply(Reciprocal, {b.apply(Max, {count, number(1)})},
                 types[0] == DType::F32 ? Accuracy::Fast : Accuracy::Full);
}

Reg Folder::sumOfSquares(std::span<const MaskedTuple> elements, Reg mean) const {
  auto sumRun = [&](const std::vector<Tuple> &run) {
    Reg sum;
    for (const Tuple &element : run) {
      Reg deviation = b.apply(Sub, {element[0], mean});
      sum = sum ? b.apply(Fma, {deviation, deviation, sum}) : b.apply(Mul, {deviation, deviation});
    }
    return Tuple{sum};
  };
  return reduce(Combiner::Sum, foldRuns(elements, sumRun), part(0));
}

Tuple Folder::absorbProducts(const Tuple &total, std::span<const MaskedTuple> factors) const {
  // Short chains, which keep most of a tree's accuracy.
  constexpr size_t longestChain = 8;
  auto sumRun = [&](const std::vector<Tuple> &run) {
    std::vector<Tuple> sums;
    for (size_t i = 0; i < run.size(); ++i) {
      if (i % longestChain == 0)
        sums.push_back({b.apply(Mul, run[i])});
      else
        sums.back() = {b.apply(Fma, {run[i][0], run[i][1], sums.back()[0]})};
    }
    return mergeAll(std::move(sums));
  };
  if (factors.size() == 1 && !total.empty())
    return select(factors[0].mask,
                  {b.apply(Fma, {factors[0].values[0], factors[0].values[1], total[0]})}, total);
  return absorb(total, foldRuns(factors, sumRun));
}

/// Two passes over the elements, and then Chan's update of the total.
Tuple Folder::absorbWelford(const Tuple &total, std::span<const MaskedTuple> elements) const {
  Reg count = reduce(Combiner::Sum, elements, [&](const Tuple &) { return number(1); });
  Reg mean = b.apply(Mul, {reduce(Combiner::Sum, elements, part(0)), shareOfOne(count)});
  Reg squares = sumOfSquares(elements, mean);
  if (total.empty())
    return {mean, squares, count};
  Reg allCount = b.apply(Add, {total[2], count});
  Reg delta = b.apply(Sub, {mean, total[0]});
  Reg step = b.apply(Mul, {delta, b.apply(Mul, {count, shareOfOne(allCount)})});
  return {b.apply(Add, {total[0], step}),
          b.apply(Fma, {b.apply(Mul, {step, total[2]}), delta, b.apply(Add, {total[1], squares})}),
          allCount};
}

Tuple Folder::combineWelford(std::span<const MaskedTuple> tuples, const Across &across) const {
  Reg count = reduce(Combiner::Sum, tuples, part(2), across);
  auto sum = [&](const Tuple &tuple) { return b.apply(Mul, {tuple[0], tuple[2]}); };
  Reg mean = b.apply(Mul, {reduce(Combiner::Sum, tuples, sum, across), shareOfOne(count)});
  auto squares = [&](const Tuple &tuple) {
    Reg delta = b.apply(Sub, {tuple[0], mean});
    return b.apply(Fma, {b.apply(Mul, {delta, tuple[2]}), delta, tuple[1]});
  };
  return {mean, reduce(Combiner::Sum, tuples, squares, across), count};
}

Tuple Folder::combine(std::span<const MaskedTuple> tuples, const Across &across) const {
  if (combiner == Combiner::Softmax)
    return softmax(tuples, across);
  if (combiner == Combiner::Welford)
    return combineWelford(tuples, across);
  if (combiner == Combiner::ArgMax || combiner == Combiner::ArgMin)
    return firstExtreme(tuples, across);
  std::vector<Tuple> runs;
  for (const MaskedTuple &run :
       foldRuns(tuples, [&](auto run) { return mergeAll(std::move(run)); }))
    runs.push_back(select(run.mask, run.values, identity()));
  Tuple total = mergeAll(std::move(runs));
  return across ? across(*this, total) : total;
}

Tuple Folder::absorb(const Tuple &total, std::span<const MaskedTuple> elements) const {
  bool areWhole = elements[0].values.size() == types.size();
  if (combiner == Combiner::Welford && !areWhole)
    return absorbWelford(total, elements);
  if (combiner == Combiner::Sum && !areWhole)
    return absorbProducts(total, elements);
  if (combiner == Combiner::TopK && !areWhole) {
    std::vector<Tuple> lists;
    for (size_t first = 0; first < elements.size(); first += types.size()) {
      Tuple keys;
      for (size_t i = first; i < std::min(first + types.size(), elements.size()); ++i)
        keys.push_back(b.select(elements[i].mask, elements[i].values[0], identity()[0]));
      lists.push_back(TopKNetwork(b, hasSmallKeys).sort(std::move(keys)));
      lists.back().resize(types.size(), identity()[0]);
    }
    return merge(total, mergeAll(std::move(lists)));
  }
  if (combiner == Combiner::Sum && elements.size() == 1 && !total.empty())
    return select(elements[0].mask, merge(elements[0].values, total), total);
  std::vector<MaskedTuple> all(elements.begin(), elements.end());
  if (!total.empty())
    all.push_back({total});
  return combine(all);
}

} // namespace fusec
