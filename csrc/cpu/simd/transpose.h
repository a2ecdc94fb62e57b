// Transposing a square of floats in registers.
#pragma once

#include <utility>

#include "cpu/simd/lanes.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// Within each run of Span lanes: pieces of Piece lanes from a and b in turn, out of the low or the high half of the
// run.
template <int Piece, int Span, int High, int... I>
ORTNORM_INLINE Floats interleave(Floats a, Floats b, std::integer_sequence<int, I...> /*lanes*/) {
  return ORTNORM_SHUFFLE(a, b,
                         (I / Span * Span + High * Span / 2 + I % Span / (2 * Piece) * Piece + I % Piece +
                          I / Piece % 2 * static_cast<int>(kLanes<float>))...);
}

template <int Piece, int Span>
ORTNORM_INLINE void interleave(Floats& a, Floats& b) {
  constexpr std::make_integer_sequence<int, kLanes<float>> kAll{};
  const Floats low = interleave<Piece, Span, 0>(a, b, kAll);
  b = interleave<Piece, Span, 1>(a, b, kAll);
  a = low;
}

// Each four lanes of the four vectors, as a square of their own.
ORTNORM_INLINE void transpose_quads(Floats* rows) {
  interleave<1, 4>(rows[0], rows[2]);
  interleave<1, 4>(rows[1], rows[3]);
  interleave<1, 4>(rows[0], rows[1]);
  interleave<1, 4>(rows[2], rows[3]);
}

// Lane j of rows[i] changes places with lane i of rows[j].
ORTNORM_INLINE void transpose(Floats (&rows)[kLanes<float>]) {
  constexpr int kSide = kLanes<float>;
  unrolled<kSide / 4>([&](auto i) ORTNORM_LAMBDA { transpose_quads(rows + 4 * i); });
  unrolled<kSide / 8>([&](auto step) ORTNORM_LAMBDA {
    constexpr int kPiece = 4 << step;
    unrolled<kSide / 2>([&](auto i) ORTNORM_LAMBDA {
      const int row = i / kPiece * 2 * kPiece + i % kPiece;
      interleave<kPiece, 2 * kPiece>(rows[row], rows[row + kPiece]);
    });
  });
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
