// The loops that measure a box's input, for screen.h.
#pragma once

#include "cpu/conv/winograd/loops.h"
#include "cpu/simd/memory.h"
#include "cpu/simd/transpose.h"

namespace ortnorm::cpu::ORTNORM_ISA {

using Magnitudes = Vector<conv::Magnitude>;

ORTNORM_INLINE Magnitudes load_magnitudes(const conv::Magnitude* from) {
  Magnitudes loaded;
  __builtin_memcpy(&loaded, from, sizeof(loaded));
  return loaded;
}

ORTNORM_INLINE void store_magnitudes(conv::Magnitude* to, Magnitudes x) { __builtin_memcpy(to, &x, sizeof(x)); }

template <bool Largest>
ORTNORM_INLINE Magnitudes extreme(Magnitudes a, Magnitudes b) {
  return Largest ? (a > b ? a : b) : (a < b ? a : b);
}

// One step of a transposition, after which only the larger of each two rows is kept.
template <int Piece, int Span>
ORTNORM_INLINE Floats larger_interleaved(Floats a, Floats b) {
  interleave<Piece, Span>(a, b);
  return bits_as<Floats>(extreme<true>(bits_as<Magnitudes>(a), bits_as<Magnitudes>(b)));
}

// Lane i is the largest lane of row(first + i), for i < Count, within each Count lanes.
template <int Count, class Row>
ORTNORM_INLINE Floats largest_lanes(Row row, int first) {
  if constexpr (Count == 4) {
    return larger_interleaved<2, 4>(larger_interleaved<1, 4>(row(first), row(first + 1)),
                                    larger_interleaved<1, 4>(row(first + 2), row(first + 3)));
  } else {
    return larger_interleaved<Count / 2, Count>(largest_lanes<Count / 2>(row, first),
                                                largest_lanes<Count / 2>(row, first + Count / 2));
  }
}

inline void measure(const float* vectors, Index count, const float* importance, conv::Magnitude* magnitudes) {
  constexpr int kCount = kLanes<float>;
  const Floats factors = load(importance);
  const auto raise = [&](Index first, auto vector) ORTNORM_LAMBDA {
    const auto row = [&](int i) ORTNORM_LAMBDA {
      return bits_as<Floats>(bits_as<Words>(vector(first + i) * factors) & 0x7FFFFFFFU);
    };
    const auto largest = bits_as<Magnitudes>(largest_lanes<kCount>(row, 0));
    store_magnitudes(magnitudes + first, extreme<true>(load_magnitudes(magnitudes + first), largest));
  };
  Index first = 0;
  for (; first + kCount <= count; first += kCount) {
    raise(first, [&](Index i) ORTNORM_LAMBDA { return load(vectors + i * kCount); });
  }
  if (first < count)
    raise(first, [&](Index i) ORTNORM_LAMBDA { return i < count ? load(vectors + i * kCount) : Floats{}; });
}

template <bool Largest>
void slide(const conv::Magnitude* from, Index taps, Index step, Index count, conv::Magnitude* to) {
  constexpr int kHeld = conv::kSlack / kLanes<float> < 4 ? conv::kSlack / kLanes<float> : 4;
  for (Index first = 0; first < count; first += kHeld * kLanes<float>) {
    Magnitudes held[kHeld];
    const conv::Magnitude* at = from + first;
    unrolled<kHeld>([&](auto i) ORTNORM_LAMBDA { held[i] = load_magnitudes(at + i * kLanes<float>); });
    for (Index tap = 1; tap < taps; ++tap) {
      at += step;
      unrolled<kHeld>(
          [&](auto i) ORTNORM_LAMBDA { held[i] = extreme<Largest>(held[i], load_magnitudes(at + i * kLanes<float>)); });
    }
    unrolled<kHeld>([&](auto i) ORTNORM_LAMBDA { store_magnitudes(to + first + i * kLanes<float>, held[i]); });
  }
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
