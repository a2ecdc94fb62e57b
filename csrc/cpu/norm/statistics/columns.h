// The statistics of columns: each way is a vector of columns.
#pragma once

#include "cpu/norm/statistics/sums.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// Leaves variances, or NaN, in out.inv_std. read(row pointer, column) loads a vector and save(p, vector) stores one.
// With `Fetch`, as much memory as the tile has is prefetched from its end on: the processor does not foresee reads that
// go down columns.
template <class T, bool Fetch, class C, class Read, class Save>
ORTNORM_INLINE void estimate_columns(const Tile& tile, const Spread& spread, Statistics<C> out, Read read, Save save) {
  using V = Vec<T>;
  const T* x = static_cast<const T*>(tile.x);
  const Index last = tile.width < kLanes<T> ? 0 : tile.width - kLanes<T>;
  for (Index column = 0; column < tile.width; column += kWays * kLanes<T>) {
    Index columns[kWays];  // past the end, the last vector stands in
    for (int way = 0; way < kWays; ++way) columns[way] = least(column + way * kLanes<T>, last);
    Estimate<V> estimates[kWays];
    const auto attempt = [&](auto shifted) ORTNORM_LAMBDA {
      const Sums<V> sums = sum_ways<V>(tile.rows, [&](int way, Index row) ORTNORM_LAMBDA {
        if (Fetch && !shifted && way * kLanes<T> * sizeof(T) % 64 == 0) {
          const Index at = (tile.stride + column) * tile.rows + (row * kWays + way) * kLanes<T>;
          with_best_level(true, [&](auto level) ORTNORM_LAMBDA { prefetch(x, at, level); });
        }
        const V value = read(x + row * tile.stride + columns[way]);
        return shifted ? value - estimates[way].center : value;
      });
      bool again = false;
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) {
        again |= estimates[way].update(sums.first[way], sums.second[way], static_cast<C>(tile.rows), spread);
      }
      return again;
    };
    bool again = attempt(std::false_type{});
    for (int tried = 1; again && tried < kAttempts; ++tried) again = attempt(std::true_type{});
    for (int way = 0; way < kWays; ++way) {
      save(out.center + columns[way], estimates[way].center);
      save(out.rest + columns[way], estimates[way].rest);
      save(out.inv_std + columns[way], estimates[way].variance);
    }
  }
}

template <class T, bool Fetch, class C = Compute<T>>
__attribute__((noinline)) void column_variances(const Tile& tile, const Spread& spread, Statistics<C> out) {
  const Index width = tile.width;
  if (width >= kLanes<T>) {
    estimate_columns<T, Fetch>(
        tile, spread, out, [](const T* p) ORTNORM_LAMBDA { return load(p); },
        [](C* p, Vec<T> v) ORTNORM_LAMBDA { store(p, v); });
  } else {
    estimate_columns<T, false>(
        tile, spread, out, [=](const T* p) ORTNORM_LAMBDA { return load_part(p, width); },
        [=](C* p, Vec<T> v) ORTNORM_LAMBDA { store_part(p, width, v); });
  }
}

template <class T, class C = Compute<T>>
void column_statistics(const Tile& tile, const Spread& spread, Statistics<C> out) {
  column_variances<T, false>(tile, spread, out);
  finish(static_cast<const T*>(tile.x), tile.width, 1, tile.rows, tile.stride, spread, out);
}

template <class T, class C = Compute<T>>
void merge_columns(const Tile& tile, const Spread& spread, double before, double* mean, double* squares) {
  constexpr Index kBatch = 512;
  const auto rows = static_cast<double>(tile.rows);
  const double share = rows / (before + rows);
  C center[kBatch];
  C rest[kBatch];
  C variance[kBatch];
  for (Index begin = 0; begin < tile.width; begin += kBatch) {
    const T* x = static_cast<const T*>(tile.x) + begin;
    const Index width = least(kBatch, tile.width - begin);
    (width == tile.stride ? column_variances<T, true>
                          : column_variances<T, false>)({x, tile.rows, width, tile.stride}, spread,
                                                        Statistics<C>{center, rest, variance});
    const auto merge = [&](Index column, double its_mean, double its_squares) ORTNORM_LAMBDA {
      const double gap = its_mean - mean[begin + column];
      mean[begin + column] += gap * share;
      squares[begin + column] += its_squares + gap * (gap * before * share);
    };
    const auto merge_estimate = [&](Index column) ORTNORM_LAMBDA {
      merge(column, static_cast<double>(center[column]) + rest[column], variance[column] * rows);
    };
    int failed = 0;
    for (Index column = 0; column < width; ++column) failed |= static_cast<int>(__builtin_isnan(variance[column]) != 0);
    if (failed == 0) {
      for (Index column = 0; column < width; ++column) merge_estimate(column);
      continue;
    }
    for (Index column = 0; column < width; ++column) {
      if (__builtin_isnan(variance[column])) {
        const Moments careful = careful_moments(x + column, tile.rows, tile.stride, spread);
        merge(column, careful.mean, careful.squares);
      } else {
        merge_estimate(column);
      }
    }
  }
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
