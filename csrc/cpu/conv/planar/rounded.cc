#include "cpu/conv/planar/rounded.h"

#include <algorithm>

#include "cpu/conv/winograd/filters.h"
#include "cpu/gemm/matrix.h"
#include "cpu/gemm/rounded.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kLongestWindow = 1 << 14;  // A box keeps each of its windows whole.

}  // namespace

bool suits_rounding(const Geometry& geometry) {
  const std::int64_t k = geometry.channels * geometry.taps();
  return geometry.groups == 1 && !geometry.transposed && k <= kLongestWindow &&
         std::min(k, geometry.filters) >= gemm::kLeastRounded;
}

RoundedFilters::RoundedFilters(const Geometry& geometry, const Tensor& tensor, const Isa& isa)
    : kernels(gemm::rounding_for(isa)) {
  if (kernels != nullptr && FilterSurvey(tensor, isa, {}).needs_direct_sums) kernels = nullptr;
  if (kernels == nullptr) return;
  constexpr std::int64_t kAtOnce = 4;
  const std::int64_t k = geometry.channels * geometry.taps();
  depth = gemm::rounded_depth(k);
  stride = gemm::row_stride(depth);
  prefer_huge_pages(rows.reserve(geometry.filters * stride), geometry.filters * stride * sizeof(float));
  Scratch<float> widened(kAtOnce * k);
  bool refused[kAtOnce] = {};
  for (std::int64_t first = 0; first < geometry.filters; first += kAtOnce) {
    const std::int64_t count = std::min(kAtOnce, geometry.filters - first);
    read_as(isa, advance(tensor.data, first * k * size_of(tensor.type)), tensor.type, widened.data(), count * k);
    kernels->round_rows({widened.data(), DType::kFloat32, count, k, k, 1}, depth, &rows[first * stride], stride,
                        refused);
  }
  if (std::count(refused, refused + kAtOnce, true) != 0) kernels = nullptr;
}

std::vector<std::int64_t> window_offsets(const Geometry& geometry, const Staging& staging) {
  const auto& [depth, height, width] = geometry.axes;
  const std::int64_t taps = geometry.taps();
  std::vector<std::int64_t> offsets(geometry.channels * taps);
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    const std::int64_t row = tap / width.kernel;
    offsets[tap] = staging.offset(row / height.kernel, row % height.kernel, tap % width.kernel);
  }
  for (std::size_t k = taps; k < offsets.size(); ++k) offsets[k] = offsets[k - taps] + staging.channel_stride;
  return offsets;
}

RoundedWindows::RoundedWindows(const RoundedFilters& filters, std::int64_t width,
                               const std::vector<std::int64_t>& offsets, const float* staged, std::int64_t m)
    : filters_(filters),
      width_(width),
      m_(m),
      panel_floats_(gemm::panel_rows(filters.depth) * width),
      panels_(workspace(Workspace::kB, ceil_div(m, width) * panel_floats_)) {
  const auto k = static_cast<std::int64_t>(offsets.size());
  for (std::int64_t first = 0; first < m; first += width) {
    const std::int64_t columns = std::min(width, m - first);
    const std::uint32_t bits = filters.kernels->round_panel({staged + first, offsets.data(), k, columns}, filters.depth,
                                                            panels_ + first / width * panel_floats_);
    for (std::int64_t column = 0; bits != 0 && column < columns; ++column) {
      if ((bits >> column & 1) != 0) refused.push_back(first + column);
    }
  }
}

void RoundedWindows::multiply(Range filters, float* sums, std::int64_t stride) const {
  const float* const a = filters_.rows.data() + filters.first * filters_.stride;
  const std::int64_t floats = filters.count * filters_.stride;
  gemm::StripProduct product{a, filters_.stride, 1, panels_, filters.count, 0, 0, sums, stride};
  for (std::int64_t first = 0, fetched = 0; first < m_; first += width_, fetched += panel_floats_) {
    product.columns = std::min(width_, m_ - first);
    // The first strips fetch the filters that follow.
    product.next_b = fetched < floats ? a + floats + fetched : product.b + panel_floats_;
    filters_.kernels->multiply(product, filters_.depth);
    product.b += panel_floats_;
    product.c += width_;
  }
}

}  // namespace ortnorm::cpu::conv
