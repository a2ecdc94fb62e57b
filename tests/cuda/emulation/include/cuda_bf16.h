#pragma once

#include "core/types.h"

inline unsigned short __bfloat16_as_ushort(ortnorm::BFloat16 x) { return x.bits; }
inline ortnorm::BFloat16 __float2bfloat16_rn(float x) { return ortnorm::narrow<ortnorm::BFloat16>(x); }
