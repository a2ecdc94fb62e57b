// Vectors of the widest kind that this unit is compiled for. The only file with intrinsics.
//
// Everything in a *.isa.cc unit lives in the unit's own namespace and calls no inline function from outside it: the
// linker keeps one copy of each such function, and it could be the AVX-512 one.
#pragma once

#include <cstdint>
#include <type_traits>

#if defined(__SSE2__)
// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 header.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/types.h"

#define ORTNORM_INLINE inline __attribute__((always_inline))
#define ORTNORM_LAMBDA __attribute__((always_inline))

namespace ortnorm::cpu::ORTNORM_ISA {

#if defined(__AVX512F__)
#define ORTNORM_X86(name) _mm512_##name
constexpr int kBytes = 64;
#elif defined(__AVX2__)
#define ORTNORM_X86(name) _mm256_##name
constexpr int kBytes = 32;
#elif defined(__SSE2__)
#define ORTNORM_X86(name) _mm_##name
constexpr int kBytes = 16;
#else
constexpr int kBytes = 16;
#endif

using Index = std::int64_t;

template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using): GCC drops it from an alias
};
template <class T, int Bytes = kBytes>
using Vector = typename VectorOf<T, Bytes>::Type;

using Floats = Vector<float>;
using Doubles = Vector<double>;
using Words = Vector<std::uint32_t>;
using Shorts = Vector<std::uint16_t, kBytes / 2>;

template <class T>
using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;
template <class T>
using Vec = Vector<Compute<T>>;
template <class T>
constexpr Index kLanes = kBytes / sizeof(Compute<T>);

template <class To, class From>
ORTNORM_INLINE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

ORTNORM_INLINE Index least(Index a, Index b) { return a < b ? a : b; }

// Subtracting zero keeps the sign of -0, which adding it would not.
template <class C>
ORTNORM_INLINE Vector<C> splat(C x) {
  return x - Vector<C>{};
}

// a * b + c, fused wherever the hardware can.
template <class V>
ORTNORM_INLINE V mul_add(V a, V b, V c) {
  [[maybe_unused]] constexpr bool kSingle = std::is_same_v<V, Floats>;
#if defined(__AVX2__)
  if constexpr (kSingle)
    return ORTNORM_X86(fmadd_ps)(a, b, c);
  else
    return ORTNORM_X86(fmadd_pd)(a, b, c);
#elif defined(__aarch64__)
  if constexpr (kSingle)
    return vfmaq_f32(c, a, b);
  else
    return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

template <class V>
ORTNORM_INLINE V root(V x) {
  [[maybe_unused]] constexpr bool kSingle = std::is_same_v<V, Floats>;
#if defined(__SSE2__)
  if constexpr (kSingle)
    return ORTNORM_X86(sqrt_ps)(x);
  else
    return ORTNORM_X86(sqrt_pd)(x);
#elif defined(__aarch64__)
  if constexpr (kSingle)
    return vsqrtq_f32(x);
  else
    return vsqrtq_f64(x);
#else
  for (unsigned lane = 0; lane < sizeof(V) / sizeof(x[0]); ++lane) x[lane] = __builtin_sqrt(x[lane]);
  return x;
#endif
}

// max(x, 0), keeping NaN.
template <class V>
ORTNORM_INLINE V positive_part(V x) {
#if defined(__SSE2__)
  if constexpr (std::is_same_v<V, Floats>)
    return ORTNORM_X86(max_ps)(V{}, x);
  else
    return ORTNORM_X86(max_pd)(V{}, x);
#else
  return x < V{} ? V{} : x;
#endif
}

// x limited to [low, high], where low < 0 < high. NaN gives any value.
ORTNORM_INLINE Floats clamp(Floats x, float low, float high) {
#if defined(__AVX2__)
  // As signed integers the positive floats are the largest, as unsigned ones the negative; this spares the FMA ports.
  using Raw = Vector<long long>;
  const Raw below = ORTNORM_X86(min_epi32)(bits_as<Raw>(x), bits_as<Raw>(splat(high)));
  return bits_as<Floats>(ORTNORM_X86(min_epu32)(below, bits_as<Raw>(splat(low))));
#elif defined(__SSE2__)
  return _mm_min_ps(_mm_max_ps(x, splat(low)), splat(high));
#else
  return x < low ? splat(low) : (x > high ? splat(high) : x);
#endif
}

// ---- Between a vector as it is stored and as it is computed with ----

template <class T>
using Stored = std::conditional_t<sizeof(T) == 2, Shorts, Vec<T>>;

ORTNORM_INLINE Words extend(Shorts x) {
#if defined(__AVX2__)
  return bits_as<Words>(ORTNORM_X86(cvtepu16_epi32)(bits_as<Vector<long long, kBytes / 2>>(x)));
#else
  return __builtin_convertvector(x, Words);
#endif
}

// Every word must be below 2^16.
ORTNORM_INLINE Shorts shorten(Words x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto raw = bits_as<__m256i>(x);
  return bits_as<Shorts>(_mm_packus_epi32(_mm256_castsi256_si128(raw), _mm256_extracti128_si256(raw, 1)));
#else
  return __builtin_convertvector(x, Shorts);
#endif
}

ORTNORM_INLINE Floats from_half(Shorts x) {
#if defined(__AVX2__)
  return ORTNORM_X86(cvtph_ps)(bits_as<Vector<long long, kBytes / 2>>(x));
#elif defined(__aarch64__)
  return vcvt_f32_f16(bits_as<float16x4_t>(x));
#else
  // The steps of widen(Half), on all lanes.
  const Words rest = extend(x) & 0x7fffU;
  const auto small = bits_as<Words>(__builtin_convertvector(bits_as<Vector<int>>(rest), Floats) * 0x1p-24F);
  const Words large = rest >= 0x7c00U ? (rest << 13) | 0x7f800000U : (rest << 13) + (112U << 23);
  return bits_as<Floats>((rest < 0x0400U ? small : large) | ((extend(x) & 0x8000U) << 16));
#endif
}

ORTNORM_INLINE Shorts to_half(Floats x) {
#if defined(__AVX2__)
  return bits_as<Shorts>(ORTNORM_X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  return bits_as<Shorts>(vcvt_f16_f32(x));
#else
  // The steps of narrow<Half>, on all lanes.
  const Words rest = bits_as<Words>(x) & 0x7fffffffU;
  const Words small = bits_as<Words>(bits_as<Floats>(rest) + 0.5F) - (126U << 23);
  const Words normal = (rest - (112U << 23) + 0xfffU + ((rest >> 13) & 1U)) >> 13;
  const Words large = rest > 0x7f800000U ? Words{} + 0x7e00U : Words{} + 0x7c00U;
  const Words half = rest < (113U << 23) ? small : (rest < (143U << 23) ? normal : large);
  return shorten(half | ((bits_as<Words>(x) >> 16) & 0x8000U));
#endif
}

ORTNORM_INLINE Floats from_bfloat(Shorts x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // One shuffle, where the broadcast is part of the load.
  constexpr Words kPlaces = {0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff,
                             0x0908ffff, 0x0b0affff, 0x0d0cffff, 0x0f0effff};
  const __m256i twice = _mm256_broadcastsi128_si256(bits_as<__m128i>(x));
  return bits_as<Floats>(_mm256_shuffle_epi8(twice, bits_as<__m256i>(kPlaces)));
#else
  return bits_as<Floats>(extend(x) << 16);
#endif
}

template <class T>
ORTNORM_INLINE Vec<T> unpack(Stored<T> x) {
  if constexpr (std::is_same_v<T, Half>)
    return from_half(x);
  else if constexpr (std::is_same_v<T, BFloat16>)
    return from_bfloat(x);
  else
    return x;
}

template <class T>
ORTNORM_INLINE Stored<T> pack(Vec<T> x) {
  if constexpr (std::is_same_v<T, Half>) {
    return to_half(x);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    // A NaN becomes all ones: rounding could carry its payload into the sign.
    const auto bits = bits_as<Words>(x);
    const auto is_nan = bits_as<Words>(x != x);  // NOLINT(misc-redundant-expression)
    return shorten(((bits + 0x7fffU + ((bits >> 16) & 1U)) | is_nan) >> 16);
  } else {
    return x;
  }
}

// ---- Memory. Nothing needs alignment but stream(), and nothing outside the named elements is touched. ----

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

// Two vectors in a row.
template <class T>
ORTNORM_INLINE void store_pair(T* p, Vec<T> first, Vec<T> second) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (__builtin_expect(_mm256_movemask_ps(_mm256_cmp_ps(first, second, _CMP_UNORD_Q)) == 0, 1)) {
      // The upper halves of all 16 floats in one vector and the lower ones in another, rounded together.
      using Pieces = Vector<std::uint16_t>;
      constexpr Words kApart = {0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a,
                                0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a};
      const __m256i a = _mm256_shuffle_epi8(bits_as<__m256i>(first), bits_as<__m256i>(kApart));
      const __m256i b = _mm256_shuffle_epi8(bits_as<__m256i>(second), bits_as<__m256i>(kApart));
      const auto upper = bits_as<Pieces>(_mm256_unpackhi_epi64(a, b));
      // The carry is (lower + 0x7fff + odd) >> 16, and this average adds 1 and halves.
      const __m256i half = _mm256_avg_epu16(_mm256_unpacklo_epi64(a, b), bits_as<__m256i>((upper & 1) | 0x7ffe));
      const auto rounded = bits_as<__m256i>(upper + (bits_as<Pieces>(half) >> 15));
      return _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm256_permute4x64_epi64(rounded, 0xd8));
    }
  }
#endif
  store(p, first);
  store(p + kLanes<T>, second);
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

template <class T>
ORTNORM_INLINE void prefetch(const T* p, Index at) {
  __builtin_prefetch(displaced(p, at * Index{sizeof(T)}), 0, 2);
}

// ---- Across lanes ----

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
