// The statistics of a norm over the channels at each place.
#pragma once

#include "cpu/norm_conv/loops.h"
#include "cpu/runtime/context.h"
#include "cpu/runtime/scratch.h"
#include "ops/norm/plan.h"

namespace ortnorm::cpu::conv {

class PlaceStatistics {
 public:
  // `x` is dense, of the plan's shape and type.
  PlaceStatistics(const NormPlan& plan, const void* x, const Context& context);

  // Of all samples in turn.
  Places places() const { return places_; }
  // What they apply to: `x`, or a copy in which the places that would leave float32's range are standardized already.
  const void* data() const { return data_; }

 private:
  void rescue(const NormPlan& plan);

  Scratch<float, 64> room_;
  Scratch<float, 64> rescued_;
  Places places_;
  const void* data_;
};

}  // namespace ortnorm::cpu::conv
