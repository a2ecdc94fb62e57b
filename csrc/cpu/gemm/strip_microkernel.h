// The microkernel for gemm::StripProduct. Its register tile is as many rows of A as there are registers for, whose
// elements are broadcast, by one or two vectors of B.
#pragma once

#include "cpu/gemm/microkernel.h"
#include "cpu/gemm/strips.h"

namespace ortnorm::cpu::ORTNORM_ISA {

constexpr Index kStrip = 2 * kFloats;
constexpr int kUnroll = 4;
constexpr int kFewRows = kSums / 4;
constexpr int kLineFloats = kLine / sizeof(float);
constexpr int kStripLines = (2 * kBytes + kLine - 1) / kLine;

// A register tile's rows of A, as they move along K. With ByRows, each row is contiguous, and otherwise each k is.
template <int Rows, bool ByRows>
class TileOfA {
 public:
  ORTNORM_INLINE TileOfA(const float* a, Index stride) : stride_(stride), triple_(opaque(3 * stride)) {
    unrolled<kBases>([&](auto i) ORTNORM_LAMBDA { bases_[i] = displaced(a, 4 * i * stride); });
  }

  ORTNORM_INLINE const float* at(int row, int k) const {
    const int across = ByRows ? row % 4 : k;
    const float* base = displaced(bases_[ByRows ? row / 4 : 0], across == 3 ? triple_ : across * stride_);
    return base + (ByRows ? k : row);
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
  const auto each = [&](const float* from, Index stride, Index step, auto f) ORTNORM_LAMBDA {
    if (from == nullptr) return;
    from += row * stride;
    unrolled<Rows>([&](auto i) ORTNORM_LAMBDA {
      unrolled<Vectors>([&](auto j) ORTNORM_LAMBDA { sums[j][i] = f(sums[j][i], load(from + j * step)); });
      from += stride;
    });
  };
  const auto add = [](Floats a, Floats b) ORTNORM_LAMBDA { return a + b; };
  const Index stride = opaque(product.c_stride);
  const Index step = kFloats + product.c_gap;
  each(product.partial, kStrip, kFloats, add);
  each(product.bias, 0, kFloats, add);
  each(product.scale, 0, kFloats, [](Floats a, Floats b) ORTNORM_LAMBDA { return a * b; });
  each(product.residual, stride, step, add);
  float* c = product.c + row * stride;
  unrolled<Rows>([&](auto i) ORTNORM_LAMBDA {
    unrolled<Vectors>([&](auto j) ORTNORM_LAMBDA { store(c + j * step, sums[j][i]); });
    c += stride;
  });
}

template <int Rows>
ORTNORM_INLINE void finish_two_strips(Floats (&sums)[4][Rows], const gemm::StripProduct& first,
                                      const gemm::StripProduct& second) {
  unrolled<2>([&](auto half) ORTNORM_LAMBDA {
    Floats own[2][Rows];
    unrolled<2 * Rows>([&](auto i) ORTNORM_LAMBDA { own[i / Rows][i % Rows] = sums[2 * half + i / Rows][i % Rows]; });
    finish_strip_tile<Rows, 2>(own, half == 0 ? first : second, 0);
  });
}

template <int Rows>
ORTNORM_INLINE void prefetch_upcoming(const gemm::StripProduct& product, Index row) {
  for (const void* strip : product.upcoming) {
    if (strip == nullptr) break;
    const char* line = displaced(static_cast<const char*>(strip), row * product.upcoming_bytes);
    for (int i = 0; i < Rows; ++i, line = displaced(line, product.upcoming_bytes)) {
      unrolled<kStripLines>([&](auto j) ORTNORM_LAMBDA { prefetch_far(line, j * kLine); });
    }
  }
}

// Fetches `step` bytes for each kUnroll steps along K, which spreads a panel over all the passes of the one before.
struct NextPanel {
  ORTNORM_INLINE void fetch() {
    prefetch_far(at, 0);
    if (__builtin_expect(step > kLine, 0)) {
      prefetch_far(at, kLine);
      for (int line = 2; line < kUnroll * 2 * kBytes / kLine && step > 2 * kLine; ++line)
        prefetch_far(at, line * kLine);
    }
    at = displaced(at, step);
  }

  const char* at;
  Index step;
};

template <int Vectors, bool ByRows>
struct StripTiles {
  // `passes` register tiles from `row` on.
  template <int Rows>
  __attribute__((noinline)) static void run(const gemm::StripProduct& product, Index row, Index passes,
                                            NextPanel& next) {
    const Index stride = (ByRows ? product.a_row_stride : product.a_k_stride) * Index{sizeof(float)};
    NextPanel ahead = next;
    for (; passes > 0; --passes, row += Rows) {
      prefetch_upcoming<Rows>(product, row);
      Floats sums[Vectors][Rows];
      unrolled<Vectors * Rows>([&](auto i) ORTNORM_LAMBDA { sums[i / Rows][i % Rows] = Floats{}; });
      TileOfA<Rows, ByRows> a(product.a + row * product.a_row_stride, stride);
      const float* b = product.b;
      const auto turn = [&](auto ks) ORTNORM_LAMBDA {
        unrolled<ks>([&](auto k) ORTNORM_LAMBDA {
          const auto of_a = [&](int i) ORTNORM_LAMBDA { return splat(*a.at(i, k)); };
          const auto of_b = [&](int j) ORTNORM_LAMBDA { return load(b + k * kStrip + j * kFloats); };
          multiply_add_tile<Vectors, Rows>(sums, of_b, of_a);
        });
        a.advance(ks);
        b += ks * kStrip;
      };
      for (Index left = product.k & -kUnroll; left != 0; left -= kUnroll) {
        ahead.fetch();
        turn(std::integral_constant<int, kUnroll>{});
      }
      for (Index left = product.k & (kUnroll - 1); left != 0; --left) turn(std::integral_constant<int, 1>{});
      finish_strip_tile<Rows, Vectors>(sums, product, row);
    }
    next = ahead;
  }
};

template <class Tiles, int... I, class... More>
void run_passes(const gemm::StripProduct& product, std::integer_sequence<int, I...> /*rows, less 1*/,
                const More&... more) {
  static constexpr decltype(&Tiles::template run<1>) kPasses[] = {Tiles::template run<I + 1>...};
  // The passes are as equal as they can be, since a short one waits on its own sums.
  const auto m = static_cast<unsigned>(product.m);
  const unsigned passes = (m + sizeof...(I) - 1) / sizeof...(I);
  const unsigned size = (m + passes - 1) / passes;
  const unsigned shorter = size * passes - m;
  const bool fetches = product.next_b != nullptr;
  NextPanel next{static_cast<const char*>(fetches ? product.next_b : product.b),
                 fetches ? (kUnroll * 2 * kBytes + passes - 1) / passes : 0};
  kPasses[size - 1](product, 0, passes - shorter, next, more...);
  if (shorter > 0) kPasses[size - 2](product, Index{passes - shorter} * size, shorter, next, more...);
}

// With the tiles of one vector or those of two.
template <class Narrow, class Wide, class... More>
void multiply_strip(const gemm::StripProduct& product, const More&... more) {
  if (product.columns > kFloats) {
    run_passes<Wide>(product, std::make_integer_sequence<int, kSums / 2>{}, more...);
  } else {
    run_passes<Narrow>(product, std::make_integer_sequence<int, 8>{}, more...);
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
    const auto of_a = [&](int i) ORTNORM_LAMBDA { return splat(*a.at(i, 0)); };
    const auto of_b = [&](int j) ORTNORM_LAMBDA { return load(panels[j / 2] + at + j % 2 * kFloats); };
    multiply_add_tile<4, Rows>(sums, of_b, of_a);
  }
  finish_two_strips(sums, first, second);
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
