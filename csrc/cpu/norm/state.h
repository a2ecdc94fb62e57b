// What a norm's node keeps from one run to the next.
#pragma once

#include <vector>

#include "cpu/runtime/context.h"
#include "ops/norm/config.h"

namespace ortnorm::cpu {

struct NormState {
  NormState(const Config& config, const Node& node, const Context& context);

  // Constant 16-bit weights as floats, or empty. Converting them is as much work as a row of the norm.
  std::vector<float> scale;
  std::vector<float> bias;
};

}  // namespace ortnorm::cpu
