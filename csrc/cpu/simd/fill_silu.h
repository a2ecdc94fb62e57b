// The elementwise loop for SiLU, which is most of a diffusion model's norms.
#pragma once

#include "cpu/simd/activations.h"
#include "cpu/simd/fill.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// Below this many floats, filling and emptying the pipeline costs what it gains.
constexpr Index kLeastForSilu = 64 * kLanes<float>;

// As fill(), with SiLU as the finish and at least kLeastForSilu elements. Five vectors are under way at once, each at
// another stage, so that no instruction waits long for its operands. `origin` is Target's: what lies that far from
// ahead.x is prefetched too.
template <class T, class Read>
__attribute__((noinline)) void fill_silu(T* y, Index count, Ahead<T> ahead, Index origin, Read read) {
  constexpr Index kStep = kLanes<T>;
  const auto reduced_at = [&](Index at) ORTNORM_LAMBDA {
    const Floats value = read(Whole{at});
    return gate_reduce(value, value);
  };
  const Floats last = gate_divide(gate_expand(reduced_at(count - kStep)));
  Floats first = gate_divide(gate_expand(reduced_at(0)));
  Floats second = gate_divide(gate_expand(reduced_at(kStep)));
  Quotient quotient = gate_expand(reduced_at(2 * kStep));
  Reduced reduced = reduced_at(3 * kStep);
  Floats value = read(Whole{4 * kStep});
  const auto advance = [&](Index at) ORTNORM_LAMBDA {
    const Floats result = gate_divide(quotient);
    quotient = gate_expand(reduced);
    reduced = gate_reduce(value, value);
    value = read(Whole{at});
    return result;
  };
  Index i = 0;
  for (; i + 7 * kStep <= count; i += 2 * kStep) {
    prefetch_vectors<2>(ahead, i);
    if (__builtin_expect(origin != 0, 0)) prefetch_vectors<2>(displaced(ahead.x, origin), i);
    store_pair(y + i, first, second);
    first = advance(i + 5 * kStep);
    second = advance(i + 6 * kStep);
  }
  // Five vectors are under way, and up to one whole one is left. What is read beyond that is not used.
  store_pair(y + i, first, second);
  for (i += 2 * kStep; i + kStep < count; i += kStep) {
    prefetch_vectors<1>(ahead, i);
    store(y + i, advance(least(i + 3 * kStep, count - kStep)));
  }
  store(y + count - kStep, last);
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
