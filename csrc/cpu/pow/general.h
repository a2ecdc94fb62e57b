// x^e = 2^(e log2|x|) for float bases, worked out in double to within 1e-9, so that the last rounding is all that
// shows.
#pragma once

#include "cpu/pow/loops.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/memory.h"

namespace ortnorm::cpu::ORTNORM_ISA {

using Longs = Vector<std::uint64_t>;
using FewFloats = Vector<float, kBytes / 2>;

constexpr double kInfinity = __builtin_inf();
constexpr double kLn2 = 0.6931471805599453;

ORTNORM_INLINE Doubles magnitude(Doubles x) { return bits_as<Doubles>(bits_as<Longs>(x) & (~std::uint64_t{0} >> 1)); }

// Vectors that go through a polynomial side by side: one chain of it is longer than the processor can look ahead.
constexpr int kAbreast = 4;
using Abreast = Doubles[kAbreast];

// For a = 2^k m with m in [sqrt(1/2), sqrt(2)): k + 2 atanh((m - 1) / (m + 1)) / ln(2). `a` is not subnormal.
ORTNORM_INLINE void binary_log(Abreast& a) {
  constexpr std::uint64_t kOne = std::uint64_t{1023} << 52;
  constexpr std::uint64_t kRootHalf = 0x3fe6a09e667f3bcd;
  Abreast s;
  Abreast series;
  unrolled<kAbreast>([&](int i) ORTNORM_LAMBDA {
    const Longs biased = (bits_as<Longs>(a[i]) + (kOne - kRootHalf)) >> 52;
    const auto m = bits_as<Doubles>(bits_as<Longs>(a[i]) - (biased << 52) + kOne);
    const Doubles k = bits_as<Doubles>(biased | bits_as<std::uint64_t>(0x1p52)) - (0x1p52 + 1023);
    s[i] = (m - 1.0) / (m + 1.0);
    series[i] = splat(2 / kLn2 / 13);
    a[i] = a[i] == 0.0 ? splat(-kInfinity) : (a[i] < kInfinity ? k : a[i]);
  });
#pragma GCC unroll 6
  for (int odd = 11; odd > 0; odd -= 2) {
    unrolled<kAbreast>([&](int i)
                           ORTNORM_LAMBDA { series[i] = mul_add(series[i], s[i] * s[i], splat(2 / kLn2 / odd)); });
  }
  unrolled<kAbreast>([&](int i) ORTNORM_LAMBDA { a[i] = mul_add(series[i], s[i], a[i]); });
}

// 2^n e^r with |r| <= ln(2) / 2. Beyond the range of a float it only stays beyond it.
ORTNORM_INLINE void binary_exp(Abreast& t) {
  constexpr double kRound = 0x1.8p52 + 1023;  // leaves n, with the exponent's bias, in the low bits
  constexpr double kFactorials[] = {1, 1, 2, 6, 24, 120, 720, 5040, 40320};
  Abreast r;
  Abreast series;
  unrolled<kAbreast>([&](int i) ORTNORM_LAMBDA {
    const Doubles bounded = t[i] < -200.0 ? splat(-200.0) : (t[i] > 200.0 ? splat(200.0) : t[i]);
    const Doubles rounded = bounded + kRound;
    r[i] = (bounded - (rounded - kRound)) * kLn2;
    series[i] = splat(1 / kFactorials[8]);
    t[i] = bits_as<Doubles>(bits_as<Longs>(rounded) << 52);
  });
#pragma GCC unroll 8
  for (int n = 7; n >= 0; --n) {
    unrolled<kAbreast>([&](int i) ORTNORM_LAMBDA { series[i] = mul_add(series[i], r[i], splat(1 / kFactorials[n])); });
  }
  unrolled<kAbreast>([&](int i) ORTNORM_LAMBDA { t[i] *= series[i]; });
}

// x^e / |x|^e, for x with its sign bit set.
ORTNORM_INLINE Doubles sign_of_power(Doubles x, Doubles e) {
  const auto whole = [](Doubles v) ORTNORM_LAMBDA { return (v >= 0x1p52) | (v + 0x1p52 - 0x1p52 == v); };
  const Doubles size = magnitude(e);
  const Doubles fractional = ((x == 0.0) | (x == -kInfinity)) ? splat(1.0) : splat(__builtin_nan(""));
  return whole(size) ? (whole(size * 0.5) ? splat(1.0) : splat(-1.0)) : fractional;
}

inline void general_power(PowBlock& block, Index count) {
  constexpr Index kStep = kAbreast * kLanes<double>;
  static_assert(PowBlock::kSize % kStep == 0);
  for (; count % kStep != 0; ++count) {
    block.values[count] = 1;
    block.exponents[count] = 1;
  }
  double bases[PowBlock::kSize];
  double logs[PowBlock::kSize];
  std::uint32_t signs = 0;
  for (Index at = 0; at < count; ++at) {
    bases[at] = block.values[at];
    signs |= bits_as<std::uint32_t>(block.values[at]);
  }
  for (Index first = 0; first < count; first += kStep) {
    Abreast log;
    unrolled<kAbreast>([&](int i) ORTNORM_LAMBDA { log[i] = magnitude(load(bases + first + i * kLanes<double>)); });
    binary_log(log);
    unrolled<kAbreast>([&](int i) ORTNORM_LAMBDA {
      const Index at = first + i * kLanes<double>;
      const Doubles e = load(block.exponents + at);
      store(logs + at, ((e == 0.0) | (log[i] == 0.0)) ? Doubles{} : e * log[i]);  // x^0 and 1^e are 1, even for NaN
    });
  }
  for (Index first = 0; first < count; first += kStep) {
    Abreast y;
    unrolled<kAbreast>([&](int i) ORTNORM_LAMBDA { y[i] = load(logs + first + i * kLanes<double>); });
    binary_exp(y);
    unrolled<kAbreast>([&](int i) ORTNORM_LAMBDA {
      const Index at = first + i * kLanes<double>;
      if (signs >> 31 != 0) {
        const Doubles x = load(bases + at);
        y[i] = bits_as<Vector<std::int64_t>>(x) < 0 ? y[i] * sign_of_power(x, load(block.exponents + at)) : y[i];
      }
      const auto rounded = __builtin_convertvector(y[i], FewFloats);
      __builtin_memcpy(block.values + at, &rounded, sizeof(rounded));
    });
  }
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
