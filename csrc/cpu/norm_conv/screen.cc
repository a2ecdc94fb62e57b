#include "cpu/norm_conv/screen.h"

#include <algorithm>
#include <tuple>

#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr Magnitude kOctave = 1 << 23;
// A tile's largest input may be 2^4 times a window's. The tiles of trained networks seldom differ more.
constexpr Magnitude kWidestRange = 4 * kOctave;
constexpr Magnitude kHuge = (127 + 70) * kOctave;  // 2^70
constexpr Magnitude kInfinity = 255 * kOctave;

bool is_covered(Magnitude window, Magnitude tile) {
  return window > 0 && tile - window <= kWidestRange && tile < kHuge;
}

class Screen {
 public:
  Screen(const Tiling& tiling, const Block& block, const Loops& loops)
      : tiling_(tiling), block_(block), loops_(loops) {}

  Verdict run(Magnitude* fields, std::int64_t parts) {
    if (parts > 1) loops_.largest(fields, parts, field_.count, field_.count - kSlack, fields);
    const auto& axes = tiling_.geometry.axes;
    const std::int64_t slice = field_.rows * pitch_;
    const std::int64_t size = field_.count - kSlack;
    // From here on, slice z holds what the outputs at depth z read.
    if (const std::int64_t taps = axes[kDepth].kernel, step = block_.tap_step * slice; taps > 1) {
      loops_.largest(fields, taps, step, size - (taps - 1) * step, fields);
    }
    Scratch<Magnitude, 16384> room(slice + 2 * pitch_ + 3 * kSlack);
    windows_ = room.data();
    highs_ = windows_ + slice + kSlack;
    lows_ = highs_ + pitch_ + kSlack;
    for (std::int64_t sample = 0; sample < block_.samples.count; ++sample) {
      for (std::int64_t z = 0; z < box_[kDepth].count; ++z) {
        screen_slice(fields + (sample * field_.slices + z) * slice, sample, z);
      }
    }
    return std::move(verdict_);
  }

 private:
  void screen_slice(const Magnitude* places, std::int64_t sample, std::int64_t z) {
    const Axis& width = tiling_.geometry.axes[kWidth];
    const Tiles& down = tiling_.tiles[kHeight];
    const Tiles& along = tiling_.tiles[kWidth];
    const std::int64_t size = box_[kHeight].count * pitch_;
    loops_.largest(places, tiling_.geometry.axes[kHeight].kernel, pitch_, size, windows_);
    loops_.largest(windows_, width.kernel, width.dilation, size - (width.kernel - 1) * width.dilation, windows_);
    for (std::int64_t y = 0; y < box_[kHeight].count; y += down.outputs) {
      const Range rows{y, std::min(down.outputs, box_[kHeight].count - y)};
      loops_.largest(places + y * pitch_, down.window, pitch_, pitch_, highs_);
      loops_.smallest(windows_ + y * pitch_, rows.count, pitch_, box_[kWidth].count, lows_);
      for (std::int64_t x = 0; x < box_[kWidth].count; x += along.outputs) {
        const Range columns{x, std::min(along.outputs, box_[kWidth].count - x)};
        Magnitude high = 0;
        Magnitude low = kInfinity;
        for (std::int64_t at = x; at < x + along.window; ++at) high = std::max(high, highs_[at]);
        for (std::int64_t at = x; at < columns.end(); ++at) low = std::min(low, lows_[at]);
        if (high != 0 && !is_covered(low, high)) screen_tile({{{sample, 1}, {z, 1}, rows, columns}}, high);
      }
    }
  }

  // `tile` is counted from the block's corner.
  void screen_tile(Box tile, Magnitude high) {
    const auto& [sample, depth, rows, columns] = tile;
    const std::int64_t width = box_[kWidth].count;
    const std::int64_t slice = box_[kHeight].count * width;
    verdict_.zeros.resize(block_.samples.count * box_[kDepth].count * slice);
    std::uint8_t* zeros = &verdict_.zeros[(sample.first * box_[kDepth].count + depth.first) * slice];
    bool is_direct = false;
    for (std::int64_t y = rows.first; y < rows.end(); ++y) {
      for (std::int64_t x = columns.first; x < columns.end(); ++x) {
        const Magnitude window = windows_[y * pitch_ + x];
        zeros[y * width + x] = window == 0 ? 1 : 0;
        is_direct |= window != 0 && window <= kInfinity && !is_covered(window, high);
      }
    }
    if (!is_direct) return;
    tile[0].first += block_.samples.first;
    for (const int axis : {kDepth, kHeight, kWidth}) tile[axis + 1].first += box_[axis].first;
    verdict_.direct.push_back(tile);
  }

  const Tiling& tiling_;
  const Block& block_;
  const Loops& loops_;
  const Field field_{tiling_, block_};
  const std::int64_t pitch_ = field_.columns;
  const std::array<Range, 3> box_ = output_box(tiling_, block_);
  Magnitude* windows_ = nullptr;  // of a slice's outputs
  Magnitude* highs_ = nullptr;    // for each column of a row of tiles: the largest place
  Magnitude* lows_ = nullptr;     // and the smallest window
  Verdict verdict_;
};

std::int64_t span_of(const Tiles& along, std::int64_t tiles) { return (tiles - 1) * along.outputs + along.window; }

}  // namespace

Field::Field(const Tiling& tiling, const Block& block)
    : slices(tiling.in_pieces() ? 1 : block.slices),
      rows(tiling.in_pieces() ? 1 : span_of(tiling.tiles[kHeight], block.tiles[kHeight].count)),
      columns(span_of(tiling.tiles[kWidth], block.tiles[kWidth].count)),
      count(block.samples.count * slices * rows * columns + kSlack) {}

Verdict screen(const Tiling& tiling, const Block& block, const Loops& loops, Magnitude* fields, std::int64_t parts) {
  return Screen(tiling, block, loops).run(fields, parts);
}

void join_boxes(std::vector<Box>& boxes, std::int64_t most, bool across_samples) {
  for (int axis = 3; axis >= (across_samples ? 0 : 1); --axis) {
    // Boxes that differ along this axis alone become neighbours.
    const auto line = [axis](const Box& box) {
      const Range a = box[(axis + 1) % 4];
      const Range b = box[(axis + 2) % 4];
      const Range c = box[(axis + 3) % 4];
      return std::array{a.first, a.count, b.first, b.count, c.first, c.count};
    };
    std::sort(boxes.begin(), boxes.end(), [&](const Box& a, const Box& b) {
      return std::tuple(line(a), a[axis].first) < std::tuple(line(b), b[axis].first);
    });
    std::vector<Box> joined;
    for (const Box& box : boxes) {
      const std::int64_t section = box[0].count * box[1].count * box[2].count * box[3].count / box[axis].count;
      if (!joined.empty() && line(joined.back()) == line(box) && joined.back()[axis].end() == box[axis].first &&
          (joined.back()[axis].count + box[axis].count) * section <= most) {
        joined.back()[axis].count += box[axis].count;
      } else {
        joined.push_back(box);
      }
    }
    boxes = std::move(joined);
  }
}

}  // namespace ortnorm::cpu::conv
