// From a box's matrices C to the output, a few rows of tiles at a time.
#include <algorithm>

#include "cpu/conv/tiled/tiled_gemm.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

// Rows are written about this many vectors at a time, which stay in the first-level cache.
constexpr std::int64_t kBatch = 192;

struct Batch {
  Batch(const Tiling& tiling, std::int64_t width, std::int64_t lanes)
      : tile_rows(ceil_div(kBatch, tiling.tiles[kHeight].outputs * width)),
        floats(staggered(
            (tile_rows * tiling.tiles[kHeight].outputs * width + tiling.tiles[kWidth].outputs + 2 * lanes) * lanes)) {}

  std::int64_t tile_rows;
  std::int64_t floats;  // of its vectors, and of what loops write past them
};

}  // namespace

// The Writer's scratch, then the assembled vectors, then the scratch for assembling.
std::int64_t TiledGemm::output_scratch_floats(const TileBox& box) const {
  const Batch batch(tiling_, output_extent(tiling_, box)[kWidth].count, lanes_);
  return 3 * batch.floats + box.tiles[kWidth].count * tiling_.output_positions * lanes_;
}

// `c` is that of the first of those blocks of filters.
void TiledGemm::write_outputs(const TileBox& box, Range blocks, const float* c, float* scratch) const {
  const CLayout layout = c_layout(box);
  const auto [depth, height, width] = output_extent(tiling_, box);
  const Batch batch(tiling_, width.count, lanes_);
  const std::int64_t tile_depth = tiling_.tiles[kDepth].outputs;
  const std::int64_t tile_height = tiling_.tiles[kHeight].outputs;
  const std::int64_t tile_rows = box.tiles[kHeight].count;
  const std::int64_t row_floats = box.slice_rows / tile_rows * lanes_;
  const std::int64_t depth_stride = tiling_.output_positions / tile_depth * layout.position_stride;
  for (std::int64_t block = 0; block < blocks.count; ++block) {
    for (std::int64_t sample = 0; sample < box.samples.count; ++sample) {
      for (std::int64_t z = 0; z < depth.count; ++z) {
        const float* slice = c + block * layout.block_stride + z % tile_depth * depth_stride +
                             (sample * box.tiles[kDepth].count + z / tile_depth) * box.slice_rows * lanes_;
        for (std::int64_t first = 0; first < tile_rows; first += batch.tile_rows) {
          const std::int64_t count = std::min(batch.tile_rows, tile_rows - first);
          const std::int64_t y = first * tile_height;
          const Range rows{height.first + y, std::min(count * tile_height, height.count - y)};
          const std::int64_t first_output = ((sample * depth.count + z) * height.count + y) * width.count;
          const float* vectors = assemble({box, slice + first * row_floats, layout.position_stride, count, width.count,
                                           first_output, rows.count * width.count},
                                          scratch + batch.floats, scratch + 2 * batch.floats);
          writer_.write(box.samples.first + sample, blocks.first + block, depth.first + z, rows, width, vectors,
                        scratch);
        }
      }
    }
  }
}

}  // namespace ortnorm::cpu::conv
