// A norm as the prologue of another kernel. It writes the optional output Sum, which is X with its addends, and takes
// the statistics. That leaves one affine map and an activation for each channel, which the other kernel applies as it
// reads. So the normalized tensor is not written, unless a map leaves float32's range.
#pragma once

#include <optional>
#include <vector>

#include "cpu/norm/prologue/loops.h"
#include "cpu/norm/prologue/maps.h"
#include "cpu/norm/source.h"
#include "cpu/runtime/context.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu {

class Prologue {
 public:
  // For float32 or float16, channels first. Writes Sum to `sum`, unless that is null.
  Prologue(const NormPlan& plan, void* sum, const Context& context, const ConstantMaps* constant = nullptr);

  // Some of `norm`'s result, which the caller has written out as dense planes of that size.
  Prologue(const Prologue& norm, const float* planes, std::int64_t plane);

  DType type() const { return type_; }
  // What the maps apply to. Joined inputs are read where they are, so each channel has its own address.
  const void* plane(std::int64_t sample, std::int64_t channel) const {
    if (joined_.empty()) return first_.data + sample * first_.sample_bytes + channel * plane_bytes_;
    return joined_[channel].data + sample * joined_[channel].sample_bytes;
  }
  bool is_joined() const { return !joined_.empty(); }
  // Whether plane() holds the norm's result as it is, in float32.
  bool is_plain() const { return maps_ == nullptr && type() == DType::kFloat32; }
  // Whether it does but for each channel's gain.
  bool is_scaled() const { return only_scales(plan_, type()); }
  static bool only_scales(const NormPlan& plan, DType type) {
    return plan.config.kind() == Kind::kNone && plan.config.activation == Activation::kNone && type == DType::kFloat32;
  }
  // From that channel on, filled up to whole vectors.
  ChannelMap by_channel(std::int64_t sample, std::int64_t channel) const;
  // From that place on.
  PlaceMap by_place(std::int64_t sample, std::int64_t place) const;

  const PrologueLoops& loops() const { return loops_; }
  // The norm's result, for `count` places of one channel.
  void read(std::int64_t sample, std::int64_t channel, std::int64_t place, std::int64_t count, float* to) const;
  void copy(const PlaneCopy& copy) const {
    (type() == DType::kFloat16 ? loops_.copy_float16 : loops_.copy_float32)(copy);
  }

 private:
  struct Channel {
    const char* data;
    std::int64_t sample_bytes;
  };

  void set_planes(const void* data, std::int64_t plane);
  void join(const Tensor& part);
  void rescue(const Source& source, const Isa& isa);

  const NormPlan& plan_;
  const PrologueLoops& loops_;
  DType type_ = plan_.in.x.type;
  Channel first_{};
  std::int64_t plane_bytes_ = 0;
  std::vector<Channel> joined_;  // empty if the planes are one tensor
  std::optional<ChannelMaps> own_maps_;
  const ChannelMaps* maps_ = nullptr;  // if there are any
  PlaceMap places_{};
  Scratch<float, 64> place_statistics_;
  Scratch<char, 64> own_sum_;
  Scratch<float, 64> rescued_;
};

}  // namespace ortnorm::cpu
