// Between planes and pixels, with the norm's map on the way in and the addends on the way out.
#pragma once

#include "cpu/norm_conv/loops.h"
#include "cpu/simd/activations.h"
#include "cpu/simd/fill.h"
#include "cpu/simd/transpose.h"

namespace ortnorm::cpu::ORTNORM_ISA {

constexpr int kSide = kLanes<float>;

template <class T>
void read_planes(const void* const* planes, Index at, Index count, float* pixels) {
  const T* from[kSide];
  unrolled<kSide>([&](auto i) ORTNORM_LAMBDA { from[i] = static_cast<const T*>(planes[i]) + at; });
  const auto square = [&](Index first, auto read) ORTNORM_LAMBDA {
    Floats rows[kSide];
    unrolled<kSide>([&](auto i) ORTNORM_LAMBDA { rows[i] = read(from[i] + first); });
    transpose(rows);
    unrolled<kSide>([&](auto i) ORTNORM_LAMBDA { store(pixels + (first + i) * kSide, rows[i]); });
  };
  if (count < kSide) return square(0, [count](const T* p) ORTNORM_LAMBDA { return load_part(p, count); });
  for (Index first = 0; first < count; first += kSide) {
    square(least(first, count - kSide), [](const T* p) ORTNORM_LAMBDA { return load(p); });
  }
}

inline void standardize_pixels(float* pixels, Index count, const conv::Places& given) {
  const conv::Places places = given;  // a copy, which the stores below cannot alias
  for (Index i = 0; i < count; ++i, pixels += kSide) {
    store(pixels, (load(pixels) - places.center[i] - places.rest[i]) * places.inv_std[i]);
  }
}

inline void map_pixels(float* pixels, Index count, const conv::Map& map) {
  const Floats center = load(map.center);
  const Floats gain = load(map.gain);
  const Floats offset = load(map.offset);
  const auto affine = [&](Whole place) ORTNORM_LAMBDA { return mul_add(place(pixels) - center, gain, offset); };
  with_activation<float>(map.activation, map.alpha, [&](auto activate, auto cheap) ORTNORM_LAMBDA {
    fill<decltype(cheap)::value ? Pace::kPaired : Pace::kStaggered>(pixels, count * kSide, pixels, affine, activate);
  });
}

inline void trim_pixels(float* pixels, Index count, Index channels) {
  Words kept{};
  for (Index lane = 0; lane < channels; ++lane) kept[lane] = ~0U;
  for (Index i = 0; i < count; ++i, pixels += kSide)
    store(pixels, bits_as<Floats>(bits_as<Words>(load(pixels)) & kept));
}

template <class T>
void finish_planes(const float* sums, Index stride, const conv::Runs& given) {
  const conv::Runs runs = given;  // a copy, which the stores below cannot alias
  with_activation<float>(runs.activation, runs.alpha, [&](auto activate, auto) ORTNORM_LAMBDA {
    for (Index channel = 0; channel < runs.channels; ++channel) {
      const Floats offset = splat(runs.offset[channel]);
      for (Index row = 0; row < runs.rows; ++row) {
        const Index at = channel * runs.channel_stride + row * runs.row_stride;
        const float* x = sums + channel * stride + row * runs.width;
        T* y = static_cast<T*>(runs.y) + at;
        const T* residual = runs.residual ? static_cast<const T*>(runs.residual) + at : nullptr;
        const auto alone = [=](auto place) ORTNORM_LAMBDA { return place(x) + offset; };
        const auto added = [=](auto place) ORTNORM_LAMBDA { return place(x) + offset + place(residual); };
        if (const Part part{runs.width}; runs.width < kSide) {
          store_part(y, runs.width, activate(residual ? added(part) : alone(part)));
        } else if (residual) {
          fill<Pace::kPaired>(y, runs.width, displaced(y, runs.channel_stride * Index{sizeof(T)}), added, activate);
        } else {
          fill<Pace::kPaired>(y, runs.width, displaced(y, runs.channel_stride * Index{sizeof(T)}), alone, activate);
        }
      }
    }
  });
}

template <class T>
void write_planes(const float* pixels, float* room, const conv::Runs& runs) {
  const Index count = runs.rows * runs.width;
  const Index pitch = ((count + kSide - 1) / kSide | 1) * kSide;  // an odd number of vectors spreads over the cache
  for (Index first = 0; first < count; first += kSide) {
    Floats rows[kSide];
    unrolled<kSide>([&](auto i) ORTNORM_LAMBDA { rows[i] = load(pixels + (first + i) * kSide); });
    transpose(rows);
    unrolled<kSide>([&](auto i) ORTNORM_LAMBDA { store(room + i * pitch + first, rows[i]); });
  }
  finish_planes<T>(room, pitch, runs);
}

inline void gather_pixels(const float* from, const Index* columns, Index count, float* to) {
  for (Index i = 0; i < count; ++i) {
    store(to + i * kSide, columns[i] == conv::kPadding ? Floats{} : load(from + columns[i] * kSide));
  }
}

inline void scatter_pixels(const float* from, Index from_step, Index count, float* to, Index to_step) {
  for (Index i = 0; i < count; ++i) store(to + i * to_step * kSide, load(from + i * from_step * kSide));
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
