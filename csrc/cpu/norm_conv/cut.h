// Cutting a convolution into blocks of tiles that suit the caches, and those into tasks.
//
// Only `chunk` has a say in the bits of the result, and it follows from the sizes alone. All else may depend on the
// machine.
#pragma once

#include <array>
#include <cstdint>

#include "core/tensor.h"
#include "cpu/norm_conv/tiling.h"

namespace ortnorm::cpu::conv {

struct Range {
  std::int64_t first;
  std::int64_t count;

  std::int64_t end() const { return first + count; }
};

// Part `index` of `parts` nearly equal ones.
inline Range part_of(std::int64_t count, std::int64_t parts, std::int64_t index) {
  const std::int64_t size = count / parts;
  const std::int64_t larger = count % parts;
  return {index * size + std::min(index, larger), size + (index < larger ? 1 : 0)};
}

// Whether equal tasks keep nine tenths of the processors busy.
inline bool balanced(std::int64_t tasks, std::int64_t processors) {
  return tasks * 10 >= ceil_div(tasks, processors) * processors * 9;
}

// A box of tiles, numbered sample by sample, then row-major. Its transformed input is
// [positions][groups][samples * slices][tiles of a slice] pixels.
struct Block {
  Range samples;
  std::array<Range, 3> tiles;
  // Where depth taps are neighbours, they share slices of the input. Tile z reads slice z + tap * tap_step.
  std::int64_t slices;
  std::int64_t tap_step;
  std::int64_t group_stride;
  std::int64_t position_stride;

  std::int64_t slice_tiles() const { return tiles[kHeight].count * tiles[kWidth].count; }
  std::int64_t count() const { return samples.count * tiles[kDepth].count * slice_tiles(); }
};

// The part of the output that a block makes.
std::array<Range, 3> output_box(const Tiling& tiling, const Block& block);

class Cut {
 public:
  Cut(const Tiling& tiling, const Loops& loops, std::int64_t processors);

  Block block(std::int64_t index) const;  // the first is the largest
  // It has several samples only if the kernel is one slice deep.
  Block block(Range samples, const std::array<Range, 3>& tiles) const;

  std::int64_t groups;         // of input channels
  std::int64_t output_groups;  // of output channels
  std::int64_t chunk;          // groups that are summed in registers
  std::int64_t bands;
  bool shared_weights;  // transformed once for the call, not for each block
  std::int64_t blocks;
  // If the blocks are too few to share out, `wave` of them at a time have their inputs transformed in `input_parts`
  // tasks each, and then a band of a block is a task. Otherwise it is 0, and a block is a task.
  std::int64_t wave = 0;
  std::int64_t input_parts = 1;
  // If the bands are too few as well, each row of positions is a task, and so is each group's output afterwards.
  bool by_rows = false;

 private:
  void choose_box(std::int64_t tiles);

  const Tiling& tiling_;
  std::int64_t lanes_;
  std::array<std::int64_t, 4> parts_{};  // along the samples and the three axes
};

}  // namespace ortnorm::cpu::conv
