// The moments of one long run, in which the ways interleave.
#pragma once

#include "cpu/norm/statistics/sums.h"

namespace ortnorm::cpu::ORTNORM_ISA {

template <class C>
struct Pair {
  C first;
  C second;
};

// read(at) gives the vector at x + at, for the whole steps of kWays vectors. The rest is read from x itself.
template <bool Shifted, class T, class C, class Read, class Meanwhile>
ORTNORM_INLINE Pair<C> sum_run(const T* x, Index count, C center, Read read, Meanwhile meanwhile) {
  using V = Vec<T>;
  constexpr Index kStep = kLanes<T>;
  const auto shift = [=](V value) ORTNORM_LAMBDA { return Shifted ? value - center : value; };
  const Index steps = count / (kWays * kStep);
  Sums<V> sums = sum_ways<V>(
      steps, [&](int way, Index step) ORTNORM_LAMBDA { return shift(read((step * kWays + way) * kStep)); }, meanwhile);
  Index at = steps * kWays * kStep;
  for (; at + kStep <= count; at += kStep) {
    const V d = shift(load(x + at));
    sums.first[0] += d;
    sums.second[0] = mul_add(d, d, sums.second[0]);
  }
  if (at < count) sum_epilogue(sums, 1, x, at, count, center);
  const auto all = [](const V* v) ORTNORM_LAMBDA { return total<C>((v[0] + v[1]) + (v[2] + v[3])); };
  return {all(sums.first), all(sums.second)};
}

enum class Fit : std::uint8_t { kGood, kOffCenter, kOutOfRange };

// Judges the sums of `count` elements around `center`. Off center, only the mean of `moments` is of any use.
template <class C>
ORTNORM_INLINE Fit settle(Pair<C> sums, Index count, C center, const Spread& spread, Moments& moments) {
  const Judge<C> judge(spread);
  const auto n = static_cast<double>(count);
  const double first = spread.centered ? sums.first : 0;
  const double rest = first / n;
  moments = {n, center + rest, sums.second - first * rest};
  if (!judge.in_range(sums.second / n)) return Fit::kOutOfRange;
  return judge.centered_enough(rest, sums.second / n) ? Fit::kGood : Fit::kOffCenter;
}

// `center` is the one to try first, and is left at the one that served.
template <class T, class C = Compute<T>>
ORTNORM_INLINE Moments block_moments(const T* x, Index count, const Spread& spread, bool fetches, C& center) {
  const auto read = [x](Index at) ORTNORM_LAMBDA { return load(x + at); };
  Index fetched = 0;
  const auto fetch = [&]() ORTNORM_LAMBDA {
    if (fetches) prefetch_vectors<kWays>(displaced(x, kReadAhead), fetched);
    fetched += kWays * kLanes<T>;
  };
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Pair<C> sums =
        center == 0 ? sum_run<false>(x, count, center, read, fetch) : sum_run<true>(x, count, center, read, fetch);
    Moments moments;
    const Fit fit = settle(sums, count, center, spread, moments);
    if (fit == Fit::kGood) return moments;
    if (fit == Fit::kOutOfRange) break;
    center = static_cast<C>(moments.mean);
  }
  center = 0;
  return careful_moments(x, count, 1, spread);
}

// Of `count` elements, given measure(begin, count) for each block of them.
template <class Measure>
ORTNORM_INLINE Moments merged_blocks(Index count, Measure measure) {
  constexpr Index kBlock = 4096;
  Moments all{};
  for (Index at = 0; at < count; at += kBlock) {
    const Moments block = measure(at, least(kBlock, count - at));
    if (at == 0) {
      all = block;
      continue;
    }
    // Moments::merge, which this unit must not instantiate.
    const double gap = block.mean - all.mean;
    const double share = block.count / (all.count + block.count);
    all = {all.count + block.count, all.mean + gap * share,
           all.squares + block.squares + gap * (gap * all.count * share)};
  }
  return all;
}

template <class T>
Moments run_moments(const T* x, Index count, const Spread& spread, bool fetches) {
  Compute<T> center = 0;
  return merged_blocks(count, [&](Index begin, Index size)
                                  ORTNORM_LAMBDA { return block_moments(x + begin, size, spread, fetches, center); });
}

// Of a run that nothing has prefetched. AMD's processors follow it through memory faster by themselves.
template <class T>
Moments moments(const void* data, Index count, const Spread& spread) {
  return run_moments(static_cast<const T*>(data), count, spread, kIsIntel);
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
