#include "cpu/conv/winograd/screen.h"

#include <algorithm>

namespace ortnorm::cpu::conv {
namespace {

constexpr Magnitude kOctave = 1 << 23;
// A tile's largest input may be 2^4 times a footprint's. The tiles of trained networks seldom differ more.
constexpr Magnitude kWidestRange = 4 * kOctave;
constexpr Magnitude kInfinity = 255 * kOctave;

// From one output's footprint to the next's. Along an axis that is not transformed, a field leaves out what a stride
// skips.
std::int64_t field_stride(const Tiles& along) { return along.outputs == 1 ? 1 : along.step / along.outputs; }

class Screen {
 public:
  Screen(const Tiling& tiling, const TileBox& box, const WinogradLoops& loops, Limits limits)
      : tiling_(tiling),
        box_(box),
        loops_(loops),
        least_((127 + limits.least) * kOctave),
        most_((127 + limits.most) * kOctave) {}

  Verdict run(Magnitude* fields, std::int64_t parts) {
    if (parts > 1) loops_.largest(fields, parts, field_.count, field_.count - kSlack, fields);
    const auto& axes = tiling_.geometry.axes;
    const std::int64_t slice = field_.rows * pitch_;
    const std::int64_t size = field_.count - kSlack;
    // From here on, slice z holds what the outputs at depth z read.
    if (const std::int64_t taps = axes[kDepth].kernel, step = box_.tap_step * slice; taps > 1) {
      loops_.largest(fields, taps, step, size - (taps - 1) * step, fields);
    }
    Scratch<Magnitude, 16384> scratch(slice + 2 * pitch_ + 3 * kSlack);
    footprints_ = scratch.data();
    highs_ = footprints_ + slice + kSlack;
    lows_ = highs_ + pitch_ + kSlack;
    for (std::int64_t sample = 0; sample < box_.samples.count; ++sample) {
      for (std::int64_t z = 0; z < extent_[kDepth].count; ++z) {
        screen_slice(fields + (sample * field_.slices + z) * slice, sample, z);
      }
    }
    return std::move(verdict_);
  }

 private:
  bool is_covered(Magnitude footprint, Magnitude tile) const {
    return footprint > 0 && tile - footprint <= kWidestRange && tile >= least_ && tile < most_;
  }

  void screen_slice(const Magnitude* places, std::int64_t sample, std::int64_t z) {
    const Axis& width = tiling_.geometry.axes[kWidth];
    const Tiles& down = tiling_.tiles[kHeight];
    const Tiles& along = tiling_.tiles[kWidth];
    const std::int64_t size = (extent_[kHeight].count - 1) * row_step_ + pitch_;
    loops_.largest(places, tiling_.geometry.axes[kHeight].kernel, pitch_, size, footprints_);
    loops_.largest(footprints_, width.kernel, width.dilation, size - (width.kernel - 1) * width.dilation, footprints_);
    for (std::int64_t y = 0; y < extent_[kHeight].count; y += down.outputs) {
      const Range rows{y, std::min(down.outputs, extent_[kHeight].count - y)};
      loops_.largest(places + y * row_step_, down.window, pitch_, pitch_, highs_);
      loops_.smallest(footprints_ + y * row_step_, rows.count, row_step_, (extent_[kWidth].count - 1) * step_ + 1,
                      lows_);
      for (std::int64_t x = 0; x < extent_[kWidth].count; x += along.outputs) {
        const Range columns{x, std::min(along.outputs, extent_[kWidth].count - x)};
        Magnitude high = 0;
        Magnitude low = kInfinity;
        for (std::int64_t at = 0; at < along.window; ++at) high = std::max(high, highs_[x * step_ + at]);
        for (std::int64_t at = x; at < columns.end(); ++at) low = std::min(low, lows_[at * step_]);
        if (high != 0 && !is_covered(low, high)) screen_tile({{{sample, 1}, {z, 1}, rows, columns}}, high);
      }
    }
  }

  // `tile` is counted from the box's corner.
  void screen_tile(Patch tile, Magnitude high) {
    const auto& [sample, depth, rows, columns] = tile;
    const std::int64_t width = extent_[kWidth].count;
    const std::int64_t slice = extent_[kHeight].count * width;
    verdict_.zeros.resize(box_.samples.count * extent_[kDepth].count * slice);
    std::uint8_t* zeros = &verdict_.zeros[(sample.first * extent_[kDepth].count + depth.first) * slice];
    bool is_direct = false;
    for (std::int64_t y = rows.first; y < rows.end(); ++y) {
      for (std::int64_t x = columns.first; x < columns.end(); ++x) {
        const Magnitude footprint = footprints_[y * row_step_ + x * step_];
        zeros[y * width + x] = footprint == 0 ? 1 : 0;
        is_direct |= footprint != 0 && footprint <= kInfinity && !is_covered(footprint, high);
      }
    }
    if (!is_direct) return;
    tile[0].first += box_.samples.first;
    for (const int axis : {kDepth, kHeight, kWidth}) tile[axis + 1].first += extent_[axis].first;
    verdict_.direct.push_back(tile);
  }

  const Tiling& tiling_;
  const TileBox& box_;
  const WinogradLoops& loops_;
  const Magnitude least_;
  const Magnitude most_;
  const Field field_{tiling_, box_};
  const std::int64_t pitch_ = field_.columns;
  const std::int64_t step_ = field_stride(tiling_.tiles[kWidth]);
  const std::int64_t row_step_ = field_stride(tiling_.tiles[kHeight]) * pitch_;
  const Extent extent_ = output_extent(tiling_, box_);
  Magnitude* footprints_ = nullptr;  // of a slice's outputs
  Magnitude* highs_ = nullptr;       // for each column of a row of tiles: the largest place
  Magnitude* lows_ = nullptr;        // and the smallest footprint
  Verdict verdict_;
};

std::int64_t field_size(const Tiles& along, std::int64_t tiles) {
  return (tiles - 1) * along.outputs * field_stride(along) + along.window;
}

}  // namespace

Field::Field(const Tiling& tiling, const TileBox& box)
    : slices(box.slices),
      rows(field_size(tiling.tiles[kHeight], box.tiles[kHeight].count)),
      columns(field_size(tiling.tiles[kWidth], box.tiles[kWidth].count)),
      count(box.samples.count * slices * rows * columns + kSlack) {}

Meter::Meter(const Tiling& tiling, const TileBox& box, const Reach& rows, const Reach& columns)
    : tiling_(tiling), box_(box), rows_(rows), columns_(columns) {
  const std::int64_t count = box.samples.count * box.slices * rows.source.count * columns.source.count + kSlack;
  std::fill_n(values_.reserve(count), count, 0);
}

void Meter::write_field(Magnitude* to) {
  const Field field(tiling_, box_);
  const std::vector<std::int64_t>& table = columns_.table;
  // As a rule the columns are consecutive, but for those at the ends.
  std::int64_t first = field.columns / 2;
  std::int64_t end = first;
  while (table[first] != kPadding && end < field.columns && table[end] == table[first] + end - first) ++end;
  while (first > 0 && table[first] > 0 && table[first - 1] == table[first] - 1) --first;
  const std::int64_t tiles = box_.tiles[kHeight].count;
  const std::int64_t height = tiling_.tiles[kHeight].outputs * field_stride(tiling_.tiles[kHeight]);
  for (std::int64_t row = 0; row < field.rows; ++row) {
    const std::int64_t tile = std::min(row / height, tiles - 1);
    const std::int64_t source = rows_.table[(row - tile * height) * tiles + tile];
    for (std::int64_t slice = 0; slice < box_.samples.count * field.slices; ++slice) {
      Magnitude* const line = to + (slice * field.rows + row) * field.columns;
      if (source == kPadding) {
        std::fill_n(line, field.columns, 0);
        continue;
      }
      const Magnitude* from = at(slice, source);
      const auto pick = [from](std::int64_t column) { return column == kPadding ? 0 : from[column]; };
      std::transform(table.begin(), table.begin() + first, line, pick);
      if (end > first) std::copy_n(from + table[first], end - first, line + first);
      std::transform(table.begin() + end, table.end(), line + end, pick);
    }
  }
  std::fill_n(to + field.count - kSlack, kSlack, 0);
}

Verdict screen(const Tiling& tiling, const TileBox& box, const WinogradLoops& loops, Limits limits, Magnitude* fields,
               std::int64_t parts) {
  return Screen(tiling, box, loops, limits).run(fields, parts);
}

}  // namespace ortnorm::cpu::conv
