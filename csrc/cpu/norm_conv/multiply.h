// The matrix products, a register tile at a time: a few tiles, broadcast, by a band of output channels.
//
// Each sum runs over the channels in order from zero, whichever register tile it falls in, so its bits do not depend on
// how the work was cut.
//
// What comes next is prefetched from the innermost loop, a line or two at a time: a burst would fill the queue of cache
// misses and stall the arithmetic.
#pragma once

#include "cpu/norm_conv/loops.h"
#include "cpu/simd/memory.h"
#include "cpu/simd/transpose.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// Three quarters of the vector registers hold sums. Without fused multiply-adds, one more is needed for the product.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kSums = 24, kBand = 4;
#elif defined(__AVX2__)
constexpr int kSums = 12, kBand = 4;
#else
constexpr int kSums = 12, kBand = 2;
#endif
constexpr Index kLine = 64;
// Lines of the next block that are fetched for each group of channels: about one for every hundred multiply-adds.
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

struct Piece {
  const char* begin;
  Index bytes;
};

// Up to `bytes` to fetch in the course of that much work, or no bytes at `idle` if it is not time for them.
ORTNORM_INLINE Piece next_piece(conv::Lookahead& ahead, Index work, Index bytes, const float* idle) {
  ahead.credit += work * ahead.rate;
  if (ahead.next == ahead.end || ahead.credit <= 0) return {reinterpret_cast<const char*>(idle), 0};
  conv::Span& span = *ahead.next;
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

// `passes` register tiles of one position. The tiles after each are at `ahead` bytes from its own, or `last_ahead`.
template <int Tiles, int Band>
__attribute__((noinline)) void multiply_passes(conv::Product& product, const float* a, const float* b, float* c,
                                               Index passes, Index last_ahead) {
  constexpr Index kPixel = kLanes<float>;
  const Index a_stride = product.a_stride;
  const Index c_stride = product.c_stride;
  const Index groups = product.groups;
  const char* weights = product.upcoming;
  const Index weights_step = product.upcoming_rate * Tiles >> 8;
  const Index share = 65536 / (groups * kFetches);  // of a piece, in 65,536ths
  for (; passes > 0; --passes, a += Tiles * kPixel, c += Tiles * kPixel) {
    const Index ahead = passes > 1 ? Tiles * kBytes : last_ahead;
    auto [data, bytes] = next_piece(*product.data, Tiles * Band * groups * kPixel, groups * kFetches * kLine, b);
    const Index data_step = bytes * share >> 16;
    Floats sums[Band][Tiles];
    unrolled<Band * Tiles>([&](auto i) ORTNORM_LAMBDA { sums[i / Tiles][i % Tiles] = Floats{}; });
    unrolled<Band>([&](auto k) ORTNORM_LAMBDA {
      unrolled<(Tiles * kBytes + kLine - 1) / kLine>(
          [&](auto line) ORTNORM_LAMBDA { __builtin_prefetch(displaced(c + k * c_stride, kLine / 2 + line * kLine)); });
    });
    const float* x = a;
    const float* w = b;
    do {
      unrolled<(Tiles * kBytes + kLine - 1) / kLine>(
          [&](auto line) ORTNORM_LAMBDA { __builtin_prefetch(displaced(x, ahead + line * kLine)); });
      prefetch_far(weights, 0);
      prefetch_far(weights, kLine);
      for (int line = 0; line < kFetches; ++line, data = displaced(data, data_step)) prefetch_far(data, 0);
      weights = displaced(weights, weights_step);
#pragma GCC unroll 8
      for (Index lane = 0; lane < kPixel; ++lane) {
        const auto input = [&](int tile) ORTNORM_LAMBDA { return splat(x[tile * kPixel + lane]); };
        const auto weight = [&](int k) ORTNORM_LAMBDA { return load(w + (lane * Band + k) * kPixel); };
        // The fewer of the two stay in registers.
        constexpr bool kHoldsInputs = Tiles < Band;
        constexpr int kHeld = kHoldsInputs ? Tiles : Band;
        Floats held[kHeld];
        unrolled<kHeld>([&](auto i) ORTNORM_LAMBDA { held[i] = kHoldsInputs ? input(i) : weight(i); });
        unrolled<Tiles + Band - kHeld>([&](auto j) ORTNORM_LAMBDA {
          const Floats other = kHoldsInputs ? weight(j) : input(j);
          unrolled<kHeld>([&](auto i) ORTNORM_LAMBDA {
            add_product(sums[kHoldsInputs ? j() : i()][kHoldsInputs ? i() : j()], held[i], other);
          });
        });
      }
      x += a_stride;
      w += kPixel * Band * kPixel;
    } while (w != b + groups * kPixel * Band * kPixel);
    const auto save = [&](auto value) ORTNORM_LAMBDA {
      unrolled<Band * Tiles>([&](auto i) ORTNORM_LAMBDA {
        float* to = c + i / Tiles * c_stride + i % Tiles * kPixel;
        store(to, value(to, sums[i / Tiles][i % Tiles]));
      });
    };
    if (product.accumulate) {
      save([](const float* to, Floats sum) ORTNORM_LAMBDA { return load(to) + sum; });
    } else {
      save([](const float*, Floats sum) ORTNORM_LAMBDA { return sum; });
    }
  }
  product.upcoming = weights;
}

template <int Band, int... I>
void multiply_band(conv::Product& product, std::integer_sequence<int, I...> /*tiles, less 1*/) {
  constexpr Index kPixel = kLanes<float>;
  static constexpr decltype(&multiply_passes<1, 1>) kPasses[] = {multiply_passes<I + 1, Band>...};
  // The passes are as equal as they can be, since a short one waits on its own sums.
  const Index passes = (product.tiles + Index{sizeof...(I)} - 1) / Index{sizeof...(I)};
  const Index size = (product.tiles + passes - 1) / passes;
  const Index shorter = size * passes - product.tiles;
  const Index head = (passes - shorter) * size * kPixel;
  for (Index position = 0; position < product.positions; ++position) {
    const float* a = product.a + position * product.a_step;
    const float* b = product.b + position * product.b_step;
    float* c = product.c + position * product.c_step;
    const float* after = position + 1 < product.positions ? a + product.a_step : product.next_a;
    const Index to_after = (after - a - (product.tiles - size + (shorter > 0 ? 1 : 0)) * kPixel) * Index{sizeof(float)};
    kPasses[size - 1](product, a, b, c, passes - shorter, shorter > 0 ? size * kBytes : to_after);
    if (shorter > 0) kPasses[size - 2](product, a + head, b, c + head, shorter, to_after);
  }
}

inline void multiply(conv::Product& product) {
  unrolled<kBand>([&](auto i) ORTNORM_LAMBDA {
    constexpr int kTiles = kSums / (i + 1) < 12 ? kSums / (i + 1) : 12;
    if (product.band == i + 1) multiply_band<i + 1>(product, std::make_integer_sequence<int, kTiles>{});
  });
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
