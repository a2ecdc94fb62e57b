#include "cpu/attention/rounded.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace ortnorm::cpu::attention {

const gemm::RoundingKernels* rounding_for(const AttentionPlan& plan, const Isa& isa) {
  constexpr std::int64_t kShortestSum = 48;
  constexpr std::int64_t kFewestUses = 128;
  const bool pays =
      std::min(plan.depth, plan.width) >= kShortestSum && std::min(plan.queries, plan.keys) >= kFewestUses;
  const bool fits = std::max(plan.depth, plan.width) <= gemm::kLongestRounded;
  return plan.config->may_round && pays && fits ? gemm::rounding_for(isa) : nullptr;
}

Rounder::Rounder(const gemm::RoundingKernels& kernels, std::int64_t k, std::int64_t width)
    : kernels_(kernels), k_(k), width_(width), depth_(gemm::rounded_depth(k)) {
  for (std::int64_t row = 0; row < k; ++row) offsets_[row] = row * width;
}

float Rounder::round_rows(const float* rows, std::int64_t count, std::int64_t stride, float* to) const {
  bool refused[gemm::kLongestRounded] = {};
  const std::int64_t to_stride = row_stride(depth_);
  kernels_.round_rows({rows, count, k_, stride}, depth_, to, to_stride, refused);
  float largest = 0;
  for (std::int64_t row = 0; row < count; ++row) {
    largest = refused[row] ? HUGE_VALF : std::max(largest, to[row * to_stride + depth_.words]);
  }
  return largest;
}

float Rounder::round_panel(const float* panel, std::int64_t columns, float* to) const {
  static const std::vector<float> ones(gemm::kLongestRounded, 1);
  const std::uint64_t refused = kernels_.round_weights_panel({panel, offsets_, k_, columns, {ones.data()}}, depth_, to);
  const float* const scales = to + depth_.words * width_;
  return refused % (std::uint64_t{1} << columns) != 0 ? HUGE_VALF : *std::max_element(scales, scales + columns);
}

void Rounder::multiply(gemm::StripProduct product, const float* rows, const float* panel) const {
  product.a = rows;
  product.a_row_stride = row_stride(depth_);
  product.b = panel;
  kernels_.multiply(product, depth_);
}

}  // namespace ortnorm::cpu::attention
