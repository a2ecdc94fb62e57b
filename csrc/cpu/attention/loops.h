// Attention's loops for each instruction set.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"

namespace ortnorm::cpu {

// Scores as a strip of gemm/strips.h: a row for each key, and a column for each query.
struct Scores {
  float* values;
  std::int64_t keys;
  std::int64_t queries;
};

// Values to add to scores, or to choose them by: laid out as the scores, or one for each row.
struct MaskValues {
  const float* values;
  bool per_row;
};

// Softmax over all keys so far, for a strip of queries. The result is sums / totals.
struct Running {
  float* largest;  // of the scores, or the lowest float
  float* totals;   // of e^(score - largest)
  float* sums;     // [width][strip]: of v, weighted likewise
  std::int64_t width;
};

// Rows of K or V, where they are.
struct KeyRows {
  const float* values;
  std::int64_t keys;
  std::int64_t size;
  std::int64_t stride;
};

struct AttentionLoops {
  void (*add)(const Scores& scores, MaskValues mask);
  // score = fill where (condition != 0) == where
  void (*replace)(const Scores& scores, MaskValues condition, bool where, float fill);
  // Takes a block of scores into the maxima and totals, rescales the sums to match, and leaves e^(score - largest). The
  // first block starts all three anew, but for the sums, which its product overwrites.
  void (*advance)(const Scores& scores, const Running& running, bool is_first);

  // For one query, with vectors along its keys or its depth. Scores have room for whole strips.
  void (*score)(const float* query, const KeyRows& k, float* scores);
  // Returns the total of e^(score - largest), and leaves each of those times `factor`.
  float (*exponentiate)(float* scores, std::int64_t keys, float factor);
  void (*weigh)(const float* weights, const KeyRows& v, float* sums);
};

ORTNORM_DECLARE_LOOPS(AttentionLoops)

}  // namespace ortnorm::cpu
