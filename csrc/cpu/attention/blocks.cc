#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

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

// The microkernel's A: a dense copy, which lies whichever way round the source does unless rounding needs rows.
struct Operand {
  Operand(const Head& head, const gemm::Matrix& from, float factor, float* to, bool needs_rows)
      : values(to), rows(from.rows) {
    const bool by_rows = needs_rows || from.row_stride != 1 || from.column_stride == 1;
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

// One task's queries. Each block of keys is staged once, and then each strip of queries passes it.
class Blocks {
 public:
  Blocks(const Head& head, Range queries) : head_(head), queries_(queries) {}

  void run() {
    for (std::int64_t first = 0; first < head_.k.rows; first += block_) {
      run_block({first, std::min(block_, head_.k.rows - first)});
    }
  }

 private:
  // What a strip keeps from one block to the next.
  struct Strip {
    Range queries;
    float* q;
    float* rounded_q;
    float* q_scale;
    Running running;
  };

  Strip strip(std::int64_t index) const {
    const Range own{queries_.first + index * width_, std::min(width_, queries_.count - index * width_)};
    float* const q = state_ + index * per_strip_;
    float* const largest = q + (depth_.count + 1) * width_ + rounded_q_floats_;
    return {own,
            q,
            q + depth_.count * width_,
            largest - width_,
            {largest, largest + width_, largest + 2 * width_, columns_.count}};
  }

  void run_block(Range keys) {
    std::optional<Rounder> scores;
    std::optional<Rounder> sums;
    if (head_.rounding != nullptr) scores.emplace(*head_.rounding, depth_.count, width_);
    // A masked key's value must not coarsen the others'.
    const bool is_masked = head_.bias.data != nullptr || head_.condition.data != nullptr || head_.mask.data != nullptr;
    if (head_.rounding != nullptr && !is_masked) sums.emplace(*head_.rounding, keys.count, width_);
    const Operand k(head_, gemm::block(head_.k, keys, depth_), 1, k_, scores.has_value());
    const Operand v(head_, transposed(gemm::block(head_.v, keys, columns_)), head_.shrink, v_, sums.has_value());
    const float k_scale = scores ? scores->round_rows(k.values, k.rows, k.row_stride, rounded_k_) : HUGE_VALF;
    if (sums && !std::isfinite(sums->round_rows(v.values, v.rows, v.row_stride, rounded_v_))) sums.reset();
    std::optional<bool> is_finite;

    for (std::int64_t index = 0; index < strips_; ++index) {
      const Strip own = strip(index);
      const std::int64_t count = own.queries.count;
      if (keys.first == 0) {
        const gemm::Matrix q = transposed(gemm::block(head_.q, own.queries, depth_));
        kernels_.pack(q, static_cast<float>(head_.config.scale), own.q, width_);
        if (scores) *own.q_scale = scores->round_panel(own.q, count, own.rounded_q);
      }
      gemm::StripProduct scoring = k.times(own.q, count, scores_, width_);
      scoring.next_b = own.running.sums;
      const bool rounds = scores && k_scale * *own.q_scale <= kCoarsestScores;
      rounds ? scores->multiply(scoring, rounded_k_, own.rounded_q) : kernels_.multiply(scoring);
      mask(own.queries, keys);
      const std::int64_t live = head_.loops.advance({scores_, keys.count, count}, own.running, keys.first == 0);

      gemm::StripProduct weighing = v.times(scores_, count, own.running.sums, width_);
      if (keys.first > 0) weighing.partial = own.running.sums;
      weighing.next_b = (scores ? own.rounded_q : own.q) + per_strip_;
      if (sums && std::isfinite(sums->round_panel(scores_, count, staged_))) {
        sums->multiply(weighing, rounded_v_, staged_);
      } else {
        // Masks mostly cut off the last keys. Their weights of 0 add nothing, unless their values are not finite.
        if (live < keys.count && !is_finite) is_finite = v.is_finite(head_);
        if (live < keys.count && is_finite.value_or(false)) weighing.k = live;
        kernels_.multiply(weighing);
      }
      if (keys.end() == head_.k.rows) write(own.running, own.queries);
    }
  }

  void mask(Range queries, Range keys) const {
    head_.mask_scores({scores_, keys.count, queries.count}, [&](const gemm::Matrix& mask) {
      const bool per_key = mask.row_stride == 0;
      const gemm::Matrix part = gemm::block(mask, {queries.first, per_key ? 1 : queries.count}, keys);
      kernels_.pack(per_key ? part : transposed(part), 1, staged_, width_);
      return MaskValues{staged_, per_key};
    });
  }

  void write(const Running& running, Range queries) {
    float* const zeroed = staged_ + block_ * width_;
    float factors[gemm::kMaxStripWidth];
    for (std::int64_t lane = 0; lane < width_; ++lane) factors[lane] = 1 / (running.totals[lane] * head_.shrink);
    for (std::int64_t lane = 0; lane < queries.count; ++lane) {
      if (!head_.is_zeroed(running.totals[lane])) continue;
      if (!std::exchange(has_zeroed_, true)) head_.weigh_by_zeros(zeroed);
      for (std::int64_t row = 0; row < running.width; ++row) running.sums[row * width_ + lane] = zeroed[row];
      factors[lane] = 1;
    }
    kernels_.unpack(running.sums, factors, nullptr, transposed(gemm::block(head_.y, queries, columns_)));
  }

  const Head& head_;
  const Range queries_;
  const gemm::StripKernels& kernels_ = head_.kernels;
  const std::int64_t width_ = kernels_.width;
  const Range depth_{0, head_.k.columns};
  const Range columns_{0, head_.v.columns};
  const std::int64_t block_ = keys_per_block(head_);
  const std::int64_t strips_ = ceil_div(queries_.count, width_);
  const std::int64_t rounded_q_floats_ = head_.rounding != nullptr ? Rounder::room_for_panel(width_, depth_.count) : 0;
  const std::int64_t per_strip_ = (depth_.count + 3 + columns_.count) * width_ + rounded_q_floats_;
  const std::int64_t k_floats_ = room_for(block_, depth_.count);
  const std::int64_t v_floats_ = room_for(block_, columns_.count);
  const std::int64_t rounded_k_floats_ = Rounder::room_for_rows(block_, depth_.count);
  float* const state_ = workspace(Workspace::kB, strips_* per_strip_);
  float* const k_ = workspace(Workspace::kA, k_floats_ + v_floats_);
  float* const v_ = k_ + k_floats_;
  float* const rounded_k_ =
      head_.rounding == nullptr
          ? nullptr
          : workspace(Workspace::kData, rounded_k_floats_ + Rounder::room_for_rows(columns_.count, block_));
  float* const rounded_v_ = head_.rounding == nullptr ? nullptr : rounded_k_ + rounded_k_floats_;
  float* const scores_ = workspace(Workspace::kTask, 2 * block_ * width_ + staggered(columns_.count));
  float* const staged_ = scores_ + block_ * width_;  // a mask, or the rounded weights
  bool has_zeroed_ = false;
};

}  // namespace

std::int64_t most_queries(const AttentionPlan& plan) {
  const std::int64_t most = std::min(kQueryFloats / (plan.depth + plan.width), kMostQueries);
  return ceil_div(most + 1, gemm::kMaxStripWidth) * gemm::kMaxStripWidth;
}

void attend_in_blocks(const Head& head, Range queries) { Blocks(head, queries).run(); }

}  // namespace ortnorm::cpu::attention
