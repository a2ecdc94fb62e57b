// The value of one element of Pow, which host and device code share.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/types.h"

namespace ortnorm {

// Exact modulo 2^64. With a negative exponent it is 1 / base^|exponent| truncated, and 0 for a base of 0.
ORTNORM_HOST_DEVICE inline std::int64_t integer_power(std::int64_t base, bool negative, std::uint64_t magnitude) {
  if (negative && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  for (auto factor = static_cast<std::uint64_t>(base); magnitude != 0; magnitude >>= 1, factor *= factor) {
    if ((magnitude & 1U) != 0) result *= factor;
  }
  return static_cast<std::int64_t>(result);
}

// B is a base type. E is std::int64_t, std::uint64_t, float or double, whichever holds the exponent exactly.
template <class B, class E>
ORTNORM_HOST_DEVICE inline B power(B base, E exponent) {
  if constexpr (std::is_integral_v<B> && std::is_integral_v<E>) {
    const auto bits = static_cast<std::uint64_t>(exponent);
    const bool negative = std::is_signed_v<E> && (bits >> 63) != 0;
    return static_cast<B>(integer_power(base, negative, negative ? 0 - bits : bits));
  } else if constexpr (std::is_integral_v<B>) {
    const double real = exponent;
    if (real == ::trunc(real) && ::fabs(real) < 0x1p63) return power(base, static_cast<std::int64_t>(real));
    const double value = ::pow(static_cast<double>(base), real);
    constexpr auto kMax = static_cast<B>(~std::uint64_t{0} >> (65 - 8 * sizeof(B)));
    if (value >= static_cast<double>(kMax)) return kMax;
    return value > -2 ? static_cast<B>(value) : 0;  // only NaN is left out: a power this far is never below -1
  } else if constexpr (std::is_integral_v<E>) {
    // The parity is taken first: above 2^53 the conversion to double loses it.
    const double real = widen(base);
    const double magnitude = ::pow(::fabs(real), static_cast<double>(exponent));
    return narrow<B>(exponent % 2 != 0 ? ::copysign(magnitude, real) : magnitude);
  } else if constexpr (std::is_same_v<decltype(widen(base) + exponent), float>) {
    return narrow<B>(::powf(widen(base), exponent));
  } else {
    return narrow<B>(::pow(static_cast<double>(widen(base)), static_cast<double>(exponent)));
  }
}

// The E of power() for a stored exponent type.
template <class T>
using Exponent = std::conditional_t<std::is_integral_v<T>,
                                    std::conditional_t<std::is_same_v<T, std::uint64_t>, std::uint64_t, std::int64_t>,
                                    decltype(widen(T{}))>;

}  // namespace ortnorm
