// A number becomes a symbol, and so a kernel's parameter. That is right for any nest: likeness only
// decides where it pays.
#include "Alike.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <bit>

namespace fusec {
namespace {

constexpr const char *lengthName = "$length";

const Literal *floatIn(const NestOp &op) {
  const auto *constant = op.as<nest::Constant>();
  return constant && constant->value.type == DType::F32 ? &constant->value : nullptr;
}

/// The part of an offset that holds no index.
Expr startOf(const Expr &offset) {
  std::vector<Term> terms;
  std::ranges::copy_if(offset.terms(), std::back_inserter(terms),
                       [](const Term &term) { return !toExpr(term).hasIndices(); });
  return Expr::sum(std::move(terms), offset.constantTerm());
}

/// The number that can be hidden in each op and then in each sink; 0 where there is none.
std::vector<Expr> numbersOf(const Nest &nest) {
  std::vector<Expr> numbers;
  for (const NestOp &op : nest.ops) {
    if (const Literal *value = floatIn(op))
      numbers.emplace_back(std::bit_cast<int32_t>(static_cast<float>(value->toFloat())));
    else
      numbers.push_back(op.as<nest::Load>() ? startOf(op.as<nest::Load>()->offset) : 0);
  }
  for (const Sink &sink : nest.sinks)
    numbers.push_back(startOf(sink.offset));
  return numbers;
}

/// Hides the numbers at `places`, which count as in `numbersOf`.
GeneralNest hideNumbers(const Nest &nest, const std::set<size_t> &places) {
  if (places.empty())
    return {nest};
  HiddenNumbers hidden;
  auto hide = [&](size_t place, const Expr &value) {
    std::string name = fmt::format("$number{}", place);
    hidden.values[name] = value;
    return Expr::symbol({.name = name, .range = {}, .hint = 1});
  };
  auto hideStart = [&](size_t place, const Expr &offset) {
    // Vectors need to see the alignment, but each kind of it is a body more.
    constexpr int lanes = 8;
    Expr start = startOf(offset);
    auto vectors = offset.hasIndices() ? exactDiv(start, lanes) : std::nullopt;
    return offset - start + (vectors ? lanes * hide(place, *vectors) : hide(place, start));
  };

  std::vector<Expr> numbers = numbersOf(nest);
  NestBuilder builder(nest.extents);
  NestCopier copy(nest, builder, axisIndices(nest.extents));
  copy.copyOps([&](int number, NestOp op) -> std::vector<Value> {
    if (!places.contains(number))
      return {};
    if (auto *load = std::get_if<nest::Load>(&op.kind)) {
      load->offset = hideStart(number, load->offset);
      return {builder.add(std::move(op))};
    }
    if (!floatIn(op))
      return {};
    Value bits = builder.add({nest::Index{hide(number, numbers[number])}, {}, {DType::I32}});
    return {builder.compute(ScalarOp::Bitcast, DType::F32, {bits})};
  });
  size_t place = nest.ops.size();
  for (const Sink &original : nest.sinks) {
    Sink sink = copy(original);
    if (places.contains(place))
      sink.offset = hideStart(place, sink.offset);
    builder.addSink(std::move(sink));
    ++place;
  }
  return {std::move(builder).finish(), std::move(hidden)};
}

} // namespace

size_t likenessOf(const Nest &nest) {
  size_t key = nest.extents.size();
  for (const NestOp &op : nest.ops) {
    const auto *compute = op.as<nest::Compute>();
    const auto *constant = op.as<nest::Constant>();
    key = key * 31 + op.kind.index() + (compute ? 16 * static_cast<size_t>(compute->op) : 0) +
          (constant && !floatIn(op) ? constant->value.bits : 0);
  }
  for (const Expr &extent : nest.extents.size() > 1 ? nest.extents : Shape())
    key = key * 31 + extent.hash();
  return key;
}

Expr HiddenNumbers::reveal(const Expr &expr) const {
  return substitute(expr, [&](const Atom &atom) {
    auto found = values.find(atom.symbol.name);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  });
}

void hideLength(GeneralNest &general) {
  Nest &nest = general.nest;
  if (nest.extents.size() != 1 ||
      !general.hidden.values.emplace(lengthName, nest.extents[0]).second)
    return;
  // A bound keeps the indices, and with them the parameters, at 32 bits.
  constexpr int64_t modest = 1 << 30;
  Interval range{0, always(le(nest.extents[0], modest)) ? modest : Interval::infinity};
  Shape extents{Expr::symbol({.name = lengthName, .range = range, .hint = int64_t{1} << 24})};
  nest = withAxes(nest, extents, axisIndices(extents));
}

std::vector<GeneralNest> generalize(std::span<const Nest> nests) {
  struct Kind {
    int count = 0;
    std::vector<Expr> firstNumbers;
    std::set<size_t> differences;
  };
  std::map<size_t, Kind> kinds;
  for (const Nest &nest : nests) {
    Kind &kind = kinds[likenessOf(nest)];
    std::vector<Expr> numbers = numbersOf(nest);
    if (kind.count++ == 0)
      kind.firstNumbers = numbers;
    for (size_t place = 0; place < std::min(numbers.size(), kind.firstNumbers.size()); ++place)
      if (numbers[place] != kind.firstNumbers[place])
        kind.differences.insert(place);
  }

  std::vector<GeneralNest> general;
  for (const Nest &nest : nests) {
    const Kind &kind = kinds[likenessOf(nest)];
    // With a few, the code is small anyway, and is better for knowing its numbers.
    constexpr int few = 4;
    general.push_back(hideNumbers(nest, kind.count > few ? kind.differences : std::set<size_t>()));
    // A hidden length may be 0, and then no thread would write a result that lacks the axis.
    auto lacksAxis = [](const Sink &sink) { return sink.axes == 0; };
    if (kind.count > 1 && std::ranges::none_of(nest.sinks, lacksAxis))
      hideLength(general.back());
  }
  return general;
}

} // namespace fusec
