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

template <int Stride, int... I>
constexpr Words input_columns(std::integer_sequence<int, I...> /*lanes*/) {
  return Words{static_cast<std::uint32_t>(Stride * output_of(I, Stride))...};
}

// A register tile is one vector of each of its rows. The last along each axis moves back over the one before.
template <int Taps, int Stride, int Rows>
ORTNORM_INLINE void sum_plane(const conv::DepthwiseSums& s, Index plane) {
  constexpr int kDown = Taps == 1 ? 1 : Stride;
  const Index last = s.output_width < kFloats ? 0 : s.output_width - kFloats;
  const Index tap_stride = s.kernel_width * s.weights_stride;
  for (Index next_row = 0; next_row < s.output_height; next_row += Rows) {
    const Index y = least(next_row, s.output_height - Rows);
    for (Index next_column = 0; next_column < s.output_width; next_column += kFloats) {
      const Index x = least(next_column, last);
      Floats sums[Rows][1];
      unrolled<Rows>([&](auto i) ORTNORM_LAMBDA { sums[i][0] = Floats{}; });
      const float* const* rows = s.rows + y * kDown;
      const float* b = s.weights + plane;
      Index pieces = s.pieces;
      do {
        Index at = x * Stride - s.before;
        Index columns = s.kernel_width;
        do {
          // Outside the row lie its neighbours, where padding should be.
          const Words column = input_columns<Stride>(Lanes{}) + static_cast<std::uint32_t>(at);
          const auto inside = bits_as<Words>(column < static_cast<std::uint32_t>(s.input_width));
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
        rows += s.piece_rows;
        b += (Taps - 1) * tap_stride;
      } while (--pieces != 0);
      unrolled<Rows>([&](auto i) ORTNORM_LAMBDA { sums[i][0] = in_order<Stride>(sums[i][0], Lanes{}); });
      const Index pitch = opaque(s.output_width);
      const auto offset = [value = splat(s.target.offsets[plane])](int) ORTNORM_LAMBDA { return value; };
      finish_tile(sums, s.target, plane * s.target.stride + y * pitch + x, pitch, offset,
                  s.output_width < kFloats ? s.output_width : 0);
    }
  }
}

template <int Taps, int Stride, int Rows>
void sum_planes(const conv::DepthwiseSums& s) {
  const Index count = s.pieces * s.piece_rows;
  const Index* const sources = s.sources;
  const float** const rows = s.rows;
  const float* const zeros = s.zeros;
  for (Index plane = 0; plane < s.planes; ++plane) {
    const float* const x = s.x + plane * s.x_stride;
    for (Index i = 0; i < count; ++i) rows[i] = sources[i] == conv::kPadding ? zeros : x + sources[i];
    sum_plane<Taps, Stride, Rows>(s, plane);
  }
}

conv::DepthwiseLoops::Sum choose(Index taps, Index stride, Index rows) {
  conv::DepthwiseLoops::Sum chosen = nullptr;
  unrolled<4 * 2 * conv::DepthwiseLoops::kTileRows>([&](auto i) {
    constexpr int kTaps = i % 4 * 2 + 1;
    constexpr int kStride = i / 4 % 2 + 1;
    constexpr int kRows = i / 8 + 1;
    if (taps == kTaps && stride == kStride && rows == kRows) chosen = sum_planes<kTaps, kStride, kRows>;
  });
  return chosen;
}

constexpr conv::DepthwiseLoops kDepthwiseLoops = {choose};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::DepthwiseLoops, kDepthwiseLoops)

}  // namespace ortnorm::cpu
