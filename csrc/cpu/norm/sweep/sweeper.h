// Whether the contiguous sets of a job can be swept, and how. See loops.h.
#pragma once

#include <cstdint>

#include "cpu/norm/maps/table.h"
#include "cpu/norm/sweep/loops.h"
#include "cpu/norm/walk/job.h"

namespace ortnorm::cpu {

class Sweeper {
 public:
  // A sweep leaves nothing over from a multiple of this many rows, unless they are narrower than a vector.
  static constexpr std::int64_t kRows = 4;

  // The table has `entries`: one for each `run` of elements, or if that is 1, one for each column.
  Sweeper(const Job<float>& job, const Table<float>& table, std::int64_t entries, std::int64_t width, std::int64_t run);

  explicit operator bool() const { return loop_ != nullptr; }

  // Rows from `first` on, whose weights start at entry `weights`.
  Swept run(std::int64_t first, std::int64_t count, std::int64_t weights) const;

 private:
  const Job<float>& job_;
  std::int64_t width_;
  std::int64_t run_;
  const float* scale_;
  const float* bias_;
  bool large_ = false;
  Scratch<float> zeros_;
  SweepLoop loop_ = nullptr;
};

}  // namespace ortnorm::cpu
