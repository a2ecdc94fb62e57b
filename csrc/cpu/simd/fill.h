// The one elementwise loop, which owns the ends of a row.
#pragma once

#include "cpu/simd/memory.h"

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

// What a loop prefetches: what will be read, and what will be written.
template <class T>
struct Ahead {
  const T* x;
  const T* y;
};

template <int Count, class T>
ORTNORM_INLINE void prefetch_vectors(Ahead<T> ahead, Index at) {
  prefetch_vectors<Count>(ahead.x, at);
  prefetch_vectors<Count>(ahead.y, at);
}

// The same for cheap work on AMD's processors, where prefetching Y costs more than it gains.
template <class T>
struct FarAhead {
  const T* x;
};

template <int Count, class T>
ORTNORM_INLINE void prefetch_vectors(FarAhead<T> ahead, Index at) {
  prefetch_vectors<Count>(ahead.x, at, Far{});
}

enum class Pace : std::uint8_t {
  // Two vectors a turn, for work so cheap that the loop itself counts.
  kPaired,
  // For a costly `finish`. Each turn reads one vector, finishes the one before and stores the one before that: a single
  // chain from load to store is longer than the processor can look ahead.
  kStaggered,
};

// y[i] = finish(read(place i)) for i < count, which is at least a vector, prefetching in step from `next`: a
// pointer, an Ahead or a FarAhead.
// The last vector overlaps the one before it. It is read before that one is stored, so `read` may read y's own
// elements.
template <Pace kPace, class T, class Next, class Read, class Finish>
ORTNORM_INLINE void fill(T* y, Index count, Next next, Read read, Finish finish) {
  constexpr Index kStep = kLanes<T>;
  const Index last = count - kStep;
  const auto result = [&](Index at) ORTNORM_LAMBDA { return finish(read(Whole{at})); };
  Vec<T> held = result(kPace == Pace::kStaggered ? 0 : last);  // the last vector, once the loop is over
  Index i = 0;
  if constexpr (kPace == Pace::kPaired) {
    for (; i + kStep < last; i += 2 * kStep) {
      prefetch_vectors<2>(next, i);
      const Vec<T> first = result(i);
      const Vec<T> second = result(i + kStep);
      store_pair(y + i, first, second);
    }
    prefetch_vectors<2>(next, i);
    if (i < last) store(y + i, result(i));
  } else {
    Vec<T> pending = read(Whole{least(kStep, last)});
    const auto turn = [&]() ORTNORM_LAMBDA {
      prefetch_vectors<1>(next, i);
      store(y + i, held);
      held = finish(pending);
    };
    if constexpr (std::is_same_v<T, BFloat16>) {
      for (; i + 3 * kStep <= last; i += 2 * kStep) {
        prefetch_vectors<1>(next, i);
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
    prefetch_vectors<1>(next, last);
  }
  store(y + last, held);
}

// As fill(), around the cache, for at least two vectors. `read` must not read y. It prefetches `ahead` bytes from x.
// With `backwards`, each KB is written from its end.
template <class T, class Read, class Finish>
ORTNORM_INLINE void fill_streaming(T* y, Index count, const T* x, Index ahead, bool backwards, Read read,
                                   Finish finish) {
  constexpr Index kStep = kLanes<T>;
  constexpr Index kBlock = 1024 / sizeof(T);
  const auto result = [&](Index at) ORTNORM_LAMBDA { return finish(read(Whole{at})); };
  const auto first = static_cast<Index>((0 - reinterpret_cast<std::uintptr_t>(y)) / sizeof(T) % kStep);
  const Index whole = (count - first) / kStep * kStep;
  const Index reversed = backwards ? whole / kBlock * kBlock : 0;
  for (Index i = 0; i < whole; i += kStep) {
    const Index at = first + (i < reversed ? i ^ (kBlock - kStep) : i);
    with_best_level(ahead > 2 * kReadAhead,
                    [&](auto level) ORTNORM_LAMBDA { prefetch(displaced(x, ahead), at, level); });
    stream(y + at, result(at));
  }
  if (first != 0) store(y, result(0));
  if (first + whole < count) store(y + count - kStep, result(count - kStep));
}

// y[i] = read(place i), for any count above 0.
template <class T, class Read>
ORTNORM_INLINE void fill(T* y, Index count, Read read) {
  if (count < kLanes<T>) return store_part(y, count, read(Part{count}));
  fill<Pace::kPaired>(y, count, displaced(y, kStoreAhead), read, [](Vec<T> x) ORTNORM_LAMBDA { return x; });
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
