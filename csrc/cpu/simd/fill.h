// The one elementwise loop, which owns the ends of a row.
#pragma once

#include "cpu/simd/simd.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// A place in a row. Calling it with any array that runs along the row loads that array's vector there.
struct Whole {
  Index at;
  template <class U>
  ORTNORM_INLINE Vec<U> operator()(const U* p, Index step = 1) const {
    return load(p + at * step);
  }
};

struct Part {
  Index count;
  template <class U>
  ORTNORM_INLINE Vec<U> operator()(const U* p, Index /*step*/ = 1) const {
    return load_part(p, count);
  }
};

enum class Pace : std::uint8_t {
  // Two vectors a turn, for work so cheap that the loop itself counts.
  kPaired,
  // For a costly `finish`. Each turn reads one vector, finishes the one before and stores the one before that: a single
  // chain from load to store is longer than the processor can look ahead.
  kStaggered,
  // Around the cache, for at least two vectors. Here `read` must not read y.
  kStreaming,
};

// y[i] = finish(read(place i)) for i < count, which is at least a vector, prefetching from `next` on in step.
// The last vector overlaps the one before it. It is read before that one is stored, so `read` may read y's own
// elements.
template <Pace kPace, class T, class Read, class Finish>
ORTNORM_INLINE void fill(T* y, Index count, const T* next, Read read, Finish finish) {
  constexpr Index kStep = kLanes<T>;
  const Index last = count - kStep;
  const auto result = [&](Index at) ORTNORM_LAMBDA { return finish(read(Whole{at})); };
  Vec<T> held = result(kPace == Pace::kStaggered ? 0 : last);  // the last vector, once the loop is over
  Index i = 0;
  if constexpr (kPace == Pace::kPaired) {
    for (; i + kStep < last; i += 2 * kStep) {
      prefetch(next, i);
      if constexpr (kStep * sizeof(T) == 64) prefetch(next, i + kStep);
      const Vec<T> first = result(i);
      const Vec<T> second = result(i + kStep);
      store_pair(y + i, first, second);
    }
    prefetch(next, i);
    if (i < last) store(y + i, result(i));
  } else if constexpr (kPace == Pace::kStaggered) {
    Vec<T> pending = read(Whole{least(kStep, last)});
    const auto turn = [&]() ORTNORM_LAMBDA {
      prefetch(next, i);
      store(y + i, held);
      held = finish(pending);
    };
    if constexpr (std::is_same_v<T, BFloat16>) {
      for (; i + 3 * kStep <= last; i += 2 * kStep) {
        prefetch(next, i);
        const Vec<T> second = finish(pending);
        const Vec<T> third = finish(read(Whole{i + 2 * kStep}));
        pending = read(Whole{i + 3 * kStep});
        store_pair(y + i, held, second);
        held = third;
      }
    }
    for (; i + 2 * kStep <= last; i += kStep) {
      turn();
      pending = read(Whole{i + 2 * kStep});
    }
    for (; i < last; i += kStep) {
      turn();
      pending = read(Whole{last});
    }
    prefetch(next, last);
  } else {
    i = static_cast<Index>((0 - reinterpret_cast<std::uintptr_t>(y)) / sizeof(T) % kStep);
    if (i != 0) store(y, result(0));
    for (; i <= last; i += kStep) {
      prefetch(next, i);
      stream(y + i, result(i));
    }
    if (i == count) return;
  }
  store(y + last, held);
}

// y[i] = read(place i), for any count above 0.
template <class T, class Read>
ORTNORM_INLINE void fill(T* y, Index count, Read read) {
  if (count < kLanes<T>) return store_part(y, count, read(Part{count}));
  fill<Pace::kPaired>(y, count, y, read, [](Vec<T> x) ORTNORM_LAMBDA { return x; });
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
