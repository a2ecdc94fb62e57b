// The microkernel for gemm::Product. Its register tile is a few rows of A, whose elements are broadcast, by a panel of
// B.
//
// What comes next is prefetched from the innermost loop, a line or two at a time: a burst would fill the queue of cache
// misses and stall the arithmetic.
#pragma once

#include "cpu/gemm/kernels.h"
#include "cpu/simd/memory.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// Three quarters of the vector registers hold sums. Without fused multiply-adds, one more is needed for the product.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kSums = 24, kPanelVectors = 4;
#elif defined(__AVX2__)
constexpr int kSums = 12, kPanelVectors = 4;
#else
constexpr int kSums = 12, kPanelVectors = 2;
#endif
constexpr Index kLine = 64;
// Lines of the caller's data that are fetched for each vector of K: about one for every hundred multiply-adds.
constexpr int kFetches = kLanes<float> == 16 ? 4 : 1;

// Given the choice of three encodings, GCC moves sums between registers until one spills.
ORTNORM_INLINE void add_product(Floats& sum, Floats a, Floats b) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(__clang__)
  Floats held = sum;  // an array's element as the operand would keep the array in memory
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
  sum = held;
#else
  sum = mul_add(a, b, sum);
#endif
}

// sums[j][i] += of_b(j) * of_a(i). The fewer of the two operands stay in registers.
template <int Bs, int As, class OfB, class OfA>
ORTNORM_INLINE void multiply_add_tile(Floats (&sums)[Bs][As], OfB of_b, OfA of_a) {
  constexpr bool kHoldsA = As < Bs;
  constexpr int kHeld = kHoldsA ? As : Bs;
  Floats held[kHeld];
  unrolled<kHeld>([&](auto i) ORTNORM_LAMBDA { held[i] = kHoldsA ? of_a(i) : of_b(i); });
  unrolled<As + Bs - kHeld>([&](auto j) ORTNORM_LAMBDA {
    const Floats other = kHoldsA ? of_b(j) : of_a(j);
    unrolled<kHeld>(
        [&](auto i) ORTNORM_LAMBDA { add_product(sums[kHoldsA ? j() : i()][kHoldsA ? i() : j()], held[i], other); });
  });
}

// sums[j] are consecutive vectors of C, from c + j * stride on.
template <int Bs, int As>
ORTNORM_INLINE void save_tile(Floats (&sums)[Bs][As], float* c, Index stride, bool accumulate) {
  const auto save = [&](auto value) ORTNORM_LAMBDA {
    unrolled<Bs * As>([&](auto i) ORTNORM_LAMBDA {
      float* to = c + i / As * stride + i % As * kFloats;
      store(to, value(to, sums[i / As][i % As]));
    });
  };
  if (accumulate) {
    save([](const float* to, Floats sum) ORTNORM_LAMBDA { return load(to) + sum; });
  } else {
    save([](const float*, Floats sum) ORTNORM_LAMBDA { return sum; });
  }
}

struct Piece {
  const char* begin;
  Index bytes;
};

// Up to `bytes` to fetch in the course of that much work, or no bytes at `idle` if it is not time for them.
ORTNORM_INLINE Piece next_piece(gemm::Prefetch& ahead, Index work, Index bytes, const float* idle) {
  ahead.credit += work * ahead.rate;
  if (ahead.next == ahead.end || ahead.credit <= 0) return {reinterpret_cast<const char*>(idle), 0};
  gemm::Span& span = *ahead.next;
  const Piece piece{displaced(span.begin, ahead.done), least(span.bytes - ahead.done, bytes)};
  ahead.credit -= piece.bytes << 16;
  ahead.done += bytes;
  if (ahead.done >= span.bytes) {
    ahead.done = 0;
    span.begin = displaced(span.begin, span.stride);
    if (--span.rows == 0) ++ahead.next;
  }
  return piece;
}

// `passes` register tiles down one product's M. Each prefetches the rows of A that follow its own, and the last those
// `last_ahead` bytes on.
template <int Rows, int Vectors>
__attribute__((noinline)) void register_tiles(gemm::Product& product, const float* a, const float* b, float* c,
                                              Index passes, Index last_ahead) {
  const Index a_stride = product.a_k_stride;
  const Index c_stride = product.c_n_stride;
  const Index k_vectors = product.k_vectors;
  const char* next_b = product.next_b;
  const Index next_b_step = product.next_b_rate * Rows >> 8;
  const Index share = 65536 / (k_vectors * kFetches);  // of a piece, in 65,536ths
  for (; passes > 0; --passes, a += Rows * kFloats, c += Rows * kFloats) {
    const Index ahead = passes > 1 ? Rows * kBytes : last_ahead;
    auto [data, bytes] =
        next_piece(*product.prefetch, Rows * Vectors * k_vectors * kFloats, k_vectors * kFetches * kLine, b);
    const Index data_step = bytes * share >> 16;
    Floats sums[Vectors][Rows];
    unrolled<Vectors * Rows>([&](auto i) ORTNORM_LAMBDA { sums[i / Rows][i % Rows] = Floats{}; });
    unrolled<Vectors>([&](auto k) ORTNORM_LAMBDA {
      unrolled<(Rows * kBytes + kLine - 1) / kLine>(
          [&](auto line) ORTNORM_LAMBDA { __builtin_prefetch(displaced(c + k * c_stride, kLine / 2 + line * kLine)); });
    });
    const float* x = a;
    const float* w = b;
    do {
      unrolled<(Rows * kBytes + kLine - 1) / kLine>(
          [&](auto line) ORTNORM_LAMBDA { __builtin_prefetch(displaced(x, ahead + line * kLine)); });
      unrolled<2>([&](auto line) ORTNORM_LAMBDA { prefetch_far(next_b, line * kLine); });
      next_b = displaced(next_b, next_b_step);
      for (int line = 0; line < kFetches; ++line, data = displaced(data, data_step)) prefetch_far(data, 0);
#pragma GCC unroll 8
      for (Index lane = 0; lane < kFloats; ++lane) {
        const auto of_a = [&](int row) ORTNORM_LAMBDA { return splat(x[row * kFloats + lane]); };
        const auto of_b = [&](int k) ORTNORM_LAMBDA { return load(w + k * kFloats); };
        multiply_add_tile<Vectors, Rows>(sums, of_b, of_a);
        w += Vectors * kFloats;
      }
      x += a_stride;
    } while (w != b + k_vectors * kFloats * Vectors * kFloats);
    save_tile<Vectors, Rows>(sums, c, c_stride, product.accumulate);
  }
  product.next_b = next_b;
}

// Rows are cut into register tiles that are as equal as they can be, since a short one waits on its own sums.
struct Passes {
  Index count;
  Index size;
  Index shorter;  // The last have a row less.
};

ORTNORM_INLINE Passes passes_for(Index rows, Index most) {
  const Index count = (rows + most - 1) / most;
  const Index size = (rows + count - 1) / count;
  return {count, size, size * count - rows};
}

template <int Vectors, int... I>
void multiply_panel(gemm::Product& product, std::integer_sequence<int, I...> /*rows, less 1*/) {
  static constexpr decltype(&register_tiles<1, 1>) kPasses[] = {register_tiles<I + 1, Vectors>...};
  const auto [passes, size, shorter] = passes_for(product.m, sizeof...(I));
  const Index head = (passes - shorter) * size * kFloats;
  for (Index index = 0; index < product.batch; ++index) {
    const float* a = product.a + index * product.a_batch_stride;
    const float* b = product.b + index * product.b_batch_stride;
    float* c = product.c + index * product.c_batch_stride;
    const float* after = index + 1 < product.batch ? a + product.a_batch_stride : product.next_a;
    const Index to_after = (after - a - (product.m - size + (shorter > 0 ? 1 : 0)) * kFloats) * Index{sizeof(float)};
    kPasses[size - 1](product, a, b, c, passes - shorter, shorter > 0 ? size * kBytes : to_after);
    if (shorter > 0) kPasses[size - 2](product, a + head, b, c + head, shorter, to_after);
  }
}

inline void multiply(gemm::Product& product) {
  unrolled<kPanelVectors>([&](auto i) ORTNORM_LAMBDA {
    constexpr int kRows = kSums / (i + 1) < 12 ? kSums / (i + 1) : 12;
    if (product.n_vectors == i + 1) multiply_panel<i + 1>(product, std::make_integer_sequence<int, kRows>{});
  });
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
