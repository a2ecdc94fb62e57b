// x^e = 2^(e log2|x|) for float bases, worked out in double to within 1e-9, so that the last rounding is all that
// shows.
#pragma once

#include "cpu/pow/loops.h"
#include "cpu/simd/simd.h"

namespace ortnorm::cpu::ORTNORM_ISA {

using Longs = Vector<std::uint64_t>;
using FewFloats = Vector<float, kBytes / 2>;

constexpr double kInfinity = __builtin_inf();
constexpr double kLn2 = 0.6931471805599453;

ORTNORM_INLINE Doubles magnitude(Doubles x) { return bits_as<Doubles>(bits_as<Longs>(x) & (~std::uint64_t{0} >> 1)); }

// For a = 2^k m with m in [sqrt(1/2), sqrt(2)): k + 2 atanh((m - 1) / (m + 1)) / ln(2). `a` is not subnormal.
ORTNORM_INLINE Doubles binary_log(Doubles a) {
  constexpr std::uint64_t kOne = std::uint64_t{1023} << 52;
  constexpr std::uint64_t kRootHalf = 0x3fe6a09e667f3bcd;
  const Longs biased = (bits_as<Longs>(a) + (kOne - kRootHalf)) >> 52;
  const auto m = bits_as<Doubles>(bits_as<Longs>(a) - (biased << 52) + kOne);
  const Doubles k = bits_as<Doubles>(biased | bits_as<std::uint64_t>(0x1p52)) - (0x1p52 + 1023);
  const Doubles s = (m - 1.0) / (m + 1.0);
  Doubles series = splat(2 / kLn2 / 13);
#pragma GCC unroll 6
  for (int odd = 11; odd > 0; odd -= 2) series = mul_add(series, s * s, splat(2 / kLn2 / odd));
  return a == 0.0 ? splat(-kInfinity) : (a < kInfinity ? mul_add(series, s, k) : a);
}

// 2^n e^r with |r| <= ln(2) / 2. Beyond the range of a float it only stays beyond it.
ORTNORM_INLINE Doubles binary_exp(Doubles t) {
  constexpr double kRound = 0x1.8p52 + 1023;  // leaves n, with the exponent's bias, in the low bits
  t = t < -200.0 ? splat(-200.0) : t;
  t = t > 200.0 ? splat(200.0) : t;
  const Doubles rounded = t + kRound;
  const Doubles r = (t - (rounded - kRound)) * kLn2;
  constexpr double kFactorials[] = {1, 1, 2, 6, 24, 120, 720, 5040, 40320};
  Doubles series = splat(1 / kFactorials[8]);
#pragma GCC unroll 8
  for (int n = 7; n >= 0; --n) series = mul_add(series, r, splat(1 / kFactorials[n]));
  return series * bits_as<Doubles>(bits_as<Longs>(rounded) << 52);
}

// x^e / |x|^e, for x with its sign bit set.
ORTNORM_INLINE Doubles sign_of_power(Doubles x, Doubles e) {
  const auto whole = [](Doubles v) ORTNORM_LAMBDA { return (v >= 0x1p52) | (v + 0x1p52 - 0x1p52 == v); };
  const Doubles size = magnitude(e);
  const Doubles fractional = ((x == 0.0) | (x == -kInfinity)) ? splat(1.0) : splat(__builtin_nan(""));
  return whole(size) ? (whole(size * 0.5) ? splat(1.0) : splat(-1.0)) : fractional;
}

// In passes, as one chain from load to store is longer than the processor can look ahead.
inline void general_power(PowBlock& block, Index count) {
  constexpr Index kStep = kLanes<double>;
  for (Index at = count; at % kStep != 0; ++at) {
    block.values[at] = 1;
    block.exponents[at] = 1;
  }
  double bases[PowBlock::kSize];
  double logs[PowBlock::kSize];
  for (Index at = 0; at < count; at += kStep) {
    for (Index lane = 0; lane < kStep; ++lane) bases[at + lane] = block.values[at + lane];
  }
  Longs signs{};
  for (Index at = 0; at < count; at += kStep) {
    const Doubles e = load(block.exponents + at);
    const Doubles log = binary_log(magnitude(load(bases + at)));
    store(logs + at, ((e == 0.0) | (log == 0.0)) ? Doubles{} : e * log);  // x^0 and 1^e are 1, even for NaN
    signs |= bits_as<Longs>(load(bases + at));
  }
  const auto negative = [](auto bits) ORTNORM_LAMBDA { return bits_as<Vector<std::int64_t>>(bits) < 0; };
  const bool has_signs = any(negative(signs));
  for (Index at = 0; at < count; at += kStep) {
    Doubles y = binary_exp(load(logs + at));
    if (has_signs) {
      const Doubles x = load(bases + at);
      y = negative(x) ? y * sign_of_power(x, load(block.exponents + at)) : y;
    }
    const auto rounded = __builtin_convertvector(y, FewFloats);
    __builtin_memcpy(block.values + at, &rounded, sizeof(rounded));
  }
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
