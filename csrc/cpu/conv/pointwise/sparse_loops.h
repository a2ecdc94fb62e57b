// The loops of sparse.h, for each instruction set. Strides are in floats.
#pragma once

#include <cstdint>

#include "cpu/gemm/kernels.h"

namespace ortnorm::cpu::conv {

// Up to 64 channels of some places, which are filled up to whole vectors.
struct SparsePiece {
  std::int64_t k;
  std::int64_t places;
  float* values;  // [vectors of places][k][lanes]
  float* masks;   // [2][places] words, with a bit for each channel that is not zero
};

// c = (resumed + piece times b) + before. Each of those is [places][filters] or null, and may be c.
struct SparseSums {
  const float* b;
  std::int64_t panel_stride;
  std::int64_t panels;  // 2 or 3, each whole
  const float* resumed;
  const float* before;
  float* c;
  const float* next_b;  // the weights to fetch meanwhile
};

struct SparseLoops {
  // The share of elements that are not zero, in a vector of each of some channels. Channel i is at x + offsets[i].
  float (*density)(const float* x, const std::int64_t* offsets, std::int64_t channels, std::int64_t places);
  // Each is multiplied by gains[i] if there are gains.
  void (*pack)(const float* x, const std::int64_t* offsets, const float* gains, const SparsePiece& piece);
  void (*sum)(const SparsePiece& piece, const SparseSums& sums);
};

}  // namespace ortnorm::cpu::conv

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(conv::SparseLoops)
}
