// A box of a 1x1 convolution whose input is largely zero, as it is after a Relu.
//
// A register tile is one place by a few panels, and takes only the channels that are not zero there. It has the K
// blocks and the order of the dense loop. With finite weights both give the same sums, but for the sign of one that
// underflows to zero. So each box may take either.
#pragma once

#include <cstdint>

#include "cpu/conv/pointwise/box.h"
#include "cpu/conv/pointwise/loops.h"
#include "cpu/conv/pointwise/sparse_loops.h"

namespace ortnorm::cpu::conv {

// Its time over the dense loop's, if that share of the input is not zero.
double sparse_time(double density, std::int64_t places, std::int64_t channels, std::int64_t filters,
                   std::int64_t lanes);

class SparseBox {
 public:
  static constexpr std::int64_t kMostPanels = 3;

  // Whether a plane of that size and that many whole panels of filters may take it at all.
  static bool suits(std::int64_t plane, std::int64_t panels) {
    return plane >= PointwiseLoops::kFewestForStrips && panels >= 2;
  }
  // Whether it should be the faster for that many filters, by a sample of the box.
  static bool pays(const Box& box, std::int64_t filters, const Isa& isa);

  SparseBox(const Box& box, const gemm::PackedB& b, const Isa& isa);

  // For a target that is not Y: a row for each filter of kMostPanels, box.stride apart.
  float* scratch() const { return c_ + 2 * c_floats_; }
  // The first weights of panel `next` are fetched meanwhile.
  void multiply(Range panels, std::int64_t next, const gemm::Target& target) const;

 private:
  // Calls f(its first channel, the piece, its K block).
  template <class F>
  void for_each_piece(const F& f) const;

  const Box& box_;
  const gemm::PackedB& b_;
  const Isa& isa_;
  const SparseLoops& loops_;
  std::int64_t lanes_;
  std::int64_t c_floats_;
  float* c_;
};

}  // namespace ortnorm::cpu::conv
