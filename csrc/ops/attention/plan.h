// One call of attention: its inputs validated, and reduced to strides.
//
//   s = q k^T * scale + bias        s = fill where condition == fill_where        s = s + mask
//   Y = transpose(softmax(s) v, y_axes)
//
// q, k and v are views of Q, K and V, so that the heads are read where the projections left them.
#pragma once

#include <array>
#include <cstdint>

#include "core/call.h"

namespace ortnorm {

// The roles of the slots, in their order.
enum class AttentionIn : std::uint8_t { kQ, kK, kV, kBias, kCondition, kFill, kMask };

// How q, k or v is made from its input, in this order.
struct Viewing {
  Integers slice;            // none, or axis, start and end
  Integers axes;             // those to keep, in their new order; none for all. The others have size 1.
  std::int64_t repeats = 1;  // of each index of axis -3
};

struct AttentionConfig {
  static constexpr const char* kOp = "Attention";

  std::array<Viewing, 3> views;
  Integers y_axes;
  double scale = 1;
  bool fill_where = false;
  bool nan_to_zero = false;
  bool may_round = false;
};

// A batch of matrices. An axis that is broadcast has a stride of 0.
struct Strided {
  DType type = DType::kUndefined;
  const void* data = nullptr;
  Dims strides;              // in elements, for each axis of the scores
  std::int64_t repeats = 1;  // the index of axis -3 is divided by it

  explicit operator bool() const { return type != DType::kUndefined; }
  std::int64_t row_stride() const { return strides[strides.rank() - 2]; }
  std::int64_t column_stride() const { return strides[strides.rank() - 1]; }
};

struct AttentionPlan {
  const AttentionConfig* config = nullptr;
  Strided q, k, v, bias, condition, mask;
  Strided y;  // without data
  Tensor fill;
  Dims batch;  // the axes of the scores but the last two
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t depth = 0;  // of q and k
  std::int64_t width = 0;  // of v
  Dims shape;              // Y

  OutputSpec output(Code /*role*/) const { return {q.type, shape}; }
};

void plan_attention(const AttentionConfig& config, Call& call, AttentionPlan& plan);

}  // namespace ortnorm
