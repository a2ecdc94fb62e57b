// A convolution's weights, packed once for all its algorithms.
#pragma once

#include <optional>
#include <vector>

#include "cpu/conv/winograd/scheme.h"
#include "cpu/gemm/packed_b.h"

namespace ortnorm::cpu::conv {

struct Weights {
  Weights(const Geometry& geometry, const Tensor& tensor, const Isa& isa);

  std::vector<float> importance;  // as FilterSurvey has it
  std::optional<Scheme> scheme;   // if Winograd's algorithm suits both the geometry and the values
  // Each tap is a matrix of channels x filters. The taps that Winograd's algorithm transforms together lie together,
  // untransformed: transformed they would take four times the memory, and reading that costs more than making it.
  gemm::PackedB packed;
};

}  // namespace ortnorm::cpu::conv
