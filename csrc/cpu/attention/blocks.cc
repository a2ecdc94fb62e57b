#include <algorithm>
#include <optional>

#include "cpu/attention/head.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::attention {
namespace {

// A block's scores stay in the first-level cache. Its keys and values stay in the second, while a task's queries and
// sums pass through.
constexpr std::int64_t kMostKeys = 192;
constexpr std::int64_t kMostQueries = 768;
constexpr std::int64_t kBlockFloats = 48 << 10;
constexpr std::int64_t kQueryFloats = 384 << 10;

// It depends on the sizes alone, so results do not depend on the thread count.
std::int64_t keys_per_block(const Head& head) {
  const std::int64_t most = std::clamp<std::int64_t>(kBlockFloats / (head.k.columns + head.v.columns), 48, kMostKeys);
  return ceil_div(head.k.rows, ceil_div(head.k.rows, most));
}

std::int64_t room_for(std::int64_t rows, std::int64_t columns) {
  return std::max(rows * staggered(columns), columns * staggered(rows));
}

// The microkernel's A: a dense copy, which lies whichever way round the source does.
struct Operand {
  Operand(const Head& head, const gemm::Matrix& from, float factor, float* to) : values(to), rows(from.rows) {
    const bool by_rows = from.row_stride != 1 || from.column_stride == 1;
    const gemm::Matrix source = by_rows ? from : transposed(from);
    const std::int64_t stride = staggered(source.columns);
    head.kernels.pack(source, factor, to, stride);
    row_stride = by_rows ? stride : 1;
    k_stride = by_rows ? 1 : stride;
    k = from.columns;
  }

  gemm::StripProduct times(const float* panel, std::int64_t columns, float* strip, std::int64_t width) const {
    return {values, row_stride, k_stride, panel, rows, k, columns, strip, width};
  }

  bool is_finite(const Head& head) const {
    return head.loops.are_finite(k_stride == 1 ? FloatRows{values, rows, k, row_stride}
                                               : FloatRows{values, k, rows, k_stride});
  }

  const float* values;
  std::int64_t rows, k, row_stride, k_stride;
};

void write_strip(const Head& head, const Running& running, Range queries, float* zeroed, bool& has_zeroed) {
  const std::int64_t width = head.kernels.width;
  float factors[gemm::kMaxStripWidth];
  for (std::int64_t lane = 0; lane < width; ++lane) factors[lane] = 1 / (running.totals[lane] * head.shrink);
  for (std::int64_t lane = 0; lane < queries.count; ++lane) {
    if (!head.is_zeroed(running.totals[lane])) continue;
    if (!has_zeroed) head.weigh_by_zeros(zeroed);
    has_zeroed = true;
    for (std::int64_t row = 0; row < running.width; ++row) running.sums[row * width + lane] = zeroed[row];
    factors[lane] = 1;
  }
  head.kernels.unpack(running.sums, factors, nullptr, transposed(gemm::block(head.y, queries, {0, running.width})));
}

}  // namespace

std::int64_t most_queries(const AttentionPlan& plan) {
  const std::int64_t most = std::min(kQueryFloats / (plan.depth + plan.width), kMostQueries);
  return ceil_div(most + 1, gemm::kMaxStripWidth) * gemm::kMaxStripWidth;
}

void attend_in_blocks(const Head& head, Range queries) {
  const gemm::StripKernels& kernels = head.kernels;
  const std::int64_t width = kernels.width;
  const Range depth{0, head.k.columns};
  const Range columns{0, head.v.columns};
  const std::int64_t block = keys_per_block(head);
  const std::int64_t strips = ceil_div(queries.count, width);
  // Each strip has its panel of q, its maxima, its totals and its sums.
  const std::int64_t per_strip = (depth.count + 2 + columns.count) * width;
  float* const state = workspace(Workspace::kB, strips * per_strip);
  float* const k = workspace(Workspace::kA, room_for(block, depth.count) + room_for(block, columns.count));
  float* const v = k + room_for(block, depth.count);
  float* const scores = workspace(Workspace::kTask, 2 * block * width + staggered(columns.count));
  float* const staged = scores + block * width;

  bool has_zeroed = false;
  for (std::int64_t first = 0; first < head.k.rows; first += block) {
    const Range keys{first, std::min(block, head.k.rows - first)};
    const Operand of_k(head, gemm::block(head.k, keys, depth), 1, k);
    const Operand of_v(head, transposed(gemm::block(head.v, keys, columns)), head.shrink, v);
    std::optional<bool> is_finite;
    for (std::int64_t strip = 0; strip < strips; ++strip) {
      const Range own{queries.first + strip * width, std::min(width, queries.count - strip * width)};
      float* const q = state + strip * per_strip;
      float* const largest = q + depth.count * width;
      const Running running{largest, largest + width, largest + 2 * width, columns.count};
      if (first == 0) {
        kernels.pack(transposed(gemm::block(head.q, own, depth)), static_cast<float>(head.config.scale), q, width);
      }
      gemm::StripProduct scoring = of_k.times(q, own.count, scores, width);
      scoring.next_b = running.sums;
      kernels.multiply(scoring);
      head.mask_scores({scores, keys.count, own.count}, [&](const gemm::Matrix& mask) {
        const bool per_key = mask.row_stride == 0;
        const gemm::Matrix part = gemm::block(mask, {own.first, per_key ? 1 : own.count}, keys);
        kernels.pack(per_key ? part : transposed(part), 1, staged, width);
        return MaskValues{staged, per_key};
      });
      const Scores all{scores, keys.count, own.count};
      const std::int64_t live = head.loops.advance(all, running, first == 0);
      gemm::StripProduct weighing = of_v.times(scores, own.count, running.sums, width);
      // Masks mostly cut off the last keys. Their weights of 0 add nothing, unless their values are not finite.
      if (live < keys.count && !is_finite) is_finite = of_v.is_finite(head);
      if (live < keys.count && *is_finite) weighing.k = live;
      if (first > 0) weighing.partial = running.sums;
      weighing.next_b = q + per_strip;
      kernels.multiply(weighing);
      if (keys.end() == head.k.rows) write_strip(head, running, own, staged + block * width, has_zeroed);
    }
  }
}

}  // namespace ortnorm::cpu::attention
