// The weights of a tiled GEMM in fast precision. They are rounded after their transform, so a column is one position of
// one filter. For Winograd's 3x3 they take twice the memory of the float32 weights.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/conv/tiled/tiling.h"
#include "cpu/gemm/balance.h"
#include "cpu/gemm/packed_b.h"

namespace ortnorm::cpu::conv {

// [panel][set][position][the panel's strips], the order in which they are read.
class RoundedB {
 public:
  // As winograd/loops.h says.
  using Transform = void (*)(const float* taps, std::int64_t k, std::int64_t vectors, std::int64_t row, float* b,
                             std::int64_t stride);

  RoundedB(const gemm::PackedB& packed, Transform transform, const gemm::Balance& balance,
           const gemm::RoundedDepth& depth, const Tiling& tiling, const Isa& isa, const Pool& pool);

  const float* first_strip(std::int64_t panel, std::int64_t set, std::int64_t position) const {
    return values_.data() + offset(panel, set, position);
  }

  const gemm::RoundingKernels& kernels;
  const gemm::Factors of_data;
  const gemm::RoundedDepth depth;
  const std::int64_t strip_floats;
  std::vector<float> importance;  // for winograd/screen.h: the data's factors, from 1 up

 private:
  std::int64_t offset(std::int64_t panel, std::int64_t set, std::int64_t position) const;

  std::int64_t positions_;
  std::int64_t sets_;
  std::int64_t strips_;
  std::int64_t panel_strips_;
  Scratch<float, 64> values_;
};

}  // namespace ortnorm::cpu::conv
