// How a norm is cut into tiles and blocks. It depends on sizes and alignment, never on timing or on the number of
// multiprocessors, so a call gives the same bits every time.
#pragma once

#include "cuda/norm/job.h"

namespace ortnorm::cuda {

struct TilingRequest {
  const char* op;
  View view;
  int element_bytes;
  bool packable;     // every line of every operand starts on a pack
  bool measures;     // false when the statistics are given, and sets can be cut at no cost
  int shared_limit;  // bytes for one block
};

Tiling plan_tiling(const TilingRequest& request);

}  // namespace ortnorm::cuda
