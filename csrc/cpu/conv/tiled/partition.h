// Divides a convolution's tiles into boxes that suit the caches, and those into tasks.
//
// No choice here changes the order of a sum, so all may depend on the machine and the thread count.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/conv/tiled/tiling.h"
#include "cpu/gemm/packed_b.h"

namespace ortnorm::cpu::conv {

// The tiles of one set of GEMMs, numbered sample by sample and then row-major. Their packed A is
// [input positions][channel blocks][samples][slices][pieces][rows of a slice] vectors.
struct TileBox {
  std::int64_t index;  // among the partition's; each of its `copies` counts anew
  Range samples;
  std::array<Range, 3> tiles;
  // The slices of the input that it reads. The tiles at depth z have slice z + tap * tap_step for each tap in depth, so
  // taps that are neighbours share them.
  std::int64_t slices;
  std::int64_t tap_step;
  std::int64_t slice_rows;  // of A and C, for the tiles at one depth
  std::int64_t block_stride;
  std::int64_t position_stride;

  std::int64_t m() const { return samples.count * tiles[kDepth].count * slice_rows; }
};

// The part of each output plane that a box makes.
Extent output_extent(const Tiling& tiling, const TileBox& box);

// What an algorithm wants of its boxes.
struct BoxSize {
  std::int64_t m;
  bool has_overhead = false;  // Each box has a cost of its own, so it should not be much smaller.
  bool rounds = false;
};

class Partition {
 public:
  Partition(const Tiling& tiling, BoxSize wanted, const gemm::Kernels& kernels, std::int64_t panels,
            std::int64_t threads);

  TileBox box(std::int64_t index) const;  // The first is the largest.
  // Any other. It has several samples only if the tiling joins them.
  TileBox box(Range samples, const std::array<Range, 3>& tiles) const;

  std::int64_t channel_blocks;
  std::int64_t boxes;
  // As a rule a box is a task, and `wave` is 0. If they are too few to share out, each may be several tasks, which
  // each pack a copy of A for their part of the panels. That takes about as long as reading A from another core.
  std::int64_t copies = 1;
  // Or else that many boxes at a time have their A packed in `pack_parts` tasks each, and then each panel of each is a
  // task.
  std::int64_t wave = 0;
  std::int64_t pack_parts = 1;
  // If the panels are too few as well, each row of positions is a task, and afterwards each block of filters.
  bool by_rows = false;

 private:
  enum class Tasks : std::uint8_t { kBoxes, kPanels, kRows };
  struct Cut {
    double time;  // of the longest path
    std::int64_t m;
    Tasks tasks;
    std::int64_t copies = 1;
  };

  void choose_shape(std::int64_t m);
  std::int64_t wave_of(std::int64_t threads) const;
  Cut best_cut(BoxSize wanted, std::int64_t panels, std::int64_t threads) const;  // of the present boxes

  const Tiling& tiling_;
  std::int64_t lanes_;
  std::int64_t panel_vectors_;
  std::array<std::int64_t, 4> parts_{};  // along the samples and the three axes
};

}  // namespace ortnorm::cpu::conv
