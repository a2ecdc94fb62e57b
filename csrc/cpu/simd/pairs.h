// Vectors of words that each hold two int16, on x86 from AVX2 on.
#pragma once

#include "cpu/simd/vector.h"

#if defined(__AVX2__)
namespace ortnorm::cpu::ORTNORM_ISA {

using Ints = Vector<std::int32_t>;
using Raw = Vector<long long>;

// To the nearest, ties to even.
ORTNORM_INLINE Ints nearest(Floats x) { return bits_as<Ints>(ORTNORM_X86(cvtps_epi32)(x)); }

// Word i is low[i] and high[i].
ORTNORM_INLINE Ints paired_across(Ints low, Ints high) {
  return bits_as<Ints>((bits_as<Words>(low) & 0xFFFF) | bits_as<Words>(high) << 16);
}

// The elements of `first` and then of `second`, two to a word.
ORTNORM_INLINE Ints paired_along(Ints first, Ints second) {
  const Raw mixed = ORTNORM_X86(packs_epi32)(bits_as<Raw>(first), bits_as<Raw>(second));
#if defined(__AVX512F__)
  return bits_as<Ints>(_mm512_permutexvar_epi64(Raw{0, 2, 4, 6, 1, 3, 5, 7}, mixed));
#else
  return bits_as<Ints>(_mm256_permute4x64_epi64(mixed, 0xD8));
#endif
}

// sum += the two products of each word. In assembly, so that the loops need not be compiled once more for VNNI, and
// so that the compiler does not regroup the sums until they spill.
template <bool Vnni>
ORTNORM_INLINE void add_pair_products(Ints& sum, Ints a, Ints b) {
  Ints held = sum;  // an array's element as the operand would keep the array in memory
  if constexpr (!Vnni) {
    Ints products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(held), "=&v"(products) : "v"(a), "v"(b));
  } else if constexpr (kBytes == 64) {
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
  } else {
#if __has_include(<avxvnniintrin.h>)  // Older tools cannot assemble it.
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(held) : "x"(a), "x"(b));
#else
    add_pair_products<false>(held, a, b);
#endif
  }
  sum = held;
}

// The same for two sums that share `a`. Both multiplications go first, which on Zen 3 is a twentieth faster.
template <bool Vnni>
ORTNORM_INLINE void add_pair_products(Ints& first_sum, Ints& second_sum, Ints a, Ints first, Ints second) {
  if constexpr (Vnni) {
    add_pair_products<true>(first_sum, a, first);
    add_pair_products<true>(second_sum, a, second);
  } else {
    Ints first_held = first_sum;
    Ints second_held = second_sum;
    Ints products;
    asm volatile("vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\tvpaddd %2, %1, %1\n\tvpaddd %3, %0, %0"
                 : "+v"(first_held), "+v"(second_held), "+&v"(a), "=&v"(products)
                 : "v"(first), "v"(second));
    first_sum = first_held;
    second_sum = second_held;
  }
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
#endif
