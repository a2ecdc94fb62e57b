// The microkernel for gemm::StripProduct. Its register tile is as many rows of A as there are registers for, whose
// elements are broadcast, by one or two vectors of B.
#pragma once

#include "cpu/gemm/microkernel.h"
#include "cpu/gemm/strips.h"

namespace ortnorm::cpu::ORTNORM_ISA {

constexpr Index kStrip = 2 * kFloats;
constexpr int kUnroll = 4;
constexpr int kLineFloats = kLine / sizeof(float);
constexpr int kStripLines = (2 * kBytes + kLine - 1) / kLine;

// A register tile's rows of A, as they move along K. With ByRows, each row is contiguous, and otherwise each k is.
template <int Rows, bool ByRows>
class TileOfA {
 public:
  ORTNORM_INLINE TileOfA(const float* a, Index stride) : stride_(stride), triple_(opaque(3 * stride)) {
    unrolled<kBases>([&](auto i) ORTNORM_LAMBDA { bases_[i] = displaced(a, 4 * i * stride); });
  }

  ORTNORM_INLINE Floats operator()(int row, int k) const {
    const int across = ByRows ? row % 4 : k;
    const float* base = displaced(bases_[ByRows ? row / 4 : 0], across == 3 ? triple_ : across * stride_);
    return splat(base[ByRows ? k : row]);
  }

  // A line of each row of the tile below.
  ORTNORM_INLINE void prefetch_next() const {
    const float* row = displaced(bases_[0], Rows * stride_);
    unrolled<ByRows ? Rows : 0>([&](auto) ORTNORM_LAMBDA {
      __builtin_prefetch(row);
      row = opaque(displaced(row, stride_));
    });
  }

  ORTNORM_INLINE void advance(int ks) {
    const Index bytes = ks * (ByRows ? Index{sizeof(float)} : stride_);
    unrolled<kBases>([&](auto i) ORTNORM_LAMBDA { bases_[i] = opaque(displaced(bases_[i], bytes)); });
  }

 private:
  // An address takes a base and an index, so four rows share a register.
  static constexpr int kBases = ByRows ? (Rows + 3) / 4 : 1;

  const float* bases_[kBases];
  Index stride_;  // bytes
  Index triple_;
};

template <int Rows, int Vectors>
ORTNORM_INLINE void finish_strip_tile(Floats (&sums)[Vectors][Rows], const gemm::StripProduct& product, Index row) {
  const auto each = [&](const float* from, Index stride, auto f) ORTNORM_LAMBDA {
    if (from == nullptr) return;
    from += row * stride;
    unrolled<Rows>([&](auto i) ORTNORM_LAMBDA {
      unrolled<Vectors>([&](auto j) ORTNORM_LAMBDA { sums[j][i] = f(sums[j][i], load(from + j * kFloats)); });
      from += stride;
    });
  };
  const auto add = [](Floats a, Floats b) ORTNORM_LAMBDA { return a + b; };
  const Index stride = opaque(product.c_stride);
  each(product.partial, kStrip, add);
  each(product.bias, 0, add);
  each(product.scale, 0, [](Floats a, Floats b) ORTNORM_LAMBDA { return a * b; });
  each(product.residual, stride, add);
  float* c = product.c + row * stride;
  unrolled<Rows>([&](auto i) ORTNORM_LAMBDA {
    unrolled<Vectors>([&](auto j) ORTNORM_LAMBDA { store(c + j * kFloats, sums[j][i]); });
    c += stride;
  });
}

// `passes` register tiles from `row` on. Each turn of the innermost loop prefetches `step` bytes of `next_b`.
template <int Rows, int Vectors, bool ByRows>
__attribute__((noinline)) void strip_tiles(const gemm::StripProduct& product, Index row, Index passes,
                                           const char*& next_b, Index step) {
  const Index stride = (ByRows ? product.a_row_stride : product.a_k_stride) * Index{sizeof(float)};
  const char* fetch = next_b;
  for (; passes > 0; --passes, row += Rows) {
    for (const void* strip : product.upcoming) {
      if (strip == nullptr) break;
      const char* line = displaced(static_cast<const char*>(strip), row * product.upcoming_bytes);
      for (int i = 0; i < Rows; ++i, line = displaced(line, product.upcoming_bytes)) {
        unrolled<kStripLines>([&](auto j) ORTNORM_LAMBDA { prefetch_far(line, j * kLine); });
      }
    }
    Floats sums[Vectors][Rows];
    unrolled<Vectors * Rows>([&](auto i) ORTNORM_LAMBDA { sums[i / Rows][i % Rows] = Floats{}; });
    TileOfA<Rows, ByRows> a(product.a + row * product.a_row_stride, stride);
    const float* b = product.b;
    const auto turn = [&](auto ks) ORTNORM_LAMBDA {
      unrolled<ks>([&](auto k) ORTNORM_LAMBDA {
        const auto of_a = [&](int i) ORTNORM_LAMBDA { return a(i, k); };
        const auto of_b = [&](int j) ORTNORM_LAMBDA { return load(b + k * kStrip + j * kFloats); };
        multiply_add_tile<Vectors, Rows>(sums, of_b, of_a);
      });
      a.advance(ks);
      b += ks * kStrip;
    };
    for (const float* const end = b + (product.k & -kLineFloats) * kStrip; b != end;) {
      a.prefetch_next();
      unrolled<kLineFloats / kUnroll>([&](auto) ORTNORM_LAMBDA {
        prefetch_far(fetch, 0);
        if (step > kLine) {
          prefetch_far(fetch, kLine);
          if (step > 2 * kLine)
            unrolled<kUnroll * 2 * kBytes / kLine - 2>([&](auto i)
                                                           ORTNORM_LAMBDA { prefetch_far(fetch, (2 + i) * kLine); });
        }
        fetch = displaced(fetch, step);
        turn(std::integral_constant<int, kUnroll>{});
      });
    }
    for (Index left = product.k & (kLineFloats - 1); left > 0; --left) turn(std::integral_constant<int, 1>{});
    finish_strip_tile<Rows, Vectors>(sums, product, row);
  }
  next_b = fetch;
}

template <int Vectors, bool ByRows, int... I>
void multiply_strip(const gemm::StripProduct& product, std::integer_sequence<int, I...> /*rows, less 1*/) {
  static constexpr decltype(&strip_tiles<1, 1, true>) kPasses[] = {strip_tiles<I + 1, Vectors, ByRows>...};
  // The passes are as equal as they can be, since a short one waits on its own sums.
  const auto m = static_cast<unsigned>(product.m);
  const unsigned passes = (m + sizeof...(I) - 1) / sizeof...(I);
  const unsigned size = (m + passes - 1) / passes;
  const unsigned shorter = size * passes - m;
  const bool fetches = product.next_b != nullptr;
  const auto* next_b = static_cast<const char*>(fetches ? product.next_b : product.b);
  const Index step = fetches ? (kUnroll * 2 * kBytes + passes - 1) / passes : 0;
  kPasses[size - 1](product, 0, passes - shorter, next_b, step);
  if (shorter > 0) kPasses[size - 2](product, Index{passes - shorter} * size, shorter, next_b, step);
}

template <bool ByRows>
void multiply_strip(const gemm::StripProduct& product) {
  if (product.columns > kFloats) {
    multiply_strip<2, ByRows>(product, std::make_integer_sequence<int, kSums / 2>{});
  } else {
    multiply_strip<1, ByRows>(product, std::make_integer_sequence<int, 12>{});
  }
}

// Two streams from memory are faster than one, and their sums do not wait on each other.
template <int Rows>
void multiply_two_strips(const gemm::StripProduct& first, const gemm::StripProduct& second) {
  Floats sums[4][Rows];
  unrolled<4 * Rows>([&](auto i) ORTNORM_LAMBDA { sums[i / Rows][i % Rows] = Floats{}; });
  TileOfA<Rows, true> a(first.a, first.a_row_stride * Index{sizeof(float)});
  const float* const panels[] = {first.b, second.b};
  for (Index at = 0, end = first.k * kStrip; at != end; at += kStrip, a.advance(1)) {
    const auto of_a = [&](int i) ORTNORM_LAMBDA { return a(i, 0); };
    const auto of_b = [&](int j) ORTNORM_LAMBDA { return load(panels[j / 2] + at + j % 2 * kFloats); };
    multiply_add_tile<4, Rows>(sums, of_b, of_a);
  }
  unrolled<2>([&](auto half) ORTNORM_LAMBDA {
    Floats own[2][Rows];
    unrolled<2 * Rows>([&](auto i) ORTNORM_LAMBDA { own[i / Rows][i % Rows] = sums[2 * half + i / Rows][i % Rows]; });
    finish_strip_tile<Rows, 2>(own, half == 0 ? first : second, 0);
  });
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
