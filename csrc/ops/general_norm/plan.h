// One call of a norm that has elementwise steps on either side: head, norm, epilogue.
#pragma once

#include "ops/epilogue/plan.h"
#include "ops/norm/plan.h"

namespace ortnorm {

// The roles of the slots that neither a norm nor an epilogue has.
enum class GeneralIn : std::uint8_t {
  kInputSlope = static_cast<int>(In::kMore) + 1,
  kXScale,
  kXZeroPoint,
  kYScale,
  kYZeroPoint
};

struct GeneralConfig {
  Config norm;
  EpilogueConfig head, epilogue;
};

// The norm sees 8-bit data as float32. Its y_type is the type that the epilogue writes.
struct GeneralPlan {
  EpiloguePlan head;  // from Sum to what is normalized; it keeps places
  NormPlan norm;
  EpiloguePlan epilogue;  // from the norm's result, in the compute type

  OutputSpec output(Code role) const;
};

GeneralConfig configure_general(const Node& node);
void plan_general(const GeneralConfig& config, Call& call, GeneralPlan& plan);

}  // namespace ortnorm
