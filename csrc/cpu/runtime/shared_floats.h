// Constant data of which the process keeps one copy, however many kernels and sessions have made the same.
#pragma once

#include <cstdint>
#include <memory>

#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu {

struct SharedFloats {
  explicit SharedFloats(std::int64_t size) : values(size), count(size) {}

  Scratch<float, 64> values;
  std::int64_t count;
};

// One that is in use and has the same bits, or else `made`, of which every element must be set.
std::shared_ptr<const SharedFloats> share(std::shared_ptr<const SharedFloats> made);

}  // namespace ortnorm::cpu
