#include "cpu/gemm/packed_b.h"

#include <algorithm>
#include <cmath>

#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::gemm {
namespace {

// A K block of a panel fills half of the first-level cache. Longer sums would also round more.
constexpr std::int64_t kBlockBytes = 16 << 10;
constexpr std::int64_t kLongestBlock = 128;
// Packing moves about this many vectors at a time, which stay in the first-level cache.
constexpr std::int64_t kBatch = 128;
// A microkernel prefetches up to four cache lines from a place in B.
constexpr std::int64_t kSlack = 64;

}  // namespace

PackedB::PackedB(const Kernels& kernels, const Matrices& matrices, std::int64_t together, bool fills_k,
                 const Pool& pool)
    : lanes_(kernels.lanes),
      panel_vectors_(kernels.interleaved.columns / lanes_),
      n_vectors_(ceil_div(matrices.n, lanes_)),
      together_(together),
      sets_(ceil_div(matrices.count, together)) {
  const auto& kernel = kernels.interleaved;
  const std::int64_t longest = std::min(kLongestBlock, kBlockBytes / (kernel.columns * kernel.element_bytes));
  k_ = fills_k ? ceil_div(matrices.k, kernel.k_interleave) * kernel.k_interleave : matrices.k;
  k_block_vectors_ = ceil_div(ceil_div(k_, lanes_), ceil_div(k_, longest));
  // Short matrices would otherwise have their rows in the same few sets of the cache.
  if (matrices.k < k_ && k_ == lanes_ && sets_ > 1) ++k_;

  size_ = n_vectors_ * sets_ * k_ * together * lanes_;
  prefer_huge_pages(values_.reserve(size_ + kSlack), size_ * kernel.element_bytes);
  std::fill_n(values_.data() + size_, kSlack, 0.0F);
  pool.for_ranges(panels(), panel_bytes(0), [&](std::int64_t first, std::int64_t count) {
    for (std::int64_t index = first; index < first + count; ++index) pack_panel(kernels, matrices, index);
  });
}

void PackedB::pack_panel(const Kernels& kernels, const Matrices& matrices, std::int64_t index) {
  const std::int64_t count = matrices.count;
  if (k_ != matrices.k || count % together_ != 0) {
    std::fill_n(values_.data() + offset(index, 0, 0), sets_ * k_ * row_stride(index), 0.0F);
  }

  // Several k are read at once where their elements are consecutive.
  const std::int64_t batch = matrices.k_stride == count ? ceil_div(kBatch, count) : 1;
  const std::int64_t step = panel(index).count * together_;  // vectors from one k to the next
  Scratch<float> vectors((batch * count + lanes_) * lanes_);
  for (std::int64_t first = 0; first < matrices.k; first += batch) {
    const std::int64_t rows = std::min(batch, matrices.k - first);
    for (std::int64_t vector = 0; vector < panel(index).count; ++vector) {
      const void* columns[kMaxLanes];
      for (std::int64_t lane = 0; lane < lanes_; ++lane) {
        const std::int64_t n = std::min((panel(index).first + vector) * lanes_ + lane, matrices.n - 1);
        columns[lane] = static_cast<const char*>(matrices.data) + n * matrices.n_stride * size_of(matrices.type);
      }
      interleave_for(kernels, matrices.type)(columns, first * matrices.k_stride, rows * count, vectors.data());
      for (std::int64_t number = 0; number < count; ++number) {
        kernels.copy_vectors(vectors.data() + number * lanes_, count, rows,
                             values_.data() + offset(index, number, first) + vector * lanes_, step);
      }
    }
  }
}

Finiteness::Finiteness(const PackedB& b) {
  int are_finite = 1;  // This loop is vectorized.
  for (const float *w = b.at(0, 0, 0), *end = b.end(); w != end; ++w)
    are_finite &= static_cast<int>(std::fabs(*w) < HUGE_VALF);
  holds = are_finite != 0;
}

}  // namespace ortnorm::cpu::gemm
