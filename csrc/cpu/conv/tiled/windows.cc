#include "cpu/conv/tiled/windows.h"

#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {

Reach::Reach(const Tiling& tiling, int axis, Range tiles, bool overlapping) {
  const Tiles along = tiling.tiles[axis];
  const Axis& input = tiling.geometry.axes[axis];
  const std::int64_t count = overlapping ? 1 : tiles.count;
  const std::int64_t window = overlapping ? along.span(tiles.count) : along.window;
  const std::int64_t origin = along.origin + tiles.first * along.step;
  // Where nothing is upsampled, an index inside the input is its own source.
  const std::int64_t inside = input.upsample == 1 ? input.input : 0;
  std::int64_t least = input.input;
  std::int64_t most = kPadding;
  table.resize(window * count);
  std::int64_t* entry = table.data();
  const std::int64_t span = (count - 1) * along.step + (window - 1) * along.gap + 1;
  if (origin >= 0 && along.gap > 0 && origin + span <= inside) {
    source = {origin, span};
    for (std::int64_t index = 0; index < window; ++index) {
      for (std::int64_t tile = 0; tile < count; ++tile) *entry++ = tile * along.step + index * along.gap;
    }
    return;
  }
  for (std::int64_t index = 0; index < window; ++index) {
    for (std::int64_t tile = 0; tile < count; ++tile) {
      std::int64_t at = origin + tile * along.step + index * along.gap;
      if (at < 0 || at >= inside) at = tiling.source(axis, tiles.first + tile, index);
      *entry++ = at;
      least = at == kPadding ? least : std::min(least, at);
      most = std::max(most, at);
    }
  }
  if (most == kPadding) return;
  source = {least, most + 1 - least};
  if (least == 0) return;
  for (std::int64_t& at : table) at -= at == kPadding ? 0 : least;
}

Windows::Windows(const Reader& reader, const Tiling& tiling, const TileBox& box, std::int64_t lanes, bool overlapping,
                 std::int64_t scratch_floats)
    : rows(tiling, kHeight, box.tiles[kHeight], false),
      columns(tiling, kWidth, box.tiles[kWidth], overlapping),
      reader_(reader),
      tiling_(tiling),
      box_(box),
      lanes_(lanes),
      window_(tiling.tiles[kHeight].window) {
  const std::int64_t vector_floats = staggered((rows.source.count * columns.source.count + lanes) * lanes);
  const std::int64_t zero_floats = staggered(columns.source.count * lanes);
  vectors_ = workspace(Workspace::kTask, vector_floats + zero_floats + scratch_floats);
  zeros_ = vectors_ + vector_floats;
  scratch = zeros_ + zero_floats;
  if (std::count(rows.table.begin(), rows.table.end(), kPadding) != 0) std::fill_n(zeros_, zero_floats, 0.0F);
}

std::int64_t Windows::source_slice(std::int64_t slice) const {
  const std::int64_t first = box_.tiles[kDepth].first;
  if (box_.tap_step == 1) return tiling_.source(kDepth, first, slice);
  return tiling_.source(kDepth, first + slice % box_.tap_step, slice / box_.tap_step);
}

void Windows::clear(float* to, std::int64_t floats) const {
  for (std::int64_t position = 0; position < tiling_.input_positions; ++position) {
    std::fill_n(to + position * box_.position_stride, floats, 0.0F);
  }
}

}  // namespace ortnorm::cpu::conv
