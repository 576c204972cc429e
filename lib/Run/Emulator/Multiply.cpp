// Each factor is first decoded with its depth contiguous, so that the inner loop is a dot product.
#include "Multiply.h"

#include "fusec/Run/Runner.h"
#include "fusec/Support/Literal.h"

#include <cstring>

namespace fusec::emulator {
namespace {

class Elements {
public:
  Elements(const ResolvedMatrix &matrix, int64_t batch,
           std::span<const std::span<std::byte>> buffers)
      : matrix(matrix), size(byteSize(matrix.type)) {
    const std::span<std::byte> buffer = buffers[matrix.buffer.index];
    const auto start = static_cast<int64_t>(matrix.address - uintptr_t(buffer.data()));
    const int64_t end = start + offset(batch - 1, matrix.height - 1, matrix.width - 1) + size;
    ensure(start >= 0 && end <= std::ssize(buffer), "a library call stays within its buffers");
    first = buffer.data() + start;
  }

  double get(int64_t batch, int64_t row, int64_t column) const {
    Literal element{matrix.type};
    std::memcpy(&element.bits, first + offset(batch, row, column), size);
    return element.toFloat();
  }

  void set(int64_t batch, int64_t row, int64_t column, double value) const {
    const Literal element = Literal::ofFloat(matrix.type, value);
    std::memcpy(first + offset(batch, row, column), &element.bits, size);
  }

private:
  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    if (matrix.isTransposed)
      std::swap(row, column);
    return (batch * matrix.batchStride + row * matrix.leading + column) * size;
  }

  const ResolvedMatrix &matrix;
  int size;
  std::byte *first;
};

double dot(const double *a, const double *b, int64_t length) {
  double total = 0;
  for (int64_t k = 0; k < length; ++k)
    total += a[k] * b[k];
  return total;
}

} // namespace

void multiply(const ResolvedProduct &product, std::span<const std::span<std::byte>> buffers) {
  const Elements left(product.left, product.batch, buffers);
  const Elements right(product.right, product.batch, buffers);
  const Elements result(product.result, product.batch, buffers);
  const int64_t rows = product.left.height, depth = product.left.width;
  const int64_t columns = product.right.width;
  // The library may do this too, to whatever shares the scratch's memory.
  const std::span<std::byte> scratch = buffers[product.call->scratch.index];
  std::memset(scratch.data(), static_cast<int>(poisonByte), scratch.size());

  std::vector<double> bias(columns), row(depth), transposed(columns * depth);
  for (int64_t j = 0; product.bias && j < columns; ++j)
    bias[j] = Elements(*product.bias, 1, buffers).get(0, 0, j);
  for (int64_t batch = 0; batch < product.batch; ++batch) {
    for (int64_t j = 0; j < columns; ++j)
      for (int64_t k = 0; k < depth; ++k)
        transposed[j * depth + k] = right.get(batch, k, j);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t k = 0; k < depth; ++k)
        row[k] = left.get(batch, i, k);
      for (int64_t j = 0; j < columns; ++j)
        result.set(batch, i, j, dot(row.data(), &transposed[j * depth], depth) + bias[j]);
    }
  }
}

} // namespace fusec::emulator
