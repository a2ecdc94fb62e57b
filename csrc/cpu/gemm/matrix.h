// Views of a gemm::Matrix.
#pragma once

#include "cpu/gemm/strips.h"
#include "cpu/runtime/convert.h"
#include "cpu/runtime/range.h"

namespace ortnorm::cpu::gemm {

constexpr std::int64_t element_bytes(DType type) {
  if (type == DType::kBool) return 1;
  return type == DType::kFloat16 ? 2 : 4;
}

template <class Pointer>
MatrixOf<Pointer> block(MatrixOf<Pointer> matrix, Range rows, Range columns) {
  const std::int64_t bytes = element_bytes(matrix.type);
  matrix.data = advance(matrix.data, (rows.first * matrix.row_stride + columns.first * matrix.column_stride) * bytes);
  matrix.rows = rows.count;
  matrix.columns = columns.count;
  return matrix;
}

template <class Pointer>
MatrixOf<Pointer> transposed(const MatrixOf<Pointer>& matrix) {
  return {matrix.data, matrix.type, matrix.columns, matrix.rows, matrix.column_stride, matrix.row_stride};
}

}  // namespace ortnorm::cpu::gemm
