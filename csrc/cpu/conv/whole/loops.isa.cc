#include "cpu/conv/whole/loops.h"

#include "cpu/gemm/microkernel.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <int Blocks>
void sum_blocks(const conv::GroupSums& given) {
  const conv::GroupSums s = given;  // a copy, which the stores below cannot alias
  const float* a[Blocks];
  unrolled<Blocks>([&](auto i) ORTNORM_LAMBDA { a[i] = s.a[i]; });
  const gemm::PlanarTerm* tap = s.taps;
  for (Index place = 0; place < s.places; ++place) {
    Floats sums[Blocks];
    unrolled<Blocks>([&](auto i) ORTNORM_LAMBDA { sums[i] = Floats{}; });
    const gemm::PlanarTerm* const end = s.taps + s.ends[place];
    for (; s.a_blocks == 0 && tap != end; ++tap) {
      const float* const b = s.b + tap->b * Blocks;
      unrolled<Blocks>([&](auto i)
                           ORTNORM_LAMBDA { sums[i] = mul_add(load(a[i] + tap->a), load(b + i * kFloats), sums[i]); });
    }
    for (; tap != end; ++tap) {
      const float* b = s.b + tap->b * Blocks;
      for (Index block = 0, at = tap->a; block < s.a_blocks; ++block, at += s.a_block_stride) {
        Floats part[Blocks];  // Its own chain, which need not wait for the last.
        unrolled<kFloats>([&](auto lane) ORTNORM_LAMBDA {
          unrolled<Blocks>([&](auto i) ORTNORM_LAMBDA {
            part[i] = mul_add(splat(a[i][at + lane]), load(b + i * kFloats), lane == 0 ? Floats{} : part[i]);
          });
          b += Blocks * kFloats;
        });
        unrolled<Blocks>([&](auto i) ORTNORM_LAMBDA { sums[i] += part[i]; });
      }
    }
    unrolled<Blocks>([&](auto i) ORTNORM_LAMBDA { store(s.c + i * s.c_block_stride + place * kFloats, sums[i]); });
  }
}

void sum_groups(const conv::GroupSums& sums) {
  unrolled<kPanelVectors>([&](auto i) ORTNORM_LAMBDA {
    if (sums.blocks == i + 1) sum_blocks<i + 1>(sums);
  });
}

constexpr int kMostRows = 6;  // Each takes a pointer.

template <int Rows, int Vectors>
__attribute__((noinline)) void sum_pair_tiles(conv::PairSums& s, const conv::Pair* pairs, Index tiles) {
  const Index b_stride = s.b_stride;
  const Index next_b_step = s.next_b_rate * Rows >> 8;
  const char* next_b = s.next_b;
  for (; tiles > 0; --tiles, pairs += Rows) {
    Floats sums[Vectors][Rows];
    unrolled<Vectors * Rows>([&](auto i) ORTNORM_LAMBDA { sums[i / Rows][i % Rows] = Floats{}; });
    const float* x[Rows];
    unrolled<Rows>([&](auto row) ORTNORM_LAMBDA { x[row] = s.a + pairs[row].a; });
    const float* w = s.b;
    for (Index left = s.a_blocks; left > 0; --left) {
#pragma GCC unroll 8
      for (Index lane = 0; lane < kFloats; ++lane) {
        unrolled<kBytes == kLine ? 4 : 2>([&](auto line) ORTNORM_LAMBDA { prefetch_far(next_b, line * kLine); });
        next_b = opaque(displaced(next_b, next_b_step));
        multiply_add_tile<Vectors, Rows>(
            sums, [&](int k) ORTNORM_LAMBDA { return load(w + k * kFloats); },
            [&](int row) ORTNORM_LAMBDA { return splat(x[row][lane]); });
        w = opaque(w + b_stride);
      }
      unrolled<Rows>([&](auto row) ORTNORM_LAMBDA { x[row] = opaque(x[row] + s.a_block_stride); });
    }
    const Index c_stride = s.c_block_stride;
    unrolled<Rows>([&, c = s.c](auto row) ORTNORM_LAMBDA {
      unrolled<Vectors>([&, to = c + pairs[row].c](auto k)
                            ORTNORM_LAMBDA { store(to + k * c_stride, load(to + k * c_stride) + sums[k][row]); });
    });
  }
  s.next_b = next_b;
}

template <int Vectors, int... I>
void sum_pair_panel(conv::PairSums& s, std::integer_sequence<int, I...> /*rows, less 1*/) {
  static constexpr decltype(&sum_pair_tiles<1, 1>) kTiles[] = {sum_pair_tiles<I + 1, Vectors>...};
  const auto [tiles, rows, shorter] = passes_for(s.count, sizeof...(I));
  kTiles[rows - 1](s, s.pairs, tiles - shorter);
  if (shorter > 0) kTiles[rows - 2](s, s.pairs + (tiles - shorter) * rows, shorter);
}

void sum_pairs(conv::PairSums& sums) {
  unrolled<kPanelVectors>([&](auto i) ORTNORM_LAMBDA {
    constexpr int kRows = kSums / (i + 1) < kMostRows ? kSums / (i + 1) : kMostRows;
    if (sums.c_blocks == i + 1) sum_pair_panel<i + 1>(sums, std::make_integer_sequence<int, kRows>{});
  });
}

constexpr conv::WholeLoops kWholeLoops = {sum_groups, sum_pairs};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::WholeLoops, kWholeLoops)

}  // namespace ortnorm::cpu
