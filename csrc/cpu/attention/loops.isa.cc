#include "cpu/attention/loops.h"

#include "cpu/simd/activations.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/memory.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

constexpr Index kStrip = 2 * kFloats;
// A maximum starts here and not at -inf, so that a score of -inf gives e^-inf and never e^NaN.
constexpr float kLowest = -__FLT_MAX__;

// It drops a NaN score, which reaches the total all the same.
ORTNORM_INLINE Floats larger(Floats score, Floats so_far) { return score > so_far ? score : so_far; }

// Calls f(vectors) with the strip's one or two, as a constant.
template <class F>
ORTNORM_INLINE void with_vectors(const Scores& scores, F f) {
  scores.queries > kFloats ? f(std::integral_constant<int, 2>{}) : f(std::integral_constant<int, 1>{});
}

// score = f(score, the mask's value)
template <class F>
ORTNORM_INLINE void combine(const Scores scores, MaskValues mask, F f) {
  with_vectors(scores, [&](auto vectors) ORTNORM_LAMBDA {
    const auto rows = [&](auto value) ORTNORM_LAMBDA {
      for (Index key = 0; key < scores.keys; ++key) {
        unrolled<vectors>([&](auto i) ORTNORM_LAMBDA {
          const Index at = key * kStrip + i * kFloats;
          store(scores.values + at, f(load(scores.values + at), value(key, at)));
        });
      }
    };
    if (mask.per_row) {
      rows([&](Index key, Index) ORTNORM_LAMBDA { return splat(mask.values[key]); });
    } else {
      rows([&](Index, Index at) ORTNORM_LAMBDA { return load(mask.values + at); });
    }
  });
}

void add(const Scores& scores, MaskValues mask) {
  combine(scores, mask, [](Floats score, Floats value) ORTNORM_LAMBDA { return score + value; });
}

void replace(const Scores& scores, MaskValues condition, bool where, float fill) {
  const Floats wanted = splat(where ? 1.0F : 0.0F);
  combine(scores, condition,
          [=](Floats score, Floats value) ORTNORM_LAMBDA { return value == wanted ? splat(fill) : score; });
}

Index advance(const Scores& given, const Running& state, bool is_first) {
  const Scores scores = given;  // copies, which the stores below cannot alias
  const Running running = state;
  Index live = scores.keys;
  with_vectors(scores, [&](auto vectors) ORTNORM_LAMBDA {
    const auto each = [](auto f) ORTNORM_LAMBDA { unrolled<decltype(vectors)::value>(f); };
    Floats before[vectors];
    Floats largest[vectors];
    Floats other[vectors];
    Floats totals[vectors];
    each([&](auto i) ORTNORM_LAMBDA {
      before[i] = largest[i] = other[i] = is_first ? splat(kLowest) : load(running.largest + i * kFloats);
      totals[i] = Floats{};
    });
    const float* low = scores.values;
    for (const float* high = low + (scores.keys - 1) * kStrip; low <= high; low += kStrip, high -= kStrip) {
      each([&](auto i) ORTNORM_LAMBDA {
        largest[i] = larger(load(low + i * kFloats), largest[i]);
        other[i] = larger(load(high + i * kFloats), other[i]);
      });
      if (low == high) break;
    }
    each([&](auto i)
             ORTNORM_LAMBDA { store(running.largest + i * kFloats, largest[i] = larger(other[i], largest[i])); });
    for (; live > 1; --live) {
      float* const row = scores.values + (live - 1) * kStrip;
      bool counts = false;
      each([&](auto i) ORTNORM_LAMBDA { counts |= any(~(load(row + i * kFloats) - largest[i] < kVanishes)); });
      if (counts) break;
      each([&](auto i) ORTNORM_LAMBDA { store(row + i * kFloats, Floats{}); });
    }
#pragma GCC unroll 2
    for (float* row = scores.values; row != scores.values + live * kStrip; row += kStrip) {
      each([&](auto i) ORTNORM_LAMBDA {
        const Floats power = decay(load(row + i * kFloats) - largest[i]);
        store(row + i * kFloats, power);
        totals[i] += power;
      });
    }
    if (!is_first) {
      Floats factor[vectors];
      each([&](auto i) ORTNORM_LAMBDA {
        factor[i] = decay(before[i] - largest[i]);
        totals[i] = mul_add(load(running.totals + i * kFloats), factor[i], totals[i]);
      });
      for (float* row = running.sums; row != running.sums + running.width * kStrip; row += kStrip) {
        each([&](auto i) ORTNORM_LAMBDA { store(row + i * kFloats, load(row + i * kFloats) * factor[i]); });
      }
    }
    each([&](auto i) ORTNORM_LAMBDA { store(running.totals + i * kFloats, totals[i]); });
  });
  return live;
}

bool are_finite(const FloatRows& rows) {
  decltype(Floats{} < Floats{}) is_not{};
  for (Index row = 0; row < rows.count; ++row) {
    for (Index at = 0; at < rows.size; at += kFloats) is_not |= load(rows.values + row * rows.stride + at) * 0 != 0;
  }
  return !any(is_not);
}

void dot(const float* vector, const FloatRows& given, float* to) {
  const FloatRows k = given;
  const Index whole = k.size & -kFloats;
  for (Index key = 0; key < k.count; key += 4) {
    const float* rows[4];  // past the end, the last row stands in
    Floats sums[4];
    unrolled<4>([&](auto i) ORTNORM_LAMBDA {
      rows[i] = k.values + least(key + i, k.count - 1) * k.stride;
      sums[i] = Floats{};
    });
    const auto step = [&](Index at, auto read) ORTNORM_LAMBDA {
      const Floats q = load(vector + at);
      unrolled<4>([&](auto i) ORTNORM_LAMBDA { sums[i] = mul_add(q, read(rows[i] + at), sums[i]); });
    };
    for (Index at = 0; at < whole; at += kFloats) step(at, [](const float* p) ORTNORM_LAMBDA { return load(p); });
    if (whole < k.size) step(whole, [&](const float* p) ORTNORM_LAMBDA { return load_part(p, k.size - whole); });
    const auto quad = totals<float>(sums);
    __builtin_memcpy(to + key, &quad, sizeof(quad));
  }
}

float exponentiate(float* scores, Index keys, float factor) {
  store(scores + keys, splat(-__builtin_inff()));
  Floats lanes = splat(kLowest);
  for (Index at = 0; at < keys; at += kFloats) lanes = larger(load(scores + at), lanes);
  float largest = kLowest;
  for (Index lane = 0; lane < kFloats; ++lane) largest = lanes[lane] > largest ? lanes[lane] : largest;
  Floats totals{};
  for (Index at = 0; at < keys; at += kFloats) {
    const Floats power = decay(load(scores + at) - largest);
    store(scores + at, power * factor);
    totals += power;
  }
  return total<float>(totals);
}

// Adds Vectors from `at` on. With a `count` other than 0, it is that part of one.
template <int Vectors>
ORTNORM_INLINE void weigh_columns(const float* weights, const FloatRows& v, float* sums, Index at, Index count = 0) {
  Floats held[Vectors];
  unrolled<Vectors>([&](auto i) ORTNORM_LAMBDA { held[i] = Floats{}; });
  for (Index key = 0; key < v.count; ++key) {
    const float* const row = v.values + key * v.stride + at;
    unrolled<Vectors>([&](auto i) ORTNORM_LAMBDA {
      held[i] = mul_add(splat(weights[key]), count != 0 ? load_part(row, count) : load(row + i * kFloats), held[i]);
    });
  }
  unrolled<Vectors>([&](auto i)
                        ORTNORM_LAMBDA { store(sums + at + i * kFloats, load(sums + at + i * kFloats) + held[i]); });
}

void weigh(const float* weights, const FloatRows& v, float* sums) {
  Index at = 0;
  unrolled<4>([&](auto halvings) ORTNORM_LAMBDA {
    constexpr int kVectors = 8 >> halvings;
    for (; at + kVectors * kFloats <= v.size; at += kVectors * kFloats) weigh_columns<kVectors>(weights, v, sums, at);
  });
  if (at < v.size) weigh_columns<1>(weights, v, sums, at, v.size - at);
}

constexpr AttentionLoops kAttentionLoops = {add, replace, advance, are_finite, exponentiate, dot, weigh};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(AttentionLoops, kAttentionLoops)

}  // namespace ortnorm::cpu
