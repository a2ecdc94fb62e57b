// Finishing sums in their registers, as gemm::Target says.
#pragma once

#include "cpu/gemm/kernels.h"
#include "cpu/simd/activations.h"
#include "cpu/simd/memory.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// sums[j] are consecutive vectors from element at + j * stride of the target on, and offset(j) is theirs. With a
// `count` other than 0, each is that part of a vector.
template <int Rows, int Vectors, class Offset>
ORTNORM_INLINE void finish_tile(Floats (&sums)[Rows][Vectors], const gemm::Target& target, Index at, Index stride,
                                Offset offset, Index count = 0) {
  const auto each = [&](auto f) ORTNORM_LAMBDA {
    unrolled<Rows * Vectors>([&](auto i) ORTNORM_LAMBDA {
      f(sums[i / Vectors][i % Vectors], i / Vectors * stride + i % Vectors * kFloats);
    });
  };
  unrolled<Rows * Vectors>([&](auto i) ORTNORM_LAMBDA { sums[i / Vectors][i % Vectors] += offset(i / Vectors); });
  if (target.addend != nullptr) {
    const float* const addend = target.addend + at;
    if (count == 0) {
      each([&](Floats& sum, Index i) ORTNORM_LAMBDA { sum += load(addend + i); });
    } else {
      each([&](Floats& sum, Index i) ORTNORM_LAMBDA { sum += load_part(addend + i, count); });
    }
  }
  const auto apply = [&](auto formula) ORTNORM_LAMBDA {
    each([](Floats& sum, Index) ORTNORM_LAMBDA { sum = decltype(formula)::template apply<float>(sum, 0); });
  };
  if (target.activation == Activation::kRelu) {
    apply(Formula<Activation::kRelu>{});
  } else if (target.activation == Activation::kRelu6) {
    apply(Formula<Activation::kRelu6>{});
  } else if (target.activation == Activation::kHardSwish) {
    apply(Formula<Activation::kHardSwish>{});
  }
  float* const y = target.y + at;
  if (__builtin_expect(count == 0, 1)) return each([&](Floats sum, Index i) ORTNORM_LAMBDA { store(y + i, sum); });
  each([&](Floats sum, Index i) ORTNORM_LAMBDA { store_part(y + i, count, sum); });
}

// Added to a place, it skips a cache line that the places before have brought.
constexpr Index kLastInLine = 15;

// What finishing a register tile will read and write, from that row and place on.
template <int Rows, int Vectors>
ORTNORM_INLINE void prefetch_tile(const gemm::Target& target, Index row, Index place) {
  const auto fetch = [stride = target.stride, at = row * target.stride + place](const float* y) ORTNORM_LAMBDA {
    unrolled<Rows>([&](auto j) ORTNORM_LAMBDA { prefetch_vectors<Vectors>(y, at + j * stride, Far{}); });
  };
  fetch(target.y);
  if (target.addend != nullptr) fetch(target.addend);
}

// The next few cache lines of the spans.
ORTNORM_INLINE void prefetch_lines(gemm::Prefetch& ahead, Index work) {
  constexpr Index kLineBytes = 64;
  Index credit = ahead.credit + work * ahead.rate;
  while (credit > 0 && ahead.next != ahead.end) {
    gemm::Span& span = *ahead.next;
    Index done = ahead.done;
    for (; done < span.bytes && credit > 0; done += kLineBytes, credit -= kLineBytes << 16) {
      prefetch_far(span.begin, done);
    }
    ahead.done = done < span.bytes ? done : 0;
    if (done < span.bytes) break;
    span.begin = displaced(span.begin, span.stride);
    if (--span.rows == 0) ++ahead.next;
  }
  ahead.credit = credit;
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
