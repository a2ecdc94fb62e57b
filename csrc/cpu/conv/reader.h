// Reads a convolution's input, which is plain NCHW, and applies the norm on the way.
//
// A channel block is as many consecutive channels as a vector has lanes. Read as in NCHWc, each vector holds one
// channel block at one place.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/conv/geometry.h"
#include "cpu/conv/loops.h"
#include "cpu/gemm/kernels.h"
#include "cpu/norm/prologue/prologue.h"

namespace ortnorm::cpu::conv {

// Appends the memory of a part of consecutive planes of those sizes.
void prefetch_planes(const void* first, std::int64_t planes, std::int64_t element_bytes,
                     const std::array<std::int64_t, 3>& sizes, const Extent& extent, std::vector<gemm::Span>& spans);

class Reader {
 public:
  Reader(const Geometry& geometry, const Prologue& input, const Isa& isa);

  // One channel block of one sample. Lanes past the last channel are zero.
  class ChannelBlock {
   public:
    ChannelBlock(const Reader& reader, std::int64_t sample, std::int64_t block);

    // [rows][columns] vectors of the slice at depth z. It may write up to `lanes` vectors too many.
    void read(std::int64_t z, Range rows, Range columns, float* to) const;

   private:
    const Reader& reader_;
    std::int64_t sample_;
    std::int64_t channels_;  // from this block's first to the last of all
    const void* planes_[kMaxLanes];
    ChannelMap map_;
  };

  // All places of those channel blocks, `block_stride` floats apart. Up to `lanes` vectors too many may follow each.
  // The geometry must be flattened.
  void read_blocks(std::int64_t sample, Range blocks, float* to, std::int64_t block_stride) const;

  // Those places of those channels, as rows `stride` apart. A row shorter than a vector is written as a whole one.
  void read_planar(std::int64_t sample, Range channels, Range places, float* to, std::int64_t stride) const;
  // Whole planes where they lie, or null unless they are consecutive, need neither converting nor a norm, and `margin`
  // floats on each side of them can be read too.
  const float* plain_planes(std::int64_t sample, Range channels, std::int64_t margin = 0) const;
  // How many of those channels are like the first in having such a margin, which the planes at either end lack.
  std::int64_t alike_planes(Range channels, std::int64_t margin) const;

  // Appends the memory that reading this will need.
  void prefetch(std::int64_t sample, Range channels, const Extent& extent, std::vector<gemm::Span>& spans) const;

 private:
  std::int64_t planes_beside(std::int64_t margin) const {
    return margin == 0 ? 0 : ceil_div(margin, geometry_.input_plane());
  }

  const Geometry& geometry_;
  const Prologue& input_;
  const Loops& loops_;
  std::int64_t lanes_;
  gemm::Interleave interleave_;
};

}  // namespace ortnorm::cpu::conv
