#include "cpu/conv/planar/rounded.h"

#include <algorithm>
#include <cstring>

#include "cpu/gemm/prefetch.h"
#include "cpu/gemm/rounded.h"

namespace ortnorm::cpu::conv {

RoundedFilters::RoundedFilters(const gemm::PackedB& packed, const gemm::Balance& of_channels, const Geometry& geometry,
                               const Isa& isa, const Pool& pool)
    : kernels(*gemm::rounding_for(isa)),
      balance(of_channels.repeated(geometry.taps())),
      depth(gemm::rounded_depth(geometry.channels * geometry.taps())),
      stride(gemm::row_stride(depth)) {
  const std::int64_t lanes = loops_for<gemm::Kernels>(isa).lanes;
  const std::int64_t taps = geometry.taps();
  const std::int64_t k = geometry.channels * taps;
  prefer_huge_pages(rows.reserve(geometry.filters * stride), geometry.filters * stride * sizeof(float));
  pool.for_each(packed.panels(), [&](std::int64_t panel) {
    std::vector<std::int64_t> offsets(k);
    for (std::int64_t at = 0; at < k; ++at) {
      offsets[at] = at < taps ? packed.matrix(panel, at) - packed.matrix(panel, 0)
                              : offsets[at - taps] + packed.row_stride(panel);
    }
    // A vector of filters is rounded as a panel's columns, and those become rows.
    Scratch<float, 64> columns(gemm::panel_rows(depth) * 2 * lanes);
    for (std::int64_t vector = 0; vector < packed.panel(panel).count; ++vector) {
      const float* const values = packed.matrix(panel, 0) + vector * packed.together() * lanes;
      kernels.round_weights_panel({values, offsets.data(), k, lanes, balance.of_weights()}, depth, columns.data());
      const std::int64_t first = (packed.panel(panel).first + vector) * lanes;
      for (std::int64_t lane = 0; lane < std::min(lanes, geometry.filters - first); ++lane) {
        for (std::int64_t word = 0; word < gemm::panel_rows(depth); ++word) {
          std::memcpy(&rows[(first + lane) * stride + word], &columns[word * 2 * lanes + lane], sizeof(float));
        }
      }
    }
  });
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
    const std::uint32_t bits =
        filters.kernels.round_data_panel({staged + first, offsets.data(), k, columns, filters.balance.of_data()},
                                         filters.depth, panels_ + first / width * panel_floats_);
    for (std::int64_t column = 0; bits != 0 && column < columns; ++column) {
      if ((bits >> column & 1) != 0) refused.push_back(first + column);
    }
  }
}

void RoundedWindows::multiply(Range filters, float* sums, std::int64_t stride, std::vector<gemm::Span>& spans) const {
  const float* const a = filters_.rows.data() + filters.first * filters_.stride;
  const std::int64_t floats = filters.count * filters_.stride;
  gemm::StripProduct product{a, filters_.stride, 1, panels_, filters.count, 0, 0, sums, stride};
  gemm::Prefetch prefetch = gemm::prefetch_during(spans, filters.count * ceil_div(m_, width_));
  product.prefetch = spans.empty() ? nullptr : &prefetch;
  for (std::int64_t first = 0, fetched = 0; first < m_; first += width_, fetched += panel_floats_) {
    product.columns = std::min(width_, m_ - first);
    // The first strips fetch the filters that follow.
    product.next_b = fetched < floats ? a + floats + fetched : product.b + panel_floats_;
    filters_.kernels.multiply(product, filters_.depth);
    product.b += panel_floats_;
    product.c += width_;
  }
}

}  // namespace ortnorm::cpu::conv
