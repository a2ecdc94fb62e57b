// The depthwise convolution's loop, for each instruction set. Strides are in floats.
#pragma once

#include <cstdint>

#include "cpu/gemm/kernels.h"

namespace ortnorm::cpu::conv {

// One plane. Its filter is cut into pieces of `taps` rows, and each load serves all the taps in one column of a piece.
struct DepthwiseSums {
  // Output row y has, for tap t of piece p, the input row rows[p * piece_rows + y * stride + t]. If a piece has one
  // tap, that stride is 1. A row is readable wherever the taps of a whole vector of outputs reach.
  const float* const* rows;
  std::int64_t piece_rows;
  std::int64_t pieces;
  const float* weights;  // [pieces][taps][kernel_width]
  std::int64_t weights_stride;
  std::int64_t kernel_width;
  std::int64_t dilation;  // along the rows, as are the next two
  std::int64_t before;
  std::int64_t input_width;
  gemm::Target target;  // with one offset for all rows
  std::int64_t output_height;
  std::int64_t output_width;
};

struct DepthwiseLoops {
  static constexpr std::int64_t kTileRows = 7;
  using Sum = void (*)(const DepthwiseSums& sums);

  // For pieces of 1, 3, 5 or 7 taps, a stride of 1 or 2, and register tiles of that many rows.
  Sum (*choose)(std::int64_t taps, std::int64_t stride, std::int64_t rows);
};

}  // namespace ortnorm::cpu::conv

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(conv::DepthwiseLoops)
}
