#include "cpu/block/means.h"

#include <algorithm>

#include "cpu/runtime/dispatch.h"

namespace ortnorm::cpu::block {

Means::Means(const Bands& bands, const Isa& isa)
    : bands_(bands),
      loops_(loops_for<PoolLoops>(isa)),
      of_slabs_(bands.geometry.samples * bands.slabs * bands.geometry.channels) {}

void Means::Tap::take(Range filters, const gemm::Target& target) {
  next_.take(filters, target);
  const Bands& bands = means_.bands_;
  const float* y = target.y;
  for (std::int64_t slab = slabs_.first; slab < slabs_.end(); ++slab) {
    const std::int64_t places = bands.rows_of({slab, 1}).count * bands.geometry.axes[conv::kWidth].output;
    means_.loops_.float32(y, filters.count, places, target.stride,
                          &means_.of_slabs_[(sample_ * bands.slabs + slab) * bands.geometry.channels + filters.first]);
    y += places;
  }
}

const float* Means::merge() {
  float* const all = of_slabs_.data();
  if (bands_.slabs == 1) return all;
  const std::int64_t channels = bands_.geometry.channels;
  Scratch<double, 8192> scratch(channels);
  double* const sums = scratch.data();
  for (std::int64_t sample = 0; sample < bands_.geometry.samples; ++sample) {
    std::fill_n(sums, channels, 0.0);
    for (std::int64_t slab = 0; slab < bands_.slabs; ++slab) {
      const double share = conv::product_of(bands_.rows_of({slab, 1}).count) /
                           conv::product_of(bands_.geometry.axes[conv::kHeight].output);
      const float* const means = all + (sample * bands_.slabs + slab) * channels;
      for (std::int64_t channel = 0; channel < channels; ++channel) sums[channel] += means[channel] * share;
    }
    std::transform(sums, sums + channels, all + sample * channels, [](double sum) { return static_cast<float>(sum); });
  }
  return all;
}

}  // namespace ortnorm::cpu::block
