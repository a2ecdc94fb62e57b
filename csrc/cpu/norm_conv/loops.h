// The convolution's loops that are compiled once per instruction set, behind plain function pointers.
// This header is part of those units, so it holds no function bodies.
//
// A group is as many channels as a vector has lanes, and a pixel is one vector: a group's values at one place.
// Counts of pixels are in pixels; strides are in floats.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"
#include "ops/activation.h"

namespace ortnorm::cpu::conv {

inline constexpr std::int64_t kMaxLanes = 16;
// In a table of columns: padding, which is zero.
inline constexpr std::int64_t kPadding = -1;

// The bits of a float without its sign. As integers they are in order of size, with infinity and then NaN on top.
using Magnitude = std::int32_t;
// The loops over magnitudes may read and write this many more than they are asked to.
inline constexpr std::int64_t kSlack = 32;
// to[i] = the largest, or smallest, of from[i + tap * step] for tap < taps. `to` may be `from`.
using Slide = void (*)(const Magnitude* from, std::int64_t taps, std::int64_t step, std::int64_t count, Magnitude* to);

// `rows` ranges of memory, `stride` bytes apart.
struct Span {
  const char* begin;
  std::int64_t bytes;
  std::int64_t rows;
  std::int64_t stride;
};

// Memory to fetch into the cache little by little, while the products keep the arithmetic units busy.
struct Lookahead {
  Span* next = nullptr;  // used up as it is fetched
  Span* end = nullptr;
  std::int64_t done = 0;  // bytes of the first row
  std::int64_t rate = 0;  // bytes for each 2^16 vector multiply-adds
  std::int64_t credit = 0;
};

// For each position: c[k][tile] (+)= sum over channels of a[channel][tile] * b[channel][k]
// A stride is from one group to the next, and a step from one position to the next.
struct Product {
  const float* a;  // [positions][groups][tiles] pixels
  std::int64_t a_stride;
  std::int64_t a_step;
  const float* next_a;  // of the product that follows
  const float* b;       // [positions][channels][band] pixels
  std::int64_t b_step;
  float* c;  // [positions][band][tiles] pixels
  std::int64_t c_stride;
  std::int64_t c_step;
  std::int64_t positions;
  std::int64_t tiles;
  std::int64_t groups;  // of input channels
  std::int64_t band;    // groups of output channels
  bool accumulate;
  const char* upcoming;        // weights to fetch meanwhile; it moves on
  std::int64_t upcoming_rate;  // bytes for each 256 pixels of a
  Lookahead* data;
};

// One row of tiles, as rows of pixels and a table of the columns that it reads in them.
struct Window {
  const float* const* rows;
  const std::int64_t* columns;
  std::int64_t tiles;
};

// Winograd's algorithm for one size of kernel. Positions are numbered row by row, `stride` apart.
// `room` takes (tiles + 1) * kMaxPositions pixels.
struct Transforms {
  void (*input)(const Window& window, float* room, float* positions, std::int64_t stride);
  // One row of positions for `count` kernels, each its taps' pixels in order.
  void (*weights)(const float* taps, std::int64_t count, std::int64_t row, float* positions, std::int64_t stride);
  // For up to `few_tiles`, where storing transformed weights would cost more than making them again: `rows` rows of
  // positions from `first_row` on, where b is the packed weights.
  void (*multiply)(Product& product, std::int64_t first_row, std::int64_t rows);
  std::int64_t few_tiles;
  // A row of tiles into rows of pixels that start `width` apart. Each may overrun by less than a tile.
  void (*output)(const float* positions, std::int64_t stride, std::int64_t tiles, float* room, float* pixels,
                 std::int64_t width);
};
inline constexpr std::int64_t kMaxPositions = 36;

enum class Method : std::uint8_t { k3x3, k3x3Doubled, k1x3, k1x4, k1x5, k1x7, kDirect };

// For each channel of a group: y = activation((x - center) * gain + offset)
struct Map {
  const float* center;
  const float* gain;
  const float* offset;
  Activation activation;
  double alpha;
};

// For each place, before the Map: (x - center - rest) * inv_std. There is no such step if inv_std is null.
struct Places {
  const float* center;
  const float* rest;
  const float* inv_std;
};

// For each channel of a group, `rows` runs of `width` elements: y = activation(x + offset + residual)
struct Runs {
  void* y;
  const void* residual;  // laid out as y, or null
  const float* offset;
  std::int64_t channels;
  std::int64_t channel_stride;
  std::int64_t rows;
  std::int64_t width;
  std::int64_t row_stride;
  Activation activation;
  double alpha;
};

// `count` elements of each channel's plane, mapped, into rows that are `stride` apart. It may write up to a vector too
// much.
struct Copy {
  const void* const* planes;
  std::int64_t channels;
  std::int64_t count;
  Map map;  // none if it has no gain
  Places places;
  float* to;
  std::int64_t stride;
};

// For a slice of output channels: y[output][i] = sum over channels of w[channel][output] * x[channel][i]
struct PlanarProduct {
  const float* x;
  std::int64_t x_stride;
  std::int64_t channels;  // a multiple of kPlanarTurn
  std::int64_t vectors;
  const float* w;
  std::int64_t w_stride;
  float* y;
  std::int64_t y_stride;
  Lookahead ahead;
};
inline constexpr std::int64_t kPlanarTurn = 4;

// Between planes of one element type and pixels.
struct Planes {
  // `count` elements from `at` on, of each channel's plane. It may write up to a group of pixels too many.
  void (*read)(const void* const* planes, std::int64_t at, std::int64_t count, float* pixels);
  // It may read up to a group of pixels too many. `room` takes two groups more than it is given.
  void (*write)(const float* pixels, float* room, const Runs& runs);
  // These two keep channels apart. `finish` is `write` for sums that lie in rows, `stride` apart.
  void (*copy)(const Copy& copy);
  void (*finish)(const float* sums, std::int64_t stride, const Runs& runs);
};

struct Loops {
  std::int64_t lanes;
  std::int64_t band;   // the most groups of output channels that a product makes
  std::int64_t slice;  // the output channels that a planar product makes
  Planes float32;
  Planes float16;
  void (*standardize)(float* pixels, std::int64_t count, const Places& places);
  void (*map)(float* pixels, std::int64_t count, const Map& map);
  // Zeros in all but the first `channels` lanes.
  void (*trim)(float* pixels, std::int64_t count, std::int64_t channels);
  // Raises magnitudes[i] to that of the largest lane of pixels[i] * importance.
  void (*measure)(const float* pixels, std::int64_t count, const float* importance, Magnitude* magnitudes);
  Slide largest;
  Slide smallest;
  // to[i] = from[columns[i]], in pixels
  void (*gather)(const float* from, const std::int64_t* columns, std::int64_t count, float* to);
  // to[i * to_step] = from[i * from_step], in pixels
  void (*scatter)(const float* from, std::int64_t from_step, std::int64_t count, float* to, std::int64_t to_step);
  void (*multiply)(Product& product);
  void (*multiply_planar)(PlanarProduct& product);
  Transforms transforms[static_cast<int>(Method::kDirect)];
};

}  // namespace ortnorm::cpu::conv

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(conv::Loops)
}
