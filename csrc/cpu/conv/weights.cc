#include "cpu/conv/weights.h"

#include <utility>

#include "cpu/conv/winograd/filters.h"
#include "cpu/gemm/rounded.h"

namespace ortnorm::cpu::conv {
namespace {

gemm::Matrices matrices_of(const Geometry& geometry, const Tensor& tensor) {
  const std::int64_t taps = tensor.shape.count(2, tensor.shape.rank());
  const std::int64_t channels = geometry.channels / geometry.groups;
  const std::int64_t channel_stride = (geometry.transposed ? geometry.filters : 1) * taps;
  const std::int64_t filter_stride = (geometry.transposed ? 1 : channels) * taps;
  return {tensor.data, tensor.type, taps, channels, geometry.filters, channel_stride, filter_stride};
}

}  // namespace

bool suits_rounding(const Geometry& geometry) {
  const std::int64_t k = geometry.channels * geometry.taps();
  return geometry.groups == 1 && !geometry.transposed && std::min(k, geometry.filters) >= gemm::kLeastRounded;
}

Weights::Weights(const Geometry& geometry, const Tensor& tensor, const Isa& isa, const Pool& pool, bool may_round)
    : packed(loops_for<gemm::Kernels>(isa), matrices_of(geometry, tensor),
             survey(geometry, tensor, isa, pool, may_round), geometry.groups == 1, pool) {}

std::int64_t Weights::survey(const Geometry& geometry, const Tensor& tensor, const Isa& isa, const Pool& pool,
                             bool may_round) {
  const std::optional<Scheme> suited = choose_scheme(geometry);
  const bool rounds = may_round && suits_rounding(geometry) && gemm::rounding_for(isa) != nullptr;
  if (!suited && !rounds) return 1;
  FilterSurvey filters(tensor, isa, pool);
  if (filters.needs_direct_sums) return 1;
  scheme = suited;
  importance = std::move(filters.importance);
  if (rounds) {
    const std::int64_t k = geometry.channels * geometry.taps();
    balance = gemm::Balance::of({{tensor.data, tensor.type, k, geometry.filters, 1, k}}, geometry.taps(), isa);
  }
  return scheme ? scheme->taps() : 1;
}

}  // namespace ortnorm::cpu::conv
