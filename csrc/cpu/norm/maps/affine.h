// Elementwise loops: the affine maps that end a norm, and sums.
#pragma once

#include "cpu/norm/loops.h"
#include "cpu/simd/activations.h"
#include "cpu/simd/fill_silu.h"

namespace ortnorm::cpu::ORTNORM_ISA {

template <class T, class C = Compute<T>>
__attribute__((noinline)) void write_activated(const C* values, Index count, const Target& target, T* y,
                                               const T* next) {
  if (count < kLanes<T>) {
    return store_part(y, count, activated<C>(target.activation, target.alpha, load_part(values, count)));
  }
  const auto read = [=](Whole place) ORTNORM_LAMBDA { return place(values); };
  const Ahead<T> ahead{next, displaced(y, kStoreAhead)};
  if constexpr (std::is_same_v<C, float>) {
    if (target.activation == Activation::kSilu && count >= kLeastForSilu)
      return fill_silu(y, count, ahead, target.origin, read);
  }
  with_activation<C>(target.activation, target.alpha, [&](auto activate, auto cheap) ORTNORM_LAMBDA {
    fill<decltype(cheap)::value ? Pace::kPaired : Pace::kStaggered>(y, count, ahead, read, activate);
  });
}

// A row shorter than this ends before a costly activation has got up to speed.
constexpr Index kShortRow = 256;

// For a dense tile of short rows. make(row, to) writes a row's values before their activation, and may write a vector
// past them. Many rows are then activated and stored as one.
template <class T, class Make>
ORTNORM_INLINE void map_joined(const Tile& tile, const Target& target, Make make) {
  constexpr Index kScratch = 8 * kShortRow;
  alignas(64) Compute<T> scratch[kScratch + kLanes<T>];
  const Index height = kScratch / tile.width;
  for (Index first = 0; first < tile.rows; first += height) {
    const Index rows = least(height, tile.rows - first);
    for (Index row = 0; row < rows; ++row) make(first + row, scratch + row * tile.width);
    const Index at = first * tile.width;
    write_activated(scratch, rows * tile.width, target, static_cast<T*>(target.y) + at,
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
  // What lies between the rows of a tile may be another thread's to write.
  const bool dense = tile.width == tile.stride || tile.rows == 1;
  const Index stores = dense ? kStoreAhead : 2 * tile.stride * Index{sizeof(T)};
  const auto ahead = [&](const T* x, const T* y)
                         ORTNORM_LAMBDA { return Ahead<T>{displaced(x, target.ahead), displaced(y, stores)}; };
  const bool streaming = target.stream && target.y != tile.x && tile.width * Index{sizeof(T)} >= kStreamRowBytes;
  if constexpr (!std::is_same_v<T, double>) {
    if (target.activation == Activation::kSilu && !streaming && tile.width >= kLeastForSilu) {
      return for_rows([&](const T* x, T* y, auto g) ORTNORM_LAMBDA {
        fill_silu(y, tile.width, ahead(x, y), target.origin,
                  [=](Whole place) ORTNORM_LAMBDA { return g(place(x), place); });
      });
    }
  }
  with_activation<Compute<T>>(target.activation, target.alpha, [&](auto activate, auto cheap) ORTNORM_LAMBDA {
    for_rows([&](const T* x, T* y, auto g) ORTNORM_LAMBDA {
      const auto affine = [&](Whole place) ORTNORM_LAMBDA { return g(place(x), place); };
      if (__builtin_expect(streaming, 0)) {
        return fill_streaming(y, tile.width, x, target.ahead, target.backwards, affine, activate);
      }
      if constexpr (decltype(cheap)::value) {
        if (!kIsIntel) return fill<Pace::kPaired>(y, tile.width, FarAhead<T>{ahead(x, y).x}, affine, activate);
      }
      fill<decltype(cheap)::value ? Pace::kPaired : Pace::kStaggered>(y, tile.width, ahead(x, y), affine, activate);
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
