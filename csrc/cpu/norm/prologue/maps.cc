#include "cpu/norm/prologue/maps.h"

#include <algorithm>
#include <cmath>

#include "cpu/norm/maps/table.h"
#include "cpu/norm/rescue.h"

namespace ortnorm::cpu {
namespace {

// BatchNorm's, as if they had been measured on one element.
std::vector<Moments> given_moments(const NormPlan& plan, const Isa& isa) {
  if (plan.config.kind() != Kind::kBatch) return {};
  Scratch<double> mean_scratch;
  Scratch<double> var_scratch;
  const double* mean = expand(isa, plan.in.mean, plan.in.mean.shape, mean_scratch);
  const double* var = expand(isa, plan.in.var, plan.in.var.shape, var_scratch);
  std::vector<Moments> all(plan.channels());
  for (std::int64_t channel = 0; channel < plan.channels(); ++channel) all[channel] = {1, mean[channel], var[channel]};
  return all;
}

}  // namespace

// The mean is subtracted before anything is scaled, and what float32 leaves out of it goes into the offset.
ChannelMaps::ChannelMaps(const NormPlan& plan, const std::vector<Moments>& measured, const Isa& isa) {
  const std::vector<Moments> given = given_moments(plan, isa);
  const std::vector<Moments>& sets = measured.empty() ? given : measured;
  const std::int64_t groups = plan.frame[1];
  const std::int64_t width = plan.frame[2];
  const auto count = static_cast<std::int64_t>(sets.size());
  const std::int64_t variants = std::max(joint_shape(plan)[0], count / groups);
  const Table<float> table(plan, isa, {variants, groups, width});
  const std::int64_t pitch = ceil_div(plan.channels(), kMaxLanes) * kMaxLanes;
  values.resize(3 * variants * pitch);
  sample_step = variants > 1 ? pitch : 0;
  float* const centers = values.data();
  float* const gains = centers + variants * pitch;
  float* const offsets = gains + variants * pitch;
  for (std::int64_t sample = 0, weight = 0; sample < variants; ++sample) {
    if (sets.empty()) {
      std::copy_n(table.scale() + sample * groups * width, groups * width, gains + sample * pitch);
      if (table.bias()) std::copy_n(table.bias() + sample * groups * width, groups * width, offsets + sample * pitch);
      continue;
    }
    for (std::int64_t group = 0, at = sample * pitch; group < groups; ++group) {
      const std::int64_t index = (count > groups ? sample * groups : 0) + group;
      const Moments& set = sets[index];
      const double inv_std = 1 / std::sqrt(set.variance() + plan.config.epsilon);
      if (!is_ordinary(static_cast<float>(inv_std)) && index == sample * groups + group) extremes.push_back(index);
      for (std::int64_t channel = 0; channel < width; ++channel, ++at, ++weight) {
        const double gain = inv_std * table.scale()[weight];
        centers[at] = static_cast<float>(set.mean);
        gains[at] = static_cast<float>(gain);
        offsets[at] = static_cast<float>((table.bias() ? table.bias()[weight] : 0) - (set.mean - centers[at]) * gain);
      }
    }
  }
}

ConstantMaps::ConstantMaps(const Config& config, const Node& node) {
  const std::vector<Slot>& slots = config.schema->inputs;
  for (std::size_t index = 0; config.kind() == Kind::kBatch && index < slots.size(); ++index) {
    const Code role = slots[index].role;
    if (role == In::kScale || role == In::kBias || role == In::kMean || role == In::kVar)
      constants_.slot(role.as<In>()) = node.constant(index);
  }
}

const ChannelMaps* ConstantMaps::find(const NormPlan& plan, const Isa& isa) const {
  const auto is_kept = [&](Tensor Inputs::* input) { return (plan.in.*input).data == (constants_.*input).data; };
  const auto inputs = {&Inputs::scale, &Inputs::bias,      &Inputs::mean,
                       &Inputs::var,   &Inputs::mod_scale, &Inputs::mod_bias};
  if (!constants_.mean || !std::all_of(inputs.begin(), inputs.end(), is_kept)) return nullptr;
  return &maps_.get(plan, std::vector<Moments>{}, isa);
}

}  // namespace ortnorm::cpu
