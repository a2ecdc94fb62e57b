// The planar algorithm in fast precision, on gemm/rounding.h. A is the filters, and a column of B is one output's
// window, so each output's error is bounded by its own window.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/conv/planar/staging.h"
#include "cpu/gemm/balance.h"
#include "cpu/gemm/packed_b.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::conv {

struct RoundedFilters {
  RoundedFilters(const gemm::PackedB& packed, const gemm::Balance& of_channels, const Geometry& geometry,
                 const Isa& isa, const Pool& pool);

  const gemm::RoundingKernels& kernels;
  gemm::Balance balance;  // of each element of a window
  gemm::RoundedDepth depth;
  std::int64_t stride;  // from one filter to the next
  Scratch<float, 64> rows;
};

// Where each element of a window is staged, in the order of a filter's weights.
std::vector<std::int64_t> window_offsets(const Geometry& geometry, const Staging& staging);

// The windows of one box's `m` outputs.
class RoundedWindows {
 public:
  RoundedWindows(const RoundedFilters& filters, std::int64_t width, const std::vector<std::int64_t>& offsets,
                 const float* staged, std::int64_t m);

  // To rows that are `stride` apart, filled up to whole vectors. The spans are fetched meanwhile.
  void multiply(Range filters, float* sums, std::int64_t stride, std::vector<gemm::Span>& spans) const;

  std::vector<std::int64_t> refused;  // Those outputs must be summed in float32.

 private:
  const RoundedFilters& filters_;
  std::int64_t width_;
  std::int64_t m_;
  std::int64_t panel_floats_;
  float* panels_;
};

}  // namespace ortnorm::cpu::conv
