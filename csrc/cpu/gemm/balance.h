// Balancing channels between data and weights, before both are rounded.
//
// A block's error follows its largest elements. A channel whose data is large for its units alone has small weights, so
// its data is multiplied by a factor in proportion to those, and its weights are divided by the same.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/gemm/rounding.h"

namespace ortnorm::cpu::gemm {

class Balance {
 public:
  // The weights are K x N, with contiguous rows or columns, and `taps` consecutive rows make a channel. There is none
  // if they are not finite, or if the largest norm of a column is out of rounding's range.
  static std::optional<Balance> of(const std::vector<Matrix>& weights, std::int64_t taps, const Isa& isa);

  // The same with a factor for each row.
  Balance repeated(std::int64_t taps) const;

  // From that channel on. Those of the data are 0, or from kLeast to 1.
  Factors of_data(std::int64_t first = 0) const { return {&data_[first], 1}; }
  // They bring the largest column near the top of rounding's range. So all that rounding refuses is 2^-70 of that or
  // less, as what training leaves of a dead filter, and it stays zero.
  Factors of_weights(std::int64_t first = 0) const { return {&weights_[first], unit_}; }

  static constexpr float kLeast = 0x1p-20F;

 private:
  // Both end in two vectors of zeros.
  std::vector<float> data_;
  std::vector<float> weights_;
  float unit_ = 1;
};

}  // namespace ortnorm::cpu::gemm
