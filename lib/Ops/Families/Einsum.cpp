// einsum: its equation, and its operands multiplied from left to right.
#include "Families.h"
#include "Product.h"

#include <algorithm>

namespace fusec {
namespace {

bool holds(const Labels &labels, int label) { return std::ranges::count(labels, label) > 0; }

/// A letter is its own label. The axes of an ellipsis count backwards from -1.
struct Subscripts {
  Labels letters;
  std::optional<size_t> ellipsis; ///< How many letters come before it.

  Labels expanded(int hiddenAxes) const {
    Labels labels = letters, hidden = labelRange(-hiddenAxes, hiddenAxes);
    if (ellipsis)
      labels.insert(labels.begin() + std::ptrdiff_t(*ellipsis), hidden.begin(), hidden.end());
    return labels;
  }
};

std::vector<Subscripts> parseTerms(Trace &trace, std::string_view text) {
  std::vector<Subscripts> terms(1);
  for (size_t at = 0; at < text.size(); ++at) {
    Subscripts &term = terms.back();
    char letter = text[at];
    if (letter == ',') {
      terms.emplace_back();
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      term.letters.push_back(letter);
    } else if (text.substr(at).starts_with("...") && !term.ellipsis) {
      term.ellipsis = term.letters.size();
      at += 2;
    } else if (letter != ' ') {
      trace.fail("equation", "expected letters and at most one '...' for each tensor");
    }
  }
  return terms;
}

/// A view of `x` with one axis, its diagonal, for those that share a label.
Factor withDistinctLabels(Val x, Labels labels) {
  for (int axis = 0; axis < x.rank();) {
    int first = int(std::ranges::find(labels, labels[axis]) - labels.begin());
    if (first == axis) {
      ++axis;
      continue;
    }
    expectAxis(x, axis, x.size(first));
    x = slice(x, axis, 0, x.size(first));
    x = moveAxis(x.trace().call("diagonal", {x, 0, first, axis}), x.rank() - 2, first);
    labels.erase(labels.begin() + axis);
  }
  return {x, labels};
}

/// Sums over the labels that are not `wanted`.
Factor summedTo(const Factor &factor, const Labels &wanted) {
  Labels kept;
  std::vector<int> axes;
  for (int axis = 0; axis < factor.value.rank(); ++axis) {
    if (holds(wanted, factor.labels[axis]))
      kept.push_back(factor.labels[axis]);
    else
      axes.push_back(axis);
  }
  return axes.empty() ? factor
                      : Factor{narrowTo(sum(factor.value, axes), factor.value.type()), kept};
}

/// `written` has the operands' labels, with repeats.
Labels resultLabels(Trace &trace, std::optional<std::string_view> text, Labels written) {
  std::ranges::sort(written);
  int hiddenAxes = written.empty() ? 0 : std::max(-written[0], 0);
  if (!text) {
    Labels result = labelRange(-hiddenAxes, hiddenAxes);
    for (int label : written)
      if (label > 0 && std::ranges::count(written, label) == 1)
        result.push_back(label);
    return result;
  }
  std::vector<Subscripts> terms = parseTerms(trace, *text);
  if (terms.size() > 1)
    trace.fail("equation", "expected one result after '->'");
  for (int label : terms[0].letters)
    if (!holds(written, label) || std::ranges::count(terms[0].letters, label) > 1)
      trace.fail("equation", fmt::format("expected the result's '{}' once there, and in an operand",
                                         char(label)));
  return terms[0].expanded(hiddenAxes);
}

Val einsum(Trace &trace, std::string equation, Vals tensors) {
  std::string_view text = equation;
  size_t arrow = text.find("->");
  std::vector<Subscripts> terms = parseTerms(trace, text.substr(0, arrow));
  if (terms.size() != tensors.size())
    trace.fail("equation", fmt::format("the equation has {} operands, but there are {} tensors",
                                       terms.size(), tensors.size()));
  DType type = resultType(tensors);
  std::vector<Factor> factors;
  Labels written;
  for (size_t k = 0; k < tensors.size(); ++k) {
    int letters = int(terms[k].letters.size());
    expectRank(tensors[k], letters, terms[k].ellipsis ? std::numeric_limits<int>::max() : letters);
    Labels labels = terms[k].expanded(tensors[k].rank() - letters);
    factors.push_back(withDistinctLabels(cast(tensors[k], type), labels));
    written = chain({written, labels});
  }
  Labels result = resultLabels(
      trace, arrow == text.npos ? std::nullopt : std::optional(text.substr(arrow + 2)), written);

  Factor total = factors[0];
  // A lone operand is summed by `sum`, which widens integers.
  if (factors.size() == 1 && result.size() < total.labels.size() && !isInexact(type))
    total.value = cast(total.value, DType::I64);
  for (size_t k = 1; k < factors.size(); ++k) {
    Labels later = result, kept;
    for (const Factor &factor : std::span(factors).subspan(k + 1))
      later = chain({later, factor.labels});
    for (int label : later)
      if (!holds(kept, label) && (holds(total.labels, label) || holds(factors[k].labels, label)))
        kept.push_back(label);
    Factor left = summedTo(total, chain({kept, factors[k].labels}));
    total = {contract(left, summedTo(factors[k], chain({kept, left.labels})), kept, type), kept};
  }
  return summedTo(total, result).ordered(result);
}

} // namespace

void addEinsumOps(OpTable &ops) {
  ops.add("einsum(str equation, Tensor(a)[] tensors, *, int[]? path=None)", Promote::None,
          Autocast::Lower, einsum);
}

} // namespace fusec
