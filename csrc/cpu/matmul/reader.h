// The left operand of a product: X's rows, normalized as they are packed.
#pragma once

#include <optional>

#include "cpu/matmul/loops.h"
#include "cpu/norm/source.h"
#include "cpu/runtime/range.h"
#include "ops/matmul/plan.h"

namespace ortnorm::cpu::matmul {

// Rows are measured four at a time, and a row's last bits depend on which. So a task's rows start at a multiple of it.
inline constexpr std::int64_t kRowUnit = 4;
inline constexpr std::int64_t kMaxRows = 256;  // of a task

// What all tasks of a call share.
class Reader {
 public:
  Reader(const MatMulPlan& plan, const Outputs& outputs, const Isa& isa);

 private:
  friend class Rows;

  const MatMulPlan& plan_;
  const Outputs& outputs_;
  const Isa& isa_;
  std::optional<Source> source_;  // if Sum must be made
  Scratch<float> scale_scratch_;
  Scratch<float> bias_scratch_;
  const float* scale_ = nullptr;
  const float* bias_ = nullptr;
};

// One task's rows.
class Rows {
 public:
  // Of the tasks that share these rows, one `writes` Sum and Normalized.
  Rows(const Reader& reader, Range rows, bool writes);

  struct Block {
    const float* values;
    std::int64_t stride;
  };
  // That K block: where it is, or packed. The first block must come first.
  Block read(Range ks, bool is_read_often);

 private:
  void normalize(Range ks, float* to, std::int64_t stride);
  void measure(Range rows);
  void rescue(std::int64_t row, Range ks, float* to, void* copy) const;
  // Of a tensor laid out as this task's part of X.
  template <class Pointer>
  Pointer at(Pointer data, std::int64_t row, std::int64_t k) const;

  const Reader& reader_;
  const MatMulPlan& plan_ = reader_.plan_;
  Range rows_;
  DType type_ = plan_.type();
  std::int64_t stride_ = plan_.k;
  const void* x_;
  void* sum_ = nullptr;  // where it is made; `x_` then points there too
  void* normalized_ = nullptr;
  float center_[kMaxRows];
  float rest_[kMaxRows];
  float inv_std_[kMaxRows];
};

}  // namespace ortnorm::cpu::matmul
