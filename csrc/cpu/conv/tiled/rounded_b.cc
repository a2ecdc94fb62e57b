#include "cpu/conv/tiled/rounded_b.h"

#include <algorithm>
#include <vector>

#include "cpu/gemm/rounded.h"

namespace ortnorm::cpu::conv {

RoundedB::RoundedB(const gemm::PackedB& packed, Transform transform, const gemm::Balance& balance,
                   const gemm::RoundedDepth& its_depth, const Tiling& tiling, const Isa& isa, const Pool& pool)
    : kernels(*gemm::rounding_for(isa)),
      of_data(balance.of_data()),
      depth(its_depth),
      strip_floats(gemm::panel_rows(depth) * loops_for<gemm::StripKernels>(isa).width),
      positions_(tiling.position_rows * tiling.position_columns),
      sets_(packed.sets()),
      strips_(ceil_div(packed.panel(packed.panels() - 1).end(), 2)),
      panel_strips_(ceil_div(packed.panel(0).count, 2)) {
  const std::int64_t lanes = loops_for<gemm::Kernels>(isa).lanes;
  const std::int64_t channels = tiling.geometry.channels;
  importance.assign(of_data.of_k, of_data.of_k + ceil_div(channels, lanes) * lanes);
  for (float& factor : importance) factor /= gemm::Balance::kLeast;
  const std::int64_t size = strips_ * sets_ * positions_ * strip_floats;
  prefer_huge_pages(values_.reserve(size), size * sizeof(float));
  pool.for_each(packed.panels() * sets_, [&](std::int64_t task) {
    const std::int64_t panel = task / sets_;
    const std::int64_t set = task % sets_;
    const std::int64_t width = packed.panel(panel).count * lanes;
    const std::int64_t position_floats = staggered(channels * width);
    Scratch<float, 64> row(tiling.position_columns * position_floats);
    std::vector<std::int64_t> offsets(channels);
    for (std::int64_t k = 0; k < channels; ++k) offsets[k] = k * width;
    for (std::int64_t position = 0; position < positions_; ++position) {
      const std::int64_t column = position % tiling.position_columns;
      if (column == 0) {
        transform(packed.at(panel, set * packed.together(), 0), channels, width / lanes,
                  position / tiling.position_columns, row.data(), position_floats);
      }
      float* to = values_.data() + offset(panel, set, position);
      for (std::int64_t first = 0; first < width; first += 2 * lanes, to += strip_floats) {
        kernels.round_weights_panel({&row[column * position_floats + first], offsets.data(), channels,
                                     std::min(width - first, 2 * lanes), balance.of_weights()},
                                    depth, to);
      }
    }
  });
}

std::int64_t RoundedB::offset(std::int64_t panel, std::int64_t set, std::int64_t position) const {
  const std::int64_t before = panel * panel_strips_;
  const std::int64_t own = std::min(panel_strips_, strips_ - before);
  return (before * sets_ * positions_ + (set * positions_ + position) * own) * strip_floats;
}

}  // namespace ortnorm::cpu::conv
