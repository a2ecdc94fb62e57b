// GlobalAveragePool: the mean of each plane, as squeeze-and-excitation takes it.
#pragma once

#include "core/family.h"

namespace ortnorm {

struct PoolConfig {};

struct PoolPlan {
  Tensor x;
  Dims shape;  // of Y

  OutputSpec output(Code /*role*/) const { return {x.type, shape}; }
};

extern const Family<PoolConfig, PoolPlan> kPoolFamily;

}  // namespace ortnorm
