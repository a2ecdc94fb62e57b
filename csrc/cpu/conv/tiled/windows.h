// Reads the windows of a box of tiles. Each row of the input is read once, just before the first tiles that need it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cpu/conv/reader.h"
#include "cpu/conv/tiled/partition.h"

namespace ortnorm::cpu::conv {

// What a box reads along one axis, once upsampled and padded.
struct Reach {
  // With `overlapping`, the table runs from the first window's start to the last one's end. Otherwise it is
  // [window][tiles].
  Reach(const Tiling& tiling, int axis, Range tiles, bool overlapping);

  Range source{0, 0};               // the part of the input
  std::vector<std::int64_t> table;  // indices into that part, or kPadding
};

class Windows {
 public:
  // `scratch_floats` is for the caller. It takes the thread's Workspace::kTask.
  Windows(const Reader& reader, const Tiling& tiling, const TileBox& box, std::int64_t lanes, bool overlapping,
          std::int64_t scratch_floats);

  // Goes through those blocks of channels, each sample and each slice. It fills in the rows of `a` whose slice is
  // padding, and for the others calls:
  //
  //   on_read(block, slice counted through all samples, first row, vectors, count)   as rows of `rows.source` arrive
  //   on_tiles(the rows of the window, where they go in A)                           for each row of tiles
  template <class OnRead, class OnTiles>
  void for_each(Range blocks, float* a, const OnRead& on_read, const OnTiles& on_tiles) {
    const std::int64_t slice_floats = tiling_.pieces * box_.slice_rows * lanes_;
    for (std::int64_t block = blocks.first; block < blocks.end(); ++block) {
      float* to = a + block * box_.block_stride;
      for (std::int64_t sample = 0; sample < box_.samples.count; ++sample) {
        const Reader::ChannelBlock channels(reader_, box_.samples.first + sample, block);
        for (std::int64_t slice = 0; slice < box_.slices; ++slice, to += slice_floats) {
          const std::int64_t z = source_slice(slice);
          if (z == kPadding || columns.source.count == 0) {
            clear(to, slice_floats);
            continue;
          }
          const auto on_rows = [&](std::int64_t row, const float* vectors, std::int64_t count) {
            on_read(block, sample * box_.slices + slice, row, vectors, count);
          };
          read_slice(channels, z, to, on_rows, on_tiles);
        }
      }
    }
  }

  const Reach rows;
  const Reach columns;
  float* scratch;

 private:
  // Rows are read this many vectors at a time, which stay in the first-level cache until they are used.
  static constexpr std::int64_t kBatch = 128;

  template <class OnRows, class OnTiles>
  void read_slice(const Reader::ChannelBlock& channels, std::int64_t z, float* to, const OnRows& on_rows,
                  const OnTiles& on_tiles) {
    const std::int64_t width = columns.source.count;
    const std::int64_t batch = ceil_div(kBatch, width);
    const std::int64_t tile_rows = box_.tiles[kHeight].count;
    std::int64_t ready = 0;
    for (std::int64_t tile_row = 0; tile_row < tile_rows; ++tile_row, to += box_.tiles[kWidth].count * lanes_) {
      for (std::size_t index = 0; index < window_.size(); ++index) {
        const std::int64_t row = rows.table[index * tile_rows + tile_row];
        while (row >= ready) {
          const std::int64_t count = std::min(batch, rows.source.count - ready);
          float* const vectors = vectors_ + ready * width * lanes_;
          channels.read(z, {rows.source.first + ready, count}, columns.source, vectors);
          on_rows(ready, vectors, count * width);
          ready += count;
        }
        window_[index] = row == kPadding ? zeros_ : vectors_ + row * width * lanes_;
      }
      on_tiles(window_, to);
    }
  }

  std::int64_t source_slice(std::int64_t slice) const;
  void clear(float* to, std::int64_t floats) const;

  const Reader& reader_;
  const Tiling& tiling_;
  const TileBox& box_;
  const std::int64_t lanes_;
  std::vector<const float*> window_;
  float* vectors_;  // [rows.source][columns.source]
  float* zeros_;    // a row of padding
};

}  // namespace ortnorm::cpu::conv
