// The activations, on a pack.
#pragma once

#include "cuda/runtime/pack.cuh"
#include "ops/activation.h"

namespace ortnorm::cuda {

// x * sigmoid(t). The fast exponential is off by about |t| units in the last place, but the result depends on it
// less and less as |t| grows.
ORTNORM_DEVICE float gate(float x, float t) {
#ifdef __CUDA_ARCH__
  // __expf and __fdividef spend as much again on subnormals, which vanish beside the 1.
  float power = 0;
  float sigmoid = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(t * -1.4426950408889634F));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1 + power));
  return x * sigmoid;
#else
  return x / (1 + ::expf(-t));
#endif
}
ORTNORM_DEVICE double gate(double x, double t) { return x / (1 + ::exp(-t)); }

ORTNORM_DEVICE float error_function(float x) { return ::erff(x); }
ORTNORM_DEVICE double error_function(double x) { return ::erf(x); }

// apply(x, alpha) is the activation. A NaN stays a NaN in all of them.
template <Activation>
struct Formula;

template <>
struct Formula<Activation::kNone> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R /*alpha*/) {
    return x;
  }
};

template <>
struct Formula<Activation::kRelu> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R /*alpha*/) {
    return x < 0 ? R(0) : x;
  }
};

template <>
struct Formula<Activation::kLeakyRelu> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R alpha) {
    return x < 0 ? x * alpha : x;
  }
};

template <>
struct Formula<Activation::kSilu> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R /*alpha*/) {
    return gate(x, x);
  }
};

template <>
struct Formula<Activation::kGelu> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R /*alpha*/) {
    return R(0.5) * x * (1 + error_function(x * R(0.70710678118654752)));
  }
};

// (1 + tanh(u)) / 2 = sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3)
template <>
struct Formula<Activation::kGeluTanh> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R /*alpha*/) {
    return gate(x, R(1.5957691216057308) * x * (1 + R(0.044715) * x * x));
  }
};

// tanh(softplus(x)) = u / (2 - u), with s = sigmoid(x) and u = s (2 - s)
template <>
struct Formula<Activation::kMish> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R /*alpha*/) {
    const R s = gate(R(1), x);
    const R u = s * (2 - s);
    return x * (u / (2 - u));
  }
};

template <>
struct Formula<Activation::kRelu6> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R /*alpha*/) {
    return x < 0 ? R(0) : (x > 6 ? R(6) : x);
  }
};

template <>
struct Formula<Activation::kSigmoid> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R /*alpha*/) {
    return gate(R(1), x);
  }
};

template <>
struct Formula<Activation::kHardSigmoid> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R alpha) {
    const R t = x * alpha + R(0.5);
    return t < 0 ? R(0) : (t > 1 ? R(1) : t);
  }
};

template <>
struct Formula<Activation::kHardSwish> {
  template <class R>
  static ORTNORM_DEVICE R apply(R x, R /*alpha*/) {
    return x * Formula<Activation::kHardSigmoid>::apply(x, R(1) / 6);
  }
};

template <class R, int N>
ORTNORM_DEVICE void activate(Pack<R, N>& pack, Activation activation, R alpha) {
#define ORTNORM_CASE(enumerator, name)                                                                      \
  if (activation == Activation::enumerator) {                                                               \
    return each<N>([&](int i) { pack.at[i] = Formula<Activation::enumerator>::apply(pack.at[i], alpha); }); \
  }
  ORTNORM_ACTIVATIONS(ORTNORM_CASE)
#undef ORTNORM_CASE
}

}  // namespace ortnorm::cuda
