// Finding the outputs that Winograd's algorithm may not give.
//
// An output's footprint is the inputs under its taps, such as 3x3, and a tile's window is the union of those. The
// outputs of a tile share their rounding errors, which grow with the largest input of the whole window, but an output's
// error must be bounded by its own footprint. So each place of the input gets a magnitude, the largest over its
// channels, and each footprint the largest of its places. Then:
//
//   - the sum over a footprint of zeros is set to zero;
//   - a tile is computed again, by direct sums, if any other footprint in it is far smaller than its largest input, or
//     if that input is out of range. A footprint with a NaN gives NaN either way, and does not count.
//
// A verdict follows from a tile's own inputs, so it does not depend on how the work is shared out.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/conv/tiled/windows.h"
#include "cpu/conv/winograd/loops.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::conv {

// The sizes of a box's field: the magnitudes of what its tiles read, once upsampled and padded, as
// [samples][slices][rows][columns].
struct Field {
  Field(const Tiling& tiling, const TileBox& box);

  std::int64_t slices;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t count;  // of all, and kSlack more
};

// Collects the magnitudes of a box's part of the input, as that is read.
class Meter {
 public:
  Meter(const Tiling& tiling, const TileBox& box, const Reach& rows, const Reach& columns);

  // Of that row of `rows.source`. Slices are counted through all samples.
  Magnitude* at(std::int64_t slice, std::int64_t row) {
    return &values_[(slice * rows_.source.count + row) * columns_.source.count];
  }

  void write_field(Magnitude* to);

 private:
  const Tiling& tiling_;
  const TileBox& box_;
  const Reach& rows_;
  const Reach& columns_;
  Scratch<Magnitude, 16384> values_;
};

struct Verdict {
  // Empty, or a byte for each of the box's outputs, [samples][depth][height][width]: whether its sum is zero.
  std::vector<std::uint8_t> zeros;
  std::vector<Patch> direct;
};

// The magnitudes that a tile's largest input may have, as powers of two.
struct Limits {
  int least;
  int most;
};

// `fields` are those of `parts` sets of channels, one after another. They are overwritten.
Verdict screen(const Tiling& tiling, const TileBox& box, const WinogradLoops& loops, Limits limits, Magnitude* fields,
               std::int64_t parts);

}  // namespace ortnorm::cpu::conv
