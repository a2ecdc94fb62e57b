// A convolution as GEMMs over tiles of its output.
//
// Each tile is a row of the matrices A and C, so M counts tiles, K channels and N filters. What a tile reads is its
// window. There are several A and several C, and a position says which: in a direct sum a tap, and in Winograd's
// algorithm a coordinate of the transformed tile. So a direct 3x3 has tiles of one output, nine A and one C, and
// Winograd's has tiles of 4x4, and 6x6 of each.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/conv/geometry.h"

namespace ortnorm::cpu::conv {

// Along one axis, tile t writes `outputs` elements from t * outputs on, and reads `window` elements of the upsampled
// input, `gap` apart, from origin + t * step on.
struct Tiles {
  std::int64_t outputs;
  std::int64_t window;
  std::int64_t gap;
  std::int64_t origin;
  std::int64_t step;
  std::int64_t count;

  // From the first element that so many tiles read to the last.
  std::int64_t span(std::int64_t tiles) const { return (tiles - 1) * step + (window - 1) * gap + 1; }
};

// How an algorithm treats one axis.
struct AxisPlan {
  // Weights number `weights` take position `input` of the window to position `output` of the tile.
  struct Link {
    std::int64_t weights;
    std::int64_t input;
    std::int64_t output;
  };

  Tiles tiles;
  std::vector<Link> links;
  std::int64_t weights;  // how many there are along this axis
  std::int64_t input_positions;
  std::int64_t output_positions;
  std::int64_t batch = 1;  // A link stands for this many, on consecutive positions.
  // For a 1-D convolution. A dilation of d splits the input into d interleaved phases, each a row of A for every tile.
  // A long kernel is cut into pieces, whose products add up: link i reads piece i of the window.
  std::int64_t phases = 1;
  std::int64_t pieces = 1;
};

// With a link for each tap.
AxisPlan direct_axis(const Axis& axis, bool transposed);

// C[output] (+)= A[input] B[weights], for a grid of consecutive positions.
struct Term {
  std::int64_t weights;  // a set of the packed weights
  std::int64_t slice;    // in the window's depth
  std::int64_t piece;
  std::int64_t input;
  std::int64_t output;
  bool accumulate;  // An earlier term has the same output.
};

struct Tiling {
  Tiling(const Geometry& geometry, const std::array<AxisPlan, 3>& plans);

  // The index into the input of element `index` of tile `tile`'s window, or kPadding.
  std::int64_t source(int axis, std::int64_t tile, std::int64_t index) const;
  // Whether each term reads the rows of A that its tiles have, so that M can run on from one sample into the next.
  static bool joins_samples(std::int64_t depth_taps, std::int64_t its_pieces) {
    return depth_taps == 1 && its_pieces == 1;
  }
  bool joins_samples() const { return joins_samples(tiles[kDepth].window, pieces); }

  Geometry geometry;
  std::array<Tiles, 3> tiles;
  std::int64_t phases;
  std::int64_t pieces;
  // One term covers this grid of positions: 6x6 for Winograd's 3x3, and 1x1 for direct sums.
  std::int64_t position_rows;
  std::int64_t position_columns;
  std::int64_t input_positions;  // of height and width; depth is kept as slices, which its taps share
  std::int64_t output_positions;
  std::vector<Term> terms;
};

}  // namespace ortnorm::cpu::conv
