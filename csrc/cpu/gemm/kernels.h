// GEMM: C (+)= A B, where A is M x K and B is K x N. This folder packs the operands and multiplies them, and knows no
// op.
//
// Each sum runs over K in order, whichever register tile it falls in, so its bits do not depend on how M and N are
// divided. This header is compiled for each instruction set, so it holds no function bodies. Strides are in elements.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"
#include "ops/activation.h"

namespace ortnorm::cpu::gemm {

// `rows` ranges of memory, `stride` bytes apart.
struct Span {
  const char* begin;
  std::int64_t bytes;
  std::int64_t rows;
  std::int64_t stride;
};

// Memory that a microkernel fetches into the cache little by little, while its arithmetic keeps the core busy.
struct Prefetch {
  Span* next = nullptr;  // used up as it is fetched
  Span* end = nullptr;
  std::int64_t done = 0;  // bytes of the first row
  std::int64_t rate = 0;  // bytes for each 2^16 vector multiply-adds
  std::int64_t credit = 0;
};

// A batch of products of one size, for the microkernel whose vectors run along N. With L lanes in a vector:
//
//   A is [batch][K / L][M][L]    B is [batch][K][N / L][L]    C is [batch][N / L][M][L]
//
// N is at most one panel, and K at most one K block.
struct Product {
  const float* a;
  std::int64_t a_k_stride;
  std::int64_t a_batch_stride;
  const float* b;
  std::int64_t b_batch_stride;
  float* c;
  std::int64_t c_n_stride;
  std::int64_t c_batch_stride;
  std::int64_t batch;
  std::int64_t m;
  std::int64_t k_vectors;  // K / L
  std::int64_t n_vectors;  // N / L
  bool accumulate;
  // What to fetch meanwhile: the operands of the product that follows, and the caller's own data.
  const float* next_a;
  const char* next_b;        // it moves on as it is fetched
  std::int64_t next_b_rate;  // bytes for each 256 vectors of A
  Prefetch* prefetch;
};

// Where a term's A and B start, from those of its product.
struct PlanarTerm {
  std::int64_t a;
  std::int64_t b;
};

// Where sums go straight from their registers: y = activation(sum + offset + addend), with an offset for each row.
struct Target {
  float* y;
  std::int64_t stride;  // from one row to the next
  const float* addend;  // laid out as y, or null
  const float* offsets;
  Activation activation;  // none, relu, relu6 or hard_swish
};

// A sum of products of one size, for the planar microkernel, whose vectors run along M. A is [K][M], B is [K][N] and C
// is [N][M], so a tensor of planes needs no transposing. N is some columns of one panel of packed B.
struct PlanarProduct {
  const float* a;
  std::int64_t a_stride;
  const float* b;  // the panel's first column
  std::int64_t b_stride;
  const PlanarTerm* terms;
  const PlanarTerm* terms_end;
  float* c;  // of `first_column`
  std::int64_t c_stride;
  // At least a vector. Unless it is whole vectors, the last register tile moves back over the one before, and only a
  // target gets the sums in their places.
  std::int64_t m;
  std::int64_t k;
  std::int64_t first_column;
  std::int64_t columns;
  bool accumulate;
  const Target* target;  // Unless it is null, it takes the result in place of C.
  Prefetch* prefetch;    // Or null. Its rate counts one multiply-add for each vector of C.
};

template <class Operands>
struct Microkernel {
  std::int64_t element_bytes;  // of packed A and B
  std::int64_t k_interleave;   // how many elements of K it takes at once; zeros fill K up to a multiple
  std::int64_t columns;        // of B and C, in a register tile
  void (*run)(Operands& product);
};

// Interleaves `count` elements, from `at` on, of one row for each lane: to[i][lane] = rows[lane][at + i], as floats. It
// may write up to L vectors too many.
using Interleave = void (*)(const void* const* rows, std::int64_t at, std::int64_t count, float* to);

struct Kernels {
  std::int64_t lanes;
  Microkernel<Product> interleaved;  // its `columns` are the width of a panel of packed B
  Microkernel<PlanarProduct> planar;
  Interleave interleave_float32;
  Interleave interleave_float16;
  // The reverse: rows[lane * stride + i] = from[i][lane]. It rounds `count` up to a multiple of L.
  void (*deinterleave)(const float* from, std::int64_t count, float* rows, std::int64_t stride);
  // to[i * to_step] = from[i * from_step], in vectors
  void (*copy_vectors)(const float* from, std::int64_t from_step, std::int64_t count, float* to, std::int64_t to_step);
};

}  // namespace ortnorm::cpu::gemm

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(gemm::Kernels)
}
