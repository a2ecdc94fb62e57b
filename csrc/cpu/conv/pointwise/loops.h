// The pointwise convolution's loop, for each instruction set. Strides are in floats.
#pragma once

#include <cstdint>

#include "cpu/gemm/kernels.h"

namespace ortnorm::cpu::conv {

// One K block of some places, by some filters of one panel.
//
// Whole vectors of places are cut into strips, whose register tile is a strip by a few broadcast weights. The places
// that are left are the tail, which is broadcast over vectors of filters. Both sum over K in order.
struct PointwiseSums {
  // Channel i is at x + offsets[i], times gains[i] if there are gains.
  const float* x;
  const std::int64_t* offsets;
  const float* gains;
  float* a;    // those as [strips][k][its places]
  bool packs;  // whether that is yet to be written
  std::int64_t k;
  std::int64_t places;
  const float* b;  // at a whole vector of the panel
  std::int64_t b_stride;
  std::int64_t filters;
  float* c;  // The sums of the blocks before, in the order of the tiles, with room for whole vectors of filters.
  bool accumulate;
  const gemm::Target* target;  // Unless it is null, it takes the result in place of C. Its rows are the filters.
  // What to fetch meanwhile: the first strip of the next block if that is packed, or null, and the next weights.
  const float* next_x;
  std::int64_t x_stride;
  const float* next_b;
  std::int64_t target_rows;  // that may be fetched: those of `filters`, and of the filters that follow
  const float* b_end;        // of all the weights
  bool looks_ahead;          // Whether to fetch as many places after these, as in Box.
};

struct PointwiseLoops {
  static constexpr std::int64_t kStripVectors = 3;

  static constexpr std::int64_t kFewestForStrips = 16;  // places

  void (*sum)(const PointwiseSums& sums);
  // For all of K on fewer places than that, where reading the weights takes the time. Memory gives several streams of
  // them faster than one, and software prefetches would slow those. So it sums in another order.
  void (*stream)(const PointwiseSums& sums);
};

}  // namespace ortnorm::cpu::conv

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(conv::PointwiseLoops)
}
