// The loops of the algorithms that hold whole planes, for each instruction set. Offsets and strides are in floats.
#pragma once

#include <cstdint>

#include "cpu/gemm/kernels.h"

namespace ortnorm::cpu::conv {

// Some places of a few channel blocks, each summed over taps of its own. A tap's `a` is a place of the input, and its
// `b` that tap's weights.
struct GroupSums {
  const float* const* a;  // for each block, the first block of the input that it reads
  std::int64_t a_block_stride;
  std::int64_t a_blocks;  // of one group; 0 if each lane reads only itself
  const float* b;
  const gemm::PlanarTerm* taps;
  const std::int64_t* ends;  // of each place's taps
  float* c;
  std::int64_t c_block_stride;
  std::int64_t blocks;  // a whole panel
  std::int64_t places;
};

// A place of the input, and the output that one tap adds it to.
struct Pair {
  std::int32_t a;
  std::int32_t c;
};

// One K block of one tap, added to C. A register tile is any few of its pairs by some vectors of one panel.
struct PairSums {
  const Pair* pairs;
  std::int64_t count;
  const float* a;
  std::int64_t a_block_stride;
  std::int64_t a_blocks;
  const float* b;
  std::int64_t b_stride;  // from one k to the next
  float* c;
  std::int64_t c_block_stride;
  std::int64_t c_blocks;
  const char* next_b;        // It moves on as it is fetched,
  std::int64_t next_b_rate;  // by this many bytes for 256 multiplied elements of A.
};

struct WholeLoops {
  void (*sum_groups)(const GroupSums& sums);
  void (*sum_pairs)(PairSums& sums);
};

}  // namespace ortnorm::cpu::conv

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(conv::WholeLoops)
}
