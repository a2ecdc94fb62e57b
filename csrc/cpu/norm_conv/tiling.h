// A convolution's output as tiles, and what each tile reads.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/norm_conv/geometry.h"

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
};

// One product of a convolution: the weights of one tap (for Winograd, of one depth tap) times one element of the
// window, added to one element of the tile.
struct Term {
  std::int64_t tap;
  std::int64_t slice;  // in the window's depth
  std::int64_t input;  // position
  std::int64_t output;
  bool accumulate;  // an earlier term has the same output
};

struct Tiling {
  explicit Tiling(const Geometry& geometry);

  // The input element that element `index` of tile `tile`'s window holds, or kPadding.
  std::int64_t source(int axis, std::int64_t tile, std::int64_t index) const;

  bool in_pieces() const { return geometry.piece != 0; }
  bool winograd() const { return geometry.method != Method::kDirect; }

  Geometry geometry;  // a pointwise convolution's planes are one row
  bool pointwise;
  // For a kernel in pieces, a tile along the width holds `dilation` interleaved ones. Those count as the height, and
  // the pieces as taps in depth.
  std::array<Tiles, 3> tiles;
  // A term stands for rows * columns products, on consecutive positions.
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t input_positions;  // for each slice
  std::int64_t output_positions;
  std::vector<Term> terms;
};

}  // namespace ortnorm::cpu::conv
