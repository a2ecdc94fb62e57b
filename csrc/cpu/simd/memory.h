// Loads and stores. Nothing needs alignment but stream(), and nothing outside the named elements is touched.
#pragma once

#include "cpu/simd/packing.h"

namespace ortnorm::cpu::ORTNORM_ISA {

template <class T>
ORTNORM_INLINE Vec<T> load(const T* p) {
  Stored<T> stored;
  __builtin_memcpy(&stored, p, sizeof(stored));
  return unpack<T>(stored);
}

template <class T>
ORTNORM_INLINE void store(T* p, Vec<T> x) {
  const Stored<T> stored = pack<T>(x);
  __builtin_memcpy(p, &stored, sizeof(stored));
}

// Two vectors, which for bfloat16 is faster than one after the other.
template <bool Adjacent = false, class T>
ORTNORM_INLINE void store_apart(T* p, Vec<T> first, T* q, Vec<T> second) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, BFloat16>) {
    const auto put = [&](__m512i pair) ORTNORM_LAMBDA {
      if constexpr (Adjacent) return _mm512_storeu_si512(p, pair);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm512_castsi512_si256(pair));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(q), _mm512_extracti64x4_epi64(pair, 1));
    };
    if (__builtin_expect(suits_bfloat_instruction(first, second), 1)) return put(bfloat_instruction(first, second));
    if (__builtin_expect(_mm512_cmp_ps_mask(first, second, _CMP_UNORD_Q) == 0, 1)) {
      return put(to_bfloat_pair(first, second));
    }
  }
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (__builtin_expect(_mm256_movemask_ps(_mm256_cmp_ps(first, second, _CMP_UNORD_Q)) == 0, 1)) {
      return _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(q), reinterpret_cast<__m128i*>(p),
                                  to_bfloat_pair(first, second));
    }
  }
#endif
  store(p, first);
  store(q, second);
}

// Two vectors in a row.
template <class T>
ORTNORM_INLINE void store_pair(T* p, Vec<T> first, Vec<T> second) {
  store_apart<true>(p, first, p + kLanes<T>, second);
}

// Four elements from each of p, p + stride, and so on, until a vector of floats is full.
template <class T>
ORTNORM_INLINE Floats load_quads(const T* p, [[maybe_unused]] Index stride) {
#if defined(__AVX2__)
  if constexpr (sizeof(T) == 2) {
    Vector<std::uint64_t, kBytes / 2> quads{};
#pragma GCC unroll 4
    for (int i = 0; i < kBytes / 16; ++i) {
      std::uint64_t quad;
      __builtin_memcpy(&quad, p + i * stride, sizeof(quad));
      quads[i] = quad;
    }
    return unpack<T>(bits_as<Shorts>(quads));
  } else {
#if defined(__AVX512F__)
    __m512 quads = _mm512_insertf32x4(_mm512_castps128_ps512(_mm_loadu_ps(p)), _mm_loadu_ps(p + stride), 1);
    quads = _mm512_insertf32x4(quads, _mm_loadu_ps(p + 2 * stride), 2);
    return _mm512_insertf32x4(quads, _mm_loadu_ps(p + 3 * stride), 3);
#else
    return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(p)), _mm_loadu_ps(p + stride), 1);
#endif
  }
#else
  return load(p);
#endif
}

// Writes the first `count` of each four lanes to rows that are `stride` apart: quads[i] has the rows i, i + 4, and so
// on. If `count` is below 4, it must be the stride.
template <class T>
ORTNORM_INLINE void store_quads(T* p, Index stride, Index count, const Floats (&quads)[4]) {
  using Quad = Vector<std::conditional_t<sizeof(T) == 2, std::uint16_t, float>, 4 * sizeof(T)>;
  struct Rows {
    Quad row[kLanes<T> / 4];
  } stored[4];
  unrolled<4>([&](auto i) ORTNORM_LAMBDA { stored[i] = bits_as<Rows>(pack<T>(quads[i])); });
  unrolled<kLanes<T>>([&](auto row) ORTNORM_LAMBDA {
    const Quad quad = stored[row % 4].row[row / 4];
    // What a row writes past its end, the next one writes over.
    if (count == 4 || (count == 3 && row + 1 < kLanes<T>)) {
      __builtin_memcpy(p + row * stride, &quad, sizeof(quad));
    } else {
      __builtin_memcpy(p + row * stride, &quad, count * sizeof(T));
    }
  });
}

// All ones in the first `count` lanes.
template <class T>
ORTNORM_INLINE auto first_lanes(Index count) {
  using Lane = std::conditional_t<std::is_same_v<T, double>, std::int64_t, std::int32_t>;
  static constexpr Lane kRamp[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Vector<Lane> ramp;
  __builtin_memcpy(&ramp, kRamp, sizeof(ramp));
  return ramp < static_cast<Lane>(count);
}

// Copies from 1 to 2 * Piece - 1 elements, as two overlapping pieces of a constant size.
template <class T, Index Piece = kLanes<T> / 2>
ORTNORM_INLINE void copy_short(void* to, const void* from, Index count) {
  if constexpr (Piece > 1) {
    if (count < Piece) return copy_short<T, Piece / 2>(to, from, count);
    const Index rest = (count - Piece) * Index{sizeof(T)};
    __builtin_memcpy(static_cast<char*>(to) + rest, static_cast<const char*>(from) + rest, Piece * sizeof(T));
  }
  __builtin_memcpy(to, from, Piece * sizeof(T));
}

// Fewer elements than a vector holds; the other lanes are zero.
template <class T>
ORTNORM_INLINE Vec<T> load_part(const T* p, Index count) {
#if defined(__AVX512F__)
  const auto mask = static_cast<__mmask16>((1U << count) - 1);
  if constexpr (sizeof(T) == 2)
    return unpack<T>(bits_as<Shorts>(_mm256_maskz_loadu_epi16(mask, p)));
  else if constexpr (sizeof(T) == 4)
    return _mm512_maskz_loadu_ps(mask, p);
  else
    return _mm512_maskz_loadu_pd(static_cast<__mmask8>(mask), p);
#else
#if defined(__AVX2__)
  // Masked-off lanes may fault on some processors and emulators, so they must lie in the same page.
  if (sizeof(T) > 2 && reinterpret_cast<std::uintptr_t>(p) % 4096 <= 4096 - kBytes) {
    const auto mask = bits_as<__m256i>(first_lanes<T>(count));
    return bits_as<Vec<T>>(_mm256_maskload_ps(reinterpret_cast<const float*>(p), mask));
  }
#endif
  Stored<T> stored{};
  copy_short<T>(&stored, p, count);
  return unpack<T>(stored);
#endif
}

template <class T>
ORTNORM_INLINE void store_part(T* p, Index count, Vec<T> x) {
  const Stored<T> stored = pack<T>(x);
#if defined(__AVX512F__)
  const auto mask = static_cast<__mmask16>((1U << count) - 1);
  if constexpr (sizeof(T) == 2)
    _mm256_mask_storeu_epi16(p, mask, bits_as<__m256i>(stored));
  else if constexpr (sizeof(T) == 4)
    _mm512_mask_storeu_ps(p, mask, stored);
  else
    _mm512_mask_storeu_pd(p, static_cast<__mmask8>(mask), stored);
#else
  copy_short<T>(p, &stored, count);
#endif
}

// A store that bypasses the cache, to an address aligned to the stored vector. Finish with stream_fence().
template <class T>
ORTNORM_INLINE void stream(T* p, Vec<T> x) {
#if defined(__SSE2__)
  if constexpr (sizeof(T) > 2) {
    ORTNORM_X86(stream_ps)(reinterpret_cast<float*>(p), bits_as<Floats>(x));
  } else {
#if defined(__AVX512F__)
    _mm256_stream_si256(reinterpret_cast<__m256i*>(p), bits_as<__m256i>(pack<T>(x)));
#elif defined(__AVX2__)
    _mm_stream_si128(reinterpret_cast<__m128i*>(p), bits_as<__m128i>(pack<T>(x)));
#else
    store(p, x);
#endif
  }
#else
  store(p, x);
#endif
}

ORTNORM_INLINE void stream_fence() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

// For prefetching: the result need not point into anything, so it is formed as an integer.
template <class T>
ORTNORM_INLINE const T* displaced(const T* p, Index bytes) {
  return reinterpret_cast<const T*>(reinterpret_cast<std::uintptr_t>(p) + bytes);  // NOLINT(performance-no-int-to-ptr)
}

// Where a prefetch leaves its line: in the first-level cache, or only in the second.
using Near = std::integral_constant<int, 3>;
using Far = std::integral_constant<int, 2>;

template <class T, class Level = Near>
ORTNORM_INLINE void prefetch(const T* p, Index at, Level /*level*/ = {}) {
  __builtin_prefetch(displaced(p, at * Index{sizeof(T)}), 0, Level::value);
}

template <class T>
ORTNORM_INLINE void prefetch_far(const T* p, Index at) {
  prefetch(p, at, Far{});
}

// The lines of Count vectors from p[at] on.
template <int Count, class T, class Level = Near>
ORTNORM_INLINE void prefetch_vectors(const T* p, Index at, Level level = {}) {
  unrolled<(Count * kLanes<T> * sizeof(T) + 63) / 64>(
      [&](auto line) ORTNORM_LAMBDA { prefetch(displaced(p, line * 64), at, level); });
}

// Calls fetch(level). `crowded` says that the lines under way would crowd the first-level cache, where AMD's processors
// are faster with Far. On Intel's it costs more if the line is there already. The test is too dear for short rows.
template <class Fetch>
ORTNORM_INLINE void with_best_level(bool crowded, Fetch fetch) {
  crowded && !kIsIntel ? fetch(Far{}) : fetch(Near{});
}

// Bytes ahead that a loop prefetches. The processor's own prefetching stops at the end of a page; and stores finish in
// order, so each that misses the cache holds up the rest.
constexpr Index kReadAhead = 4096;
constexpr Index kStoreAhead = 1024;

}  // namespace ortnorm::cpu::ORTNORM_ISA
