// One call of a norm that has elementwise steps on either side: head, norm, tail.
#pragma once

#include "ops/norm/plan.h"
#include "ops/tail/plan.h"

namespace ortnorm {

// The roles of the slots that neither a norm nor a tail has.
enum class GeneralIn : std::uint8_t {
  kInputSlope = static_cast<int>(In::kMore) + 1,
  kXScale,
  kXZeroPoint,
  kYScale,
  kYZeroPoint
};

struct GeneralConfig {
  Config norm;
  TailConfig head, tail;
};

// The norm sees 8-bit data as float32. Its y_type is the type that the tail writes.
struct GeneralPlan {
  TailPlan head;  // from Sum to what is normalized; it keeps places
  NormPlan norm;
  TailPlan tail;  // from the norm's result, in the compute type

  OutputSpec output(Code role) const;
};

GeneralConfig configure_general(const Node& node);
void plan_general(const GeneralConfig& config, Call& call, GeneralPlan& plan);

}  // namespace ortnorm
