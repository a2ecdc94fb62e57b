#include <algorithm>

#include "cpu/attention/head.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::attention {
namespace {

// Longer sums are made of sums of this many, which round less.
constexpr std::int64_t kRowsAtOnce = 256;

FloatRows rows_of(const gemm::Matrix& matrix) {
  return {static_cast<const float*>(matrix.data), matrix.rows, matrix.columns, matrix.row_stride};
}

// to = row * matrix. Zeros fill `row` up to whole vectors, and `to` has room for them.
void multiply(const Head& head, const float* row, const gemm::Matrix& matrix, float* to) {
  if (matrix.column_stride != 1) return head.loops.dot(row, rows_of(transposed(matrix)), to);
  std::fill_n(to, ceil_div(matrix.columns, kMaxLanes) * kMaxLanes, 0.0F);
  for (std::int64_t first = 0; first < matrix.rows; first += kRowsAtOnce) {
    const Range part{first, std::min(kRowsAtOnce, matrix.rows - first)};
    head.loops.weigh(row + first, rows_of(gemm::block(matrix, part, {0, matrix.columns})), to);
  }
}

}  // namespace

bool suits_one_by_one(const AttentionPlan& plan, std::int64_t strip) {
  const auto is_dense = [](const Strided& matrix) { return matrix.column_stride() == 1 || matrix.row_stride() == 1; };
  return plan.queries <= strip / 4 && plan.q.type == DType::kFloat32 && is_dense(plan.k) && is_dense(plan.v);
}

void attend_one_by_one(const Head& head) {
  const gemm::StripKernels& kernels = head.kernels;
  const std::int64_t width = kernels.width;
  const std::int64_t keys = head.k.rows;
  const std::int64_t columns = head.v.columns;
  const std::int64_t room = staggered(keys + width);
  float* const scores = workspace(Workspace::kTask, 2 * room + staggered(head.k.columns) + staggered(columns));
  float* const staged = scores + room;
  float* const q = staged + room;
  float* const sums = q + staggered(head.k.columns);
  for (std::int64_t query = 0; query < head.q.rows; ++query) {
    kernels.pack(gemm::block(head.q, {query, 1}, {0, head.q.columns}), static_cast<float>(head.config.scale), q, 0);
    multiply(head, q, transposed(head.k), scores);
    // The row of scores, folded to the width of a strip.
    head.mask_scores({scores, ceil_div(keys, width), width}, [&](const gemm::Matrix& mask) {
      kernels.pack(gemm::block(mask, {query, 1}, {0, keys}), 1, staged, 0);
      return MaskValues{staged, false};
    });
    const float total = head.loops.exponentiate(scores, keys, head.shrink);
    if (head.is_zeroed(total)) std::fill_n(scores, room, 0.0F);
    multiply(head, scores, head.v, sums);
    const float factor = head.is_zeroed(total) ? 1 : 1 / (total * head.shrink);
    float* const y = static_cast<float*>(head.y.data) + query * head.y.row_stride;
    for (std::int64_t column = 0; column < columns; ++column) y[column * head.y.column_stride] = sums[column] * factor;
  }
}

}  // namespace ortnorm::cpu::attention
