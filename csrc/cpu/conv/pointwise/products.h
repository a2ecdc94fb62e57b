// The products of one box of a 1x1 convolution, some filters at a time.
#pragma once

#include <cstdint>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/pointwise/box.h"
#include "cpu/conv/pointwise/loops.h"
#include "cpu/conv/sink.h"

namespace ortnorm::cpu::conv {

// A sum's bits do not depend on the box that holds it.
class Products {
 public:
  // With `rounds`, each box must have two vectors of places.
  Products(const Convolution& convolution, bool rounds);

  // The filters start at a whole vector. The dense loop gives the sink up to `batch` of them, which are whole vectors.
  void multiply(const Box& box, Range all, Sink& sink, std::int64_t batch = 4 * kMaxLanes) const;

 private:
  // `places` count from the box's first.
  void multiply_dense(const Box& box, Range places, Range all, Sink& sink, std::int64_t batch, float* scratch) const;
  void multiply_sparse(const Box& box, Range all, Sink& sink) const;
  void multiply_rounded(const Box& box, Range all, Sink& sink) const;
  std::int64_t dense_floats(const Box& box) const { return (2 * panel_width_ + box.channels) * box.stride; }

  const Convolution& convolution_;
  const RoundedFilters* const rounded_;
  const gemm::PackedB& b_ = convolution_.weights.packed;
  const PointwiseLoops& loops_;
  const gemm::Kernels& kernels_;
  const std::int64_t panel_width_ = kernels_.interleaved.columns;
  const bool streams_ = convolution_.geometry.output_plane() < PointwiseLoops::kFewestForStrips;
};

}  // namespace ortnorm::cpu::conv
