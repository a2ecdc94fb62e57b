#include "cpu/conv/tiled/partition.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kSmallestM = 4;
constexpr std::int64_t kWaveBytes = 8 << 20;
// Starting on another piece of a row costs as much as reading this many elements of it.
constexpr double kRowCost = 128;

bool shares_slices(const Tiles& depth) { return depth.step == 1 && depth.gap == 1; }

}  // namespace

Extent output_extent(const Tiling& tiling, const TileBox& box) {
  Extent extent{};
  for (const int axis : {kDepth, kHeight, kWidth}) {
    const std::int64_t size = tiling.tiles[axis].outputs;
    const std::int64_t first = box.tiles[axis].first * size;
    extent[axis] = {first, std::min(box.tiles[axis].count * size, tiling.geometry.axes[axis].output - first)};
  }
  return extent;
}

Partition::Partition(const Tiling& tiling, BoxSize wanted, const gemm::Kernels& kernels, std::int64_t panels,
                     std::int64_t threads)
    : channel_blocks(ceil_div(tiling.geometry.channels, kernels.lanes)),
      tiling_(tiling),
      lanes_(kernels.lanes),
      panel_vectors_(kernels.interleaved.columns / lanes_) {
  // The wanted size comes first. Boxes of another may share out more evenly.
  choose_shape(wanted.m);
  if (balanced(boxes, threads)) return;
  Cut best{HUGE_VAL, 0, Tasks::kBoxes};
  for (std::int64_t m = wanted.m * 4 / 3, last = 0; m >= kSmallestM; m = std::min(m, box(0).m()) * 3 / 4) {
    choose_shape(m);
    if (std::exchange(last, boxes) == boxes) continue;
    Cut cut = best_cut(wanted, panels, threads);
    cut.m = m;
    best = cut.time < best.time * 0.98 ? cut : best;
    if (boxes >= 8 * threads) break;
  }
  choose_shape(best.m);
  copies = best.copies;
  if (best.tasks == Tasks::kBoxes) return;
  wave = wave_of(threads);
  pack_parts = std::min(channel_blocks, ceil_div(4 * threads, wave));
  by_rows = best.tasks == Tasks::kRows;
}

std::int64_t Partition::wave_of(std::int64_t threads) const {
  const std::int64_t bytes = box(0).position_stride * tiling_.input_positions * std::int64_t{sizeof(float)};
  return ceil_div(boxes, ceil_div(boxes * bytes, std::max(kWaveBytes, threads << 20)));
}

// Times are those of vector multiply-adds.
Partition::Cut Partition::best_cut(BoxSize wanted, std::int64_t panels, std::int64_t threads) const {
  constexpr double kBarrier = 16000;
  constexpr double kMoving = 12000;  // X and Y between cores, for any cut at all
  constexpr double kSharing = 1.3;   // for packing or writing what another core multiplies
  constexpr double kReading = 0.25;  // of the time of packing, for a core that did not
  const std::int64_t m = box(0).m();
  const std::int64_t filter_blocks = ceil_div(tiling_.geometry.filters, lanes_);
  const std::int64_t panel_blocks = std::min(filter_blocks, panel_vectors_);
  const double pack = product_of(m + 4, tiling_.input_positions + 1, channel_blocks, wanted.rounds ? 24 : 12);
  const double write = product_of(m + 4, tiling_.output_positions, filter_blocks, 10);
  const double multiply =
      product_of(m + (wanted.has_overhead ? 6 : 2), tiling_.terms.size(), tiling_.position_rows,
                 tiling_.position_columns, channel_blocks, lanes_, filter_blocks, wanted.rounds ? 0.6 : 1);
  const std::int64_t together = wave_of(threads);
  // With a barrier after each wave.
  const auto stage = [&](double time, std::int64_t parts) {
    return product_of(ceil_div(boxes, together),
                      product_of(ceil_div(together * parts, threads), time) / static_cast<double>(parts) + kBarrier);
  };
  const double packing = kMoving + stage(kSharing * pack, std::min(channel_blocks, ceil_div(4 * threads, together)));
  const auto own_packing = [&](std::int64_t parts) {
    const double share =
        product_of(std::min(ceil_div(panels, parts) * panel_blocks, filter_blocks)) / product_of(filter_blocks);
    return Cut{product_of(ceil_div(boxes * parts, threads), pack + share * (multiply + write)) +
                   (boxes * parts > 1 ? kBarrier + kMoving : 0),
               0, Tasks::kBoxes, parts};
  };
  const Cut cuts[] = {
      own_packing(1),
      own_packing(std::min(panels, threads / std::gcd(boxes, threads))),
      {packing + kReading * pack +
           stage(product_of(panels * panel_blocks, multiply + write) / product_of(filter_blocks), panels),
       0, Tasks::kPanels},
      {packing + kReading * pack + stage(multiply, panels * tiling_.position_rows) +
           stage(kSharing * write, filter_blocks),
       0, Tasks::kRows}};
  return *std::min_element(cuts, cuts + (tiling_.position_rows > 1 ? 4 : 3),
                           [](const Cut& a, const Cut& b) { return a.time < b.time; });
}

// Of the boxes of about that size, the one that is cheapest to read.
void Partition::choose_shape(std::int64_t m) {
  const auto& tiles = tiling_.tiles;
  const std::int64_t samples = tiling_.geometry.samples;
  const std::int64_t wanted = std::max<std::int64_t>(m / tiling_.phases, 1);  // tiles
  const auto parts = [](std::int64_t count, std::int64_t most) {
    return std::clamp<std::int64_t>((count + most * 3 / 4) / std::max<std::int64_t>(most, 1), 1, count);
  };
  // How much more a box reads than it would if windows did not overlap.
  const auto halo = [&](int axis, std::int64_t count) {
    if (axis == kDepth && !shares_slices(tiles[axis])) return 1.0;
    return static_cast<double>(tiles[axis].span(count)) / static_cast<double>(count * tiles[axis].step);
  };
  double best = HUGE_VAL;
  for (std::int64_t depth = 1; depth <= wanted && depth < 2 * tiles[kDepth].count; depth *= 2) {
    for (std::int64_t height = 1; depth * height <= wanted && height < 2 * tiles[kHeight].count; height *= 2) {
      std::array<std::int64_t, 4> cut{};
      std::array<std::int64_t, 3> shape{};
      std::int64_t left = wanted;
      const auto fit = [&](int axis, std::int64_t most) {
        cut[axis + 1] = parts(tiles[axis].count, most);
        shape[axis] = ceil_div(tiles[axis].count, cut[axis + 1]);
        left = std::max<std::int64_t>(left / shape[axis], 1);
      };
      fit(kWidth, wanted / (depth * height));
      fit(kHeight, std::max<std::int64_t>(left / depth, 1));
      fit(kDepth, left);
      cut[0] = parts(samples, tiling_.joins_samples() && cut[1] == 1 ? left : 1);
      const double ends = cut[3] == 1 ? 1 : 1 + kRowCost / static_cast<double>(shape[kWidth] * tiles[kWidth].step);
      const double count = static_cast<double>(ceil_div(samples, cut[0]) * shape[0] * shape[1] * shape[2]);
      const double cost = halo(kDepth, shape[0]) * halo(kHeight, shape[1]) * halo(kWidth, shape[2]) * ends *
                          std::max(1.0, static_cast<double>(wanted) / count);
      if (cost < best) {
        best = cost;
        parts_ = cut;
      }
    }
  }
  boxes = parts_[0] * parts_[1] * parts_[2] * parts_[3];
}

TileBox Partition::box(std::int64_t index) const {
  std::array<Range, 3> tiles{};
  std::int64_t rest = index;
  for (const int axis : {kWidth, kHeight, kDepth}) {
    tiles[axis] = part_of(tiling_.tiles[axis].count, parts_[axis + 1], rest % parts_[axis + 1]);
    rest /= parts_[axis + 1];
  }
  TileBox made = box(part_of(tiling_.geometry.samples, parts_[0], rest), tiles);
  made.index = index;
  return made;
}

TileBox Partition::box(Range samples, const std::array<Range, 3>& tiles) const {
  TileBox box{0, samples, tiles, 0, 0, 0, 0, 0};
  const Tiles& depth = tiling_.tiles[kDepth];
  box.tap_step = shares_slices(depth) ? 1 : tiles[kDepth].count;
  box.slices = tiles[kDepth].count + (depth.window - 1) * box.tap_step;
  box.slice_rows = tiles[kHeight].count * tiles[kWidth].count * tiling_.phases;
  box.block_stride = staggered((samples.count * box.slices * tiling_.pieces * box.slice_rows + lanes_) * lanes_);
  box.position_stride = staggered(channel_blocks * box.block_stride);
  return box;
}

}  // namespace ortnorm::cpu::conv
