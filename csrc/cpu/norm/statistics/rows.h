// The statistics of rows: each way is a row.
#pragma once

#include "cpu/norm/statistics/run.h"

namespace ortnorm::cpu::ORTNORM_ISA {

template <class T, class C = Compute<T>>
void row_statistics(const Tile& tile, const Spread& spread, Statistics<C> out) {
  using V = Vec<T>;
  using Quad = Vector<C, kQuadBytes<C>>;
  constexpr int kRows = sizeof(Quad) / sizeof(C);
  const T* x = static_cast<const T*>(tile.x);
  const Index width = tile.width;
  if (width > kMaxRow) {
    for (Index row = 0; row < tile.rows; ++row) {
      put(out, row, run_moments(x + row * tile.stride, width, spread, true), spread);
    }
    return;
  }
  const Index steps = width / kLanes<T>;
  for (Index row = 0; row < tile.rows; row += kRows) {
    const T* rows[kWays];  // past the end, the last row stands in
    for (int way = 0; way < kWays; ++way) rows[way] = x + least(row + way % kRows, tile.rows - 1) * tile.stride;
    Estimate<Quad> estimate;
    const auto attempt = [&](auto shifted) ORTNORM_LAMBDA {
      const Quad center = estimate.center;
      Sums<V> sums = sum_ways<V>(steps, [&](int way, Index step) ORTNORM_LAMBDA {
        const V value = load(rows[way] + step * kLanes<T>);
        return shifted ? value - center[way % kRows] : value;
      });
      if (steps * kLanes<T> < width) {
#pragma GCC unroll 4
        for (int way = 0; way < kWays; ++way)
          sum_epilogue(sums, way, rows[way], steps * kLanes<T>, width, center[way % kRows]);
      }
      return estimate.update(totals<C>(sums.first), totals<C>(sums.second), static_cast<C>(width), spread);
    };
    bool again = attempt(std::false_type{});
    for (int tried = 1; again && tried < kAttempts; ++tried) again = attempt(std::true_type{});
    const Index count = least(kRows, tile.rows - row);
    const auto save = [=](C* to, Quad lanes) ORTNORM_LAMBDA {
      if (count == kRows)
        __builtin_memcpy(to + row, &lanes, sizeof(Quad));
      else
        copy_short<C, kRows / 2>(to + row, &lanes, count);
    };
    save(out.center, estimate.center);
    save(out.rest, estimate.rest);
    save(out.inv_std, estimate.variance);
  }
  finish(x, tile.rows, tile.stride, width, 1, spread, out);
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
