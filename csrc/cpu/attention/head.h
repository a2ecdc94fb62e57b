// One head of a call of attention, and the two ways to compute some of its queries.
#pragma once

#include <cstdint>

#include "cpu/attention/loops.h"
#include "cpu/attention/rounded.h"
#include "cpu/gemm/matrix.h"
#include "ops/attention/plan.h"

namespace ortnorm::cpu::attention {

struct Head {
  // `index` counts the plan's batch.
  Head(const AttentionPlan& plan, void* output, std::int64_t index, const Isa& isa);

  // Applies the bias, the condition and the mask. `stage(matrix)` gives one of them as the scores need it.
  template <class Stage>
  void mask_scores(const Scores& scores, const Stage& stage) const {
    if (bias.data != nullptr) loops.add(scores, stage(bias));
    if (condition.data != nullptr) loops.replace(scores, stage(condition), config.fill_where, fill);
    if (mask.data != nullptr) loops.add(scores, stage(mask));
  }

  // Whether Softmax gives NaN for a query with this total, and nan_to_zero then makes all its weights 0.
  bool is_zeroed(float total) const { return config.nan_to_zero && !(total > 0); }
  // What weights of 0 give: 0 for each column of v, or NaN for one that is not finite. `to` has room for whole vectors.
  void weigh_by_zeros(float* to) const;

  const AttentionConfig& config;
  const gemm::StripKernels& kernels;
  const AttentionLoops& loops;
  const gemm::RoundingKernels* rounding;  // or null
  gemm::Matrix q, k, v;
  gemm::Matrix bias, condition, mask;  // [queries, keys], or without data
  gemm::MatrixOf<void*> y;
  float fill = 0;
  // A power of two, at most 1 / keys. Sums are scaled by it until they are divided by their totals, so that they
  // overflow no sooner than a weighted mean would.
  float shrink;
};

// Vectors run along the queries, so Softmax needs no sums across lanes, and K and V no transposing. The keys come in
// blocks, with a running maximum. `queries` starts at a multiple of a strip, and has at most most_queries().
void attend_in_blocks(const Head& head, Range queries);
std::int64_t most_queries(const AttentionPlan& plan);

// For queries too few to fill a vector, as in a decoding step. It reads K and V where they are.
void attend_one_by_one(const Head& head);
bool suits_one_by_one(const AttentionPlan& plan, std::int64_t strip);

}  // namespace ortnorm::cpu::attention
