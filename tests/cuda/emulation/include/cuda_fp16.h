#pragma once

#include "core/types.h"

inline ortnorm::Half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(ortnorm::Half x) { return x.bits; }
inline float __half2float(ortnorm::Half x) { return widen(x); }
inline ortnorm::Half __float2half_rn(float x) { return ortnorm::narrow<ortnorm::Half>(x); }
