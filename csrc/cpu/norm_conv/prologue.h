// What comes before the convolution: Sum, the norm's statistics, and from them one affine map for each channel.
#pragma once

#include <optional>
#include <vector>

#include "cpu/norm_conv/job.h"
#include "cpu/norm_conv/places.h"
#include "cpu/runtime/context.h"
#include "cpu/runtime/scratch.h"
#include "ops/norm/moments.h"

namespace ortnorm::cpu::conv {

class Prologue {
 public:
  // Writes Sum to `sum`, unless that is null.
  Prologue(const NormPlan& plan, void* sum, const Context& context);

  const Input& input() const { return input_; }

 private:
  // Of one set: (x - mean) * inv_std
  struct Standard {
    double mean;
    double inv_std;
  };

  Standard standard_of(const Moments& set) const;
  void rescue(std::vector<Standard>& sets);
  void add_channels(const void* data, std::int64_t channels);
  void set_maps(const Isa& isa, const std::vector<Standard>& sets);

  const NormPlan& plan_;
  Scratch<char, 64> spare_;
  Scratch<float, 64> rescued_;
  std::optional<PlaceStatistics> places_;
  std::vector<float> maps_;
  Input input_;
};

}  // namespace ortnorm::cpu::conv
