#include "cpu/conv/rounded.h"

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
      count(geometry.filters),
      stride(gemm::row_stride(depth)) {
  const std::int64_t lanes = loops_for<gemm::Kernels>(isa).lanes;
  const std::int64_t taps = geometry.taps();
  const std::int64_t k = geometry.channels * taps;
  prefer_huge_pages(rows.reserve(geometry.filters * stride), geometry.filters * stride * sizeof(float));
  pool.for_each(packed.panels(), [&](std::int64_t panel) {
    std::vector<std::int64_t> offsets(k);
    for (std::int64_t at = 0; at < k; ++at) {
      offsets[at] =
          at < taps ? packed.at(panel, at, 0) - packed.at(panel, 0, 0) : offsets[at - taps] + packed.row_stride(panel);
    }
    // A vector of filters is rounded as a panel's columns, and those become rows.
    Scratch<float, 64> columns(gemm::panel_rows(depth) * 2 * lanes);
    for (std::int64_t vector = 0; vector < packed.panel(panel).count; ++vector) {
      const float* const values = packed.at(panel, 0, 0) + vector * lanes;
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

RoundedWindows::RoundedWindows(const RoundedFilters& filters, std::int64_t width, gemm::FloatPanel windows)
    : filters_(filters),
      width_(width),
      m_(windows.columns),
      panel_floats_(gemm::panel_rows(filters.depth) * width),
      panels_(workspace(Workspace::kB, ceil_div(m_, width) * panel_floats_)) {
  const float* const values = windows.values;
  float* panel = panels_;
  for (std::int64_t first = 0; first < m_; first += width, panel += panel_floats_) {
    const Range columns = strip(first);
    windows.values = values + columns.first;
    windows.columns = columns.count;
    const std::uint32_t bits = filters.kernels.round_data_panel(windows, filters.depth, panel);
    for (std::int64_t column = first; bits != 0 && column < columns.end(); ++column) {
      if ((bits >> (column - columns.first) & 1) == 0) continue;
      if (refused.empty() || refused.back().end() != column) refused.push_back({column, 0});
      ++refused.back().count;
    }
  }
}

// The last strip moves back over the one before, until it is whole vectors.
Range RoundedWindows::strip(std::int64_t first) const {
  if (m_ < width_) return {0, m_};
  const std::int64_t count = m_ - first > width_ / 2 ? width_ : width_ / 2;
  return {std::min(first, m_ - count), count};
}

void RoundedWindows::multiply(Range filters, const gemm::Target& target, std::vector<gemm::Span>& spans) const {
  const float* const a = filters_.rows.data() + filters.first * filters_.stride;
  const std::int64_t floats = filters.count * filters_.stride;
  gemm::StripProduct product{a, filters_.stride, 1, panels_, filters.count, 0, 0, nullptr, 0};
  gemm::Prefetch prefetch = gemm::prefetch_during(spans, filters.count * ceil_div(m_, width_));
  product.prefetch = spans.empty() ? nullptr : &prefetch;
  product.target = &target;
  for (std::int64_t first = 0, fetched = 0; first < m_; first += width_, fetched += panel_floats_) {
    const Range columns = strip(first);
    product.first_column = columns.first;
    product.columns = columns.count;
    // The first strips fetch the filters that follow.
    const bool fetches_filters =
        fetched < floats && fetched + panel_floats_ <= (filters_.count - filters.end()) * filters_.stride;
    const float* const next_strip = first + width_ < m_ ? product.b + panel_floats_ : nullptr;
    product.next_b = fetches_filters ? a + floats + fetched : next_strip;
    filters_.kernels.multiply(product, filters_.depth);
    product.b += panel_floats_;
  }
}

}  // namespace ortnorm::cpu::conv
