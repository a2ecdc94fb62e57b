// One call of a norm: its inputs validated, and reduced to the sizes that kernels work with.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/tensor.h"
#include "ops/norm/config.h"

namespace ortnorm {

struct Inputs {
  Tensor x, scale, bias, mean, var, skip, skip_bias, mod_scale, mod_bias;
  std::vector<Tensor> more;

  // The place for an input of that role; a new one each time for In::kMore.
  Tensor& slot(In role);
};

// Sum is seen as [outer, middle, inner]:
//
//   layer and RMS norms     [axes before, normalized axes, axes after (1 unless those are counted)]
//   channels first          [samples, channels, spatial]
//   channels last           [samples, spatial, channels]
//
// scale, bias, mod_scale and mod_bias in `in` are reshaped to the rank of `frame` and broadcast to it. The frame is
// Sum's shape for layer and RMS norms, and [samples, groups, channels per group] for the others.
struct NormPlan {
  Config config;
  Inputs in;
  Dims joined;  // X and `more` concatenated along `axis`
  Dims shape;   // Sum and Y: `joined` broadcast with the addends
  Dims frame;
  DType y_type = DType::kUndefined;
  std::int64_t outer = 0;
  std::int64_t middle = 0;
  std::int64_t inner = 0;
  // The normalized axes [axis, axis_end) of `shape`, or the channel axis (none at rank 1).
  int axis = 0;
  int axis_end = 0;
  bool channels_last = false;  // false when both layouts are the same in memory
  std::int64_t groups = 0;     // the channel count for instance and batch norms
  // Set if a parameter is longer than an axis of size 1, as `Mul` allows. `shape` is then Y's alone: the data repeats
  // along that axis, which leaves its statistics as they are. This is the plan of the other outputs.
  std::shared_ptr<const NormPlan> narrow;

  bool by_channel() const { return config.kind() != Kind::kLayer && config.kind() != Kind::kRms; }
  std::int64_t channels() const { return channels_last ? inner : middle; }
  std::int64_t spatial() const { return channels_last ? middle : inner; }
  // The elements that share one deviation.
  std::int64_t set_size() const {
    if (!by_channel() || config.kind() == Kind::kPlace) return middle;
    return (config.kind() == Kind::kBatch ? outer : frame[2]) * spatial();
  }
  bool has_addend() const { return in.skip || in.skip_bias; }
  bool adds_or_repeats() const { return has_addend() || narrow; }

  // With `narrow`: runs it for the outputs other than Y, if any is wanted, and returns Y alone.
  template <class Allocate, class Run>
  Outputs leave_only_y(Outputs outputs, Allocate allocate, Run run) const {
    Outputs y;
    y[Out::kY] = std::exchange(outputs[Out::kY], nullptr);
    if (std::any_of(std::begin(outputs.buffers), std::end(outputs.buffers), [](void* p) { return p != nullptr; })) {
      outputs[Out::kY] = allocate(narrow->shape.count() * size_of(narrow->y_type));
      run(*narrow, outputs);
    }
    return y;
  }

  // Refuses an output that this call does not have.
  OutputSpec output(Code role) const;
};

// Checks plan.in against plan.config and fills in the rest. The caller builds the plan in place because it is large.
void plan_norm(NormPlan& plan);

}  // namespace ortnorm
