// The loops of Winograd's algorithm, for each instruction set. They work on vectors of channels; strides are in floats.
#pragma once

#include <cstdint>

#include "cpu/gemm/kernels.h"

namespace ortnorm::cpu::conv {

enum class Transform : std::uint8_t { k3x3, k3x3Doubled, k3x3Strided, k1x3, k1x4, k1x5, k1x7, kCount };

// The windows of one row of tiles: rows of vectors, and a table of the columns that the tiles read in them.
struct WindowRow {
  const float* const* rows;
  const std::int64_t* columns;
  std::int64_t tiles;
};

// Positions are numbered row by row, and lie `stride` apart.
struct Transforms {
  // `scratch` takes (tiles + 1) * positions vectors.
  void (*input)(const WindowRow& windows, float* scratch, float* a, std::int64_t stride);
  // One row of positions, each [K][vectors], from [K][taps][vectors].
  void (*weights)(const float* taps, std::int64_t k, std::int64_t vectors, std::int64_t row, float* b,
                  std::int64_t stride);
  // A microkernel that transforms the packed weights in registers, for `rows` rows of positions from `first_row` on.
  // Up to an M of `small_m`, that costs less than storing them.
  void (*multiply)(gemm::Product& product, std::int64_t first_row, std::int64_t rows);
  std::int64_t small_m;
  // A row of tiles into rows of vectors that start `width` apart. Each may overrun by less than a tile.
  void (*output)(const float* c, std::int64_t stride, std::int64_t tiles, float* scratch, float* vectors,
                 std::int64_t width);
};

// The bits of a float without its sign. As integers they are in order of size, with infinity and then NaN on top.
using Magnitude = std::int32_t;
// The loops over magnitudes may read and write this many more than they are asked to.
inline constexpr std::int64_t kSlack = 32;
// to[i] = the largest, or smallest, of from[i + tap * step] for tap < taps. `to` may be `from`.
using Slide = void (*)(const Magnitude* from, std::int64_t taps, std::int64_t step, std::int64_t count, Magnitude* to);

struct WinogradLoops {
  Transforms transforms[static_cast<int>(Transform::kCount)];
  // Raises magnitudes[i] to that of the largest lane of vectors[i] * importance.
  void (*measure)(const float* vectors, std::int64_t count, const float* importance, Magnitude* magnitudes);
  Slide largest;
  Slide smallest;
};

}  // namespace ortnorm::cpu::conv

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(conv::WinogradLoops)
}
