#include "cpu/conv/weights.h"

#include <utility>

#include "cpu/conv/winograd/filters.h"
#include "cpu/runtime/dispatch.h"

namespace ortnorm::cpu::conv {
namespace {

std::optional<Scheme> scheme_for(const Geometry& geometry, const Tensor& tensor, const Isa& isa, const Pool& pool,
                                 std::vector<float>& importance) {
  const std::optional<Scheme> scheme = choose_scheme(geometry);
  if (!scheme) return std::nullopt;
  FilterSurvey survey(tensor, isa, pool);
  importance = std::move(survey.importance);
  return survey.needs_direct_sums ? std::nullopt : scheme;
}

gemm::Matrices matrices_of(const Geometry& geometry, const Tensor& tensor) {
  const std::int64_t taps = tensor.shape.count(2, tensor.shape.rank());
  const std::int64_t channels = geometry.channels / geometry.groups;
  const std::int64_t channel_stride = (geometry.transposed ? geometry.filters : 1) * taps;
  const std::int64_t filter_stride = (geometry.transposed ? 1 : channels) * taps;
  return {tensor.data, tensor.type, taps, channels, geometry.filters, channel_stride, filter_stride};
}

}  // namespace

Weights::Weights(const Geometry& geometry, const Tensor& tensor, const Isa& isa, const Pool& pool, bool may_round)
    : scheme(scheme_for(geometry, tensor, isa, pool, importance)),
      packed(loops_for<gemm::Kernels>(isa), matrices_of(geometry, tensor), scheme ? scheme->taps() : 1,
             geometry.groups == 1, pool) {
  if (may_round && suits_rounding(geometry) && rounded.emplace(geometry, tensor, isa).kernels == nullptr)
    rounded.reset();
}

}  // namespace ortnorm::cpu::conv
