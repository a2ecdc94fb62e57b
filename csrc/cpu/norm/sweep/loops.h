// A norm of dense rows in one pass: the loop that sums some rows also writes those before them, so that reading from
// memory, arithmetic and writing overlap.
//
// A sweep gives the bits of row_statistics and the maps (loops.h). It stops at rows that are not plain, and leaves them
// to those: rows that need a second center, double arithmetic or rescue.
#pragma once

#include <cstdint>

#include "cpu/norm/loops.h"

namespace ortnorm::cpu {

// Rows of X, and of what is added to it. Here an addend's step is from one row to the next.
struct Summands {
  const void* x;
  Addend skip;
  Addend skip_bias;  // only with a skip
  void* sum;         // where the sum is staged, if there is a skip
};

// What follows the standardized value n.
enum class Weighting : std::uint8_t {
  kScale,   // n * scale[column], for rows that are not centered and not activated
  kAffine,  // n * scale[column] + bias[column]
  kByRun,   // n * scale[run] + bias[run]
};

struct Sweep {
  Summands in;
  void* y;
  std::int64_t rows;
  std::int64_t width;
  std::int64_t run;  // for kByRun, the elements that share their weights. It divides the width.
  const float* scale;
  const float* bias;
  Activation activation;  // none, ReLU or LeakyReLU
  float alpha;
  bool fetch;    // the tensor is larger than SweepLoops::near_bytes
  bool distant;  // and so large that it may well come from memory
};

// How far a sweep got, in rows. It may leave a few plain ones at the end too.
struct Swept {
  std::int64_t written;
  std::int64_t staged;  // at least as many
};

using SweepLoop = Swept (*)(const Sweep& sweep, const Spread& spread);

template <class C>
struct SweepLoops {
  // Null if there is no sweep for such rows.
  SweepLoop (*find)(std::int64_t width, std::int64_t run, Weighting weighting, bool adds);
  // Up to this size, X and Y are taken to be in a cache so near that prefetching would only cost.
  std::int64_t near_bytes;
  // Whether a larger sum is still swept. If not, the maps are faster, which prefetch a whole tile.
  bool sweeps_far_sums;
};

ORTNORM_DECLARE_LOOPS(ByType<SweepLoops>)

}  // namespace ortnorm::cpu
