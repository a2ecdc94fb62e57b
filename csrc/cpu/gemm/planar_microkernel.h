// The microkernel for gemm::PlanarProduct. Its register tile is a few vectors of A by a few broadcast elements of B.
#pragma once

#include "cpu/gemm/microkernel.h"
#include "cpu/gemm/target.h"

namespace ortnorm::cpu::ORTNORM_ISA {

constexpr int kPlanarColumns = kFloats == 16 ? 8 : 4;

// `passes` times along M from vector `first` on, and each time along those columns, so that a tile's A is in the
// first-level cache after its first use.
template <int Columns, int Vectors>
__attribute__((noinline)) void planar_tiles(const gemm::PlanarProduct& product, Index first, Index passes, Index begin,
                                            Index end) {
  const Index a_stride = product.a_stride;
  const Index b_stride = product.b_stride;
  for (Index in_c = first * kFloats; passes > 0; --passes, in_c += Vectors * kFloats) {
    const Index at = least(in_c, product.m - Vectors * kFloats);
    for (Index column = begin; column < end; column += Columns) {
      const Index row = column - product.first_column;
      if (product.prefetch != nullptr) prefetch_lines(*product.prefetch, Columns * Vectors);
      Floats sums[Columns][Vectors];
      unrolled<Columns * Vectors>([&](auto i) ORTNORM_LAMBDA { sums[i / Vectors][i % Vectors] = Floats{}; });
      if (const gemm::Target* target = product.target) prefetch_tile<Columns, Vectors>(*target, row, at + kLastInLine);
      const gemm::PlanarTerm* term = product.terms;
      do {
        const float* a = product.a + at + term->a;
        const float* b = product.b + column + term->b;
        Index left = product.k;
        do {
          const auto of_a = [&](int i) ORTNORM_LAMBDA { return load(a + i * kFloats); };
          const auto of_b = [&](int j) ORTNORM_LAMBDA { return splat(b[j]); };
          multiply_add_tile<Columns, Vectors>(sums, of_b, of_a);
          a += a_stride;
          b += b_stride;
        } while (--left != 0);
      } while (++term != product.terms_end);
      const Index c_stride = opaque(product.c_stride);
      float* const c = product.c + row * c_stride + in_c;
      if (product.accumulate) {
        unrolled<Columns * Vectors>([&](auto i) ORTNORM_LAMBDA {
          sums[i / Vectors][i % Vectors] += load(c + i / Vectors * c_stride + i % Vectors * kFloats);
        });
      }
      if (const gemm::Target* target = product.target) {
        const float* const offsets = target->offsets + row;
        const Index stride = opaque(target->stride);
        finish_tile(sums, *target, row * stride + at, stride, [&](int j) ORTNORM_LAMBDA { return splat(offsets[j]); });
      } else {
        save_tile(sums, c, c_stride, false);
      }
    }
  }
}

template <int Columns, int... I>
void multiply_columns(const gemm::PlanarProduct& product, Index begin, Index end,
                      std::integer_sequence<int, I...> /*vectors, less 1*/) {
  static constexpr decltype(&planar_tiles<1, 1>) kPasses[] = {planar_tiles<Columns, I + 1>...};
  // The passes are as equal as they can be, since a short one waits on its own sums. None is longer than M.
  const Index vectors = (product.m + kFloats - 1) / kFloats;
  const Index longest = least(Index{sizeof...(I)}, product.m / kFloats);
  const Index passes = (vectors + longest - 1) / longest;
  const Index size = (vectors + passes - 1) / passes;
  const Index shorter = size * passes - vectors;
  kPasses[size - 1](product, 0, passes - shorter, begin, end);
  if (shorter > 0) kPasses[size - 2](product, (passes - shorter) * size, shorter, begin, end);
}

template <int Columns = kPlanarColumns>
void multiply_from(const gemm::PlanarProduct& product, Index begin) {
  const Index end = begin + (product.first_column + product.columns - begin) / Columns * Columns;
  constexpr int kVectors = kSums / Columns < 8 ? kSums / Columns : 8;
  if (end > begin) multiply_columns<Columns>(product, begin, end, std::make_integer_sequence<int, kVectors>{});
  if constexpr (Columns > 1) multiply_from<Columns / 2>(product, end);
}

inline void multiply_planar(gemm::PlanarProduct& product) { multiply_from(product, product.first_column); }

}  // namespace ortnorm::cpu::ORTNORM_ISA
