// Each factor is first decoded with its depth contiguous, so that the inner loop is a dot product.
#include "Multiply.h"

#include "fusec/Run/Runner.h"
#include "fusec/Support/Literal.h"

#include <cstring>

namespace fusec::emulator {
namespace {

class Elements {
public:
  /// `counts` are those of matrices, rows and columns.
  Elements(const RtOperand &matrix, int64_t rawType, std::array<int64_t, 3> counts,
           std::span<std::byte> buffer)
      : matrix(matrix), type(DType(rawType)), size(byteSize(type)) {
    const auto start = static_cast<int64_t>(matrix.address - uintptr_t(buffer.data()));
    const int64_t end = start + offset(counts[0] - 1, counts[1] - 1, counts[2] - 1) + size;
    ensure(start >= 0 && end <= std::ssize(buffer), "a library call stays within its buffers");
    first = buffer.data() + start;
  }

  double get(int64_t batch, int64_t row, int64_t column) const {
    Literal element{type};
    std::memcpy(&element.bits, first + offset(batch, row, column), size);
    return element.toFloat();
  }

  void set(int64_t batch, int64_t row, int64_t column, double value) const {
    const Literal element = Literal::ofFloat(type, value);
    std::memcpy(first + offset(batch, row, column), &element.bits, size);
  }

private:
  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    if (matrix.isTransposed)
      std::swap(row, column);
    return (batch * matrix.batchStride + row * matrix.leading + column) * size;
  }

  RtOperand matrix;
  DType type;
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

void multiply(const RtProduct &product, const RtMatmul &matmul,
              const std::function<std::span<std::byte>(RtSlot)> &bytesOf) {
  const int64_t count = matmul.batch, rows = matmul.rows, columns = matmul.columns;
  const int64_t depth = matmul.depth;
  const Elements left(matmul.left, matmul.type, {count, rows, depth}, bytesOf(product.left.buffer));
  const Elements right(matmul.right, matmul.type, {count, depth, columns},
                       bytesOf(product.right.buffer));
  const Elements result(matmul.result, matmul.resultType, {count, rows, columns},
                        bytesOf(product.result.buffer));
  // The library may do this too, to whatever shares the scratch's memory.
  const std::span<std::byte> scratch = bytesOf(product.scratch);
  std::memset(scratch.data(), static_cast<int>(poisonByte), scratch.size());

  std::vector<double> bias(columns), row(depth), transposed(columns * depth);
  if (matmul.bias) {
    const Elements line({matmul.bias}, matmul.resultType, {1, 1, columns},
                        bytesOf(product.bias.buffer));
    for (int64_t j = 0; j < columns; ++j)
      bias[j] = line.get(0, 0, j);
  }
  for (int64_t batch = 0; batch < count; ++batch) {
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
