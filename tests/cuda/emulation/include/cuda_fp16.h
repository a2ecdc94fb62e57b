#pragma once

#include "core/types.h"

inline ortnorm::Half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(ortnorm::Half x) { return x.bits; }
inline float __half2float(ortnorm::Half x) { return widen(x); }
inline ortnorm::Half __float2half_rn(float x) { return ortnorm::narrow<ortnorm::Half>(x); }

struct __half2_raw {
  unsigned short x, y;
};
inline __half2_raw __floats2half2_rn(float x, float y) { return {__float2half_rn(x).bits, __float2half_rn(y).bits}; }
