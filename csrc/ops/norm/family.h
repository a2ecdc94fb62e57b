// Group, instance, layer, RMS and batch norms: ours, and the standard and contrib ones that we can stand in for.
#pragma once

#include <optional>
#include <vector>

#include "core/family.h"
#include "ops/norm/plan.h"

namespace ortnorm {

extern const Family<Config, NormPlan> kNormFamily;

// For families whose ops begin with a norm.

// skip, skip_bias, mod_scale and mod_bias.
std::vector<Slot> fused_norm_slots();
Attribute epsilon_attribute();
Attribute num_groups_attribute();
// The shape of Sum, where it can be known.
std::optional<Sizes> infer_sum(const Config& config, const Inference& node);
// The shape of the normalized data, given that of Sum.
Sizes infer_widened(const Config& config, const Inference& node, Sizes shape);

}  // namespace ortnorm
