// A dense part of Sum seen as a matrix whose columns are channels, or pieces of them.
#pragma once

#include <cstdint>

#include "cpu/norm/walk/job.h"

namespace ortnorm::cpu {

template <class C>
class Matrix {
 public:
  // `repeat` neighbouring columns make one channel.
  Matrix(const Job<C>& job, const Pool& pool, std::int64_t rows, std::int64_t channels, std::int64_t repeat);

  // Stages the matrix that starts at index `begin`, and gives the moments of each `group` neighbouring channels.
  void moments(std::int64_t begin, std::int64_t group, Moments* out) const;

  // Writes its results, with one entry of `affine` for each channel.
  void write(std::int64_t begin, Affine<C> affine, bool staged) const;

 private:
  const Job<C>& job_;
  const Pool& pool_;
  std::int64_t channels_;
  std::int64_t repeat_;
  // Narrow rows are laid end to end, so that vectors are full. The matrix is then `rows_` rows of `width_`, and
  // `epilogue_` elements of one more.
  std::int64_t width_;
  std::int64_t rows_;
  std::int64_t epilogue_;
};

}  // namespace ortnorm::cpu
