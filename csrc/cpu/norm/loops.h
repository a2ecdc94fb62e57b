// The norms' loops for each instruction set.
#pragma once

#include <cstdint>

#include "core/types.h"
#include "cpu/runtime/isa.h"
#include "ops/activation.h"
#include "ops/norm/moments.h"

namespace ortnorm::cpu {

// The most elements in a set whose statistics stay in the compute type throughout.
inline constexpr std::int64_t kMaxRow = 2048;
inline constexpr std::int64_t kMaxColumn = 1024;
// Shorter rows are not written around the cache.
inline constexpr std::int64_t kStreamRowBytes = 1024;

// `rows` rows of `width` elements, `stride` elements apart.
struct Tile {
  const void* x;
  std::int64_t rows;
  std::int64_t width;
  std::int64_t stride;
};

// Where a tile's results go: rows with the tile's stride. `y` may equal the tile's `x`.
struct Target {
  void* y;
  Activation activation;
  double alpha;
  bool centered;            // false: every center and rest is 0
  bool stream;              // write around the cache
  std::int64_t ahead;       // bytes from each element read to one worth prefetching
  std::int64_t origin = 0;  // if the tile was staged, bytes from each element to the one of X that it was made from
  bool backwards = false;   // see streams_backwards()
};

// ops/norm/deviation.h, for sets of one size.
struct Spread {
  bool centered;  // false: RMS statistics, whose mean is 0
  bool exposed;   // no epsilon hides the float squares that underflow
  bool keeps_zero;
  double epsilon;
  double weight;
  double floor;
  double outer_epsilon;
};

// Arrays with one entry per set: standardized = ((x - center) - rest) * inv_std.
// `rest` is the part of the mean that `center` leaves out; it is never more than a few standard deviations.
template <class C>
struct Statistics {
  C* center;
  C* rest;
  C* inv_std;
};

// y = (x - center) * gain + offset
template <class C>
struct Affine {
  const C* center;
  const C* gain;
  const C* offset;
};

// A scale and an optional bias, which advance by `step` entries from one row to the next.
template <class C>
struct Weights {
  const C* scale;
  const C* bias;
  std::int64_t step;
};

// An addend advances by one element or not at all. It is absent when null.
struct Addend {
  const void* data;
  std::int64_t step;
};

// For one element type. C is its compute type: double for float64, otherwise float.
template <class C>
struct Kernels {
  // Of `count` contiguous elements.
  Moments (*moments)(const void* x, std::int64_t count, const Spread& spread);
  // Of each row.
  void (*row_statistics)(const Tile& tile, const Spread& spread, Statistics<C> out);
  // Of each column; at most kMaxColumn rows.
  void (*column_statistics)(const Tile& tile, const Spread& spread, Statistics<C> out);
  // Merges each column into moments that hold `before` elements so far; at most kMaxColumn rows.
  void (*merge_columns)(const Tile& tile, const Spread& spread, double before, double* mean, double* squares);

  // One set of coefficients for each row, or for each column.
  void (*map_rows)(const Tile& tile, const Target& target, Affine<C> affine);
  void (*map_columns)(const Tile& tile, const Target& target, Affine<C> affine);
  // Statistics for each row and weights along it, or statistics for each column and one weight for each row.
  void (*weigh_rows)(const Tile& tile, const Target& target, Statistics<C> statistics, Weights<C> weights);
  void (*weigh_columns)(const Tile& tile, const Target& target, Statistics<C> statistics, Weights<C> weights);

  void (*add)(Addend a, Addend b, Addend c, void* sum, std::int64_t count);
};

ORTNORM_DECLARE_LOOPS(ByType<Kernels>)

}  // namespace ortnorm::cpu
