#include "cpu/softmax/loops.h"

#include "cpu/simd/activations.h"
#include "cpu/simd/memory.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

// Longer sums are made of sums of this many, which round less.
constexpr Index kRowsAtOnce = 64;

// y = e^(x - max) / sum. A NaN, or an infinite max, makes the sum NaN.
template <class T>
void softmax(const SoftmaxStrip& given) {
  const SoftmaxStrip s = given;  // a copy, which the stores below cannot alias
  const Index vectors = (s.columns + kFloats - 1) / kFloats;
  const Index whole = s.columns / kFloats;
  const Index rest = s.columns % kFloats;
  Floats largest[SoftmaxStrip::kWidest / kFloats];
  Floats totals[SoftmaxStrip::kWidest / kFloats];
  for (Index row = 0; row < s.rows; ++row) {
    const T* const x = static_cast<const T*>(s.x) + row * s.stride;
    for (Index i = 0; i < vectors; ++i) {
      prefetch(x, 2 * s.stride + i * kFloats);
      const Floats value = i < whole ? load(x + i * kFloats) : load_part(x + i * kFloats, rest);
      store(s.scratch + (row * vectors + i) * kFloats, value);
      largest[i] = row == 0 ? value : (value > largest[i] ? value : largest[i]);
    }
  }
  for (Index i = 0; i < vectors; ++i) totals[i] = Floats{};
  for (Index first = 0; first < s.rows; first += kRowsAtOnce) {
    for (Index i = 0; i < vectors; ++i) {
      Floats sum{};
      for (Index row = first; row < least(first + kRowsAtOnce, s.rows); ++row) {
        float* const at = s.scratch + (row * vectors + i) * kFloats;
        const Floats power = decay(load(at) - largest[i]);
        store(at, power);
        sum += power;
      }
      totals[i] += sum;
    }
  }
  for (Index i = 0; i < vectors; ++i) totals[i] = 1.0F / totals[i];
  for (Index row = 0; row < s.rows; ++row) {
    T* const y = static_cast<T*>(s.y) + row * s.stride;
    for (Index i = 0; i < vectors; ++i) {
      prefetch(y, 2 * s.stride + i * kFloats);
      const Floats value = load(s.scratch + (row * vectors + i) * kFloats) * totals[i];
      i < whole ? store(y + i * kFloats, value) : store_part(y + i * kFloats, rest, value);
    }
  }
}

constexpr SoftmaxLoops kSoftmaxLoops = {softmax<float>, softmax<Half>};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(SoftmaxLoops, kSoftmaxLoops)

}  // namespace ortnorm::cpu
