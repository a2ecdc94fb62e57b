// Direct sums in fast precision, on gemm/rounding.h. A is the filters, and a column of B is one output's
// window, so each output's error is bounded by its own window.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/conv/geometry.h"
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
  std::int64_t count;
  std::int64_t stride;  // from one filter to the next
  Scratch<float, 64> rows;
};

// The windows of one box's outputs. If those fill a strip, nothing past the last is read or written, and otherwise
// whole vectors are.
class RoundedWindows {
 public:
  RoundedWindows(const RoundedFilters& filters, std::int64_t width, gemm::FloatPanel windows);

  // The spans are fetched meanwhile.
  void multiply(Range filters, const gemm::Target& target, std::vector<gemm::Span>& spans) const;

  std::vector<Range> refused;  // Those outputs must be summed in float32.

 private:
  Range strip(std::int64_t first) const;

  const RoundedFilters& filters_;
  std::int64_t width_;
  std::int64_t m_;
  std::int64_t panel_floats_;
  float* panels_;
};

}  // namespace ortnorm::cpu::conv
