// Vectors of the widest kind that this unit is compiled for. Only this folder has intrinsics.
//
// Everything in a *.isa.cc unit lives in the unit's own namespace and calls no inline function from outside it: the
// linker keeps one copy of each such function, and it could be the AVX-512 one.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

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

// Builds that are made only to be checked compile several times as fast without forced inlining.
#if defined(ORTNORM_CHECK_BUILD)
#define ORTNORM_LAMBDA
#else
#define ORTNORM_LAMBDA __attribute__((always_inline))
#endif
#define ORTNORM_INLINE inline ORTNORM_LAMBDA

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
constexpr Index kFloats = kLanes<float>;

template <class To, class From>
ORTNORM_INLINE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

ORTNORM_INLINE Index least(Index a, Index b) { return a < b ? a : b; }

// That many floats, filled up.
ORTNORM_INLINE Index whole_vectors(Index count) { return (count + kFloats - 1) & -kFloats; }

// The same value, which the compiler may not reason about. It would otherwise give each address that is derived from it
// a loop counter of its own, more than there are registers.
template <class Integer>
ORTNORM_INLINE Integer opaque(Integer value) {
  __asm__("" : "+r"(value));
  return value;
}

// Of a word that is not zero.
ORTNORM_INLINE Index trailing_zeros(std::uint64_t bits) {
#if defined(__x86_64__)
  // Compilers would emit bsf, which is microcode on AMD. A processor without tzcnt reads it as that.
  __asm__("tzcnt %0, %0" : "+r"(bits) : : "cc");
  return static_cast<Index>(bits);
#else
  return __builtin_ctzll(bits);
#endif
}

template <class F, int... I>
ORTNORM_INLINE void unrolled(F&& f, std::integer_sequence<int, I...> /*indices*/) {
  (f(std::integral_constant<int, I>{}), ...);
}

// Calls f(i) for every i < N, with i as a constant.
template <int N, class F>
ORTNORM_INLINE void unrolled(F&& f) {
  unrolled(f, std::make_integer_sequence<int, N>{});
}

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

// max(x, low), keeping NaN.
ORTNORM_INLINE Floats at_least(float low, Floats x) {
#if defined(__SSE2__)
  return ORTNORM_X86(max_ps)(splat(low), x);
#else
  return x < low ? splat(low) : x;
#endif
}

// x limited to [0, high], keeping NaN.
template <class V, class C>
ORTNORM_INLINE V between_zero_and(C high, V x) {
#if defined(__SSE2__)
  if constexpr (std::is_same_v<V, Floats>)
    return ORTNORM_X86(min_ps)(splat(high), positive_part(x));
  else
    return ORTNORM_X86(min_pd)(splat(high), positive_part(x));
#else
  return x > high ? splat(high) : positive_part(x);
#endif
}

// x limited to [-high, high]. NaN gives any value.
ORTNORM_INLINE Floats clamp(Floats x, float high) {
  [[maybe_unused]] const float low = -high;
#if defined(__AVX512F__)
  return _mm512_range_ps(x, splat(high), 2);  // the lesser magnitude, with the sign of x
#elif defined(__AVX2__)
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

}  // namespace ortnorm::cpu::ORTNORM_ISA
