#include "cpu/gemm/hand_made.h"

namespace ortnorm::cpu::gemm {
namespace {

// Training leaves some columns smaller than this, and rounding gives those any pattern.
constexpr float kDead = 0x1p-16F;

}  // namespace

bool has_hand_made_column(const Matrix& weights) {
  for (std::int64_t column = 0; column < weights.columns; ++column) {
    const auto weight = [&](std::int64_t row) {
      const std::int64_t at = row * weights.row_stride + column * weights.column_stride;
      if (weights.type == DType::kFloat16) return widen(static_cast<const Half*>(weights.data)[at]);
      return static_cast<const float*>(weights.data)[at];
    };
    const auto has = [&](auto test) {
      std::int64_t row = 0;
      while (row < weights.rows && !test(weight(row))) ++row;
      return row < weights.rows;
    };
    const bool has_both_signs = has([](float w) { return w < 0; }) && has([](float w) { return w > 0; });
    // Training leaves a classifier's rare classes so.
    const bool is_negative = !has([](float w) { return w >= 0; }) && has([&](float w) { return w != weight(0); });
    const bool has_pattern = !(has_both_signs || is_negative) || is_integer_like(weights.rows, weight);
    if (has_pattern && has([](float w) { return std::fabs(w) > kDead; })) return true;
  }
  return false;
}

}  // namespace ortnorm::cpu::gemm
