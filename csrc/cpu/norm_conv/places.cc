#include "cpu/norm_conv/places.h"

#include <algorithm>

#include "cpu/norm/rescue.h"
#include "cpu/norm/spread.h"

namespace ortnorm::cpu::conv {

PlaceStatistics::PlaceStatistics(const NormPlan& plan, const void* x, const Context& context)
    : room_(3 * plan.outer * plan.spatial()), data_(x) {
  const std::int64_t plane = plan.spatial();
  const std::int64_t count = plan.outer * plane;
  const std::int64_t channels = plan.channels();
  const std::int64_t element = size_of(plan.in.x.type);
  const Statistics<float> all{room_.data(), room_.data() + count, room_.data() + 2 * count};
  const Kernels<float>& kernels = loops_for<Kernels, float>(context.isa, plan.in.x.type);
  const Spread spread = spread_of(plan);
  const std::int64_t strips = ceil_div(plane, kMaxColumnsAtOnce);
  const std::int64_t bytes = channels * std::min(plane, kMaxColumnsAtOnce) * element;
  context.pool.for_ranges(plan.outer * strips, bytes, [&](std::int64_t first, std::int64_t tasks) {
    for (std::int64_t task = first; task < first + tasks; ++task) {
      const std::int64_t sample = task / strips;
      const std::int64_t at = task % strips * kMaxColumnsAtOnce;
      const Tile tile{advance(x, (sample * channels * plane + at) * element), channels,
                      std::min(kMaxColumnsAtOnce, plane - at), plane};
      measure_columns(kernels, spread, tile, element, all + (sample * plane + at));
      forget_means(plan, all + (sample * plane + at), tile.width);
    }
  });
  places_ = {all.center, all.rest, all.inv_std};
  int ordinary = 1;
  for (std::int64_t i = 0; i < count; ++i) ordinary &= static_cast<int>(is_ordinary(all.inv_std[i]));
  if (ordinary == 0 && plan.in.x.type == DType::kFloat32) rescue(plan);
}

void PlaceStatistics::rescue(const NormPlan& plan) {
  const std::int64_t plane = plan.spatial();
  const std::int64_t count = plan.outer * plane;
  const std::int64_t channels = plan.channels();
  const Statistics<float> all{room_.data(), room_.data() + count, room_.data() + 2 * count};
  const Spread spread = spread_of(plan);
  float* const copy = rescued_.reserve(plan.shape.count());
  std::copy_n(static_cast<const float*>(data_), plan.shape.count(), copy);
  data_ = copy;
  for (std::int64_t place = 0; place < count; ++place) {
    if (is_ordinary(all.inv_std[place])) continue;
    float* const column = copy + place / plane * channels * plane + place % plane;
    Moments moments{};
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const double value = column[channel * plane];
      moments.merge(spread.centered ? Moments{1, value, 0} : Moments{1, 0, value * value});
    }
    const double mean = plan.config.deviation.statistic == Statistic::kCentered ? moments.mean : 0;
    const double inverse = inverse_deviation(spread, moments.variance());
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      column[channel * plane] = static_cast<float>((column[channel * plane] - mean) * inverse);
    }
    all.center[place] = all.rest[place] = 0;
    all.inv_std[place] = 1;
  }
}

}  // namespace ortnorm::cpu::conv
