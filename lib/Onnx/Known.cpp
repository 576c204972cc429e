// An interpreter of primitives, one element at a time, over size expressions.
#include "Known.h"

#include "fusec/Support/Tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace fusec::onnx {
namespace {

using enum ScalarOp;
using Found = std::optional<Element>;

// Computations on shapes are far smaller than these. What is larger runs on the device.
constexpr int maxDepth = 100;
constexpr size_t maxSteps = 20'000;
constexpr int64_t maxReduced = 64;
constexpr int64_t maxDenominator = 1 << 20;
constexpr size_t maxTerms = 16;

Found fraction(DType type, const Expr &numerator, int64_t denominator = 1) {
  if (numerator.isConstant() && !isFloat(type))
    return Element{Literal::ofInt(type, numerator.constantTerm())};
  if (numerator.isConstant())
    return Element{Literal::ofFloat(type, double(numerator.constantTerm()) / double(denominator))};
  // The narrower types would wrap or round a size.
  const bool holdsSizes = type == DType::Bool || byteSize(type) >= 4;
  if (!holdsSizes || denominator > maxDenominator || numerator.terms().size() > maxTerms)
    return std::nullopt;
  return Element{std::nullopt, numerator, denominator};
}

Expr truncatingDiv(const Expr &a, const Expr &b) {
  const Expr signs = select(ge(a, 0), 1, -1) * select(ge(b, 0), 1, -1);
  return signs * floorDiv(max(a, -a), max(b, -b));
}

Found applyUnary(ScalarOp op, DType type, const Element &x) {
  const auto &[literal, n, d] = x;
  switch (op) {
  case Convert:
    if (isFloat(type))
      return fraction(type, n, d);
    return fraction(type, type == DType::Bool ? ne(n, 0) : truncatingDiv(n, d));
  case Neg: return fraction(type, -n, d);
  case Abs: return fraction(type, max(n, -n), d);
  case Floor: return fraction(type, floorDiv(n, d));
  case Ceil: return fraction(type, ceilDiv(n, d));
  case Trunc: return fraction(type, truncatingDiv(n, d));
  case Not: return fraction(type, type == DType::Bool ? !n : -n - 1);
  default: return std::nullopt;
  }
}

Found applyBinary(ScalarOp op, DType type, const Element &x, const Element &y) {
  const int64_t d = x.denominator * y.denominator;
  const Expr a = x.numerator * y.denominator, b = y.numerator * x.denominator;
  const bool isLogic = type == DType::Bool;
  switch (op) {
  case Add: return fraction(type, a + b, d);
  case Sub: return fraction(type, a - b, d);
  case Mul: return fraction(type, x.numerator * y.numerator, d);
  case Min: return fraction(type, min(a, b), d);
  case Max: return fraction(type, max(a, b), d);
  case Eq: return fraction(type, eq(a, b));
  case Ne: return fraction(type, ne(a, b));
  case Lt: return fraction(type, lt(a, b));
  case Le: return fraction(type, le(a, b));
  case And: return isLogic ? fraction(type, a && b) : std::nullopt;
  case Or: return isLogic ? fraction(type, a || b) : std::nullopt;
  case Xor: return isLogic ? fraction(type, ne(a, b)) : std::nullopt;
  case Rem:
    return isFloat(type) || b == 0 ? std::nullopt : fraction(type, a - truncatingDiv(a, b) * b);
  case Div:
    if (!isFloat(type))
      return b == 0 ? std::nullopt : fraction(type, truncatingDiv(a, b));
    return b.constant() > 0 ? fraction(type, a, b.constantTerm()) : std::nullopt;
  default: return std::nullopt;
  }
}

Found apply(ScalarOp op, DType type, Elements operands) {
  std::vector<Literal> literals;
  for (const Element &operand : operands)
    if (operand.literal)
      literals.push_back(*operand.literal);
  if (literals.size() == operands.size())
    return Element{evaluate(op, type, literals)};
  for (Element &operand : operands) {
    const Found exact = asFraction(operand);
    if (!exact)
      return std::nullopt;
    operand = *exact;
  }
  if (operands.size() == 1)
    return applyUnary(op, type, operands[0]);
  return operands.size() == 2 ? applyBinary(op, type, operands[0], operands[1]) : std::nullopt;
}

std::optional<std::vector<int64_t>> constantsOf(const Shape &sizes) {
  std::vector<int64_t> constants;
  for (const Expr &size : sizes) {
    if (!size.isConstant())
      return std::nullopt;
    constants.push_back(size.constantTerm());
  }
  return constants;
}

/// The count of a shape's elements, if it is constant and at most `limit`.
std::optional<int64_t> smallCount(const Shape &shape, int64_t limit) {
  const auto extents = constantsOf(shape);
  const auto count = extents ? byteSize(DType::U8, *extents) : std::nullopt;
  return count <= limit ? count : std::nullopt;
}

std::vector<int64_t> placeOf(int64_t position, const Shape &shape) {
  std::vector<int64_t> place(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    place[axis] = position % shape[axis].constantTerm();
    position /= shape[axis].constantTerm();
  }
  return place;
}

Expr atPlace(const Expr &expr, const std::vector<int64_t> &place) {
  return substitute(expr, axisFamily, Shape(place.begin(), place.end()));
}

} // namespace

std::optional<Element> asFraction(const Element &element) {
  if (!element.literal)
    return element;
  if (!isFloat(element.literal->type))
    return Element{std::nullopt, element.size()};
  for (int64_t denominator = 1; denominator <= 256; denominator *= 2)
    if (const double n = element.literal->toFloat() * double(denominator);
        n == std::trunc(n) && std::abs(n) < 0x1p24)
      return Element{std::nullopt, int64_t(n), denominator};
  return std::nullopt;
}

std::optional<Elements> KnownElements::of(Value value, int64_t limit) {
  const Shape &shape = builder.shape(value);
  const std::optional<int64_t> count = smallCount(shape, limit);
  if (!count)
    return std::nullopt;
  found.clear();
  depth = 0;
  Elements elements;
  try {
    while (std::ssize(elements) < *count) {
      const Found element = at(value, placeOf(std::ssize(elements), shape));
      if (!element)
        return std::nullopt;
      elements.push_back(*element);
    }
  } catch (const Error &) { // An expression overflowed, where the device would wrap.
    return std::nullopt;
  }
  return elements;
}

Found KnownElements::at(Value value, const Place &place) {
  const Node &node = builder[value];
  const std::pair key(value, node.shape.empty() ? Place() : place);
  if (const auto known = found.find(key); known != found.end())
    return known->second;
  if (depth == maxDepth || found.size() > maxSteps || node.types.size() != 1)
    return std::nullopt;
  ++depth;
  Found element = compute(node, key.second);
  --depth;
  if (element)
    found.emplace(key, *element);
  return element;
}

Found KnownElements::compute(const Node &node, const Place &place) {
  if (const auto *constant = node.as<prim::Constant>())
    return Element{constant->value};
  if (const auto *index = node.as<prim::Index>())
    return fraction(node.types[0], atPlace(index->expr, place));
  if (const auto *data = node.as<prim::Data>()) {
    const int64_t position = linearize({place.begin(), place.end()}, node.shape).constantTerm();
    Literal literal{node.types[0]};
    const int size = byteSize(literal.type);
    std::memcpy(&literal.bits, data->bytes->data() + position * size, size);
    return Element{literal};
  }
  if (node.as<prim::Pointwise>())
    return pointwise(node, place);
  if (node.as<prim::Reindex>())
    return reindex(node, place);
  return node.as<prim::Reduce>() ? reduce(node, place) : std::nullopt;
}

Found KnownElements::pointwise(const Node &node, const Place &place) {
  const ScalarOp op = node.as<prim::Pointwise>()->op;
  Elements operands;
  for (const Value operand : node.operands) {
    const Found element = at(operand, place);
    if (!element)
      return std::nullopt;
    // The other side may lie outside its tensor, as in a concatenation.
    if (op == Select && operands.empty() && element->literal)
      return at(node.operands[element->literal->bits != 0 ? 1 : 2], place);
    operands.push_back(*element);
  }
  if (op != Select)
    return apply(op, node.types[0], std::move(operands));
  if (isFloat(node.types[0]))
    return std::nullopt;
  return fraction(node.types[0],
                  select(operands[0].size(), operands[1].size(), operands[2].size()));
}

Found KnownElements::reindex(const Node &node, const Place &place) {
  Shape indices;
  for (const Value operand : std::span(node.operands).subspan(1)) {
    const Found index = at(operand, place);
    if (!index || !index->literal)
      return std::nullopt;
    indices.push_back(index->size());
  }
  const Shape &extents = builder.shape(node.operands[0]);
  Coordinates source;
  for (const Expr &coordinate : node.as<prim::Reindex>()->source) {
    // An index out of range stays unknown, so that the device reports it.
    bool isInRange = true;
    source.push_back(substitute(coordinate, [&](const Atom &atom) -> std::optional<Expr> {
      if (atom.kind != AtomKind::Index)
        return std::nullopt;
      if (atom.family == axisFamily)
        return place[atom.number];
      isInRange &= always(contains(atom.operands, {indices[atom.number]}));
      return indices[atom.number];
    }));
    if (!isInRange)
      return std::nullopt;
  }
  const auto constants = constantsOf(source);
  if (!constants || !always(contains(extents, source)))
    return std::nullopt;
  return at(node.operands[0], *constants);
}

Found KnownElements::reduce(const Node &node, const Place &place) {
  const auto &[combiner, axes] = *node.as<prim::Reduce>();
  const DType type = node.types[0];
  const bool picks = combiner == Combiner::Max || combiner == Combiner::Min;
  if (!picks && (!isInteger(type) || (combiner != Combiner::Sum && combiner != Combiner::Product)))
    return std::nullopt;
  const ScalarOp op =
      picks ? (combiner == Combiner::Max ? Max : Min) : (combiner == Combiner::Sum ? Add : Mul);
  Shape reduced;
  for (const int axis : axes)
    reduced.push_back(builder.shape(node.operands[0])[axis]);
  const std::optional<int64_t> count = smallCount(reduced, maxReduced);
  if (count == 0 && !picks)
    return fraction(type, op == Mul ? 1 : 0);
  Found total;
  for (int64_t position = 0; position < count.value_or(0); ++position) {
    Place source = place;
    const Place inner = placeOf(position, reduced);
    for (size_t k = 0; k < axes.size(); ++k)
      source.insert(source.begin() + axes[k], inner[k]);
    const Found term = at(node.operands[0], source);
    total = term && total ? apply(op, type, {*total, *term}) : term;
    if (!total)
      break;
  }
  return total;
}

} // namespace fusec::onnx
