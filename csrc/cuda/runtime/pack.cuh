// Runs of elements that move in one access, and their conversions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "core/types.h"

#define ORTNORM_DEVICE __device__ __forceinline__

namespace ortnorm::cuda {

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

// The type that arithmetic on T is done in.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class To, class From>
ORTNORM_DEVICE To convert(From x) {
  if constexpr (std::is_same_v<From, Half>) {
    return __half2float(__ushort_as_half(x.bits));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return widen(x);
  } else if constexpr (!std::is_class_v<To>) {
    return static_cast<To>(x);
  } else if constexpr (std::is_same_v<From, double>) {
    return narrow<To>(x);
  } else if constexpr (std::is_same_v<To, Half>) {
    return {__half_as_ushort(__float2half_rn(x))};
  } else {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(x))};
  }
}

// Two floats as a word of a 16-bit type. That is one instruction, at four times the rate of the one for a single float.
template <class To>
ORTNORM_DEVICE std::uint32_t narrow_pair(float low, float high) {
  if constexpr (std::is_same_v<To, Half>) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | std::uint32_t{pair.y} << 16U;
  } else {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    return pair.x | std::uint32_t{pair.y} << 16U;
  }
}

// f(0), ..., f(N - 1), unrolled so that packs stay in registers.
template <int N, class F>
ORTNORM_DEVICE void each(F f) {
#pragma unroll
  for (int i = 0; i < N; ++i) f(i);
}

template <class To, class From, int N>
ORTNORM_DEVICE Pack<To, N> convert_pack(const Pack<From, N> pack) {
  Pack<To, N> result;
  if constexpr (std::is_same_v<From, BFloat16> && N % 2 == 0) {
    // From whole words it is one instruction to an element.
    const auto pairs = bit_cast<Pack<std::uint32_t, N / 2>>(pack);
    each<N>([&](int i) {
      result.at[i] = __uint_as_float(i % 2 == 0 ? pairs.at[i / 2] << 16U : pairs.at[i / 2] & ~0xffffU);
    });
  } else if constexpr (std::is_same_v<From, float> && std::is_class_v<To> && N % 2 == 0) {
    Pack<std::uint32_t, N / 2> pairs;
    each<N / 2>([&](int i) { pairs.at[i] = narrow_pair<To>(pack.at[2 * i], pack.at[2 * i + 1]); });
    result = bit_cast<Pack<To, N>>(pairs);
  } else {
    each<N>([&](int i) { result.at[i] = convert<To>(pack.at[i]); });
  }
  return result;
}

template <class T, int N>
ORTNORM_DEVICE Pack<T, N>& pack_at(void* address) {
  return *static_cast<Pack<T, N>*>(address);
}

// Calls f with a value of the C++ type of a float DType. `Likely` is tried first.
template <class Likely, class F>
ORTNORM_DEVICE void with_type(DType type, F f) {
  constexpr bool kHalfFirst = std::is_same_v<Likely, Half>;
  constexpr bool kBFloatFirst = std::is_same_v<Likely, BFloat16>;
  if (kHalfFirst && type == DType::kFloat16) return f(Half{});
  if (kBFloatFirst && type == DType::kBFloat16) return f(BFloat16{});
  if (type == DType::kFloat32) return f(float{});
  if (!kHalfFirst && type == DType::kFloat16) return f(Half{});
  if (!kBFloatFirst && type == DType::kBFloat16) return f(BFloat16{});
  f(double{});
}

// Element `index` of an array of any float type.
template <class To>
ORTNORM_DEVICE To read(const void* data, DType type, std::int64_t index = 0) {
  To value;
  with_type<To>(type, [&](auto like) { value = convert<To>(static_cast<const decltype(like)*>(data)[index]); });
  return value;
}

}  // namespace ortnorm::cuda
