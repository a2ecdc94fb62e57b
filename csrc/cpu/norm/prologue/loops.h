// A prologue's loops for each instruction set.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"
#include "ops/activation.h"

namespace ortnorm::cpu {

// For each channel: y = activation((x - center) * gain + offset). There is no such step if gain is null.
struct ChannelMap {
  const float* center;
  const float* gain;
  const float* offset;
  Activation activation;
  double alpha;
};

// For each place, before the ChannelMap: (x - center - rest) * inv_std. There is no such step if inv_std is null.
struct PlaceMap {
  const float* center;
  const float* rest;
  const float* inv_std;
};

// `count` elements of each channel's plane, mapped, into rows that are `stride` apart. A row shorter than a vector is
// written as a whole one.
struct PlaneCopy {
  const void* const* planes;
  std::int64_t channels;
  std::int64_t count;
  ChannelMap by_channel;
  PlaceMap by_place;
  float* to;
  std::int64_t stride;
};

struct PrologueLoops {
  void (*copy_float32)(const PlaneCopy& copy);
  void (*copy_float16)(const PlaneCopy& copy);
  // In place, on `count` vectors that each hold consecutive channels at one place.
  void (*map_places)(float* vectors, std::int64_t count, const PlaceMap& map);
  void (*map_channels)(float* vectors, std::int64_t count, const ChannelMap& map);
};

ORTNORM_DECLARE_LOOPS(PrologueLoops)

}  // namespace ortnorm::cpu
