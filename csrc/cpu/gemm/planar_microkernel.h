// The microkernel for gemm::PlanarProduct. Its register tile is a few vectors of A by a few broadcast elements of B.
#pragma once

#include "cpu/gemm/microkernel.h"

namespace ortnorm::cpu::ORTNORM_ISA {

constexpr int kPlanarColumns = kFloats == 16 ? 8 : 4;  // They divide a vector of packed B.
constexpr Index kPlanarUnroll = 4;                     // elements of K in one turn of the loop

template <int Vectors>
__attribute__((noinline)) void planar_register_tile(gemm::PlanarProduct& product, Index first) {
  constexpr Index kTurns = 4;          // for each piece that is fetched
  constexpr int kLines = kBytes / 16;  // fetched in a turn
  const Index a_stride = product.a_stride;
  const Index b_stride = product.b_stride;
  const float* a = product.a + first * kFloats;
  const float* b = product.b;
  Floats sums[kPlanarColumns][Vectors];
  unrolled<kPlanarColumns * Vectors>([&](auto i) ORTNORM_LAMBDA { sums[i / Vectors][i % Vectors] = Floats{}; });
  Index left = product.k / kPlanarUnroll;
  do {
    auto [data, bytes] =
        next_piece(product.prefetch, kTurns * kPlanarUnroll * kPlanarColumns * Vectors, kTurns * kLines * kLine, b);
    const Index data_step = bytes / (kTurns * kLines);
    Index turns = least(left, kTurns);
    do {
      for (int line = 0; line < kLines; ++line, data = displaced(data, data_step)) prefetch_far(data, 0);
      unrolled<kPlanarUnroll>([&](auto) ORTNORM_LAMBDA {
        Floats held[Vectors];
        unrolled<Vectors>([&](auto i) ORTNORM_LAMBDA { held[i] = load(a + i * kFloats); });
        unrolled<kPlanarColumns>([&](auto j) ORTNORM_LAMBDA {
          const Floats of_b = splat(b[j]);
          unrolled<Vectors>([&](auto i) ORTNORM_LAMBDA { add_product(sums[j][i], held[i], of_b); });
        });
        a += a_stride;
        b += b_stride;
      });
    } while (--turns > 0);
  } while ((left -= kTurns) > 0);
  float* const c = product.c + first * kFloats;
  const Index c_stride = product.c_stride;
  unrolled<kPlanarColumns * Vectors>([&](auto i) ORTNORM_LAMBDA {
    store(c + i / Vectors * c_stride + i % Vectors * kFloats, sums[i / Vectors][i % Vectors]);
  });
}

template <int... I>
void multiply_planar(gemm::PlanarProduct& product, std::integer_sequence<int, I...> /*vectors, less 1*/) {
  static constexpr decltype(&planar_register_tile<1>) kPasses[] = {planar_register_tile<I + 1>...};
  constexpr Index kMost = sizeof...(I);
  for (Index first = 0, size = 0; first < product.m_vectors; first += size) {
    const Index left = product.m_vectors - first;
    size = left <= kMost ? left : (left < 2 * kMost ? (left + 1) / 2 : kMost);  // A short pass waits on its own sums.
    kPasses[size - 1](product, first);
  }
}

inline void multiply_planar(gemm::PlanarProduct& product) {
  multiply_planar(product, std::make_integer_sequence<int, kSums / kPlanarColumns>{});
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
