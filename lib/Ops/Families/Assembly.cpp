// inline_asm_elementwise: packs elements into the registers that the user's PTX names.
#include "Families.h"
#include "Words.h"

#include <algorithm>

namespace fusec {
namespace {

/// The registers that LLVM's constraints name, which results and then inputs take in turn.
class Registers {
public:
  Registers(Trace &trace, std::string constraints) : trace(trace) {
    static const std::map<std::string_view, DType> classes{{"h", DType::I16},
                                                           {"r", DType::I32},
                                                           {"l", DType::I64},
                                                           {"f", DType::F32},
                                                           {"d", DType::F64}};
    std::erase(constraints, ' ');
    for (size_t start = 0, end = 0; end < constraints.size(); start = end + 1) {
      end = std::min(constraints.find(',', start), constraints.size());
      const std::string_view text = std::string_view(constraints).substr(start, end - start);
      bool isResult = text.starts_with('=') && resultCount == types.size();
      auto found = classes.find(text.substr(isResult ? 1 : 0));
      if (found == classes.end())
        trace.fail("constraints", fmt::format("expected h, r, l, f or d, first the results with "
                                              "an = each and then the inputs, not '{}'",
                                              text));
      types.push_back(found->second);
      resultCount += isResult ? 1 : 0;
    }
  }

  /// Gives the next register's type, and how many of `left` elements it holds.
  std::pair<DType, int> take(DType element, int64_t left, bool isResult) {
    if (next == types.size() || (next < resultCount) != isResult)
      failCount();
    DType type = types[next++];
    if (isFloat(type) ? !isFloat(element)
                      : byteSize(type) < byteSize(element) || isComplex(element))
      trace.fail("constraints",
                 fmt::format("register ${} cannot hold {}", next - 1, toString(element)));
    int64_t room = isFloat(type) ? 1 : byteSize(type) / byteSize(element);
    return {type, static_cast<int>(std::min(room, left))};
  }

  void expectNoneLeft() const {
    if (next != types.size())
      failCount();
  }

private:
  [[noreturn]] void failCount() const {
    trace.fail("constraints",
               "expected just the registers for 'pack' elements of the result and of each input");
  }

  Trace &trace;
  std::vector<DType> types;
  size_t resultCount = 0, next = 0;
};

Val packInto(DType type, std::span<const Val> elements) {
  if (isFloat(type))
    return cast(elements[0], type);
  const int bytes = byteSize(elements[0].type());
  Val word;
  for (int k = 0; k < std::ssize(elements); ++k) {
    const Val &x = elements[k];
    Val bits = cast(x.type() == DType::Bool ? x : bitcast(x, wordOf(x.type())), type);
    if (bytes < byteSize(type))
      bits = (bits & ((int64_t{1} << 8 * bytes) - 1)) << 8 * bytes * k;
    word = k == 0 ? bits : word | bits;
  }
  return word;
}

Val unpackFrom(const Val &word, int position, DType type) {
  if (isFloat(word.type()))
    return cast(word, type);
  Val bits = cast(word >> 8 * byteSize(type) * position, wordOf(type));
  return type == DType::Bool ? cast(bits, type) : bitcast(bits, type);
}

/// Cuts `x` into groups of `pack` neighbours; result k has element k of each group. The last
/// element repeats to fill its group.
Vals inGroups(const Val &x, int64_t pack) {
  if (pack == 1)
    return {x};
  Grid i(x.trace(), {ceilDiv(x.numel(), pack)});
  Vals elements;
  for (int64_t k = 0; k < pack; ++k)
    elements.push_back(i.read(reshape(x, {x.numel()}), {min(i[0] * pack + k, x.numel() - 1)}));
  return elements;
}

Val fromGroups(Vals elements, const Shape &shape) {
  if (elements.size() == 1)
    return elements[0];
  for (Val &x : elements)
    x = unsqueeze(x, 1);
  Grid i(elements[0].trace(), shape);
  Expr position = linearize(i.coordinates(), shape);
  return i.read(cat(elements, 1),
                {floorDiv(position, std::ssize(elements)), mod(position, std::ssize(elements))});
}

Val inlineAssembly(Trace &trace, Vals inputs, std::string text, std::string constraints, DType type,
                   bool isPure, int64_t pack) {
  constexpr int mostPacked = 64;
  if (inputs.empty())
    trace.fail("inputs", "expected at least one tensor");
  if (!isPure)
    trace.fail("is_pure", "expected pure assembly, since it may be repeated or dropped");
  if (pack < 1 || pack > mostPacked)
    trace.fail("pack", fmt::format("expected a pack from 1 to {}", mostPacked));

  Registers registers(trace, std::move(constraints));
  std::vector<DType> resultTypes;
  std::vector<std::pair<int, int>> places; // Of each element: a register, and a position in it.
  while (std::ssize(places) < pack) {
    auto [word, count] = registers.take(type, pack - std::ssize(places), true);
    for (int position = 0; position < count; ++position)
      places.emplace_back(resultTypes.size(), position);
    resultTypes.push_back(word);
  }

  const Shape shape = broadcastShape(inputs);
  Vals operands;
  for (const Val &x : inputs) {
    const Vals elements = inGroups(expand(x, shape), pack);
    for (std::span<const Val> rest = elements; !rest.empty();) {
      auto [word, count] = registers.take(x.type(), std::ssize(rest), false);
      operands.push_back(packInto(word, rest.first(count)));
      rest = rest.subspan(count);
    }
  }
  registers.expectNoneLeft();

  Vals words =
      addNode(trace, prim::Assembly{std::move(text)}, operands, operands[0].shape(), resultTypes);
  Vals elements;
  for (auto [word, position] : places)
    elements.push_back(unpackFrom(words[word], position, type));
  return fromGroups(std::move(elements), shape);
}

} // namespace

void addAssemblyOps(OpTable &ops) {
  ops.add("inline_asm_elementwise(Tensor[] inputs, *, str asm_str, str constraints, "
          "ScalarType dtype, bool is_pure=True, int pack=1)",
          inlineAssembly);
}

} // namespace fusec
