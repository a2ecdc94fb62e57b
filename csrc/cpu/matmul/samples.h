// A tensor as a product sees it: rows, whose columns lie side by side or, where channels come first, a plane apart.
#pragma once

#include <algorithm>

#include "cpu/gemm/matrix.h"

namespace ortnorm::cpu::matmul {

// Calls f(rows done so far, matrix) for each sample that `rows` reach into. `first` is the first sample, or all the
// rows.
template <class Pointer, class F>
void for_each_sample(const gemm::MatrixOf<Pointer>& first, Range rows, Range columns, const F& f) {
  if (rows.end() <= first.rows) return f(0, gemm::block(first, rows, columns));
  for (std::int64_t row = rows.first; row < rows.end();) {
    const std::int64_t within = row % first.rows;
    gemm::MatrixOf<Pointer> sample = first;
    sample.data = advance(first.data, (row - within) * first.columns * gemm::element_bytes(first.type));
    const Range own{within, std::min(first.rows - within, rows.end() - row)};
    f(row - rows.first, gemm::block(sample, own, columns));
    row += own.count;
  }
}

}  // namespace ortnorm::cpu::matmul
