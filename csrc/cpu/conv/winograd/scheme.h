// Which of Winograd's transforms F(m, r), of m outputs from r taps, suits a geometry.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu/conv/geometry.h"
#include "cpu/conv/winograd/loops.h"

namespace ortnorm::cpu::conv {

struct TransformSize {
  std::int64_t outputs;
  std::int64_t taps;
  std::int64_t positions;  // one multiplication each
  std::int64_t stride = 1;
};

struct Scheme {
  Transform transform;
  TransformSize down;  // F(1, 1) if only rows are transformed
  TransformSize along;
  // As in tiled/tiling.h. Each piece has `along.taps` taps, and zeros fill the last.
  std::int64_t pieces = 1;
  std::int64_t phases = 1;

  std::int64_t taps() const { return down.taps * along.taps; }
};

// It follows from the attributes and the kernel's size alone, so weights can be packed for it before any call.
std::optional<Scheme> choose_scheme(const Geometry& geometry);

}  // namespace ortnorm::cpu::conv
