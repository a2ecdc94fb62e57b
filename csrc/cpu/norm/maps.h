// Elementwise loops: the affine maps that end a norm, and sums.
#pragma once

#include "cpu/norm/loops.h"
#include "cpu/simd/activations.h"
#include "cpu/simd/fill.h"

namespace ortnorm::cpu::ORTNORM_ISA {

template <class T, class C = Compute<T>>
__attribute__((noinline)) void write_activated(const C* values, Index count, const Target& target, T* y,
                                               const T* next) {
  if (count < kLanes<T>) {
    return store_part(y, count, activated<C>(target.activation, target.alpha, load_part(values, count)));
  }
  with_activation<C>(target.activation, target.alpha, [&](auto activate, auto cheap) ORTNORM_LAMBDA {
    fill<decltype(cheap)::value ? Pace::kPaired : Pace::kStaggered>(
        y, count, next, [=](Whole place) ORTNORM_LAMBDA { return place(values); }, activate);
  });
}

// A row shorter than this ends before a costly activation has got up to speed.
constexpr Index kShortRow = 256;

// For a dense tile of short rows. make(row, to) writes a row's values before their activation, and may write a vector
// past them. Many rows are then activated and stored as one.
template <class T, class Make>
ORTNORM_INLINE void map_joined(const Tile& tile, const Target& target, Make make) {
  constexpr Index kRoom = 8 * kShortRow;
  alignas(64) Compute<T> room[kRoom + kLanes<T>];
  const Index height = kRoom / tile.width;
  for (Index first = 0; first < tile.rows; first += height) {
    const Index rows = least(height, tile.rows - first);
    for (Index row = 0; row < rows; ++row) make(first + row, room + row * tile.width);
    const Index at = first * tile.width;
    write_activated(room, rows * tile.width, target, static_cast<T*>(target.y) + at,
                    displaced(static_cast<const T*>(tile.x) + at, target.ahead));
  }
}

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
  if (tile.width < kShortRow && tile.width == tile.stride && tile.rows > 1 && !is_cheap(target.activation)) {
    return map_joined<T>(tile, target, [&](Index row, Compute<T>* to) ORTNORM_LAMBDA {
      const T* x = static_cast<const T*>(tile.x) + row * tile.width;
      const auto g = row_map(row);
      const Index last = tile.width - kLanes<T>;
      for (Index at = 0; at < last; at += kLanes<T>) store(to + at, g(load(x + at), Whole{at}));
      store(to + last, g(load(x + last), Whole{last}));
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

// Dense rows narrower than a vector, which reaches into the rows that follow. Returns how many it did: not the last
// few.
template <class T, class C = Compute<T>>
Index weigh_narrow_rows(Tile tile, const Target& target, Statistics<C> statistics, Weights<C> weights) {
  const Index width = tile.width;
  tile.rows -= (kLanes<T> - 1) / width;
  if (tile.rows <= 0) return 0;
  const auto weigh = [&](auto affine) ORTNORM_LAMBDA {
    map_joined<T>(tile, target, [=](Index row, C* to) ORTNORM_LAMBDA {
      const Vec<T> x = load(static_cast<const T*>(tile.x) + row * width);
      store(to, affine((x - statistics.center[row]), splat(statistics.rest[row]), splat(statistics.inv_std[row]), row));
    });
  };
  const Vec<T> scale = load_part(weights.scale, width);
  const Vec<T> bias = weights.bias != nullptr ? load_part(weights.bias, width) : Vec<T>{};
  if (weights.bias == nullptr && target.activation == Activation::kNone && !target.centered) {
    weigh([=](Vec<T> x, Vec<T>, Vec<T> gain, Index row) ORTNORM_LAMBDA {
      return x * gain * (weights.step == 0 ? scale : load(weights.scale + row * weights.step));
    });
  } else if (weights.step == 0) {
    weigh([=](Vec<T> x, Vec<T> rest, Vec<T> gain, Index)
              ORTNORM_LAMBDA { return mul_add(mul_add(x, gain, -rest * gain), scale, bias); });
  } else {
    weigh([=](Vec<T> x, Vec<T> rest, Vec<T> gain, Index row) ORTNORM_LAMBDA {
      return mul_add(mul_add(x, gain, -rest * gain), load(weights.scale + row * weights.step),
                     weights.bias != nullptr ? load(weights.bias + row * weights.step) : bias);
    });
  }
  return tile.rows;
}

template <class T, class C = Compute<T>>
void weigh_rows(const Tile& tile, const Target& target, Statistics<C> statistics, Weights<C> weights) {
  if (tile.width < kLanes<T> && tile.width == tile.stride) {
    if (const Index done = weigh_narrow_rows<T>(tile, target, statistics, weights); done > 0) {
      const Index at = done * tile.width;
      Target after = target;
      after.y = static_cast<T*>(target.y) + at;
      const Index skipped = done * weights.step;
      return weigh_rows<T>({static_cast<const T*>(tile.x) + at, tile.rows - done, tile.width, tile.width}, after,
                           Statistics<C>{statistics.center + done, statistics.rest + done, statistics.inv_std + done},
                           Weights<C>{weights.scale + skipped,
                                      weights.bias != nullptr ? weights.bias + skipped : nullptr, weights.step});
    }
  }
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
