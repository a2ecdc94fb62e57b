// The sweep for rows so short that a vector holds one element from each of many. See loops.h.
#pragma once

#include "cpu/norm/statistics/narrow.h"
#include "cpu/norm/sweep/rows.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// Each step goes over a whole tile before the next begins: one chain from load to store is longer than the processor
// can look ahead. Width is 0 for any width above 4 that is not a constant.
template <class T, Weighting How, int Width>
__attribute__((noinline)) Swept sweep_narrow(const Sweep& given, const Spread& given_spread) {
  constexpr Index kRows = kLanes<T>;  // of a group
  constexpr Index kGroups = 128 / kRows;
  constexpr bool kAffine = How == Weighting::kAffine;
  const Sweep sweep = given;  // copies, which the stores below cannot alias
  Spread spread = given_spread;
  spread.centered = kAffine && spread.centered;
  const Inverse<float> inverse(spread);
  const Rectifier rectify(sweep);
  const Index width = Width != 0 ? Width : sweep.width;
  if (Width == 0 && (width <= 4 || width > kMaxNarrow)) __builtin_unreachable();
  const Index size = kRows * width;
  const Index groups = (sweep.rows - (width < 4 ? 1 : 0)) / kRows;  // a row is read for at least four elements
  constexpr Index kColumns = Width == 0 ? kMaxNarrow : (Width < 4 ? 4 : Width);
  Floats columns[kGroups][kColumns];
  Floats centers[kGroups];
  Pair<Floats> sums[kGroups];
  Floats gains[kGroups];
  Floats offsets[kGroups];
  for (Index first = 0; first < groups; first += kGroups) {
    const Index count = least(kGroups, groups - first);
    const Index ahead = least(kGroups, groups - first - count);  // not past the end: see gemm/prefetch.h
    const T* x = static_cast<const T*>(sweep.in.x) + first * size;
    T* y = static_cast<T*>(sweep.y) + first * size;
    for (Index i = 0; i < count; ++i) {
      load_columns(x + i * size, width, width, columns[i]);
      if constexpr (kAffine) {
        centers[i] = first_center(columns[i], width, spread);
      } else {
        sums[i] = sum_lanes(columns[i], width, Floats{}, columns[i]);
      }
    }
    for (Index i = 0; kAffine && i < count; ++i) sums[i] = sum_lanes(columns[i], width, centers[i], columns[i]);
    auto plain = first_lanes<float>(kRows);
    for (Index i = 0; i < count; ++i) {
      for (Index at = 0; at < size; at += 64 / sizeof(T)) prefetch(x, (ahead + i) * size + at);
      Estimate<Floats> estimate;
      estimate.update(sums[i].first, sums[i].second, static_cast<float>(width), spread);
      gains[i] = inverse(estimate.variance);
      offsets[i] = -estimate.rest * gains[i];
      plain &= ordinary_lanes(gains[i]);
    }
    if (any(~plain)) return {first * kRows, first * kRows};
    for (Index i = 0; i < count; ++i) {
      for (Index at = 0; sweep.fetch && at < size; at += 64 / sizeof(T)) prefetch(y, (ahead + i) * size + at);
      store_columns(y + i * size, width, [&](Index at, Floats(&quads)[4]) ORTNORM_LAMBDA {
        unrolled<4>([&](auto k) ORTNORM_LAMBDA {
          const Index column = width < 4 ? least(k, width - 1) : at + k;
          const Floats d = columns[i][column];
          const Floats scale = splat(sweep.scale[column]);
          quads[k] = kAffine ? mul_add(mul_add(d, gains[i], offsets[i]), scale, splat(sweep.bias[column]))
                             : d * gains[i] * scale;
        });
        if constexpr (kAffine) rectify(quads);
      });
    }
  }
  return {groups * kRows, groups * kRows};
}

// A constant width unrolls the loops over columns, which saves up to half of the time.
template <class T, Weighting How>
SweepLoop find_narrow(Index width) {
  constexpr int kWidths[] = {2, 3, 4, 8, 5, 6, 7, 10, 12};
  SweepLoop found = sweep_narrow<T, How, 0>;
  unrolled<sizeof(T) == 2 ? 4 : 9>([&](auto i) ORTNORM_LAMBDA {
    if (width == kWidths[i]) found = sweep_narrow<T, How, kWidths[i]>;
  });
  return found;
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
