// Reductions, scans and sorts, one line of elements at a time.
#include "Combining.h"

#include "Positions.h"

#include <array>
#include <cmath>

namespace fusec::reference {
namespace {

/// A tensor seen as lines: an element's position is a start plus a step.
struct Lines {
  std::vector<int64_t> starts, steps;
};

Lines linesAlong(const Extents &shape, std::span<const int> axes) {
  Extents keptExtents, keptStrides, extents, strides;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    bool isAlong = std::ranges::find(axes, axis) != axes.end();
    (isAlong ? extents : keptExtents).push_back(shape[axis]);
    (isAlong ? strides : keptStrides).push_back(elementCount(std::span(shape).subspan(axis + 1)));
  }
  return {elementOffsets(keptExtents, keptStrides), elementOffsets(extents, strides)};
}

/// One line's tuples.
class Tuples {
public:
  Tuples(const Operands &operands, int64_t start, std::span<const int64_t> steps)
      : width(std::ssize(operands)) {
    values.reserve(steps.size() * width);
    for (int64_t step : steps)
      for (const Tensor *operand : operands)
        values.push_back(operand->get(start + step));
  }

  Literal *operator[](int64_t position) { return &values[position * width]; }

private:
  int64_t width;
  std::vector<Literal> values;
};

std::vector<DType> typesOf(const std::vector<Tensor> &tensors) {
  std::vector<DType> types;
  for (const Tensor &tensor : tensors)
    types.push_back(tensor.type);
  return types;
}

void store(std::vector<Tensor> &results, int64_t position, const Literal *tuple) {
  for (Tensor &result : results)
    result.set(position, *tuple++);
}

void topK(const Tensor &keys, const Lines &lines, std::vector<Tensor> &results) {
  for (int64_t line = 0; line < std::ssize(lines.starts); ++line) {
    std::vector<int64_t> values(results.size(), Literal::lowest(keys.type).toInt());
    for (int64_t step : lines.steps)
      values.push_back(keys.get(lines.starts[line] + step).toInt());
    std::partial_sort(values.begin(), values.begin() + std::ssize(results), values.end(),
                      std::greater());
    for (size_t rank = 0; rank < results.size(); ++rank)
      results[rank].set(line, Literal::ofInt(keys.type, values[rank]));
  }
}

} // namespace

Merger::Merger(Combiner combiner, std::span<const DType> types)
    : program(mergeProgram(combiner, types)), width(types.size()),
      values(2 * width + program.steps.size()) {}

void Merger::operator()(const Literal *earlier, const Literal *later, Literal *result) {
  Literal *next = std::copy_n(later, width, std::copy_n(earlier, width, values.data()));
  for (const ScalarProgram::Step &step : program.steps) {
    std::array<Literal, 3> operands;
    for (size_t i = 0; i < step.operands.size(); ++i)
      operands[i] = values[step.operands[i]];
    *next++ = step.constant ? *step.constant
                            : evaluate(step.op, step.type, {operands.data(), step.operands.size()});
  }
  for (int index : program.results)
    *result++ = values[index];
}

void reduce(const prim::Reduce &reduction, const Operands &operands, std::vector<Tensor> &results,
            Rounding &rounding) {
  const Lines lines = linesAlong(operands[0]->shape, reduction.axes);
  if (reduction.combiner == Combiner::TopK)
    return topK(*operands[0], lines, results);

  const int64_t count = std::ssize(lines.steps), run = rounding.runLength(1, 63);
  std::vector<int64_t> steps;
  for (int64_t position : rounding.order(count))
    steps.push_back(lines.steps[position]);
  const std::vector<DType> types = typesOf(results);
  const std::vector<Literal> empty = identity(reduction.combiner, types);
  Merger merge(reduction.combiner, types);

  for (int64_t line = 0; line < std::ssize(lines.starts); ++line) {
    // Each run goes into its first tuple, and then the runs merge pairwise.
    Tuples tuples(operands, lines.starts[line], steps);
    for (int64_t i = 0; i < count; ++i)
      if (i % run != 0)
        merge(tuples[i - i % run], tuples[i], tuples[i - i % run]);
    for (int64_t gap = run; gap < count; gap *= 2)
      for (int64_t i = 0; i + gap < count; i += 2 * gap)
        merge(tuples[i], tuples[i + gap], tuples[i]);
    if (count > 0)
      merge(empty.data(), tuples[0], tuples[0]);
    store(results, line, count > 0 ? tuples[0] : empty.data());
  }
}

void scan(const prim::Scan &scan, const Operands &operands, std::vector<Tensor> &results,
          Rounding &rounding) {
  const Lines lines = linesAlong(operands[0]->shape, {&scan.axis, 1});
  const int64_t count = std::ssize(lines.steps);
  // Runs of about the square root keep both kinds of chain short, and so the error small.
  const auto root = static_cast<int64_t>(std::sqrt(count));
  const int64_t run = rounding.runLength(root, root);
  Merger merge(scan.combiner, typesOf(results));

  for (int64_t start : lines.starts) {
    Tuples tuples(operands, start, lines.steps);
    for (int64_t i = 0; i < count; ++i)
      if (i % run != 0)
        merge(tuples[i - 1], tuples[i], tuples[i]);
    for (int64_t i = run; i < count; ++i)
      merge(tuples[i - i % run - 1], tuples[i], tuples[i]);
    for (int64_t i = 0; i < count; ++i)
      store(results, start + lines.steps[i], tuples[i]);
  }
}

void argSort(const Tensor &keys, Tensor &result) {
  const int64_t length = keys.shape.back();
  const int64_t kept = result.shape.back();
  for (int64_t row = 0; row * length < keys.count(); ++row) {
    std::vector<std::pair<int64_t, int64_t>> keyed;
    for (int64_t i = 0; i < length; ++i)
      keyed.emplace_back(keys.get(row * length + i).toInt(), i);
    std::sort(keyed.begin(), keyed.end());
    for (int64_t i = 0; i < std::min(kept, length); ++i)
      result.set(row * kept + i, Literal::ofInt(DType::I64, keyed[i].second));
  }
}

} // namespace fusec::reference
