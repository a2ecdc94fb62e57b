// Finding the outputs that Winograd's algorithm may not give.
//
// The outputs of a tile share their rounding errors, which grow with the largest input of the whole tile. An output's
// error must be bounded by its own window instead. So each place of the input gets a magnitude, the largest over its
// channels, and each window the largest of its places. Then:
//
//   - the sum over a window of zeros is set to zero;
//   - a tile is computed again, by direct sums, if any other window of it is far smaller than the tile's largest input,
//     or if that input is huge or not finite. A window with a NaN gives NaN either way, and does not count.
//
// A verdict follows from a tile's own inputs, so it does not depend on how the work was cut.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/norm_conv/cut.h"

namespace ortnorm::cpu::conv {

// The magnitudes of what a block's tiles read, once upsampled and padded, are [samples][slices][rows][columns].
struct Field {
  Field(const Tiling& tiling, const Block& block);

  std::int64_t slices;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t count;  // of all, and kSlack more
};

// Outputs: one sample, then depth, height and width.
using Box = std::array<Range, 4>;

struct Verdict {
  // Empty, or a byte for each of the block's outputs, [samples][depth][height][width]: whether its sum is zero.
  std::vector<std::uint8_t> zeros;
  std::vector<Box> direct;
};

// `fields` are those of `parts` sets of channels, one after another. They are overwritten.
Verdict screen(const Tiling& tiling, const Block& block, const Loops& loops, Magnitude* fields, std::int64_t parts);

// The same outputs in fewer boxes. Two are joined only if the result has at most `most` outputs.
void join_boxes(std::vector<Box>& boxes, std::int64_t most, bool across_samples);

}  // namespace ortnorm::cpu::conv
