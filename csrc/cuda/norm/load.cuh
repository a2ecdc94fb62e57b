// A tile's way from the inputs into shared memory.
#pragma once

#include <cuda_pipeline.h>

#include "cuda/norm/tile.cuh"

namespace ortnorm::cuda {

ORTNORM_DEVICE void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
#endif
}

// Starts the copy of X and the inputs joined to it. The copies bypass registers, so the whole tile is in flight at
// once.
template <class T, int N>
ORTNORM_DEVICE void request_tile(const Job& job, const Walk<N>& walk, Pack<T, N>* slots) {
  constexpr bool kAsync = sizeof(Pack<T, N>) >= 4;
  constexpr int kUnroll = kAsync ? 1 : 8;
  const auto request = [&](int slot, char* address) {
    if constexpr (kAsync) {
      __pipeline_memcpy_async(slots + slot, address, sizeof(Pack<T, N>));
    } else {
      slots[slot] = pack_at<T, N>(address);
    }
  };
  if (job.part_count == 1) {
    Cursor x(job.parts[0].operand, walk);
    walk.template run<kUnroll>([&](int slot) { request(slot, x.next()); });
  } else {
#pragma unroll 1
    for (int index = 0; index < job.part_count; ++index) {
      const Part& part = job.parts[index];
      Cursor x(part.operand, walk, part.top, part.left);
      std::int64_t line = walk.line;
      std::int64_t position = walk.position;
      if (line >= part.bottom || position >= part.right) continue;
      if (job.tiling.line_step == 0 ? line < part.top : position < part.left) continue;
      walk.run([&](int slot) {
        char* address = x.next();
        if (line >= part.top && line < part.bottom && position >= part.left && position < part.right) {
          request(slot, address);
        }
        line += job.tiling.line_step;
        position += job.tiling.position_step;
      });
    }
  }
  __pipeline_commit();
  if (job.skip.walk_bytes != 0) {
    Cursor skip(job.skip, walk);
    walk.run([&](int) { prefetch(skip.next()); });
  }
}

template <class T, int N>
ORTNORM_DEVICE Pack<T, N> next_addend(Cursor& addend) {
  if (N == 1 || addend.varies()) return pack_at<T, N>(addend.next());
  const T value = pack_at<T, 1>(addend.next()).at[0];
  Pack<T, N> pack;
  each<N>([&](int i) { pack.at[i] = value; });
  return pack;
}

// Waits for this thread's packs, adds the addends to them and writes Sum.
template <class T, int N>
ORTNORM_DEVICE void complete_tile(const Job& job, const Walk<N>& walk, Pack<T, N>* slots) {
  using R = Real<T>;
  __pipeline_wait_prior(0);
  if (!job.adds || walk.idle()) return;
  Cursor skip(job.skip, walk);
  Cursor skip_bias(job.skip_bias, walk);
  Cursor sum(job.sum, walk);
  Pack<T, N> ahead{};  // the skip is read a pack early: no load may pass the store to Sum
  if (skip) ahead = next_addend<T, N>(skip);
  walk.run([&](int slot) {
    Pack<R, N> values = convert_pack<R>(slots[slot]);
    const auto add = [&](const Pack<T, N> addend) {
      const Pack<R, N> pack = convert_pack<R>(addend);
      each<N>([&](int i) { values.at[i] += pack.at[i]; });
    };
    if (skip) {
      add(ahead);
      if (slot + walk.stride < walk.end) ahead = next_addend<T, N>(skip);
    }
    if (skip_bias) add(next_addend<T, N>(skip_bias));
    const Pack<T, N> rounded = convert_pack<T>(values);
    slots[slot] = rounded;
    if (sum) pack_at<T, N>(sum.next()) = rounded;
  });
}

}  // namespace ortnorm::cuda
