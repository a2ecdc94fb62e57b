// The maps of layer and RMS norms, whose weights run along a set: standardize first, then weigh.
#pragma once

#include "cpu/norm/maps/affine.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// map_tile, but that the first `whole` rows, dense and narrower than a vector, are each read as a whole one.
template <class T, class RowMap>
ORTNORM_INLINE void map_any_rows(Tile tile, Target target, Index whole, RowMap row_map) {
  if (whole > 0) {
    map_joined<T>({tile.x, whole, tile.width, tile.width}, target, [=](Index row, Compute<T>* to) ORTNORM_LAMBDA {
      store(to, row_map(row)(load(static_cast<const T*>(tile.x) + row * tile.width), Whole{0}));
    });
    tile.x = static_cast<const T*>(tile.x) + whole * tile.width;
    target.y = static_cast<T*>(target.y) + whole * tile.width;
    tile.rows -= whole;
  }
  map_tile<T>(tile, target, [=](Index row) ORTNORM_LAMBDA { return row_map(whole + row); });
}

template <class T, class C = Compute<T>>
void weigh_rows(const Tile& tile, const Target& target, Statistics<C> statistics, Weights<C> weights) {
  static constexpr C kZeros[kLanes<T>] = {};
  const Index biased = weights.bias != nullptr ? 1 : 0;
  // The dense rows narrower than a vector from whose start a whole one can be read, in X and in the weights.
  Index whole = 0;
  C padded[2][kLanes<T>];
  if (tile.width < kLanes<T> && tile.width == tile.stride) {
    whole = tile.rows - least((kLanes<T> - 1) / tile.width, tile.rows);
    if (weights.step == 0) {
      store(padded[0], load_part(weights.scale, tile.width));
      store(padded[1], biased != 0 ? load_part(weights.bias, tile.width) : Vec<T>{});
      weights = {padded[0], padded[1], 0};
    }
  }
  if (biased == 0 && target.activation == Activation::kNone && !target.centered) {
    Target plain = target;
    plain.activation = Activation::kNone;  // as a constant, so that only this loop is compiled
    return map_any_rows<T>(tile, plain, whole, [=](Index row) ORTNORM_LAMBDA {
      return [gain = splat(statistics.inv_std[row]), scale = weights.scale + row * weights.step](Vec<T> x, auto place)
                 ORTNORM_LAMBDA { return x * gain * place(scale); };
    });
  }
  map_any_rows<T>(tile, target, whole, [=](Index row) ORTNORM_LAMBDA {
    const Vec<T> center = splat(statistics.center[row]);
    const Vec<T> gain = splat(statistics.inv_std[row]);
    const Vec<T> offset = splat(-statistics.rest[row] * statistics.inv_std[row]);
    const C* scale = weights.scale + row * weights.step;
    const C* bias = biased != 0 ? weights.bias + row * weights.step : kZeros;
    return [=](Vec<T> x, auto place)
               ORTNORM_LAMBDA { return mul_add(mul_add(x - center, gain, offset), place(scale), place(bias, biased)); };
  });
}

// weigh_columns without an activation, for Count vectors of columns whose statistics stay in registers. The last may
// overlap the one before.
template <class T, int Count, class C = Compute<T>>
ORTNORM_INLINE void weigh_strip(Tile tile, Target target, Statistics<C> statistics, Weights<C> weights, Index column) {
  Index at[Count];
  Vec<T> center[Count];
  Vec<T> rest[Count];
  Vec<T> gain[Count];
  unrolled<Count>([&](auto i) ORTNORM_LAMBDA {
    at[i] = i + 1 < Count ? column + i * kLanes<T> : least(column + i * kLanes<T>, tile.width - kLanes<T>);
    center[i] = load(statistics.center + at[i]);
    rest[i] = load(statistics.rest + at[i]);
    gain[i] = load(statistics.inv_std + at[i]);
  });
  for (Index row = 0; row < tile.rows; ++row) {
    const T* x = static_cast<const T*>(tile.x) + row * tile.stride;
    T* y = static_cast<T*>(target.y) + row * tile.stride;
    prefetch_vectors<Count>(displaced(x, target.ahead), column);
    prefetch_vectors<Count>(y, column + 2 * tile.stride);
    const Vec<T> scale = splat(weights.scale[row * weights.step]);
    const Vec<T> bias = splat(weights.bias ? weights.bias[row * weights.step] : C{0});
    Vec<T> results[Count];
    unrolled<Count>([&](auto i) ORTNORM_LAMBDA {
      results[i] = mul_add((load(x + at[i]) - center[i] - rest[i]) * gain[i], scale, bias);
    });
    unrolled<Count>([&](auto i) ORTNORM_LAMBDA { store(y + at[i], results[i]); });
  }
}

template <class T, class C = Compute<T>>
void weigh_columns(const Tile& tile, const Target& target, Statistics<C> statistics, Weights<C> weights) {
  // Only AVX-512 has the registers. Wider tiles are faster a row at a time.
  if (kBytes == 64 && target.activation == Activation::kNone && !target.stream && tile.width > kLanes<T> &&
      tile.width <= 8 * kLanes<T>) {
    for (Index column = 0; column < tile.width;) {
      const Index left = (tile.width - column - 1) / kLanes<T> + 1;
      const Index count = left == 5 ? 3 : least(left, 4);
      unrolled<3>([&](auto i) ORTNORM_LAMBDA {
        if (count == i + 2) weigh_strip<T, i + 2>(tile, target, statistics, weights, column);
      });
      column += count * kLanes<T>;
    }
    return;
  }
  map_tile<T>(tile, target, [=](Index row) ORTNORM_LAMBDA {
    const Vec<T> scale = splat(weights.scale[row * weights.step]);
    const Vec<T> bias = splat(weights.bias ? weights.bias[row * weights.step] : C{0});
    return [=](Vec<T> x, auto place) ORTNORM_LAMBDA {
      return mul_add((x - place(statistics.center) - place(statistics.rest)) * place(statistics.inv_std), scale, bias);
    };
  });
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
