// A convolution's weights, packed in one way for all its algorithms, and perhaps rounded as well.
#pragma once

#include <optional>
#include <vector>

#include "cpu/conv/planar/rounded.h"
#include "cpu/conv/winograd/scheme.h"
#include "cpu/gemm/packed_b.h"

namespace ortnorm::cpu::conv {

struct Weights {
  Weights(const Geometry& geometry, const Tensor& tensor, const Isa& isa, const Pool& pool, bool may_round);

  std::vector<float> importance;  // Of each channel, for winograd/screen.h. The initializer of `scheme` fills it.
  std::optional<Scheme> scheme;   // if Winograd's algorithm suits both the geometry and the values
  // Each tap is a matrix of one group's channels x all filters, and those that Winograd's algorithm transforms together
  // lie together. They are stored untransformed, in a quarter of the memory. A call with many tiles may transform small
  // weights once.
  gemm::PackedB packed;
  std::optional<RoundedFilters> rounded;
};

}  // namespace ortnorm::cpu::conv
