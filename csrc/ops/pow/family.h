// Pow, ours and the standard one.
#pragma once

#include "core/family.h"

namespace ortnorm {

struct PowConfig {};

struct PowPlan {
  Tensor base;
  Tensor exponent;
  Dims shape;  // of the result, which has the base's type

  OutputSpec output(Code /*role*/) const { return {base.type, shape}; }
};

extern const Family<PowConfig, PowPlan> kPowFamily;

}  // namespace ortnorm
