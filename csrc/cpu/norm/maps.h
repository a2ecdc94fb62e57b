// Elementwise loops: the affine maps that end a norm, sums, powers and conversions.
#pragma once

#include "cpu/norm/loops.h"
#include "cpu/simd/activations.h"
#include "cpu/simd/simd.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// A place in a row. Calling it with any array that runs along the row loads that array's vector there.
struct Whole {
  Index at;
  template <class U>
  ORTNORM_INLINE Vec<U> operator()(const U* p, Index step = 1) const {
    return load(p + at * step);
  }
};

struct Part {
  Index count;
  template <class U>
  ORTNORM_INLINE Vec<U> operator()(const U* p, Index /*step*/ = 1) const {
    return load_part(p, count);
  }
};

// The loops below set y[i] = f(place i) for i < count, which is at least a vector, and prefetch from `next` on in step.
// The last vector overlaps the one before it. It is read before that one is stored, so f may read y's own elements.

// Two vectors a turn, for an f so cheap that the loop itself counts.
template <class T, class F>
ORTNORM_INLINE void fill_paired(T* y, Index count, const T* next, F f) {
  constexpr Index kStep = kLanes<T>;
  const Index last = count - kStep;
  const Vec<T> tail = f(Whole{last});
  Index i = 0;
  for (; i + kStep < last; i += 2 * kStep) {
    prefetch(next, i);
    if constexpr (kStep * sizeof(T) == 64) prefetch(next, i + kStep);
    const Vec<T> first = f(Whole{i});
    const Vec<T> second = f(Whole{i + kStep});
    store(y + i, first);
    store(y + i + kStep, second);
  }
  prefetch(next, i);
  if (i < last) store(y + i, f(Whole{i}));
  store(y + last, tail);
}

// For a costly activation after f. Each turn reads one vector, activates the one before and stores the one before
// that: a single chain from load to store is longer than the processor can look ahead.
template <class T, class F, class Activate>
ORTNORM_INLINE void fill_staggered(T* y, Index count, const T* next, F f, Activate activate) {
  constexpr Index kStep = kLanes<T>;
  const Index last = count - kStep;
  Vec<T> read = f(Whole{least(kStep, last)});
  Vec<T> result = activate(f(Whole{0}));
  Index i = kStep;
  const auto turn = [&](Index upcoming) ORTNORM_LAMBDA {
    prefetch(next, i - kStep);
    store(y + i - kStep, result);
    result = activate(read);
    read = f(Whole{upcoming});
  };
  for (; i + kStep <= last; i += kStep) turn(i + kStep);
  if (i < last) {
    turn(last);
    i += kStep;
  }
  prefetch(next, last);
  store(y + i - kStep, result);
  store(y + last, activate(read));
}

// Around the cache, for at least two vectors. Here f must not read y.
template <class T, class F>
ORTNORM_INLINE void fill_streaming(T* y, Index count, const T* next, F f) {
  constexpr Index kStep = kLanes<T>;
  auto i = static_cast<Index>((0 - reinterpret_cast<std::uintptr_t>(y)) / sizeof(T) % kStep);
  if (i != 0) store(y, f(Whole{0}));
  for (; i + kStep <= count; i += kStep) {
    prefetch(next, i);
    stream(y + i, f(Whole{i}));
  }
  if (i < count) store(y + count - kStep, f(Whole{count - kStep}));
}

// For any count above 0.
template <class T, class F>
ORTNORM_INLINE void fill(T* y, Index count, F f) {
  if (count < kLanes<T>) return store_part(y, count, f(Part{count}));
  fill_paired(y, count, y, f);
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
  const bool streaming = target.stream && target.y != tile.x && tile.width * Index{sizeof(T)} >= 1024;
  with_activation<Compute<T>>(target.activation, target.alpha, [&](auto activate, auto cheap) ORTNORM_LAMBDA {
    for_rows([&](const T* x, T* y, auto g) ORTNORM_LAMBDA {
      const T* next = displaced(x, target.ahead);
      const auto affine = [&](Whole place) ORTNORM_LAMBDA { return g(place(x), place); };
      const auto both = [&](Whole place) ORTNORM_LAMBDA { return activate(affine(place)); };
      if (__builtin_expect(streaming, 0)) {
        fill_streaming(y, tile.width, next, both);
      } else if constexpr (decltype(cheap)::value) {
        fill_paired(y, tile.width, next, both);
      } else {
        fill_staggered(y, tile.width, next, affine, activate);
      }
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

template <class T>
void power(const void* base, Power power, void* result, Index count) {
  using V = Vec<T>;
  const auto map = [x = static_cast<const T*>(base), y = static_cast<T*>(result), count](auto f)
                       ORTNORM_LAMBDA { fill(y, count, [=](auto place) ORTNORM_LAMBDA { return f(place(x)); }); };
  // pow differs from sqrt at -0, which gives +0, and at -infinity, which gives +infinity.
  const auto half_power = [](V x)
                              ORTNORM_LAMBDA { return root(x == splat<Compute<T>>(-__builtin_inff()) ? -x : x + V{}); };
  const V one = splat<Compute<T>>(1);
  switch (power) {
    case Power::kOne:
      return map([](V x) ORTNORM_LAMBDA { return x; });
    case Power::kSquare:
      return map([](V x) ORTNORM_LAMBDA { return x * x; });
    case Power::kCube:
      return map([](V x) ORTNORM_LAMBDA { return x * x * x; });
    case Power::kFourth:
      return map([](V x) ORTNORM_LAMBDA { return (x * x) * (x * x); });
    case Power::kRoot:
      return map(half_power);
    case Power::kInverseRoot:
      return map([=](V x) ORTNORM_LAMBDA { return one / half_power(x); });
    case Power::kInverse:
      return map([=](V x) ORTNORM_LAMBDA { return one / x; });
    case Power::kInverseSquare:
      return map([=](V x) ORTNORM_LAMBDA { return one / x / x; });
  }
}

template <class T>
void widen_all(const void* x, Compute<T>* y, Index count) {
  fill(y, count, [x](auto place) ORTNORM_LAMBDA { return place(static_cast<const T*>(x)); });
}

template <class T>
void narrow_all(const Compute<T>* x, void* y, Index count) {
  fill(static_cast<T*>(y), count, [x](auto place) ORTNORM_LAMBDA { return place(x); });
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
