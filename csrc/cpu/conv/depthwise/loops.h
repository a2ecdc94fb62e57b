// The depthwise convolution's loop, for each instruction set. Strides are in floats.
#pragma once

#include <cstdint>

#include "cpu/conv/loops.h"

namespace ortnorm::cpu::conv {

// The same rows of some consecutive planes. A filter is cut into pieces of `taps` rows, and each load serves all the
// taps in one column of a piece.
struct DepthwiseSums {
  std::int64_t planes;
  const float* x;
  std::int64_t x_stride;  // from one plane to the next
  // Row y of a phase has, for tap t of piece p, the input row at x + sources[p * piece_rows + phase * phase_rows +
  // y * stride + t], or `zeros` for kPadding. If a piece has one tap, that stride is 1. A row is readable wherever the
  // taps of a whole vector of outputs reach.
  const std::int64_t* sources;
  const float* zeros;
  const float* inside;  // as a row, with all bits set; beside the others lie their neighbours, not padding
  const float** rows;   // scratch, as long as `sources`
  std::int64_t piece_rows;
  std::int64_t pieces;
  std::int64_t phase_rows;
  std::int64_t phases;   // Row y of a phase is output row y * phases + phase.
  const float* weights;  // [pieces][taps][kernel_width] rows, with an element for each plane
  std::int64_t weights_stride;
  std::int64_t kernel_width;
  std::int64_t dilation;  // along the rows, as are the next two
  std::int64_t before;
  std::int64_t input_width;
  bool looks_ahead;
  gemm::Target target;         // whose rows are the planes
  std::int64_t output_height;  // of a phase,
  std::int64_t longer_phases;  // but this many have a row more
  std::int64_t output_width;
  std::int64_t output_pitch;  // from one row of a phase to the next
};

struct DepthwiseLoops {
  // Of a register tile. Seven weights leave a register less.
  static constexpr int most_rows(std::int64_t taps) { return taps == 7 ? 7 : 8; }
  using Sum = void (*)(const DepthwiseSums& sums);

  // For pieces of 1, 3, 5 or 7 taps, a stride of 1 or 2, and register tiles of that many rows.
  Sum (*choose)(std::int64_t taps, std::int64_t stride, std::int64_t rows);
};

}  // namespace ortnorm::cpu::conv

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(conv::DepthwiseLoops)
}
