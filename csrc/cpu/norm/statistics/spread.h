// From a plan to its Spread, and from moments to Statistics.
#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/norm/loops.h"
#include "cpu/runtime/convert.h"
#include "ops/norm/plan.h"

namespace ortnorm::cpu {

inline Spread spread_of(const NormPlan& plan) {
  const Deviation& deviation = plan.config.deviation;
  const double epsilon = plan.config.epsilon;
  const double weight = deviation.weight(plan.set_size());
  // Float squares below 1e-38 lose digits. Each of these leaves that loss below the deviation's own rounding.
  const bool hidden = epsilon >= 1e-25 * weight || deviation.floor * deviation.floor >= 1e-30 * weight ||
                      deviation.outer_epsilon * deviation.outer_epsilon >= 1e-24 * weight;
  // A moment in double is 0 only for narrower data that is all equal. Doubles are left to the rescue.
  const bool keeps_zero = deviation.keeps_zero && plan.in.x.type != DType::kFloat64;
  return {deviation.statistic != Statistic::kSquare,
          !hidden,
          keeps_zero,
          epsilon,
          weight,
          deviation.floor,
          deviation.outer_epsilon};
}

template <class R>
R inverse_deviation(const Spread& spread, R moment) {
  const R root = std::sqrt(moment * spread.weight + spread.epsilon);
  const R deviation = (root < spread.floor ? spread.floor : root) + spread.outer_epsilon;
  return deviation == 0 && spread.keeps_zero ? 1 : 1 / deviation;
}

template <class C>
Statistics<C> operator+(Statistics<C> statistics, std::int64_t by) {
  return {statistics.center + by, statistics.rest + by, statistics.inv_std + by};
}

template <class C>
void put_moments(Statistics<C> out, const Moments& moments, const Spread& spread) {
  *out.center = static_cast<C>(moments.mean);
  *out.rest = static_cast<C>(moments.mean - *out.center);
  *out.inv_std = static_cast<C>(inverse_deviation(spread, moments.variance()));
}

// For data that is divided by its deviation and not centered.
template <class C>
void forget_means(const NormPlan& plan, Statistics<C> statistics, std::int64_t count) {
  if (plan.config.deviation.statistic != Statistic::kUncentered) return;
  std::fill_n(statistics.center, count, C{0});
  std::fill_n(statistics.rest, count, C{0});
}

inline constexpr std::int64_t kMaxColumnsAtOnce = 512;

// The statistics of each of up to kMaxColumnsAtOnce columns, however tall. `element` is in bytes.
template <class C>
void measure_columns(const Kernels<C>& kernels, const Spread& spread, const Tile& tile, std::int64_t element,
                     Statistics<C> out) {
  if (tile.rows <= kMaxColumn) return kernels.column_statistics(tile, spread, out);
  double mean[kMaxColumnsAtOnce] = {};
  double squares[kMaxColumnsAtOnce] = {};
  for (std::int64_t row = 0; row < tile.rows; row += kMaxColumn) {
    const Tile part{advance(tile.x, row * tile.stride * element), std::min(kMaxColumn, tile.rows - row), tile.width,
                    tile.stride};
    kernels.merge_columns(part, spread, static_cast<double>(row), mean, squares);
  }
  for (std::int64_t column = 0; column < tile.width; ++column) {
    put_moments(out + column, {static_cast<double>(tile.rows), mean[column], squares[column]}, spread);
  }
}

}  // namespace ortnorm::cpu
