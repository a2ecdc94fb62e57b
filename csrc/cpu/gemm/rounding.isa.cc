#include "cpu/gemm/rounding.h"

#if defined(__AVX2__)
#include "cpu/gemm/rounded_microkernel.h"
#include "cpu/simd/lanes.h"
#endif

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

#if defined(__AVX2__)

// Within these, no square that counts underflows, and the scales and their products with any sum are in range.
constexpr float kLeastSquares = 0x1p-100F;
constexpr float kMostSquares = 0x1p100F;

ORTNORM_INLINE void store_words(float* p, Ints words) { __builtin_memcpy(p, &words, sizeof(words)); }

// Zeros after the first `count`.
ORTNORM_INLINE Floats load_up_to(const float* p, Index count) {
  if (count <= 0) return Floats{};
  return count >= kFloats ? load(p) : load_part(p, count);
}

bool are_zeros(const float* x, Index count) {
  for (Index at = 0; at < count; at += kFloats) {
    if (any(load_up_to(x + at, count - at) != 0)) return false;
  }
  return true;
}

// One block of four rows. Gives each row's scale back, which is 0 for one that is refused.
ORTNORM_INLINE auto round_block(const float* const (&x)[4], Index count, float* const (&to)[4], bool (&refused)[4]) {
  const Index whole = count & -kStrip;
  Floats squares[2][4] = {};
  const auto add_squares = [&](auto read) ORTNORM_LAMBDA {
    unrolled<8>([&](auto i) ORTNORM_LAMBDA {
      const Floats value = read(x[i / 2], i % 2 * kFloats);
      squares[i % 2][i / 2] = mul_add(value, value, squares[i % 2][i / 2]);
    });
  };
  const auto each_strip = [&](auto f) ORTNORM_LAMBDA {
    for (Index at = 0; at < whole; at += kStrip) {
      f(at, [at](const float* row, Index half) ORTNORM_LAMBDA { return load(row + at + half); });
    }
    if (whole == count) return;
    f(whole, [&](const float* row, Index half)
                 ORTNORM_LAMBDA { return load_up_to(row + whole + half, count - whole - half); });
  };
  each_strip([&](Index, auto read) ORTNORM_LAMBDA { add_squares(read); });
  unrolled<4>([&](auto i) ORTNORM_LAMBDA { squares[0][i] += squares[1][i]; });
  const auto sums = totals<float>(squares[0]);
  using Quad = std::remove_const_t<decltype(sums)>;
  const auto is_ordinary = (sums >= kLeastSquares) & (sums <= kMostSquares);
  const Quad scales = is_ordinary ? _mm_sqrt_ps(sums) / static_cast<float>(gemm::kRowNorm) : Quad{};
  const Quad factors = is_ordinary ? 1 / scales : Quad{};
  for (int i = 0; i < 4 && __builtin_expect(any(~is_ordinary), 0); ++i) {
    refused[i] |= is_ordinary[i] == 0 && !are_zeros(x[i], count);
  }
  each_strip([&](Index at, auto read) ORTNORM_LAMBDA {
    unrolled<4>([&](auto i) ORTNORM_LAMBDA {
      const float factor = factors[i()];
      store_words(to[i] + at / 2, paired_along(nearest(read(x[i], 0) * factor), nearest(read(x[i], kFloats) * factor)));
    });
  });
  return scales;
}

void round_rows(const gemm::Matrix& given, const gemm::RoundedDepth& depth, float* to, Index stride, bool* refused) {
  const gemm::Matrix rows = given;  // a copy, which the stores below cannot alias
  for (Index first = 0; first < rows.rows; first += 4) {
    const Index last = least(3, rows.rows - 1 - first);  // past the end, the last row stands in
    bool flags[4] = {};
    // The last block goes first, since its last vector runs on into the scales.
    for (Index block = depth.blocks - 1; block >= 0; --block) {
      const Index k = 2 * block * depth.block;
      const float* x[4];
      float* words[4];
      unrolled<4>([&](auto i) ORTNORM_LAMBDA {
        x[i] = static_cast<const float*>(rows.data) + (first + least(i, last)) * rows.row_stride + k;
        words[i] = to + (first + least(i, last)) * stride + k / 2;
      });
      const Index count = least(2 * depth.block, rows.columns - k);
      for (Index at = 0; at < count; at += kLineFloats) {
        unrolled<4>([&](auto i) ORTNORM_LAMBDA { prefetch(x[i], 4 * rows.row_stride + at); });
      }
      const auto scales = round_block(x, count, words, flags);
      unrolled<4>([&](auto i) ORTNORM_LAMBDA { words[i][depth.words - k / 2 + block] = scales[i()]; });
    }
    for (Index i = 0; i <= last; ++i) refused[first + i] |= flags[i];
  }
}

// One block. Returns a bit for each column that is refused.
template <int Vectors>
ORTNORM_INLINE std::uint32_t round_columns(const gemm::FloatPanel block, float* words, float* scales) {
  const auto each_pair = [&](auto f) ORTNORM_LAMBDA {
    const auto both = [&](Index at, auto high) ORTNORM_LAMBDA {
      const float* const low = block.values + block.offsets[at];
      unrolled<Vectors>([&](auto j) ORTNORM_LAMBDA { f(at / 2, j, load(low + j * kFloats), high(j)); });
    };
    Index at = 0;
    for (; at + 1 < block.k; at += 2) {
      both(at, [&](int j) ORTNORM_LAMBDA { return load(block.values + block.offsets[at + 1] + j * kFloats); });
    }
    if (at < block.k) both(at, [](int) ORTNORM_LAMBDA { return Floats{}; });
  };
  Floats squares[Vectors][2] = {};
  Ints largest[Vectors] = {};  // the bits of the largest magnitude
  each_pair([&](Index, auto j, Floats low, Floats high) ORTNORM_LAMBDA {
    squares[j][0] = mul_add(low, low, squares[j][0]);
    squares[j][1] = mul_add(high, high, squares[j][1]);
    const auto larger = [](Ints a, Ints b) ORTNORM_LAMBDA { return a > b ? a : b; };
    largest[j] = larger(largest[j], larger(bits_as<Ints>(low) & 0x7FFFFFFF, bits_as<Ints>(high) & 0x7FFFFFFF));
  });
  std::uint32_t refused = 0;
  Floats factors[Vectors];
  unrolled<Vectors>([&](auto j) ORTNORM_LAMBDA {
    const Floats sums = squares[j][0] + squares[j][1];
    const auto is_ordinary = (sums >= kLeastSquares) & (sums <= kMostSquares);
    const Floats by_norm = root(sums) * (1.0F / gemm::kColumnNorm);
    const Floats by_largest = bits_as<Floats>(largest[j]) * (1.0F / 32766);
    const Floats scale = is_ordinary ? (by_norm > by_largest ? by_norm : by_largest) : Floats{};
    store(scales + j * kFloats, scale);
    factors[j] = is_ordinary ? 1 / scale : Floats{};
    const auto is_refused = ~is_ordinary & (largest[j] != 0);
    for (Index lane = 0; lane < kFloats && __builtin_expect(any(is_refused), 0); ++lane) {
      if (is_refused[lane] != 0) refused |= 1U << (j * kFloats + lane);
    }
  });
  each_pair([&](Index word, auto j, Floats low, Floats high) ORTNORM_LAMBDA {
    store_words(words + word * kStrip + j * kFloats,
                paired_across(nearest(low * factors[j]), nearest(high * factors[j])));
  });
  return refused;
}

std::uint32_t round_panel(const gemm::FloatPanel& panel, const gemm::RoundedDepth& depth, float* to) {
  std::uint32_t refused = 0;
  for (Index block = 0; block < depth.blocks; ++block) {
    const Index first = 2 * block * depth.block;
    const gemm::FloatPanel part{panel.values, panel.offsets + first, least(2 * depth.block, panel.k - first), 0};
    float* const words = to + first / 2 * kStrip;
    float* const scales = to + (depth.words + block) * kStrip;
    refused |= panel.columns > kFloats ? round_columns<2>(part, words, scales) : round_columns<1>(part, words, scales);
  }
  return refused;
}

template <bool Vnni>
void multiply_rounded(const gemm::StripProduct& product, const gemm::RoundedDepth& depth) {
  multiply_strip<RoundedTiles<1, Vnni>, RoundedTiles<2, Vnni>>(product, depth);
}

template <bool Vnni>
void multiply_rounded_pair(const gemm::StripProduct& first, const gemm::StripProduct& second,
                           const gemm::RoundedDepth& depth) {
  unrolled<kFewRows>([&](auto i) ORTNORM_LAMBDA {
    if (first.m == i + 1) multiply_two_rounded_strips<i + 1, Vnni>(first, second, depth);
  });
}

template <bool Vnni>
constexpr gemm::RoundingKernels kRounding = {round_rows, round_panel, multiply_rounded<Vnni>,
                                             multiply_rounded_pair<Vnni>};
constexpr gemm::AllRoundingKernels kAllRounding = {&kRounding<false>, &kRounding<true>};

#else
constexpr gemm::AllRoundingKernels kAllRounding = {nullptr, nullptr};
#endif

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(gemm::AllRoundingKernels, kAllRounding)

}  // namespace ortnorm::cpu
