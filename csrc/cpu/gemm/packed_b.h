// The right operand of a GEMM, in the order in which the microkernels read it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/types.h"
#include "cpu/gemm/kernels.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/range.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::gemm {

// `count` matrices of K x N, in float32 or float16, that lie element by element beside each other: element (k, n) of
// matrix i is data[k * k_stride + n * n_stride + i].
struct Matrices {
  const void* data;
  DType type;
  std::int64_t count;
  std::int64_t k;
  std::int64_t n;
  std::int64_t k_stride;
  std::int64_t n_stride;
};

inline Interleave interleave_for(const Kernels& kernels, DType type) {
  return type == DType::kFloat16 ? kernels.interleave_float16 : kernels.interleave_float32;
}

// A panel is as many columns as a register tile has. The layout is [panel][set][K][matrix][the panel's columns],
// where a set is `together` consecutive matrices, for a caller that combines them before it multiplies.
// Zeros fill up K and the last set, and copies of the last column fill up its vector.
class PackedB {
 public:
  // The interleaved microkernel needs `fills_k`.
  PackedB(const Kernels& kernels, const Matrices& matrices, std::int64_t together, bool fills_k, const Pool& pool);

  std::int64_t together() const { return together_; }
  std::int64_t sets() const { return sets_; }
  std::int64_t panels() const { return ceil_div(n_vectors_, panel_vectors_); }
  // In vectors. Only the last can be narrower than the first.
  Range panel(std::int64_t index) const {
    return {index * panel_vectors_, std::min(panel_vectors_, n_vectors_ - index * panel_vectors_)};
  }
  // The interleaved microkernel sums this many vectors of K before it adds to C. It
  // depends on the sizes alone, so results do not depend on the thread count.
  std::int64_t k_block_vectors() const { return k_block_vectors_; }

  // From one k to the next, in that panel.
  std::int64_t row_stride(std::int64_t index) const { return panel(index).count * together_ * lanes_; }
  // Row k of one matrix in that panel.
  const float* at(std::int64_t index, std::int64_t matrix, std::int64_t k) const {
    return values_.data() + offset(index, matrix, k);
  }
  std::int64_t panel_bytes(std::int64_t index) const {
    return sets_ * k_ * row_stride(index) * std::int64_t{sizeof(float)};
  }
  const float* end() const { return values_.data() + size_; }
  // Where to prefetch that many floats from: `from`, or earlier if they would pass the end. See prefetch.h.
  const float* within(const float* from, std::int64_t floats) const {
    return std::min(from, end() - std::min(floats, size_));
  }

 private:
  void pack_panel(const Kernels& kernels, const Matrices& matrices, std::int64_t index);
  std::int64_t offset(std::int64_t index, std::int64_t matrix, std::int64_t k) const {
    return index * sets_ * k_ * row_stride(0) + (matrix / together_ * k_ + k) * row_stride(index) +
           matrix % together_ * panel(index).count * lanes_;
  }

  std::int64_t lanes_;
  std::int64_t panel_vectors_;
  std::int64_t n_vectors_;
  std::int64_t k_;
  std::int64_t k_block_vectors_;
  std::int64_t together_;
  std::int64_t sets_;
  std::int64_t size_;
  Scratch<float, 64> values_;
};

struct Finiteness {
  explicit Finiteness(const PackedB& b);

  bool holds = true;  // for every element
};

}  // namespace ortnorm::cpu::gemm
