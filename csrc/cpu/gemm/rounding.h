// Fast precision: the strips' GEMM on operands that are rounded to int16, a block of K at a time.
//
// Each block of the data is scaled to an L2 norm of kDataNorm, and each block of the weights to kWeightsNorm, or less
// where an element would pass 32,767. Rounding moves each of at most 256 elements by 1/2, so a norm by at most 8, and
// the float arithmetic that finds the scale by less than 2. By the Cauchy-Schwarz inequality, no sum of products of a
// block, whole or partial, then passes (kDataNorm + 10) * (kWeightsNorm + 10) < 2^31, whatever the data.
//
// The weights get the larger norm because their errors are the same at every place, so later layers do not average them
// out.
//
// Two elements in a row along K make a word, so rounded operands lie as float ones of half the depth do.
// This header is compiled for each instruction set, so it holds no function bodies.
#pragma once

#include <cstdint>

#include "cpu/gemm/strips.h"

namespace ortnorm::cpu::gemm {

inline constexpr std::int64_t kLongestRounded = 256;
inline constexpr std::int64_t kDataNorm = 32750;  // No element of the data can pass int16's range.
inline constexpr std::int64_t kWeightsNorm = 65520;
static_assert(kDataNorm + 10 <= 32767 && (kDataNorm + 10) * (kWeightsNorm + 10) < std::int64_t{1} << 31);

// How a depth is cut into blocks, in words. All but the last have `block`, a multiple of 16.
struct RoundedDepth {
  std::int64_t words;
  std::int64_t block;
  std::int64_t blocks;
};

// Before it is rounded, element k of a row or column is multiplied by of_k[k], and afterwards its scale by `unit`.
// Two vectors past the last factor can be read.
struct Factors {
  const float* of_k = nullptr;
  float unit = 1;
};

// Each row's vectors have `gap` floats between them.
struct FloatRows {
  const float* values;
  std::int64_t rows;
  std::int64_t k;
  std::int64_t stride;
  const float* factors = nullptr;  // as Factors::of_k, or null
  std::int64_t gap = 0;
};

// Row i is at values + offsets[i], and whole vectors of it can be read.
struct FloatPanel {
  const float* values;
  const std::int64_t* offsets;
  std::int64_t k;
  std::int64_t columns;
  Factors factors;
  const float* gains = nullptr;  // Of data: row i is first multiplied by gains[i].
};

// Within these, no square that counts underflows, and the scales and their products with any sum are in range.
inline constexpr float kLeastSquares = 0x1p-100F;
inline constexpr float kMostSquares = 0x1p100F;

// Rounding refuses a block whose squares add up to neither 0 nor something within those. The block then counts as
// zeros, but in a row as NaNs if that sum is not finite. The operands are floats in name only, and are never loaded as
// such.
struct RoundingKernels {
  // A row of data becomes its words, and then each block's scale. `stride` has room for both, and for whole vectors of
  // words. Sets the flag of each row that is refused, unless `refused` is null.
  void (*round_rows)(const FloatRows& rows, const RoundedDepth& depth, float* to, std::int64_t stride, bool* refused);
  // A panel becomes [words][width], and then each block's scales. Returns a bit for each column that is refused.
  std::uint32_t (*round_data_panel)(const FloatPanel& panel, const RoundedDepth& depth, float* to);
  std::uint32_t (*round_weights_panel)(const FloatPanel& panel, const RoundedDepth& depth, float* to);
  // As StripKernels', for an A of contiguous rows. They do not read the products' `k`.
  void (*multiply)(const StripProduct& product, const RoundedDepth& depth);
  void (*multiply_pair)(const StripProduct& first, const StripProduct& second, const RoundedDepth& depth);
};

// Null where int16 is no faster. The second is for a processor with VNNI.
struct AllRoundingKernels {
  const RoundingKernels* plain;
  const RoundingKernels* vnni;
};

}  // namespace ortnorm::cpu::gemm

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(gemm::AllRoundingKernels)
}
