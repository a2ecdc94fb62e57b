// Between a vector as it is stored and as it is computed with.
#pragma once

#include "cpu/runtime/isa.h"
#include "cpu/simd/vector.h"

namespace ortnorm::cpu::ORTNORM_ISA {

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
#if defined(__AVX512F__)
  constexpr Words kPlaces = Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10000;
  return bits_as<Floats>(_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, bits_as<__m512i>(kPlaces),
                                                        _mm512_castsi256_si512(bits_as<__m256i>(x))));
#elif defined(__AVX2__)
  // One shuffle, where the broadcast is part of the load.
  constexpr Words kPlaces = {0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff,
                             0x0908ffff, 0x0b0affff, 0x0d0cffff, 0x0f0effff};
  const __m256i twice = _mm256_broadcastsi128_si256(bits_as<__m128i>(x));
  return bits_as<Floats>(_mm256_shuffle_epi8(twice, bits_as<__m256i>(kPlaces)));
#else
  return bits_as<Floats>(extend(x) << 16);
#endif
}

#if defined(__AVX2__)
// Of two vectors without NaN. The upper halves of their floats go in one vector and the lower ones in another.
ORTNORM_INLINE Vector<long long> to_bfloat_pair(Floats first, Floats second) {
  using Raw = Vector<long long>;
  using Pieces = Vector<std::uint16_t>;
  static constexpr std::uint32_t kApart[16] = {0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a, 0x05040100, 0x0d0c0908,
                                               0x07060302, 0x0f0e0b0a, 0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a,
                                               0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a};
  Raw apart;
  __builtin_memcpy(&apart, kApart, sizeof(apart));
  const Raw a = ORTNORM_X86(shuffle_epi8)(bits_as<Raw>(first), apart);
  const Raw b = ORTNORM_X86(shuffle_epi8)(bits_as<Raw>(second), apart);
  const auto upper = bits_as<Pieces>(ORTNORM_X86(unpackhi_epi64)(a, b));
  // It rounds up from a lower half of 0x8000 if it is odd, and from 0x8001 if it is even.
  const Raw half = ORTNORM_X86(subs_epu16)(ORTNORM_X86(unpacklo_epi64)(a, b), bits_as<Raw>(~upper & 1));
  const auto woven = bits_as<Raw>(upper + (bits_as<Pieces>(half) >> 15));
#if defined(__AVX512F__)
  return _mm512_permutexvar_epi64(Raw{0, 2, 4, 6, 1, 3, 5, 7}, woven);
#else
  return _mm256_permute4x64_epi64(woven, 0xd8);
#endif
}
#endif

#if defined(__AVX512F__)
// Whether the processor has an instruction that rounds these as pack() does. It would take a subnormal for zero, and
// keep a NaN's payload.
ORTNORM_INLINE bool suits_bfloat_instruction(Floats first, Floats second) {
  constexpr int kNanOrSubnormal = 0xa1;
  return kHasAvx512Bf16 && _kortestz_mask16_u8(_mm512_fpclass_ps_mask(first, kNanOrSubnormal),
                                               _mm512_fpclass_ps_mask(second, kNanOrSubnormal)) != 0;
}

// In assembly, so that the loops need not be compiled once more for it. Volatile keeps it behind the test above.
ORTNORM_INLINE __m512i bfloat_instruction(Floats first, Floats second) {
  __m512i pair;
  asm volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pair) : "v"(first), "v"(second));
  return pair;
}
#endif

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
#if defined(__AVX512F__)
    if (__builtin_expect(suits_bfloat_instruction(x, x), 1)) {
      return bits_as<Shorts>(_mm512_castsi512_si256(bfloat_instruction(x, x)));
    }
#endif
    // A NaN becomes all ones: rounding could carry its payload into the sign.
    const auto bits = bits_as<Words>(x);
    const auto is_nan = bits_as<Words>(x != x);  // NOLINT(misc-redundant-expression)
    return shorten(((bits + 0x7fffU + ((bits >> 16) & 1U)) | is_nan) >> 16);
  } else {
    return x;
  }
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
