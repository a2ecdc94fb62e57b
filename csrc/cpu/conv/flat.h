// A convolution's tensors with each plane as one row, for an algorithm that names a place by one number.
#pragma once

#include "cpu/conv/algorithm.h"
#include "cpu/conv/reader.h"

namespace ortnorm::cpu::conv {

struct Flat {
  explicit Flat(const Convolution& convolution)
      : geometry(convolution.geometry.flattened()),
        reader(geometry, convolution.input, convolution.isa),
        writer(geometry, convolution.output, convolution.isa) {}
  Flat(const Flat&) = delete;
  Flat& operator=(const Flat&) = delete;
  ~Flat() = default;

  const Geometry geometry;
  const Reader reader;
  const Writer writer;
};

}  // namespace ortnorm::cpu::conv
