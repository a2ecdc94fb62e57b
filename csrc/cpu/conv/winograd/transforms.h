// Winograd's minimal filtering F(m, r): m outputs of r taps from m + r - 1 multiplications.
//
// The taps are evaluated as a polynomial at the points 0, +p, -p for each p of a scheme, and infinity. The inputs go
// through the transpose of interpolation at those points, and the products through the transpose of evaluation.
// With Q(z) the product of all z - p^2, and Qp the same without p's own factor, interpolation's polynomials are
//
//   0: Q(x^2) / Q(0)      +p and -p: x (x +- p) Qp(x^2) / (2 p^2 Qp(p^2))      infinity: x Q(x^2)
//
// The divisors are applied to the products. The points are dyadic, so all other constants are exact.
#pragma once

#include "cpu/conv/loops.h"
#include "cpu/conv/winograd/loops.h"
#include "cpu/gemm/microkernel.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// In 2-D, the points +-5/8 and +-3/2 give about half the error of the usual +-1 and +-2.
struct SixPoints {
  static constexpr double kPairs[] = {0.625, 1.5};
  static constexpr bool kDoubled = false;
};

// For an input whose elements come in equal pairs, from the second on: its value at the point -1 is zero, so that
// position is left out.
struct FivePoints {
  static constexpr double kPairs[] = {0.5, 1};
  static constexpr bool kDoubled = true;
};

struct EightPoints {
  static constexpr double kPairs[] = {0.5, 1, 2};
  static constexpr bool kDoubled = false;
};

template <class Points, int Taps>
class Transform1d {
  static constexpr int kPairs = sizeof(Points::kPairs) / sizeof(double);

 public:
  static constexpr int kTaps = Taps;
  static constexpr int kInputs = 2 * kPairs + 2;
  static constexpr int kOutputs = kInputs + 1 - Taps;
  static constexpr int kStep = kOutputs;  // from one tile's inputs to the next's
  static constexpr int kPositions = kInputs - (Points::kDoubled ? 1 : 0);

  // In these three, in(i) gives a vector and out(i, vector) takes one.
  template <class In, class Out>
  static ORTNORM_INLINE void input(In in, Out out) {
    Floats d[kInputs];
    unrolled<kInputs>([&](auto i) ORTNORM_LAMBDA { d[i] = in(i); });
    out(0, weigh<kPairs>(d));
    unrolled<kPairs>([&](auto pair) ORTNORM_LAMBDA { both<pair>(weigh<pair>(d + 2), weigh<pair>(d + 1), out); });
    out(kPositions - 1, weigh<kPairs>(d + 1));
  }

  template <class In, class Out>
  static ORTNORM_INLINE void weights(In in, Out out) {
    Floats g[Taps];
    unrolled<Taps>([&](auto i) ORTNORM_LAMBDA { g[i] = in(i); });
    out(0, g[0]);
    unrolled<kPairs>([&](auto pair) ORTNORM_LAMBDA {
      Floats sums[2] = {g[0], g[1]};
      unrolled<Taps - 2>([&](auto i) ORTNORM_LAMBDA {
        constexpr double kFactor = power(Points::kPairs[pair], i / 2 * 2 + 2);
        sums[i % 2] = scale_add(kFactor, g[i + 2], sums[i % 2]);
      });
      both<pair>(sums[0], sums[1], out);
    });
    out(kPositions - 1, g[Taps - 1]);
  }

  template <class In, class Out>
  static ORTNORM_INLINE void output(In in, Out out) {
    Floats parts[kPairs][2];  // for even and for odd powers
    unrolled<kPairs>([&](auto pair) ORTNORM_LAMBDA {
      const Floats plus = in(2 * pair + 1);
      parts[pair][0] = has_minus(pair) ? plus + in(2 * pair + 2) : plus;
      parts[pair][1] = has_minus(pair) ? plus - in(2 * pair + 2) : plus;
    });
    unrolled<kOutputs>([&](auto i) ORTNORM_LAMBDA {
      constexpr bool kFirst = i == 0;
      constexpr bool kLast = i == kOutputs - 1;
      constexpr auto kAtZero = static_cast<float>(1 / coefficient(kPairs, 0));
      Floats y = kFirst ? in(0) * kAtZero : in(kPositions - 1);
      unrolled<kPairs>([&](auto pair) ORTNORM_LAMBDA {
        constexpr double kFactor = power(Points::kPairs[pair], i) / divisor(pair);
        const Floats part = parts[pair][i % 2];
        y = pair == 0 && !kFirst && !kLast ? part * static_cast<float>(kFactor) : scale_add(kFactor, part, y);
      });
      out(i, y);
    });
  }

 private:
  static constexpr bool has_minus(int pair) { return !Points::kDoubled || pair + 1 < kPairs; }

  static constexpr double power(double x, int n) { return n == 0 ? 1 : x * power(x, n - 1); }

  // Of z^n in Qp for that pair, or in Q for kPairs.
  static constexpr double coefficient(int without, int n, int from = 0) {
    if (from == kPairs) return n == 0 ? 1 : 0;
    if (from == without) return coefficient(without, n, from + 1);
    return coefficient(without, n - 1, from + 1) - power(Points::kPairs[from], 2) * coefficient(without, n, from + 1);
  }

  static constexpr double divisor(int pair) {
    double sum = 0;
    for (int n = 0; n < kPairs; ++n) sum += coefficient(pair, n) * power(Points::kPairs[pair], 2 * n + 2);
    return 2 * sum;
  }

  static ORTNORM_INLINE Floats scale_add(double factor, Floats x, Floats y) {
    if (factor == 1 || factor == -1) return factor == 1 ? y + x : y - x;
    return mul_add(splat(static_cast<float>(factor)), x, y);
  }

  // Every other element of d, times the coefficients of Qp or Q.
  template <int Without>
  static ORTNORM_INLINE Floats weigh(const Floats* d) {
    constexpr int kDegree = Without == kPairs ? kPairs : kPairs - 1;
    Floats sum = d[2 * kDegree];
    unrolled<kDegree>([&](auto n) ORTNORM_LAMBDA {
      constexpr double kFactor = coefficient(Without, n);
      sum = scale_add(kFactor, d[2 * n], sum);
    });
    return sum;
  }

  template <int Pair, class Out>
  static ORTNORM_INLINE void both(Floats even, Floats odd, Out out) {
    out(2 * Pair + 1, scale_add(Points::kPairs[Pair], odd, even));
    if (has_minus(Pair)) out(2 * Pair + 2, scale_add(-Points::kPairs[Pair], odd, even));
  }
};

// Three taps at a stride of 2. The outer two read only the even inputs, which makes them F(m, 2). The middle one
// multiplies the odd inputs as they are, at m more positions.
template <class Points>
struct Strided1d {
  using Even = Transform1d<Points, 2>;
  static constexpr int kTaps = 3;
  static constexpr int kOutputs = Even::kOutputs;
  static constexpr int kStep = 2 * kOutputs;
  static constexpr int kInputs = kStep + 1;
  static constexpr int kPositions = Even::kPositions + kOutputs;

  template <class In, class Out>
  static ORTNORM_INLINE void input(In in, Out out) {
    Even::input([&](int i) ORTNORM_LAMBDA { return in(2 * i); }, out);
    unrolled<kOutputs>([&](auto i) ORTNORM_LAMBDA { out(Even::kPositions + i, in(2 * i + 1)); });
  }

  template <class In, class Out>
  static ORTNORM_INLINE void weights(In in, Out out) {
    Even::weights([&](int i) ORTNORM_LAMBDA { return in(2 * i); }, out);
    const Floats middle = in(1);
    unrolled<kOutputs>([&](auto i) ORTNORM_LAMBDA { out(Even::kPositions + i, middle); });
  }

  template <class In, class Out>
  static ORTNORM_INLINE void output(In in, Out out) {
    Even::output(in, [&](int i, Floats y) ORTNORM_LAMBDA { out(i, y + in(Even::kPositions + i)); });
  }
};

// F(1, 1), for an axis with one tap.
struct NoTransform {
  static constexpr int kTaps = 1, kInputs = 1, kOutputs = 1, kStep = 1, kPositions = 1;

  static constexpr auto input = [](auto in, auto out) ORTNORM_LAMBDA { out(0, in(0)); };
  static constexpr auto weights = input;
  static constexpr auto output = input;
};

// A transform down the columns, nested with one along the rows.
template <class Down, class Along>
struct Nested {
  static constexpr Index kTaps = Down::kTaps * Along::kTaps;

  // The tiles whose row of sums leaves enough registers to transform weights in.
  static constexpr int kMost = kSums == 24 ? kSums / Along::kPositions : 1;

  // Each column is filtered once, though two tiles share it.
  static void input(const conv::WindowRow& window, float* scratch, float* positions, Index stride) {
    const Index tiles = window.tiles;
    const Index width = (tiles - 1) * Along::kStep + Along::kInputs;
    const Index* columns = window.columns;
    const float* rows[Down::kInputs];
    unrolled<Down::kInputs>([&](auto i) ORTNORM_LAMBDA { rows[i] = window.rows[i]; });
    for (Index x = 0; x < width; ++x) {
      const Index column = columns[x];
      const auto out = [&](int i, Floats v)
                           ORTNORM_LAMBDA { store(scratch + (x * Down::kPositions + i) * kFloats, v); };
      if (column == conv::kPadding) {
        unrolled<Down::kPositions>([&](auto i) ORTNORM_LAMBDA { out(i, Floats{}); });
      } else {
        Down::input([&](int i) ORTNORM_LAMBDA { return load(rows[i] + column * kFloats); }, out);
      }
    }
    for (Index row = 0; row < Down::kPositions; ++row) {
      const float* from = scratch + row * kFloats;
      float* to = positions + row * Along::kPositions * stride;
      for (Index tile = 0; tile < tiles; ++tile, from += Along::kStep * Down::kPositions * kFloats, to += kFloats) {
        Along::input([&](int i) ORTNORM_LAMBDA { return load(from + i * Down::kPositions * kFloats); },
                     [&](int i, Floats v) ORTNORM_LAMBDA { store(to + i * stride, v); });
      }
    }
  }

  // out(column, vector) for one row of one kernel's positions. Its taps are `width` apart.
  template <int Row, class Out>
  static ORTNORM_INLINE void weights_row(const float* taps, Index width, Out out) {
    const auto column = [&](int j) ORTNORM_LAMBDA {
      Floats all[Down::kPositions];  // the compiler keeps only the arithmetic of the one that is used
      Down::weights([&](int i) ORTNORM_LAMBDA { return load(taps + (i * Along::kTaps + j) * width); },
                    [&](int i, Floats v) ORTNORM_LAMBDA { all[i] = v; });
      return all[Row];
    };
    Along::weights(column, out);
  }

  static void weights(const float* taps, Index k, Index vectors, Index row, float* positions, Index stride) {
    const Index width = vectors * kFloats;
    unrolled<Down::kPositions>([&](auto wanted) ORTNORM_LAMBDA {
      for (Index left = row == wanted ? k : 0; left > 0; --left, taps += (kTaps - 1) * width) {
        for (const float* const end = taps + width; taps != end; taps += kFloats, positions += kFloats)
          weights_row<wanted>(taps, width, [&](int j, Floats v) ORTNORM_LAMBDA { store(positions + j * stride, v); });
      }
    });
  }

  // The same sums as the GEMM's microkernel makes, in the same order, for one row of positions and one vector of N.
  template <int Row, int Tiles>
  __attribute__((noinline)) static void multiply_row(gemm::Product& product, const float* taps, const float* a,
                                                     float* c) {
    constexpr int kColumns = Along::kPositions;
    const Index a_step = product.a_batch_stride;
    const Index width = product.n_vectors * kFloats;
    const Index next_b_step = product.next_b_rate * kColumns * Tiles / width >> 8;
    const char* next_b = product.next_b;
    Floats sums[kColumns][Tiles];
    unrolled<kColumns * Tiles>([&](auto i) ORTNORM_LAMBDA { sums[i / Tiles][i % Tiles] = Floats{}; });
    for (Index vector = 0; vector < product.k_vectors; ++vector, a += product.a_k_stride) {
      for (Index lane = 0; lane < kFloats; ++lane, taps += kTaps * width) {
        prefetch_far(next_b, 0);
        if (Tiles > 1) prefetch_far(next_b, kLine);
        next_b = displaced(next_b, next_b_step);
        weights_row<Row>(taps, width, [&](int j, Floats weight) ORTNORM_LAMBDA {
          const float* x = a + j * a_step + lane;
          unrolled<Tiles>([&](auto i)
                              ORTNORM_LAMBDA { sums[j][i] = mul_add(splat(x[i * kFloats]), weight, sums[j][i]); });
        });
      }
    }
    product.next_b = next_b;
    unrolled<kColumns * Tiles>([&](auto i) ORTNORM_LAMBDA {
      float* to = c + i / Tiles * product.c_batch_stride + i % Tiles * kFloats;
      const Floats sum = sums[i / Tiles][i % Tiles];
      store(to, product.accumulate ? load(to) + sum : sum);
    });
  }

  static void multiply(gemm::Product& product, Index first_row, Index rows) {
    for (Index vector = 0; vector < product.n_vectors; ++vector) {
      unrolled<Down::kPositions>([&](auto row) ORTNORM_LAMBDA {
        if (row < first_row || row >= first_row + rows) return;
        const Index position = (row - first_row) * Along::kPositions;
        const float* a = product.a + position * product.a_batch_stride;
        float* c = product.c + position * product.c_batch_stride + vector * product.c_n_stride;
        for (Index tile = 0; tile < product.m; tile += kMost) {
          unrolled<kMost>([&](auto less) ORTNORM_LAMBDA {
            if (least(product.m - tile, Index{kMost}) != less + 1) return;
            multiply_row<row, less + 1>(product, product.b + vector * kFloats, a + tile * kFloats, c + tile * kFloats);
          });
        }
      });
    }
  }

  static void output(const float* positions, Index stride, Index tiles, float* scratch, float* vectors, Index width) {
    constexpr Index kTile = Down::kOutputs * Along::kPositions * kFloats;
    for (Index column = 0; column < Along::kPositions; ++column) {
      const float* from = positions + column * stride;
      float* to = scratch + column * kFloats;
      for (Index tile = 0; tile < tiles; ++tile, from += kFloats, to += kTile) {
        Down::output([&](int i) ORTNORM_LAMBDA { return load(from + i * Along::kPositions * stride); },
                     [&](int i, Floats v) ORTNORM_LAMBDA { store(to + i * Along::kPositions * kFloats, v); });
      }
    }
    for (Index row = 0; row < Down::kOutputs; ++row) {
      const float* from = scratch + row * Along::kPositions * kFloats;
      float* to = vectors + row * width * kFloats;
      for (Index tile = 0; tile < tiles; ++tile, from += kTile, to += Along::kOutputs * kFloats) {
        Along::output([&](int i) ORTNORM_LAMBDA { return load(from + i * kFloats); },
                      [&](int i, Floats v) ORTNORM_LAMBDA { store(to + i * kFloats, v); });
      }
    }
  }

  static constexpr conv::Transforms kTransforms = {input, weights, multiply, kMost > 3 ? 16 : 2, output};
};

}  // namespace ortnorm::cpu::ORTNORM_ISA
