// Small loops for each instruction set. Counts and steps are in vectors of channels, unless they say otherwise.
#pragma once

#include <cstdint>

#include "cpu/gemm/kernels.h"

namespace ortnorm::cpu::conv {

// In a table of the input's rows or columns: padding, which is zero.
inline constexpr std::int64_t kPadding = -1;

// In floats, for each of `planes` planes: to[row * to_pitch + i] = from[at + row * row_step + i * step]. With null,
// zeros.
struct Rectangle {
  const float* const* from;
  std::int64_t at;
  std::int64_t row_step;
  std::int64_t step;
  float* to;
  std::int64_t to_plane;
  std::int64_t to_pitch;
  std::int64_t planes;
  std::int64_t rows;
  std::int64_t columns;
};

// Consecutive planes that are shorter than a vector, and the same as [blocks][places] vectors.
// Whole blocks of planes are read or written, and a vector more. The stride is in floats.
struct ShortPlanes {
  std::int64_t channels;
  std::int64_t plane;
  std::int64_t block_stride;
};

// [blocks][places] vectors of sums, for a target whose rows are the filters, from its place `first` on. Strides are in
// floats.
struct BlockSums {
  const float* sums;
  std::int64_t blocks;
  std::int64_t block_stride;
  std::int64_t places;  // at least 1
  std::int64_t place_stride;
  std::int64_t first = 0;
};

struct Loops {
  void (*finish_blocks)(const BlockSums& sums, const gemm::Target& target);
  void (*to_blocks)(const ShortPlanes& sizes, const float* planes, float* vectors);
  // It adds an offset to each channel.
  void (*to_planes)(const ShortPlanes& sizes, const float* vectors, const float* offsets, float* planes);
  void (*copy_rectangle)(const Rectangle& rectangle);
  // Zeros in all but the first `kept` lanes.
  void (*zero_lanes_from)(float* vectors, std::int64_t count, std::int64_t kept);
  // to[i] = from[columns[i]]
  void (*gather)(const float* from, const std::int64_t* columns, std::int64_t count, float* to);
};

}  // namespace ortnorm::cpu::conv

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(conv::Loops)
}
