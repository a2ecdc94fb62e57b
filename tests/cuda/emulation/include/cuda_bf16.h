#pragma once

#include "core/types.h"

inline unsigned short __bfloat16_as_ushort(ortnorm::BFloat16 x) { return x.bits; }
inline ortnorm::BFloat16 __float2bfloat16_rn(float x) { return ortnorm::narrow<ortnorm::BFloat16>(x); }

struct __nv_bfloat162_raw {
  unsigned short x, y;
};
inline __nv_bfloat162_raw __floats2bfloat162_rn(float x, float y) {
  return {__float2bfloat16_rn(x).bits, __float2bfloat16_rn(y).bits};
}
