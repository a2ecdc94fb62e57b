// GEMM on matrices that lie in rows, one strip of columns at a time: C (+)= A B, where B is one panel.
//
// A panel is two vectors wide, which leaves the register tile as tall as it can be, and reads least of B for each
// multiply-add. Each sum runs over K in order, whichever register tile it falls in. This header is compiled for each
// instruction set, so it holds no function bodies. Strides are in elements.
#pragma once

#include <cstdint>

#include "core/types.h"
#include "cpu/gemm/kernels.h"

namespace ortnorm::cpu::gemm {

inline constexpr std::int64_t kMaxStripWidth = 2 * kMaxLanes;

// Element (i, j) is data[i * row_stride + j * column_stride].
template <class Pointer>
struct MatrixOf {
  Pointer data;
  DType type;  // float32 or float16; a source may also be bool, which reads as 0 or 1
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;
};
using Matrix = MatrixOf<const void*>;

// c = (A B + partial + bias) * scale + residual, for m rows. Each of those four may be null.
struct StripProduct {
  const float* a;
  std::int64_t a_row_stride;  // one of the two is 1
  std::int64_t a_k_stride;
  const float* b;  // [k][width]
  std::int64_t m;
  std::int64_t k;        // at least 1
  std::int64_t columns;  // The kernel reads and writes whole vectors.
  float* c;
  std::int64_t c_stride;
  const float* partial = nullptr;  // [m][width]; it may be `c`
  const float* bias = nullptr;     // for each column
  const float* scale = nullptr;
  const float* residual = nullptr;  // laid out as c
  // To fetch meanwhile: the panel that follows, and the rows of up to two strips that are touched next.
  const void* next_b = nullptr;
  const void* upcoming[2] = {};
  std::int64_t upcoming_bytes = 0;  // from one row to the next
  std::int64_t c_gap = 0;           // between the two vectors of a row of c
  // For rounded operands alone:
  Prefetch* prefetch = nullptr;    // Its rate counts one multiply-add for each row.
  const Target* target = nullptr;  // It takes A B in place of c, from `first_column` on.
  std::int64_t first_column = 0;
};

struct StripKernels {
  std::int64_t width;  // of a panel and of a strip
  void (*multiply)(const StripProduct& product);
  // The same for two whole strips at once, which share an A of contiguous rows: at most `few_rows`.
  void (*multiply_pair)(const StripProduct& first, const StripProduct& second);
  std::int64_t few_rows;
  // to[i * stride + j] = from(i, j) * factor. Zeros fill each row up to whole vectors.
  void (*pack)(const Matrix& from, float factor, float* to, std::int64_t stride);
  // to(i, j) = strip[i * width + j] * scale[j] + addend(i, j). The addend is laid out as `to`, or null, and `scale` is
  // a strip wide, or null.
  void (*unpack)(const float* strip, const float* scale, const void* addend, const MatrixOf<void*>& to);
};

}  // namespace ortnorm::cpu::gemm

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(gemm::StripKernels)
}
