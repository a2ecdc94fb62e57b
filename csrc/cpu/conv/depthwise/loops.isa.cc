#include "cpu/conv/depthwise/loops.h"

#include "cpu/gemm/microkernel.h"
#include "cpu/gemm/target.h"
#include "cpu/simd/lanes.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

using Lanes = std::make_integer_sequence<int, kFloats>;

// The output that a lane sums. AVX2 shuffles quickly only within halves of a vector, so with a stride its middle
// quarters change places until the sums are done.
constexpr int output_of(int lane, int stride) {
  return kFloats == 8 && stride == 2 && lane >= 2 && lane < 6 ? lane ^ 6 : lane;
}

template <int Stride, int... I>
ORTNORM_INLINE Floats load_inputs(const float* p, std::integer_sequence<int, I...> /*lanes*/) {
  if constexpr (Stride == 1) {
    return load(p);
  } else {
    return ORTNORM_SHUFFLE(load(p), load(p + kFloats), (2 * output_of(I, Stride))...);
  }
}

template <int Stride, int... I>
ORTNORM_INLINE Floats in_order(Floats sums, std::integer_sequence<int, I...> /*lanes*/) {
  return ORTNORM_SHUFFLE(sums, sums, output_of(I, Stride)...);
}

// One piece of a register tile, which is one vector of each of its rows. `rows` and `at` say where its first tap reads.
template <int Taps, int Stride, int Rows>
ORTNORM_INLINE void add_piece(const conv::DepthwiseSums& s, const float* const* rows, Index at, const float* b,
                              Floats (&sums)[Rows][1]) {
  constexpr int kDown = Taps == 1 ? 1 : Stride;
  const Index tap_stride = s.kernel_width * s.weights_stride;
  Index columns = s.kernel_width;
  do {
    const auto inside = bits_as<Words>(load_inputs<Stride>(s.inside + at, Lanes{}));
    Floats weights[Taps];
    unrolled<Taps>([&](auto tap) ORTNORM_LAMBDA { weights[tap] = splat(b[tap * tap_stride]); });
    rows = opaque(rows);
    unrolled<(Rows - 1) * kDown + Taps>([&](auto row) ORTNORM_LAMBDA {
      const auto input = bits_as<Floats>(bits_as<Words>(load_inputs<Stride>(rows[row] + at, Lanes{})) & inside);
      unrolled<Taps>([&](auto tap) ORTNORM_LAMBDA {
        constexpr int kFirst = decltype(row)::value - decltype(tap)::value;
        if constexpr (kFirst >= 0 && kFirst % kDown == 0 && kFirst / kDown < Rows) {
          add_product(sums[kFirst / kDown][0], input, weights[tap]);
        }
      });
    });
    at += s.dilation;
    b += s.weights_stride;
  } while (--columns != 0);
}

// One row of tiles, from element `start` of the target on. The last moves back over the one before. Meanwhile it
// fetches as many rows, `ahead` rows on. Inlined, it would lose registers to what the outer loops keep.
template <int Taps, int Stride, int Rows>
__attribute__((noinline)) void sum_tiles(const conv::DepthwiseSums& s, const float* const* rows, Index plane,
                                         Index start, Index part, Index ahead) {
  const Index last = s.output_width < kFloats ? 0 : s.output_width - kFloats;
  for (Index x = 0;; x = least(x + kFloats, last)) {
    if (Taps == 3 && s.looks_ahead) {
      // A tile reads across many rows, which the hardware does not foresee. So what follows is fetched in order.
      prefetch_vectors<Rows * Stride * Stride>(
          rows[1], (ahead * Stride + s.phases) * s.input_width + x * Rows * Stride * Stride);
      prefetch_vectors<Rows>(s.target.y, start + ahead * s.output_width + x * Rows);
    }
    Floats sums[Rows][1];
    unrolled<Rows>([&](auto i) ORTNORM_LAMBDA { sums[i][0] = Floats{}; });
    const float* b = s.weights + plane;
    for (const float* const* piece = rows;; piece += s.piece_rows, b += Taps * s.kernel_width * s.weights_stride) {
      add_piece<Taps, Stride, Rows>(s, piece, x * Stride - s.before, b, sums);
      if (__builtin_expect(piece >= s.rows + (s.pieces - 1) * s.piece_rows, 1)) break;
    }
    unrolled<Rows>([&](auto i) ORTNORM_LAMBDA { sums[i][0] = in_order<Stride>(sums[i][0], Lanes{}); });
    const auto offset = [value = splat(s.target.offsets[plane])](int) ORTNORM_LAMBDA { return value; };
    finish_tile(sums, s.target, start + x, opaque(s.output_pitch), offset, part);
    if (__builtin_expect(x == last, 1)) return;  // Otherwise GCC hoists constants until sums spill.
  }
}

template <int Taps, int Stride, int Rows>
void sum_planes(const conv::DepthwiseSums& s) {
  const Index width = s.output_width;
  const Index height = s.output_height + Index{s.longer_phases > 0};
  const Index count = s.pieces * s.piece_rows;
  const Index* const sources = s.sources;
  const float** const rows = s.rows;
  const float* const zeros = s.zeros;
  for (Index plane = 0; plane < s.planes; ++plane) {
    const float* const first = s.x + plane * s.x_stride;
    for (Index i = 0; i < count; ++i) rows[i] = sources[i] == conv::kPadding ? zeros : first + sources[i];
    // A short row is stored whole as long as that only runs on into outputs that are yet to be written.
    const Index part = width >= kFloats || (s.planes - 1 - plane) * s.target.stride >= kFloats ? 0 : width;
    for (Index next_row = 0; next_row < height; next_row += Rows) {
      Index phase = 0;
      do {
        const Index y = least(next_row, s.output_height + Index{phase < s.longer_phases} - Rows);
        sum_tiles<Taps, Stride, Rows>(s, rows + phase * s.phase_rows + y * (Taps == 1 ? 1 : Stride), plane,
                                      plane * s.target.stride + y * s.output_pitch + phase * width, part,
                                      (s.phases + phase) * Rows - phase);
      } while (++phase < s.phases);
    }
  }
}

conv::DepthwiseLoops::Sum choose(Index taps, Index stride, Index rows) {
  conv::DepthwiseLoops::Sum chosen = nullptr;
  unrolled<4 * 2 * conv::DepthwiseLoops::most_rows(1)>([&](auto i) {
    constexpr int kTaps = i % 4 * 2 + 1;
    constexpr int kStride = i / 4 % 2 + 1;
    constexpr int kRows = i / 8 + 1;
    if constexpr (kRows <= conv::DepthwiseLoops::most_rows(kTaps)) {
      if (taps == kTaps && stride == kStride && rows == kRows) chosen = sum_planes<kTaps, kStride, kRows>;
    }
  });
  return chosen;
}

constexpr conv::DepthwiseLoops kDepthwiseLoops = {choose};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::DepthwiseLoops, kDepthwiseLoops)

}  // namespace ortnorm::cpu
