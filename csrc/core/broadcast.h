// Where each element of a result finds its operands, when these are broadcast.
#pragma once

#include <array>
#include <cstdint>

#include "core/tensor.h"

namespace ortnorm {

// Axes are merged wherever all N operands allow, and stored innermost first. There is always one axis, and an
// operand's stride on it is 0 or 1. Trivially copyable, so that it can be a CUDA kernel's argument.
template <int N>
struct Broadcast {
  int rank;
  std::int64_t sizes[kMaxRank];
  std::int64_t strides[N][kMaxRank];

  // Each operand must broadcast to `result`, which must not be empty.
  static Broadcast of(const Dims& result, const std::array<const Dims*, N>& operands) {
    Broadcast map;
    map.rank = 0;
    std::array<std::int64_t, N> dense;
    dense.fill(1);
    for (int back = 1; back <= result.rank(); ++back) {
      const std::int64_t size = result[result.rank() - back];
      if (size == 1) continue;
      bool merges = map.rank > 0;
      for (int k = 0; k < N; ++k) {
        const Dims& operand = *operands[k];
        const bool varies = back <= operand.rank() && operand[operand.rank() - back] != 1;
        map.strides[k][map.rank] = varies ? dense[k] : 0;
        if (varies) dense[k] *= size;
        merges = merges && varies == (map.strides[k][map.rank - 1] != 0);
      }
      if (merges) {
        map.sizes[map.rank - 1] *= size;
      } else {
        map.sizes[map.rank++] = size;
      }
    }
    if (map.rank == 0) {
      map.sizes[map.rank++] = 1;
      for (int k = 0; k < N; ++k) map.strides[k][0] = 0;
    }
    return map;
  }

  ORTNORM_HOST_DEVICE std::int64_t step(int operand) const { return strides[operand][0]; }

  // The operand's element for element `index` of the result.
  ORTNORM_HOST_DEVICE std::int64_t offset(int operand, std::int64_t index) const {
    std::int64_t at = 0;
    for (int axis = 0; axis < rank - 1; ++axis) {
      at += index % sizes[axis] * strides[operand][axis];
      index /= sizes[axis];
    }
    return at + index * strides[operand][rank - 1];
  }

  // Cuts the result's elements [begin, begin + count) into runs along the innermost axis, and calls
  // f(elements done so far, run length, each operand's first offset) for each.
  template <class F>
  void for_each_run(std::int64_t begin, std::int64_t count, F&& f) const {
    std::int64_t index[kMaxRank];
    std::array<std::int64_t, N> at{};
    for (int axis = 0; axis < rank; ++axis) {
      const bool last = axis == rank - 1;
      index[axis] = last ? begin : begin % sizes[axis];
      if (!last) begin /= sizes[axis];
      for (int k = 0; k < N; ++k) at[k] += index[axis] * strides[k][axis];
    }
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t length = std::min(count - done, sizes[0] - index[0]);
      f(done, length, at);
      done += length;
      for (int axis = 0; axis < rank; ++axis) {
        if (axis > 0 && index[axis] + 1 < sizes[axis]) {
          ++index[axis];
          for (int k = 0; k < N; ++k) at[k] += strides[k][axis];
          break;
        }
        for (int k = 0; k < N; ++k) at[k] -= index[axis] * strides[k][axis];
        index[axis] = 0;
      }
    }
  }
};

}  // namespace ortnorm
