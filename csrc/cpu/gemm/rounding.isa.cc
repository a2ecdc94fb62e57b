#include "cpu/gemm/rounding.h"

#if defined(__AVX2__)
#include "cpu/gemm/rounded_microkernel.h"
#include "cpu/simd/lanes.h"
#endif

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

#if defined(__AVX2__)

using gemm::kLeastSquares;
using gemm::kMostSquares;

ORTNORM_INLINE void store_words(float* p, Ints words) { __builtin_memcpy(p, &words, sizeof(words)); }

// Zeros after the first `count`.
ORTNORM_INLINE Floats load_up_to(const float* p, Index count) {
  if (count <= 0) return Floats{};
  return count >= kFloats ? load(p) : load_part(p, count);
}

// One block of four rows.
struct FourRows {
  const float* x[4];
  float* words[4];
  const float* factors;
  Index count;
  Index step;   // from one vector to the next
  Index ahead;  // to the four rows to prefetch

  // Calls f(index of a strip, read), where read(row, 0 or 1) gives one of its vectors.
  template <bool Scales, class F>
  ORTNORM_INLINE void each_strip(F f) const {
    const auto call = [&](Index strip, auto get) ORTNORM_LAMBDA {
      f(strip, [&](int row, int half) ORTNORM_LAMBDA {
        const Floats value = get(x[row] + (2 * strip + half) * step, half);
        return Scales ? value * load(factors + strip * kStrip + half * kFloats) : value;
      });
    };
    const Index whole = count / kStrip;
    for (Index strip = 0; strip < whole; ++strip)
      call(strip, [](const float* p, int) ORTNORM_LAMBDA { return load(p); });
    if (const Index left = count - whole * kStrip; left != 0) {
      call(whole, [left](const float* p, int half) ORTNORM_LAMBDA { return load_up_to(p, left - half * kFloats); });
    }
  }
};

bool are_zeros(const float* x, Index count, Index step) {
  for (; count > 0; count -= kFloats, x += step) {
    if (any(load_up_to(x, count) != 0)) return false;
  }
  return true;
}

// Gives each row's scale back.
template <bool Scales>
ORTNORM_INLINE auto round_block(const FourRows& block, bool* refused) {
  Floats squares[2][4] = {};
  block.each_strip<Scales>([&](Index strip, auto read) ORTNORM_LAMBDA {
    unrolled<8>([&](auto i) ORTNORM_LAMBDA {
      constexpr int kRow = i / 2, kHalf = i % 2;
      // With two vectors to a line, this reaches each line once, whether it holds two of one row or of two.
      if (kBytes == kLine || kRow % 2 == kHalf) prefetch(block.x[kRow], block.ahead + (2 * strip + kHalf) * block.step);
      const Floats value = read(kRow, kHalf);
      squares[kHalf][kRow] = mul_add(value, value, squares[kHalf][kRow]);
    });
  });
  unrolled<4>([&](auto i) ORTNORM_LAMBDA { squares[0][i] += squares[1][i]; });
  const auto sums = totals<float>(squares[0]);
  using Quad = std::remove_const_t<decltype(sums)>;
  const auto is_ordinary = (sums >= kLeastSquares) & (sums <= kMostSquares);
  const Quad scales = is_ordinary ? _mm_sqrt_ps(sums) * (1.0F / gemm::kDataNorm) : sums * 0;
  const Quad factors = is_ordinary ? 1 / scales : Quad{};
  for (int i = 0; i < 4 && refused != nullptr && __builtin_expect(any(~is_ordinary), 0); ++i) {
    refused[i] |= is_ordinary[i] == 0 && !are_zeros(block.x[i], block.count, block.step);
  }
  block.each_strip<Scales>([&](Index strip, auto read) ORTNORM_LAMBDA {
    unrolled<4>([&](auto i) ORTNORM_LAMBDA {
      const float factor = factors[i()];
      store_words(block.words[i] + strip * kFloats,
                  paired_along(nearest(read(i, 0) * factor), nearest(read(i, 1) * factor)));
    });
  });
  return scales;
}

template <bool Scales>
void round_rows_as(const gemm::FloatRows rows, const gemm::RoundedDepth depth, float* to, Index stride, bool* refused) {
  const Index step = kFloats + rows.gap;
  for (Index first = 0; first < rows.rows; first += 4) {
    const Index last = least(3, rows.rows - 1 - first);                        // past the end, the last row stands in
    const Index ahead = least(4, rows.rows - 1 - first - last) * rows.stride;  // not past the end: see prefetch.h
    bool flags[4] = {};
    // The last block goes first, since its last vector runs on into the scales.
    for (Index index = depth.blocks - 1; index >= 0; --index) {
      const Index k = 2 * index * depth.block;
      FourRows block{{}, {}, Scales ? rows.factors + k : nullptr, least(2 * depth.block, rows.k - k), step, ahead};
      unrolled<4>([&](auto i) ORTNORM_LAMBDA {
        block.x[i] = rows.values + (first + least(i, last)) * rows.stride + k / kFloats * step;
        block.words[i] = to + (first + least(i, last)) * stride + k / 2;
      });
      const auto scales = round_block<Scales>(block, refused != nullptr ? flags : nullptr);
      unrolled<4>([&](auto i) ORTNORM_LAMBDA { block.words[i][depth.words - k / 2 + index] = scales[i()]; });
    }
    for (Index i = 0; i <= last && refused != nullptr; ++i) refused[first + i] |= flags[i];
  }
}

void round_rows(const gemm::FloatRows& rows, const gemm::RoundedDepth& depth, float* to, Index stride, bool* refused) {
  (rows.factors != nullptr ? round_rows_as<true> : round_rows_as<false>)(rows, depth, to, stride, refused);
}

// One block. Returns a bit for each column that is refused.
template <int Vectors, bool OfWeights, bool Scales>
ORTNORM_INLINE std::uint32_t round_columns(const gemm::FloatPanel block, float* words, float* scales) {
  const auto read = [&](Index k, int j) ORTNORM_LAMBDA {
    const Floats value = load(block.values + block.offsets[k] + j * kFloats);
    return (Scales ? value * block.gains[k] : value) * block.factors.of_k[k];
  };
  const auto each_pair = [&](auto f) ORTNORM_LAMBDA {
    Index k = 0;
    for (; k + 1 < block.k; k += 2) {
      Floats pairs[Vectors][2];
      unrolled<2 * Vectors>([&](auto i) ORTNORM_LAMBDA { pairs[i / 2][i % 2] = read(k + i % 2, i / 2); });
      unrolled<Vectors>([&](auto j) ORTNORM_LAMBDA { f(k / 2, j, pairs[j][0], pairs[j][1]); });
    }
    if (k < block.k) unrolled<Vectors>([&](auto j) ORTNORM_LAMBDA { f(k / 2, j, read(k, j), Floats{}); });
  };
  Floats squares[Vectors][2] = {};
  Ints largest[Vectors] = {};  // the bits of the largest magnitude; of data, only whether there are any
  each_pair([&](Index, auto j, Floats low, Floats high) ORTNORM_LAMBDA {
    squares[j][0] = mul_add(low, low, squares[j][0]);
    squares[j][1] = mul_add(high, high, squares[j][1]);
    const auto larger = [](Ints a, Ints b) ORTNORM_LAMBDA { return a > b ? a : b; };
    if constexpr (OfWeights) {
      largest[j] = larger(largest[j], larger(bits_as<Ints>(low) & 0x7FFFFFFF, bits_as<Ints>(high) & 0x7FFFFFFF));
    } else {
      largest[j] |= bits_as<Ints>(low) | bits_as<Ints>(high);
    }
  });
  std::uint32_t refused = 0;
  Floats factors[Vectors];
  unrolled<Vectors>([&](auto j) ORTNORM_LAMBDA {
    const Floats sums = squares[j][0] + squares[j][1];
    const auto is_ordinary = (sums >= kLeastSquares) & (sums <= kMostSquares);
    const Floats by_norm = root(sums) * (1.0F / (OfWeights ? gemm::kWeightsNorm : gemm::kDataNorm));
    const Floats by_largest = OfWeights ? bits_as<Floats>(largest[j]) * (1.0F / 32766) : Floats{};
    const Floats scale = is_ordinary ? (by_norm > by_largest ? by_norm : by_largest) : Floats{};
    store(scales + j * kFloats, scale * block.factors.unit);
    factors[j] = is_ordinary ? 1 / scale : Floats{};
    const auto is_refused = ~is_ordinary & ((largest[j] & 0x7FFFFFFF) != 0);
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

template <bool OfWeights, bool Scales>
std::uint32_t round_panel(const gemm::FloatPanel& panel, const gemm::RoundedDepth& depth, float* to) {
  std::uint32_t refused = 0;
  for (Index block = 0; block < depth.blocks; ++block) {
    const Index first = 2 * block * depth.block;
    const gemm::FloatPanel part{panel.values,
                                panel.offsets + first,
                                least(2 * depth.block, panel.k - first),
                                0,
                                {panel.factors.of_k + first, panel.factors.unit},
                                Scales ? panel.gains + first : nullptr};
    float* const words = to + first / 2 * kStrip;
    float* const scales = to + (depth.words + block) * kStrip;
    refused |= panel.columns > kFloats ? round_columns<2, OfWeights, Scales>(part, words, scales)
                                       : round_columns<1, OfWeights, Scales>(part, words, scales);
  }
  return refused;
}

std::uint32_t round_data_panel(const gemm::FloatPanel& panel, const gemm::RoundedDepth& depth, float* to) {
  return (panel.gains != nullptr ? round_panel<false, true> : round_panel<false, false>)(panel, depth, to);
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
constexpr gemm::RoundingKernels kRounding = {round_rows, round_data_panel, round_panel<true, false>,
                                             multiply_rounded<Vnni>, multiply_rounded_pair<Vnni>};
constexpr gemm::AllRoundingKernels kAllRounding = {&kRounding<false>, &kRounding<true>};

#else
constexpr gemm::AllRoundingKernels kAllRounding = {nullptr, nullptr};
#endif

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(gemm::AllRoundingKernels, kAllRounding)

}  // namespace ortnorm::cpu
