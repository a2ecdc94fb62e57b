// Which of Winograd's filters F(m, r), of m outputs from r taps, suits a geometry.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu/conv/geometry.h"
#include "cpu/conv/winograd/loops.h"

namespace ortnorm::cpu::conv {

struct Filter1d {
  std::int64_t outputs;
  std::int64_t taps;
  std::int64_t positions;  // one multiplication each
};

struct Scheme {
  Transform transform;
  Filter1d down;  // F(1, 1) if only rows are transformed
  Filter1d along;
  // A line's kernel may be cut into pieces of `along.taps`, with zeros filling the last. A dilated one filters every
  // `dilation`th element, so one tile holds that many interleaved ones, its phases.
  std::int64_t pieces = 1;
  std::int64_t phases = 1;

  std::int64_t taps() const { return down.taps * along.taps; }
};

// It follows from the attributes and the kernel's size alone, so weights can be packed for it before any call.
std::optional<Scheme> choose_scheme(const Geometry& geometry);

}  // namespace ortnorm::cpu::conv
