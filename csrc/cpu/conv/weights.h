// A convolution's weights, packed in one way for all its algorithms, and perhaps rounded as well.
#pragma once

#include <optional>
#include <vector>

#include "cpu/conv/rounded.h"
#include "cpu/conv/tiled/rounded_b.h"
#include "cpu/conv/winograd/scheme.h"
#include "cpu/gemm/balance.h"
#include "cpu/gemm/packed_b.h"
#include "cpu/runtime/lazy.h"

namespace ortnorm::cpu::conv {

// Whether its sums are long and many enough for fast precision.
bool suits_rounding(const Geometry& geometry);

struct Weights {
  Weights(const Geometry& geometry, const Tensor& tensor, const Isa& isa, const Pool& pool, bool may_round);

  std::optional<Scheme> scheme;          // if Winograd's algorithm suits both the geometry and the values
  std::vector<float> importance;         // of each channel, for winograd/screen.h
  std::optional<gemm::Balance> balance;  // if they may be rounded
  // Each tap is a matrix of one group's channels x all filters, and those that Winograd's algorithm transforms together
  // lie together. They are stored untransformed, in a quarter of the memory. A call with many tiles may transform small
  // weights once.
  gemm::PackedB packed;
  Lazy<gemm::Finiteness> finiteness;  // Only finite weights give nothing when they are multiplied by zero.
  // Most layers only ever need one of these.
  Lazy<RoundedFilters> rounded_filters;
  Lazy<RoundedB> rounded_transforms;

 private:
  // Sets `scheme`, `importance` and `balance`. Returns how many taps are packed together.
  std::int64_t survey(const Geometry& geometry, const Tensor& tensor, const Isa& isa, const Pool& pool, bool may_round);
};

}  // namespace ortnorm::cpu::conv
