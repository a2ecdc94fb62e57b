// Elementwise loops: the affine maps that end a norm, and sums.
#pragma once

#include "cpu/norm/loops.h"
#include "cpu/simd/activations.h"
#include "cpu/simd/fill.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// y = activation(g(x, place)) over a tile, where g = row_map(row).
template <class T, class RowMap>
ORTNORM_INLINE void map_tile(const Tile& whole_tile, const Target& whole_target, RowMap row_map) {
  const Tile tile = whole_tile;  // copies, which the stores below cannot alias
  const Target target = whole_target;
  const auto for_rows = [&](auto body) ORTNORM_LAMBDA {
    for (Index row = 0; row < tile.rows; ++row) {
      body(static_cast<const T*>(tile.x) + row * tile.stride, static_cast<T*>(target.y) + row * tile.stride,
           row_map(row));
    }
  };
  if (tile.width < kLanes<T>) {
    return for_rows([&](const T* x, T* y, auto g) ORTNORM_LAMBDA {
      const Part part{tile.width};
      store_part(y, tile.width, activated<Compute<T>>(target.activation, target.alpha, g(part(x), part)));
    });
  }
  const bool streaming = target.stream && target.y != tile.x && tile.width * Index{sizeof(T)} >= 1024;
  with_activation<Compute<T>>(target.activation, target.alpha, [&](auto activate, auto cheap) ORTNORM_LAMBDA {
    for_rows([&](const T* x, T* y, auto g) ORTNORM_LAMBDA {
      const T* next = displaced(x, target.ahead);
      const auto affine = [&](Whole place) ORTNORM_LAMBDA { return g(place(x), place); };
      if (__builtin_expect(streaming, 0)) return fill<Pace::kStreaming>(y, tile.width, next, affine, activate);
      fill<decltype(cheap)::value ? Pace::kPaired : Pace::kStaggered>(y, tile.width, next, affine, activate);
    });
  });
  if (streaming) stream_fence();
}

template <class T, class C = Compute<T>>
void map_rows(const Tile& tile, const Target& target, Affine<C> affine) {
  map_tile<T>(tile, target, [affine](Index row) ORTNORM_LAMBDA {
    return [center = splat(affine.center[row]), gain = splat(affine.gain[row]), offset = splat(affine.offset[row])](
               Vec<T> x, auto) ORTNORM_LAMBDA { return mul_add(x - center, gain, offset); };
  });
}

template <class T, class C = Compute<T>>
void map_columns(const Tile& tile, const Target& target, Affine<C> affine) {
  map_tile<T>(tile, target, [affine](Index) ORTNORM_LAMBDA {
    return [affine](Vec<T> x, auto place)
               ORTNORM_LAMBDA { return mul_add(x - place(affine.center), place(affine.gain), place(affine.offset)); };
  });
}

template <class T, class C = Compute<T>>
void weigh_rows(const Tile& tile, const Target& target, Statistics<C> statistics, Weights<C> weights) {
  if (weights.bias == nullptr && target.activation == Activation::kNone && !target.centered) {
    Target plain = target;
    plain.activation = Activation::kNone;  // as a constant, so that only this loop is compiled
    return map_tile<T>(tile, plain, [=](Index row) ORTNORM_LAMBDA {
      return [gain = splat(statistics.inv_std[row]), scale = weights.scale + row * weights.step](Vec<T> x, auto place)
                 ORTNORM_LAMBDA { return x * gain * place(scale); };
    });
  }
  static constexpr C kZeros[kLanes<T>] = {};
  const Index biased = weights.bias != nullptr ? 1 : 0;
  map_tile<T>(tile, target, [=](Index row) ORTNORM_LAMBDA {
    const Vec<T> center = splat(statistics.center[row]);
    const Vec<T> gain = splat(statistics.inv_std[row]);
    const Vec<T> offset = splat(-statistics.rest[row] * statistics.inv_std[row]);
    const C* scale = weights.scale + row * weights.step;
    const C* bias = biased != 0 ? weights.bias + row * weights.step : kZeros;
    return [=](Vec<T> x, auto place)
               ORTNORM_LAMBDA { return mul_add(mul_add(x - center, gain, offset), place(scale), place(bias, biased)); };
  });
}

template <class T, class C = Compute<T>>
void weigh_columns(const Tile& tile, const Target& target, Statistics<C> statistics, Weights<C> weights) {
  map_tile<T>(tile, target, [=](Index row) ORTNORM_LAMBDA {
    const Vec<T> scale = splat(weights.scale[row * weights.step]);
    const Vec<T> bias = splat(weights.bias ? weights.bias[row * weights.step] : C{0});
    return [=](Vec<T> x, auto place) ORTNORM_LAMBDA {
      return mul_add((x - place(statistics.center) - place(statistics.rest)) * place(statistics.inv_std), scale, bias);
    };
  });
}

// sum = (a + b) + c, rounded once.
template <class T>
void add(Addend a, Addend b, Addend c, void* sum, Index count) {
  // An addend that does not advance is read from a vector's worth of copies.
  T copies[3][kLanes<T>];
  const auto source = [&](Addend addend, int slot) ORTNORM_LAMBDA {
    const T* data = static_cast<const T*>(addend.data);
    if (addend.step != 0) return data;
    for (T& copy : copies[slot]) copy = *data;
    return static_cast<const T*>(copies[slot]);
  };
  const T* first = source(a, 0);
  const T* second = source(b, 1);
  const auto pair = [=](auto place) ORTNORM_LAMBDA { return place(first, a.step) + place(second, b.step); };
  if (!c.data) return fill(static_cast<T*>(sum), count, pair);
  const T* third = source(c, 2);
  fill(static_cast<T*>(sum), count, [=](auto place) ORTNORM_LAMBDA { return pair(place) + place(third, c.step); });
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
