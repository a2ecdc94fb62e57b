// An epilogue's loops for each instruction set. They work on short runs of the compute type, and `y` may equal `x`.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"
#include "ops/activation.h"

namespace ortnorm::cpu {

// An operand along a run: a value for each element, or with a step of 0 one for all.
template <class C>
struct Along {
  const C* data;
  std::int64_t step;
};

template <class C>
struct EpilogueLoops {
  void (*activate)(const C* x, Activation activation, double alpha, C* y, std::int64_t count);
  void (*prelu)(const C* x, Along<C> slope, C* y, std::int64_t count);
  void (*snake)(const C* x, Along<C> frequency, Along<C> amplitude, C* y, std::int64_t count);
  // y = x * sigmoid(t)
  void (*glu)(const C* x, const C* t, C* y, std::int64_t count);
  // y = x * (scale + offset) + bias + residual
  void (*combine)(const C* x, Along<C> scale, C offset, Along<C> bias, Along<C> residual, C* y, std::int64_t count);
};

// An int8 is handled as the uint8 that is 128 more: `flip` is 0x80 for it, and `zero` is flipped too.
struct Quantizer {
  float scale;
  int zero;
  std::uint8_t flip;
};

// The commonest epilogue in one loop, for a kernel to store its sums with: y = activation(sum + offset + residual).
// Each channel has an offset, and `rows` runs of `width` elements.
struct Store {
  const float* sums;
  std::int64_t sums_stride;  // from one channel to the next
  std::int64_t sums_pitch;   // from one row to the next
  void* y;
  const void* residual;  // laid out as y, or null
  const float* offsets;
  std::int64_t channels;
  std::int64_t channel_stride;
  std::int64_t rows;
  std::int64_t width;
  std::int64_t row_stride;
  Activation activation;
  double alpha;
  bool ends_y = true;  // Each channel prefetches the next, which must not lie past Y: see gemm/prefetch.h.
};

struct AllEpilogueLoops {
  EpilogueLoops<float> float32;
  EpilogueLoops<double> float64;
  void (*dequantize)(const std::uint8_t* x, Quantizer quantizer, float* y, std::int64_t count);
  void (*quantize)(const float* x, Quantizer quantizer, std::uint8_t* y, std::int64_t count);
  void (*store_float32)(const Store& store);
  void (*store_float16)(const Store& store);
};

ORTNORM_DECLARE_LOOPS(AllEpilogueLoops)

}  // namespace ortnorm::cpu
