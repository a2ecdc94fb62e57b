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

// Rows of K or V, or their columns.
struct FloatRows {
  const float* values;
  std::int64_t count;
  std::int64_t size;
  std::int64_t stride;
};

struct AttentionLoops {
  void (*add)(const Scores& scores, MaskValues mask);
  // score = fill where (condition != 0) == where
  void (*replace)(const Scores& scores, MaskValues condition, bool where, float fill);
  // Takes a block of scores into the maxima and totals, rescales the sums to match, and leaves e^(score - largest). The
  // first block starts all three anew, but for the sums, which its product overwrites.
  // Returns how many keys count, at least one: the powers of all after them are 0.
  std::int64_t (*advance)(const Scores& scores, const Running& running, bool is_first);
  // Each row must be filled up to whole vectors.
  bool (*are_finite)(const FloatRows& rows);

  // For one query, whose scores have room for a strip more. Returns the total of e^(score - largest), and leaves each
  // of those times `factor`, with zeros after them.
  float (*exponentiate)(float* scores, std::int64_t keys, float factor);
  // to[i] = the dot product of `vector` and row i. Zeros fill `vector` up to whole vectors, and `to` has room for them.
  void (*dot)(const float* vector, const FloatRows& rows, float* to);
  // sums += weights[i] * row i
  void (*weigh)(const float* weights, const FloatRows& rows, float* sums);
};

ORTNORM_DECLARE_LOOPS(AttentionLoops)

}  // namespace ortnorm::cpu
