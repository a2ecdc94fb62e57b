// A norm's statistics and weights, folded into one affine map for each channel.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/runtime/isa.h"
#include "cpu/runtime/lazy.h"
#include "ops/norm/moments.h"
#include "ops/norm/plan.h"

namespace ortnorm::cpu {

struct ChannelMaps {
  // `measured` has the moments of each sample's groups. It is empty for a norm that measures no groups.
  ChannelMaps(const NormPlan& plan, const std::vector<Moments>& measured, const Isa& isa);

  std::vector<float> values;           // [center, gain, offset][one sample, or each][channels]
  std::int64_t sample_step = 0;        // in those
  std::vector<std::int64_t> extremes;  // the sets whose map leaves float32's range
};

// Keeps the maps of a BatchNorm whose inputs are constant. On a small plane, making them takes as long as applying
// them.
class ConstantMaps {
 public:
  ConstantMaps(const Config& config, const Node& node);

  // Null unless the plan has just those inputs.
  const ChannelMaps* find(const NormPlan& plan, const Isa& isa) const;

 private:
  Inputs constants_;
  Lazy<ChannelMaps> maps_;
};

}  // namespace ortnorm::cpu
