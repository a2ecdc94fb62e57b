// Softmax's loops for each instruction set.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"

namespace ortnorm::cpu {

// Softmax down each column of `rows` rows, which are `stride` elements apart in both x and y.
struct SoftmaxStrip {
  static constexpr std::int64_t kWidest = 256;

  const void* x;
  void* y;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t stride;
  float* scratch;  // for the rows, each filled up to whole vectors of the widest kind
};

struct SoftmaxLoops {
  void (*float32)(const SoftmaxStrip& strip);
  void (*float16)(const SoftmaxStrip& strip);
};

ORTNORM_DECLARE_LOOPS(SoftmaxLoops)

}  // namespace ortnorm::cpu
