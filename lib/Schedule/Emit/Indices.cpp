// Index expressions as integer instructions.
#include "KernelBuilder.h"

#include <algorithm>
#include <bit>

namespace fusec {
namespace {

using enum ScalarOp;

constexpr char registerFamily = 'v';

/// The terms with indices, and the rest.
std::pair<Expr, Expr> splitOffSizes(const Expr &expr) {
  std::vector<Term> varying;
  for (const Term &term : expr.terms())
    if (std::ranges::any_of(term.factors, [](auto &factor) { return factor->hasIndices; }))
      varying.push_back(term);
  Expr indexed = Expr::sum(std::move(varying), 0);
  return {indexed, expr - indexed};
}

bool isCondition(const Atom &atom) {
  return atom.kind == AtomKind::NonNegative || atom.kind == AtomKind::Zero;
}

std::optional<int> exponentOf(const Expr &divisor) {
  auto value = divisor.constant();
  if (!value || *value <= 0 || !std::has_single_bit(static_cast<uint64_t>(*value)))
    return std::nullopt;
  return std::countr_zero(static_cast<uint64_t>(*value));
}

} // namespace

std::map<Expr, Expr> stridesByIndices(const Expr &expr) {
  std::map<Expr, Expr> strides;
  for (const Term &term : expr.terms()) {
    Term varying;
    Term stride{term.coefficient, {}};
    for (const AtomRef &factor : term.factors)
      (factor->hasIndices ? varying : stride).factors.push_back(factor);
    Expr &total = strides[toExpr(varying)];
    total = total + toExpr(stride);
  }
  return strides;
}

Expr KernelBuilder::variable(Reg value, const Expr &extent) {
  auto bound = std::ranges::find(variables, value);
  if (bound == variables.end())
    bound = variables.insert(bound, value);
  return Expr::index(registerFamily, static_cast<int>(bound - variables.begin()), extent);
}

void KernelBuilder::requireFit(const Expr &expr) {
  constexpr int64_t limit = std::numeric_limits<int32_t>::max();
  if (indexDType == DType::I64)
    return;
  for (const Expr &side : {expr, -expr}) {
    if (side.range().max <= limit)
      continue;
    Expr size = maximumOverIndices(side);
    auto entry = magnitudes.emplace(size.withConstantTerm(0), size.constantTerm()).first;
    entry->second = std::max(entry->second, size.constantTerm());
  }
}

Reg KernelBuilder::exactIndex(const Expr &expr) {
  requireFit(expr);
  return index(expr);
}

Reg KernelBuilder::index(const Expr &expr) {
  if (expr.isConstant())
    return integer(indexDType, expr.constantTerm());
  if (!expr.hasIndices())
    return argument(expr, indexDType);
  if (Reg cached = indices[expr]; isVisible(cached))
    return cached;
  Reg result = lower(expr);
  return indices[expr] = result;
}

Reg KernelBuilder::lower(const Expr &expr) {
  if (const Atom *atom = expr.atom())
    return lower(*atom);
  if (auto [indexed, sizes] = splitOffSizes(expr); sizes != 0)
    return apply(Add, {index(indexed), index(sizes)});

  Reg sum = index(0);
  for (const auto &[varying, scale] : stridesByIndices(expr)) {
    Reg product = index(scale);
    for (const AtomRef &factor : varying.terms()[0].factors)
      product = apply(Mul, {index(toExpr(factor)), product});
    sum = apply(Add, {sum, product});
  }
  return sum;
}

Reg KernelBuilder::quotient(const Expr &dividend, const Expr &divisor) {
  Reg value = exactIndex(dividend);
  if (auto exponent = exponentOf(divisor))
    return apply(Shr, {value, index(*exponent)});
  requireFit(divisor);
  if (divisor.range().min < 0) {
    Reg by = index(divisor);
    Reg rest = apply(Rem, {value, by});
    Reg roundedUp =
        both(apply(Ne, {rest, index(0)}), apply(Lt, {apply(Xor, {rest, by}), index(0)}));
    return apply(Sub, {apply(Div, {value, by}), convert(roundedUp, indexDType)});
  }

  // For a negative n, n // d is ~(~n // d).
  Reg sign = dividend.range().min < 0 ? apply(Shr, {value, index(8 * byteSize(indexDType) - 1)})
                                      : index(0);
  value = apply(Xor, {value, sign});
  Expr positive = max(divisor, 1);
  if (indexDType == DType::I64 || divisor.isConstant() || divisor.hasIndices())
    return apply(Xor, {apply(DivUnsigned, {value, index(positive)}), sign});
  // For n below 2^31 and s = ceil(log2 d), n // d is n * ceil(2^(31 + s) / d) >> (31 + s).
  Expr shift = log2Ceil(positive);
  Reg high = apply(MulHighUnsigned,
                   {apply(Add, {value, value}), index(ceilDiv(pow2(31 + shift), positive))});
  return apply(Xor, {apply(ShrUnsigned, {high, apply(And, {index(shift), index(31)})}), sign});
}

Reg KernelBuilder::lower(const Atom &atom) {
  const Expr &a = atom.operands.front();
  const Expr &b = atom.operands.back();
  switch (atom.kind) {
  case AtomKind::Index:
    ensure(atom.family == registerFamily, "a kernel's indices are bound to registers");
    return convert(variables[atom.number], indexDType);
  case AtomKind::FloorDiv: return quotient(a, b);
  case AtomKind::Mod:
    if (exponentOf(b))
      return apply(And, {index(a), index(b - 1)});
    return apply(Sub, {index(a), apply(Mul, {quotient(a, b), index(b)})});
  case AtomKind::Min: return apply(Min, {exactIndex(a), exactIndex(b)});
  case AtomKind::Max: return apply(Max, {exactIndex(a), exactIndex(b)});
  case AtomKind::Pow2: return apply(Shl, {index(1), exactIndex(min(max(a, 0), 62))});
  case AtomKind::NonNegative:
  case AtomKind::Zero: return convert(lowerCondition(atom), indexDType);
  default: bug("a kernel cannot take the logarithm of an index");
  }
}

Reg KernelBuilder::lowerCondition(const Atom &atom) {
  auto [indexed, sizes] = splitOffSizes(atom.operands[0]);
  if (indexed.terms()[0].coefficient < 0)
    return apply(atom.kind == AtomKind::Zero ? Eq : Le, {exactIndex(-indexed), exactIndex(sizes)});
  return apply(atom.kind == AtomKind::Zero ? Eq : Le, {exactIndex(-sizes), exactIndex(indexed)});
}

Reg KernelBuilder::mask(const Expr &condition) {
  if (always(condition))
    return {};
  if (Reg cached = masks[condition]; isVisible(cached))
    return cached;
  Reg result;
  auto terms = condition.terms();
  if (condition.hasIndices() && terms.size() == 1 && terms[0].coefficient == 1 &&
      condition.constantTerm() == 0) {
    for (const AtomRef &factor : terms[0].factors)
      result = both(result, factor->hasIndices && isCondition(*factor)
                                ? lowerCondition(*factor)
                                : apply(Ne, {index(toExpr(factor)), index(0)}));
  } else {
    result = apply(Ne, {index(condition), index(0)});
  }
  return masks[condition] = result;
}

} // namespace fusec
