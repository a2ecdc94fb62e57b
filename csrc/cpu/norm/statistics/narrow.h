// The statistics of rows so short that a vector holds one element from each of many.
#pragma once

#include "cpu/norm/statistics/rows.h"
#include "cpu/simd/transpose.h"

namespace ortnorm::cpu::ORTNORM_ISA {

constexpr Index kMaxNarrow = 15;

// columns[j] gets element j of kLanes rows. Each row is read for at least four elements.
template <class T>
ORTNORM_INLINE void load_columns(const T* x, Index width, Index stride, Floats* columns) {
#pragma GCC unroll 3
  for (Index next = 0; next < width; next += 4) {
    const Index at = width < 4 ? 0 : least(next, width - 4);
    Floats quads[4];
    unrolled<4>([&](auto i) ORTNORM_LAMBDA { quads[i] = load_quads(x + i * stride + at, 4 * stride); });
    transpose_quads(quads);
    unrolled<4>([&](auto i) ORTNORM_LAMBDA { columns[at + i] = quads[i]; });
  }
}

// The reverse, for dense rows. make(j, quads) gives the columns j to j + 3, or as many as there are.
template <class T, class Make>
ORTNORM_INLINE void store_columns(T* y, Index width, Make make) {
#pragma GCC unroll 3
  for (Index next = 0; next < width; next += 4) {
    const Index at = width < 4 ? 0 : least(next, width - 4);
    Floats quads[4];
    make(at, quads);
    transpose_quads(quads);
    store_quads(y + at, width, least(width, 4), quads);
  }
}

// The rounded mean: that of a few elements is too often far from 0.
ORTNORM_INLINE Floats first_center(const Floats* columns, Index width, const Spread& spread) {
  if (!spread.centered) return Floats{};
  Floats sum{};
#pragma GCC unroll 12
  for (Index column = 0; column < width; ++column) sum += columns[column];
  return sum * (1 / static_cast<float>(width));
}

// The sums of d and d^2. d = column - center is left in `shifted`.
ORTNORM_INLINE Pair<Floats> sum_lanes(const Floats* columns, Index width, Floats center, Floats* shifted) {
  Pair<Floats> sums{};
#pragma GCC unroll 12
  for (Index column = 0; column < width; ++column) {
    const Floats d = shifted[column] = columns[column] - center;
    sums = {sums.first + d, mul_add(d, d, sums.second)};
  }
  return sums;
}

ORTNORM_INLINE Estimate<Floats> estimate_lanes(const Floats* columns, Index width, const Spread& spread) {
  Estimate<Floats> estimate;
  estimate.center = first_center(columns, width, spread);
  for (int tried = 0; tried < kAttempts; ++tried) {
    Floats unused[kMaxNarrow];
    const Pair<Floats> sums = sum_lanes(columns, width, estimate.center, unused);
    if (!estimate.update(sums.first, sums.second, static_cast<float>(width), spread)) break;
  }
  return estimate;
}

template <class T>
void narrow_row_statistics(const Tile& whole_tile, const Spread& whole_spread, Statistics<float> out) {
  const Tile tile = whole_tile;  // copies, which the stores below cannot alias
  const Spread spread = whole_spread;
  const T* x = static_cast<const T*>(tile.x);
  constexpr Index kRows = kLanes<T>;
  Floats columns[kMaxNarrow];
  const Index span = (tile.rows - 1) * tile.stride + tile.width;
  Index row = 0;
  const auto whole_vectors = [&](Index width) ORTNORM_LAMBDA {
    for (; row + kRows <= tile.rows && (row + kRows - 1) * tile.stride + 4 <= span; row += kRows) {
      load_columns(x + row * tile.stride, width, tile.stride, columns);
      const Estimate<Floats> estimate = estimate_lanes(columns, width, spread);
      store(out.center + row, estimate.center);
      store(out.rest + row, estimate.rest);
      store(out.inv_std + row, estimate.variance);
    }
  };
  // With a constant width, the columns stay in registers.
  unrolled<7>([&](auto i) ORTNORM_LAMBDA {
    if (tile.width == i + 2) whole_vectors(i + 2);
  });
  whole_vectors(tile.width);
  for (; row < tile.rows; row += kRows) {
    const Index count = least(kRows, tile.rows - row);
    T padded[kRows * kMaxNarrow] = {};
    for (Index i = 0; i < count; ++i) {
      __builtin_memcpy(padded + i * kMaxNarrow, x + (row + i) * tile.stride, tile.width * sizeof(T));
    }
    load_columns(padded, tile.width, kMaxNarrow, columns);
    const Estimate<Floats> estimate = estimate_lanes(columns, tile.width, spread);
    const auto save = [=](float* to, Floats lanes) ORTNORM_LAMBDA {
      count == kRows ? store(to + row, lanes) : store_part(to + row, count, lanes);
    };
    save(out.center, estimate.center);
    save(out.rest, estimate.rest);
    save(out.inv_std, estimate.variance);
  }
  finish(x, tile.rows, tile.stride, tile.width, 1, spread, out);
}

template <class T, class C = Compute<T>>
void any_row_statistics(const Tile& tile, const Spread& spread, Statistics<C> out) {
  if constexpr (std::is_same_v<C, float>) {
    if (tile.width <= kMaxNarrow) return narrow_row_statistics<T>(tile, spread, out);
  }
  row_statistics<T>(tile, spread, out);
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
