// Sums and tests across the lanes of a vector.
#pragma once

#include "cpu/simd/vector.h"

namespace ortnorm::cpu::ORTNORM_ISA {

template <class Lane, int Bytes>
struct Halves {
  Vector<Lane, Bytes / 2> low, high;
};

// Halves added together until Bytes are left.
template <class C, int Bytes, class V>
ORTNORM_INLINE Vector<C, Bytes> fold(V x) {
  if constexpr (sizeof(V) == Bytes) {
    return x;
  } else {
    const auto halves = bits_as<Halves<C, sizeof(V)>>(x);
    return fold<C, Bytes>(halves.low + halves.high);
  }
}

template <class C>
ORTNORM_INLINE C total(Vector<C> x) {
  const auto pair = fold<C, 2 * sizeof(C)>(x);
  return pair[0] + pair[1];
}

// Four lanes, or as many as a vector has.
template <class C>
constexpr int kQuadBytes = 4 * sizeof(C) < kBytes ? 4 * sizeof(C) : kBytes;

#if defined(__clang__)
#define ORTNORM_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define ORTNORM_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype((a) < (b)){__VA_ARGS__})
#endif

// Lane i is the total of x[i].
template <class C>
ORTNORM_INLINE Vector<C, kQuadBytes<C>> totals(const Vector<C>* x) {
  using Quad = Vector<C, kQuadBytes<C>>;
  if constexpr (sizeof(Quad) == 2 * sizeof(C)) {
    return Quad{total<C>(x[0]), total<C>(x[1])};
  } else {
    const auto weave = [x](int i) ORTNORM_LAMBDA {
      const Quad a = fold<C, sizeof(Quad)>(x[i]);
      const Quad b = fold<C, sizeof(Quad)>(x[i + 1]);
      return ORTNORM_SHUFFLE(a, b, 0, 4, 1, 5) + ORTNORM_SHUFFLE(a, b, 2, 6, 3, 7);
    };
    const Quad low = weave(0);
    const Quad high = weave(2);
    return ORTNORM_SHUFFLE(low, high, 0, 1, 4, 5) + ORTNORM_SHUFFLE(low, high, 2, 3, 6, 7);
  }
}

// Whether a comparison holds in any lane.
template <class Mask>
ORTNORM_INLINE bool any(Mask mask) {
#if defined(__AVX2__)
  if constexpr (sizeof(Mask) == 32) return _mm256_movemask_ps(bits_as<__m256>(mask)) != 0;
#endif
  if constexpr (sizeof(Mask) > 16) {
    const auto halves = bits_as<Halves<std::int64_t, sizeof(Mask)>>(mask);
    return any(halves.low | halves.high);
  } else {
#if defined(__SSE2__)
    return _mm_movemask_ps(bits_as<__m128>(mask)) != 0;
#else
    const auto pair = bits_as<Vector<std::int64_t, 16>>(mask);
    return (pair[0] | pair[1]) != 0;
#endif
  }
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
