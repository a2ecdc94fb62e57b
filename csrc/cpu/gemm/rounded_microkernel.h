// The strips' microkernel on rounded operands. Each block is summed in int32, and then scaled and added in float32.
#pragma once

#include "cpu/gemm/rounding.h"
#include "cpu/gemm/strip_microkernel.h"
#include "cpu/gemm/target.h"
#include "cpu/simd/pairs.h"

namespace ortnorm::cpu::ORTNORM_ISA {

ORTNORM_INLINE Ints load_words(const float* p) {
  Ints words;
  __builtin_memcpy(&words, p, sizeof(words));
  return words;
}

alignas(kBytes) constexpr float kNoSums[kSums * kFloats] = {};

// Vectors of B, of one panel or two, by Rows of A. `fetch()` is called every few words.
template <int Rows, int Vectors, bool Vnni, class Fetch>
ORTNORM_INLINE void multiply_rounded_tile(const float* rows, Index stride, const float* const (&panels)[2],
                                          const gemm::RoundedDepth& depth, Floats (&totals)[Vectors][Rows],
                                          Fetch fetch) {
  TileOfA<Rows, true> a(rows, stride * Index{sizeof(float)});
  const Index apart = Vectors > 2 ? (panels[1] - panels[0]) * Index{sizeof(float)} : 0;
  const auto of_b = [=](const float* b, int j) ORTNORM_LAMBDA { return displaced(b, j / 2 * apart) + j % 2 * kFloats; };
  const float* b = panels[0];
  alignas(kBytes) float earlier[Vectors * Rows * kFloats];  // There are no registers left for the blocks before.
  for (Index block = 0;; ++block) {
    Ints sums[Vectors][Rows];
    unrolled<Vectors * Rows>([&](auto i) ORTNORM_LAMBDA { sums[i / Rows][i % Rows] = Ints{}; });
    const auto turn = [&](auto words) ORTNORM_LAMBDA {
      unrolled<words>([&](auto k) ORTNORM_LAMBDA {
        unrolled<(Vectors + 1) / 2>([&](auto panel) ORTNORM_LAMBDA {
          constexpr int kHeld = Vectors < 2 ? 1 : 2;
          Ints held[kHeld];
          unrolled<kHeld>([&](auto j) ORTNORM_LAMBDA { held[j] = load_words(of_b(b + k * kStrip, 2 * panel + j)); });
          unrolled<Rows>([&](auto i) ORTNORM_LAMBDA {
            std::int32_t word = 0;
            __builtin_memcpy(&word, a.at(i, k), sizeof(word));
            const Ints pair = word - Ints{};
            if constexpr (kHeld == 1) {
              add_pair_products<Vnni>(sums[0][i], pair, held[0]);
            } else {
              add_pair_products<Vnni>(sums[2 * panel][i], sums[2 * panel + 1][i], pair, held[0], held[1]);
            }
          });
        });
      });
      a.advance(words);
      b += words * kStrip;
    };
    const Index words = least(depth.block, depth.words - block * depth.block);
    for (Index left = words & -kUnroll; left != 0; left -= kUnroll) {
      fetch();
      turn(std::integral_constant<int, kUnroll>{});
    }
    for (Index left = words & (kUnroll - 1); left > 0; --left) turn(std::integral_constant<int, 1>{});
    const float* const column_scales = panels[0] + (depth.words + block) * kStrip;
    const float* const before = opaque(block > 0 ? earlier : kNoSums);
    const float* row_scale = rows + depth.words + block;
    unrolled<Rows>([&](auto i) ORTNORM_LAMBDA {
      unrolled<Vectors>([&](auto j) ORTNORM_LAMBDA {
        const Floats scaled = __builtin_convertvector(sums[j][i], Floats) * load(of_b(column_scales, j));
        totals[j][i] = mul_add(scaled, splat(*row_scale), load(before + (j * Rows + i) * kFloats));
      });
      row_scale = opaque(row_scale + stride);
    });
    if (block + 1 == depth.blocks) return;
    unrolled<Vectors * Rows>([&](auto i) ORTNORM_LAMBDA { store(earlier + i * kFloats, totals[i / Rows][i % Rows]); });
  }
}

template <int Vectors, bool Vnni>
struct RoundedTiles {
  template <int Rows>
  __attribute__((noinline)) static void run(const gemm::StripProduct& product, Index row, Index passes, NextPanel& next,
                                            const gemm::RoundedDepth& depth) {
    NextPanel ahead = next;
    for (; passes > 0; --passes, row += Rows) {
      prefetch_upcoming<Rows>(product, row);
      if (product.prefetch != nullptr) prefetch_lines(*product.prefetch, Rows);
      Floats totals[Vectors][Rows];
      multiply_rounded_tile<Rows, Vectors, Vnni>(product.a + row * product.a_row_stride, product.a_row_stride,
                                                 {product.b, nullptr}, depth, totals,
                                                 [&]() ORTNORM_LAMBDA { ahead.fetch(); });
      if (const gemm::Target* target = product.target) {
        Floats by_rows[Rows][Vectors];
        unrolled<Rows * Vectors>([&](auto i)
                                     ORTNORM_LAMBDA { by_rows[i % Rows][i / Rows] = totals[i / Rows][i % Rows]; });
        const Index stride = opaque(target->stride);
        finish_tile(by_rows, *target, row * stride + product.first_column, stride,
                    [offsets = target->offsets + row](int i) ORTNORM_LAMBDA { return splat(offsets[i]); });
      } else {
        finish_strip_tile<Rows, Vectors>(totals, product, row);
      }
    }
    next = ahead;
  }
};

template <int Rows, bool Vnni>
void multiply_two_rounded_strips(const gemm::StripProduct& first, const gemm::StripProduct& second,
                                 const gemm::RoundedDepth& depth) {
  Floats totals[4][Rows];
  multiply_rounded_tile<Rows, 4, Vnni>(first.a, first.a_row_stride, {first.b, second.b}, depth, totals, [] {});
  finish_two_strips(totals, first, second);
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
