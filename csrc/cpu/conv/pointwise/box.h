// The input of some places of one sample of a 1x1 convolution.
#pragma once

#include <cstdint>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/reader.h"

namespace ortnorm::cpu::conv {

// Channel i is at x + offsets[i], times gains[i] if there are gains. That is X itself unless it must be normalized,
// converted or sampled at a stride first. With a stride, the input must be plain.
struct Box {
  Box(const Convolution& convolution, const Reader& reader, std::int64_t sample, Range its_places);
  // From consecutive planes that hold those places alone.
  Box(const Convolution& convolution, const float* planes, Range its_places, const float* its_gains);

  Range places;
  std::int64_t channels;
  std::int64_t stride;  // for rows of scratch
  const float* x = nullptr;
  Scratch<std::int64_t, 16384> offsets;
  std::int64_t step = 0;  // from most offsets to the next
  const float* gains = nullptr;
  // Whether the next box should be fetched meanwhile, as far as this one is long. Pools give a thread neighbouring
  // tasks, and the processor does not follow that many streams.
  bool looks_ahead = false;

 private:
  Box(const Convolution& convolution, Range its_places);
  void set_rows(const float* first, std::int64_t its_step);
};

}  // namespace ortnorm::cpu::conv
