// Attention's two products in fast precision. Either falls back to float32 for a block of keys and a strip of queries.
#pragma once

#include <cstdint>

#include "cpu/gemm/rounded.h"
#include "ops/attention/plan.h"

namespace ortnorm::cpu::attention {

// Null unless the plan permits it, and has sums long enough and operands used often enough to pay for rounding them.
const gemm::RoundingKernels* rounding_for(const AttentionPlan& plan, const Isa& isa);

// Rounds the operands of products of one depth, of at most gemm::kLongestRounded. Both functions return the operand's
// largest scale, which is infinite if rounding refuses any of it.
class Rounder {
 public:
  Rounder(const gemm::RoundingKernels& kernels, std::int64_t k, std::int64_t width);

  // At most gemm::kLongestRounded rows.
  float round_rows(const float* rows, std::int64_t count, std::int64_t stride, float* to) const;
  float round_panel(const float* panel, std::int64_t columns, float* to) const;
  void multiply(gemm::StripProduct product, const float* rows, const float* panel) const;

  // Floats that are enough for that many rounded rows, and for a panel.
  static std::int64_t room_for_rows(std::int64_t count, std::int64_t k) {
    return count * gemm::row_stride(gemm::rounded_depth(k));
  }
  static std::int64_t room_for_panel(std::int64_t width, std::int64_t k) {
    return width * gemm::panel_rows(gemm::rounded_depth(k));
  }

 private:
  const gemm::RoundingKernels& kernels_;
  std::int64_t k_;
  std::int64_t width_;
  gemm::RoundedDepth depth_;
  std::int64_t offsets_[gemm::kLongestRounded];
};

// A score's error is about 21,000 times the product of its operands' scales, and Softmax makes that a relative error of
// its weight. Up to this product it stays below 1e-3.
inline constexpr float kCoarsestScores = 5e-8F;

}  // namespace ortnorm::cpu::attention
