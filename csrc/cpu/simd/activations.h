// The activations on vectors.
#pragma once

#include "cpu/simd/vector.h"
#include "ops/activation.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// y / (1 + e^-t), with e^-t = 2^n * e^-r and |r| <= ln(2) / 2.
//
// e^-r is taken as (r^2 + c - a r) / (r^2 + c + a r), with a and c fitted for the least relative error (4.4e-7).
// Its division merges with the sigmoid's own, and the error reaches the result damped to below 1e-7.
// It comes in three stages, for a loop that staggers them.
struct Reduced {
  Floats y;
  Floats rounded;  // n, with the exponent's bias, is in the low bits
  Floats r;
};

struct Quotient {
  Floats y;
  Floats dividend;
  Floats divisor;
};

ORTNORM_INLINE Reduced gate_reduce(Floats y, Floats t) {
  constexpr float kRound = 0x1.8p23F + 127;
  t = clamp(t, 88.0F);  // At n = 127 the divisor is infinite and the result 0. At n = -127 the bits of 2^n are 0.
  const Floats rounded = mul_add(t, splat(-1.44269504F), splat(kRound));
  return {y, rounded, mul_add(rounded - kRound, splat(0.693147181F), t)};
}

ORTNORM_INLINE Quotient gate_expand(const Reduced& reduced) {
  const Floats r = reduced.r;
  const Floats even = mul_add(r, r, splat(12.0301203F));
  const Floats above = mul_add(-r, splat(6.01502253F), even);
  const Floats below = mul_add(r, splat(6.01502253F), even);
  return {reduced.y, below, mul_add(bits_as<Floats>(bits_as<Words>(reduced.rounded) << 23), above, below)};
}

ORTNORM_INLINE Floats gate_divide(const Quotient& quotient) {
  return quotient.y * (quotient.dividend / quotient.divisor);
}

ORTNORM_INLINE Floats gate(Floats y, Floats t) { return gate_divide(gate_expand(gate_reduce(y, t))); }

constexpr float kVanishes = -88;

// e^t for t <= 0, as 2^n * e^r with |r| <= ln(2) / 2, and 0 from kVanishes down. The polynomial is fitted to within
// 1e-7, and is 1 at 0. It keeps a NaN.
ORTNORM_INLINE Floats decay(Floats t) {
  constexpr float kRound = 0x1.8p23F + 127;
  t = at_least(kVanishes, t);  // At n = -127 the bits of 2^n are 0.
  const Floats rounded = mul_add(t, splat(1.44269504F), splat(kRound));
  const Floats r = mul_add(rounded - kRound, splat(-0.693147181F), t);
  Floats p = mul_add(splat(8.290306123e-03F), r, splat(4.189797632e-02F));
  p = mul_add(p, r, splat(1.666763659e-01F));
  p = mul_add(p, r, splat(4.999914919e-01F));
  p = mul_add(p, r, splat(9.999997070e-01F));
  return mul_add(p, r, splat(1.0F)) * bits_as<Floats>(bits_as<Words>(rounded) << 23);
}

// gate() with the [6/6] Pade approximant, and ln(2) in two parts.
ORTNORM_INLINE Doubles gate(Doubles y, Doubles t) {
  constexpr double kRound = 0x1.8p52 + 1023;
  t = t < -709.7 ? splat(-709.7) : (t > 64.0 ? splat(64.0) : t);
  const Doubles rounded = mul_add(t, splat(-1.4426950408889634), splat(kRound));
  const Doubles n = rounded - kRound;
  const Doubles r = mul_add(n, splat(1.9082149292705877e-10), mul_add(n, splat(0.6931471803691238), t));
  const Doubles s = r * r;
  const Doubles even = mul_add(mul_add(s + 840.0, s, splat(75600.0)), s, splat(665280.0));
  const Doubles odd = r * mul_add(mul_add(splat(42.0), s, splat(10080.0)), s, splat(332640.0));
  const auto scale = bits_as<Doubles>(bits_as<Vector<std::uint64_t>>(rounded) << 52);
  return y * ((even + odd) / mul_add(scale, even - odd, even + odd));
}

// The normal distribution function is taken as sigmoid(y * P(y^2)). P is fitted to keep the result within 7e-8,
// and grows without bound, so that large inputs saturate.
ORTNORM_INLINE Floats gelu_logit(Floats y) {
  const Floats s = y * y;
  Floats p = mul_add(splat(3.611232341e-09F), s, splat(-2.668927964e-07F));
  p = mul_add(p, s, splat(7.938218558e-06F));
  p = mul_add(p, s, splat(-1.104803142e-04F));
  p = mul_add(p, s, splat(-6.625999757e-05F));
  p = mul_add(p, s, splat(7.266856704e-02F));
  return y * mul_add(p, s, splat(1.595768432F));
}

ORTNORM_INLINE Floats gelu(Floats y) { return gate(y, gelu_logit(y)); }

__attribute__((noinline)) inline Doubles gelu(Doubles y) {
  for (int lane = 0; lane < kLanes<double>; ++lane) y[lane] *= 0.5 * __builtin_erfc(y[lane] * -0.7071067811865476);
  return y;
}

// apply(y, alpha) is the activation of a vector, in an instruction or three if it is Cheap.
template <Activation>
struct Formula;

template <>
struct Formula<Activation::kNone> {
  using Cheap = std::true_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C /*alpha*/) {
    return y;
  }
};

template <>
struct Formula<Activation::kRelu> {
  using Cheap = std::true_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C /*alpha*/) {
    return positive_part(y);
  }
};

template <>
struct Formula<Activation::kLeakyRelu> {
  using Cheap = std::true_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C alpha) {
    return y < Vector<C>{} ? y * alpha : y;
  }
};

template <>
struct Formula<Activation::kSilu> {
  using Cheap = std::false_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C /*alpha*/) {
    return gate(y, y);
  }
};

template <>
struct Formula<Activation::kGelu> {
  using Cheap = std::false_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C /*alpha*/) {
    return gelu(y);
  }
};

// (1 + tanh(u)) / 2 = sigmoid(2u), with u = sqrt(2 / pi) * (y + 0.044715 y^3)
template <>
struct Formula<Activation::kGeluTanh> {
  using Cheap = std::false_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C /*alpha*/) {
    constexpr double kLinear = 1.5957691216057308;
    return gate(y, y * mul_add(y * y, splat<C>(kLinear * 0.044715), splat<C>(kLinear)));
  }
};

// tanh(softplus(y)) = u / (2 - u), with s = sigmoid(y) and u = s (2 - s)
template <>
struct Formula<Activation::kMish> {
  using Cheap = std::false_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C /*alpha*/) {
    const Vector<C> s = gate(splat<C>(1), y);
    const Vector<C> u = s * (C{2} - s);
    return y * (u / (C{2} - u));
  }
};

template <>
struct Formula<Activation::kRelu6> {
  using Cheap = std::true_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C /*alpha*/) {
    return between_zero_and(C{6}, y);
  }
};

template <>
struct Formula<Activation::kSigmoid> {
  using Cheap = std::false_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C /*alpha*/) {
    return y != y ? y : gate(splat<C>(1), y);  // NOLINT(misc-redundant-expression): gate() loses a NaN
  }
};

template <>
struct Formula<Activation::kHardSigmoid> {
  using Cheap = std::true_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C alpha) {
    return between_zero_and(C{1}, mul_add(y, splat(alpha), splat<C>(0.5)));
  }
};

template <>
struct Formula<Activation::kHardSwish> {
  using Cheap = std::true_type;
  template <class C>
  static ORTNORM_INLINE Vector<C> apply(Vector<C> y, C /*alpha*/) {
    return y * Formula<Activation::kHardSigmoid>::apply<C>(y, C{1} / 6);
  }
};

// Calls body(f, cheap), where f applies the activation to a vector of C.
template <class C, class Body>
ORTNORM_INLINE void with_activation(Activation activation, double alpha, Body&& body) {
  const auto call = [&](auto formula) ORTNORM_LAMBDA {
    using F = decltype(formula);
    body([slope = static_cast<C>(alpha)](Vector<C> y) ORTNORM_LAMBDA { return F::template apply<C>(y, slope); },
         typename F::Cheap{});
  };
#define ORTNORM_CASE(enumerator, name) \
  case Activation::enumerator:         \
    return call(Formula<Activation::enumerator>{});
  switch (activation) { ORTNORM_ACTIVATIONS(ORTNORM_CASE) }
#undef ORTNORM_CASE
}

ORTNORM_INLINE bool is_cheap(Activation activation) {
  bool result = false;
  with_activation<float>(activation, 0, [&](auto, auto cheap) ORTNORM_LAMBDA { result = cheap; });
  return result;
}

// For paths too rare to be compiled once for each activation.
template <class C>
__attribute__((noinline)) Vector<C> activated(Activation activation, double alpha, Vector<C> y) {
  with_activation<C>(activation, alpha, [&](auto activate, auto) ORTNORM_LAMBDA { y = activate(y); });
  return y;
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
