#include "cpu/conv/winograd/filters.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/conv/winograd/loops.h"
#include "cpu/gemm/hand_made.h"
#include "cpu/runtime/convert.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr float kMostImportant = 0x1p20F;
constexpr float kLargestWeight = 0x1p30F;  // times the largest element that a tile may hold, no sum overflows
// Training leaves some filters this much smaller than the rest, and rounding gives those any pattern of zeros.
constexpr float kDead = 0x1p-12F;
constexpr std::int64_t kColumns = 512;  // A task reads at least this many weights of each filter.

Magnitude magnitude_of(float x) {
  Magnitude bits = 0;
  std::memcpy(&bits, &x, sizeof(x));
  return bits & 0x7FFFFFFF;
}

float value_of(Magnitude bits) {
  float x = 0;
  std::memcpy(&x, &bits, sizeof(x));
  return x;
}

// Each test stops at the first weights that refute it, so a trained filter is hardly read.
struct FilterWeights {
  bool is_integer_like() const {
    return gemm::is_integer_like(channels * taps, [&](std::int64_t index) { return begin[index]; });
  }

  bool ignores_a_tap() const {
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      std::int64_t channel = 0;
      while (channel < channels && begin[channel * taps + tap] == 0) ++channel;
      if (channel == channels) return true;
    }
    return false;
  }

  bool ignores_half_the_channels() const {
    std::int64_t read = 0;
    for (const float* w = begin; w != end() && 2 * read <= channels; w += taps) {
      read += std::any_of(w, w + taps, [](float x) { return x != 0; }) ? 1 : 0;
    }
    return 2 * read <= channels;
  }

  // The rounding errors of its large weights could change the sign of what its small ones give.
  bool fades_with_one_sign() const {
    float low = HUGE_VALF;
    float high = -HUGE_VALF;
    const bool one_sign = std::all_of(begin, end(), [&](float w) {
      low = std::min(low, w);
      high = std::max(high, w);
      return low >= 0 || high <= 0;
    });
    return one_sign && (low >= 0 ? high > gemm::kShortRange * low : low < gemm::kShortRange * high);
  }

  const float* end() const { return begin + channels * taps; }

  const float* begin;
  std::int64_t channels;
  std::int64_t taps;
};

}  // namespace

FilterSurvey::FilterSurvey(const Tensor& weights, const Isa& isa, const Pool& pool) {
  const std::int64_t channels = weights.shape[1];
  const std::int64_t taps = weights.shape.count(2, weights.shape.rank());
  const std::int64_t size = channels * taps;
  const auto read = [&](std::int64_t first, std::int64_t count, Scratch<float>& widened) {
    const void* stored = advance(weights.data, first * size_of(weights.type));
    if (weights.type == DType::kFloat32) return static_cast<const float*>(stored);
    read_as(isa, stored, weights.type, widened.reserve(count), count);
    return static_cast<const float*>(widened.data());
  };

  std::vector<Magnitude> over_filters(size);
  pool.for_ranges(ceil_div(size, kColumns), kColumns * weights.shape[0], [&](std::int64_t first, std::int64_t count) {
    Magnitude* const most = &over_filters[first * kColumns];
    const std::int64_t width = std::min(count * kColumns, size - first * kColumns);
    Scratch<float> widened;
    for (std::int64_t index = 0; index < weights.shape[0]; ++index) {
      const float* w = read(index * size + first * kColumns, width, widened);
      for (std::int64_t at = 0; at < width; ++at) most[at] = std::max(most[at], magnitude_of(w[at]));
    }
  });
  Scratch<float> widened;
  const float largest = value_of(*std::max_element(over_filters.begin(), over_filters.end()));
  needs_direct_sums = !(largest <= kLargestWeight);
  for (std::int64_t index = 0; index < weights.shape[0] && !needs_direct_sums; ++index) {
    const FilterWeights filter{read(index * size, size, widened), channels, taps};
    const auto exceeds = [&](float least) {
      return std::any_of(filter.begin, filter.end(), [least](float w) { return std::fabs(w) > least; });
    };
    needs_direct_sums = exceeds(std::min(kDead * largest, 0.5F)) &&
                        (filter.is_integer_like() || filter.ignores_a_tap() || filter.ignores_half_the_channels() ||
                         filter.fades_with_one_sign());
  }

  importance.assign(ceil_div(channels, kMaxLanes) * kMaxLanes, 1);
  for (std::int64_t channel = 0; channel < channels && largest > 0; ++channel) {
    const Magnitude* own = &over_filters[channel * taps];
    importance[channel] = std::max(value_of(*std::max_element(own, own + taps)) / largest * kMostImportant, 1.0F);
  }
}

}  // namespace ortnorm::cpu::conv
