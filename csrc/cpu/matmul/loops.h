// The loops of a product's norm, for each instruction set.
#pragma once

#include <cstdint>

#include "cpu/norm/loops.h"

namespace ortnorm::cpu {

// Some columns of some rows: a = ((x - center) - rest) * inv_std * scale + bias.
struct NormalizedRows {
  Tile x;
  Statistics<float> statistics;
  const float* scale;
  const float* bias;
  float* a;
  std::int64_t a_stride;  // room for whole vectors
  void* copy;             // takes the same values, laid out as x; or null
  std::int64_t ahead;     // from an element of X to one to prefetch, which lies in X too
};

struct MatMulLoops {
  void (*normalize_float32)(const NormalizedRows& rows);
  void (*normalize_float16)(const NormalizedRows& rows);
};

ORTNORM_DECLARE_LOOPS(MatMulLoops)

}  // namespace ortnorm::cpu
