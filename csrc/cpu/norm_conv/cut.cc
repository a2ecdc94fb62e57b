#include "cpu/norm_conv/cut.h"

#include <algorithm>
#include <cmath>

#include "core/tensor.h"
#include "cpu/norm_conv/workspace.h"

namespace ortnorm::cpu::conv {

namespace {

// Measured with benchmarks/layers.py, on cores with 32 KB of first-level cache and 512 KB or 1 MB of second.

// The channels that are summed in registers have this many weights for one position and band: half of the first-level
// cache. Longer sums would also round more.
constexpr std::int64_t kChunkWeights = 4096;
constexpr std::int64_t kLongestChunk = 128;
// Transforming the weights costs about as much as the products of 6 tiles.
constexpr std::int64_t kWinogradTiles = 96;
// With no more input and output channels than this together, a block has twice as many.
constexpr std::int64_t kNarrowChannels = 64;
constexpr std::int64_t kFewestTiles = 24;
// A direct block's input stays in the second-level cache.
constexpr std::int64_t kDirectBytes = 256 << 10;
// Transformed weights up to this size are cheaper to read for each block than to make again.
constexpr std::int64_t kSharedBytes = 5 << 19;
constexpr std::int64_t kWaveBytes = 8 << 20;
// Starting on another piece of a row costs as much as reading this many elements of it.
constexpr double kRowCost = 128;

bool shares_slices(const Tiles& depth) { return depth.step == 1 && depth.gap == 1; }

}  // namespace

std::array<Range, 3> output_box(const Tiling& tiling, const Block& block) {
  std::array<Range, 3> box{};
  for (const int axis : {kDepth, kHeight, kWidth}) {
    const std::int64_t size = tiling.tiles[axis].outputs;
    const std::int64_t first = block.tiles[axis].first * size;
    box[axis] = {first, std::min(block.tiles[axis].count * size, tiling.geometry.axes[axis].output - first)};
  }
  return box;
}

Cut::Cut(const Tiling& tiling, const Loops& loops, std::int64_t processors)
    : groups(ceil_div(tiling.geometry.channels, loops.lanes)),
      output_groups(ceil_div(tiling.geometry.outputs, loops.lanes)),
      tiling_(tiling),
      lanes_(loops.lanes) {
  const auto& tiles = tiling.tiles;
  const std::int64_t all = tiling.geometry.samples * tiles[kDepth].count * tiles[kHeight].count * tiles[kWidth].count;
  const auto terms = static_cast<std::int64_t>(tiling.terms.size()) * tiling.rows * tiling.columns;
  const std::int64_t weight_bytes = terms * groups * output_groups * lanes_ * lanes_ * 4;
  shared_weights = tiling.winograd() && weight_bytes <= kSharedBytes && all >= 2 * kWinogradTiles;
  const bool transforms = tiling.winograd() && !shared_weights;
  const std::int64_t longest = std::min(kLongestChunk, kChunkWeights / (loops.band * lanes_));
  chunk = ceil_div(groups, ceil_div(groups * lanes_, longest));
  bands = ceil_div(output_groups, loops.band);
  const std::int64_t tile_bytes = tiling.input_positions * groups * lanes_ * 4;
  std::int64_t wanted =
      tiling.winograd() ? kWinogradTiles : std::clamp(kDirectBytes / tile_bytes, kWinogradTiles, 8 * kWinogradTiles);
  if (shared_weights && (groups + output_groups) * lanes_ <= kNarrowChannels) wanted *= 2;
  choose_box(wanted);
  if (balanced(blocks, processors)) return;
  // Blocks of another size may share out evenly.
  for (const std::int64_t sixths : {8, 5, 4, 3}) {
    if (transforms && sixths < 5) break;
    choose_box(wanted * sixths / 6);
    if (balanced(blocks, processors)) return;
  }
  choose_box(wanted);
  // Smaller blocks cost little where they do not each transform the weights.
  while (tiling.rows == 1 && wanted > kFewestTiles && !balanced(blocks * bands, processors)) {
    wanted = wanted * 3 / 4;
    choose_box(wanted);
  }
  if (balanced(blocks, processors)) return;
  const std::int64_t bytes = block(0).position_stride * tiling.input_positions * 4;
  wave = ceil_div(blocks, ceil_div(blocks * bytes, std::max(kWaveBytes, processors << 20)));
  input_parts = std::min(groups, ceil_div(4 * processors, wave));
  by_rows = tiling.rows > 1 && !balanced(wave * bands, processors);
}

// Of the boxes with about that many tiles, the one that is cheapest to read.
void Cut::choose_box(std::int64_t wanted) {
  const auto& tiles = tiling_.tiles;
  const std::int64_t samples = tiling_.geometry.samples;
  const auto parts = [](std::int64_t count, std::int64_t room) {
    return std::clamp<std::int64_t>((count + room * 3 / 4) / std::max<std::int64_t>(room, 1), 1, count);
  };
  if (tiling_.in_pieces()) {  // Interleaved tiles stay together.
    const std::int64_t room = std::max<std::int64_t>(wanted / tiles[kHeight].count, 1);
    const std::int64_t along = parts(tiles[kWidth].count, room);
    parts_ = {tiles[kDepth].window == 1 ? parts(samples, room / ceil_div(tiles[kWidth].count, along)) : samples, 1, 1,
              along};
    blocks = parts_[0] * along;
    return;
  }
  const auto halo = [&](int axis, std::int64_t count) {
    const Tiles& along = tiles[axis];
    if (axis == kDepth && !shares_slices(along)) return 1.0;
    return static_cast<double>((count - 1) * along.step + (along.window - 1) * along.gap + 1) /
           static_cast<double>(count * along.step);
  };
  double best = HUGE_VAL;
  for (std::int64_t depth = 1; depth <= wanted; depth *= 2) {
    for (std::int64_t height = 1; depth * height <= wanted; height *= 2) {
      std::array<std::int64_t, 4> cut{};
      std::array<std::int64_t, 3> box{};
      std::int64_t room = wanted;
      const auto fit = [&](int axis, std::int64_t most) {
        cut[axis + 1] = parts(tiles[axis].count, most);
        box[axis] = ceil_div(tiles[axis].count, cut[axis + 1]);
        room = std::max<std::int64_t>(room / box[axis], 1);
      };
      fit(kWidth, wanted / (depth * height));
      fit(kHeight, std::max<std::int64_t>(room / depth, 1));
      fit(kDepth, room);
      cut[0] = parts(samples, tiles[kDepth].window == 1 && cut[1] == 1 ? room : 1);
      const double ends = cut[3] == 1 ? 1 : 1 + kRowCost / static_cast<double>(box[kWidth] * tiles[kWidth].step);
      const double count = static_cast<double>(ceil_div(samples, cut[0]) * box[0] * box[1] * box[2]);
      const double cost = halo(kDepth, box[0]) * halo(kHeight, box[1]) * halo(kWidth, box[2]) * ends *
                          std::max(1.0, static_cast<double>(wanted) / count);
      if (cost < best) {
        best = cost;
        parts_ = cut;
      }
    }
  }
  blocks = parts_[0] * parts_[1] * parts_[2] * parts_[3];
}

Block Cut::block(std::int64_t index) const {
  std::array<Range, 3> tiles{};
  for (const int axis : {kWidth, kHeight, kDepth}) {
    tiles[axis] = part_of(tiling_.tiles[axis].count, parts_[axis + 1], index % parts_[axis + 1]);
    index /= parts_[axis + 1];
  }
  return block(part_of(tiling_.geometry.samples, parts_[0], index), tiles);
}

Block Cut::block(Range samples, const std::array<Range, 3>& tiles) const {
  Block block{samples, tiles, 0, 0, 0, 0};
  const Tiles& depth = tiling_.tiles[kDepth];
  block.tap_step = shares_slices(depth) ? 1 : block.tiles[kDepth].count;
  block.slices = block.tiles[kDepth].count + (depth.window - 1) * block.tap_step;
  block.group_stride = staggered((block.samples.count * block.slices * block.slice_tiles() + lanes_) * lanes_);
  block.position_stride = staggered(groups * block.group_stride);
  return block;
}

}  // namespace ortnorm::cpu::conv
