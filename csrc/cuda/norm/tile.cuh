// A tile: where it lies, and its way from the inputs into shared memory and on to Y.
#pragma once

#include <cuda_pipeline.h>

#include "cuda/norm/job.h"
#include "cuda/runtime/activation.cuh"
#include "cuda/runtime/pack.cuh"

namespace ortnorm::cuda {

// Takes the lowest digit, in the given base, off a number.
ORTNORM_DEVICE std::uint32_t take_digit(std::uint32_t& number, const Divisor& base) {
  const std::uint32_t rest = base.divide(number);
  const std::uint32_t digit = number - rest * base.value;
  number = rest;
  return digit;
}

ORTNORM_DEVICE int clamp_to(std::int64_t value, int limit) {
  return value < 0 ? 0 : static_cast<int>(value < limit ? value : limit);
}

struct Tile {
  std::int64_t plane, top, left;
  int height, width;   // a team that is left without a tile has a height of 0
  std::int64_t set;    // the first, counted over the whole tensor
  std::int64_t piece;  // which of that set's tiles this is

  ORTNORM_DEVICE Tile(const Job& job, std::uint32_t index) {
    const View& view = job.view;
    const Tiling& tiling = job.tiling;
    const bool exists = index < job.tiles;
    if (!exists) index = 0;
    // The second launch starts where the first ended, with what is still in the L2 cache.
    if (job.statistics == Statistics::kPartials) index = job.tiles - 1 - index;
    const std::uint32_t across = take_digit(index, tiling.pieces_across);
    const std::uint32_t strip = take_digit(index, tiling.strips);
    const std::uint32_t down = take_digit(index, tiling.pieces_down);
    const std::uint32_t band = take_digit(index, tiling.bands);
    plane = job.first_plane + index;
    top = band * view.set_lines + std::int64_t{down} * static_cast<unsigned>(tiling.height);
    left = strip * tiling.strip_width + std::int64_t{across} * static_cast<unsigned>(tiling.width);
    const bool ends = tiling.side_by_side ? strip + 1 == tiling.strips.value : across + 1 == tiling.pieces_across.value;
    width = ends ? tiling.last_width : tiling.width;
    height = !exists ? 0 : down + 1 == tiling.pieces_down.value ? tiling.last_height : tiling.height;
    set = band + std::int64_t{strip} * static_cast<unsigned>(tiling.sets);
    piece = down * tiling.pieces_across.value + across;
    if (view.across_planes) {
      piece += plane * (tiling.pieces_down.value * tiling.pieces_across.value);
    } else {
      set += plane * tiling.sets_in_plane;
    }
  }
};

// An operand, in the coordinates of a tile.
class Window {
 public:
  ORTNORM_DEVICE Window(const Operand& operand, std::int64_t plane, std::int64_t top, std::int64_t left)
      : operand_(operand) {
    if (operand.data == nullptr) return;
    if (!operand.plain) {
      plane /= operand.repeat;
      if (operand.period != 0) plane %= operand.period;
    }
    corner_ = plane * operand.plane_bytes + top * operand.line_bytes + left * static_cast<unsigned>(operand.step_bytes);
  }
  ORTNORM_DEVICE Window(const Operand& operand, const Tile& tile) : Window(operand, tile.plane, tile.top, tile.left) {}

  ORTNORM_DEVICE explicit operator bool() const { return operand_.data != nullptr; }
  ORTNORM_DEVICE bool varies() const { return operand_.step_bytes != 0; }
  ORTNORM_DEVICE DType type() const { return operand_.type; }

  ORTNORM_DEVICE char* at(unsigned line, unsigned position) const {
    const unsigned along = position * operand_.step_bytes;
    return operand_.data + (corner_ + line * operand_.line_bytes + along);
  }

 private:
  const Operand& operand_;
  std::int64_t corner_ = 0;
};

// The packs of a tile that one thread takes: every stride-th, counted line by line. A pack's number is also its slot
// in shared memory.
template <int N>
struct Walk {
  int first, stride, end;
  int width;
  int line, position;            // of the first
  int line_step, position_step;  // from one to the next

  // With `keep_column`, the threads that would not fill another line stay idle.
  ORTNORM_DEVICE Walk(const Tile& tile, int lane, int team, bool keep_column) : first(lane), width(tile.width) {
    const unsigned across = static_cast<unsigned>(width) / N;
    line = line_step = 0;
    if (keep_column || tile.height > 1) {
      line = static_cast<int>(lane / across);
      line_step = static_cast<int>(team / across);
    }
    const int line_packs = static_cast<int>(across);
    stride = keep_column ? line_step * line_packs : team;
    end = lane < stride ? tile.height * line_packs : 0;
    position = (lane - line * line_packs) * N;
    position_step = keep_column ? 0 : (stride - line_step * line_packs) * N;
  }

  // Calls f(slot, line, position).
  template <int Unroll = 1, class F>
  ORTNORM_DEVICE void run(F f) const {
    int at_line = line;
    int at_position = position;
#pragma unroll Unroll
    for (int slot = first; slot < end; slot += stride) {
      f(slot, at_line, at_position);
      at_line += line_step;
      at_position += position_step;
      if (at_position >= width) {
        at_position -= width;
        ++at_line;
      }
    }
  }
};

ORTNORM_DEVICE void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
#endif
}

// Starts the copy of X and the inputs joined to it. The copies bypass registers, so the whole tile is in flight at
// once.
template <class T, int N>
ORTNORM_DEVICE void request_tile(const Job& job, const Tile& tile, const Walk<N>& walk, Pack<T, N>* slots) {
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
    const Window x(job.parts[0].operand, tile);
    walk.template run<kUnroll>([&](int slot, int line, int position) { request(slot, x.at(line, position)); });
  } else {
#pragma unroll 1
    for (int index = 0; index < job.part_count; ++index) {
      const Part& part = job.parts[index];
      const int top = clamp_to(part.top - tile.top, tile.height);
      const int bottom = clamp_to(part.bottom - tile.top, tile.height);
      const int left = clamp_to(part.left - tile.left, tile.width);
      const int right = clamp_to(part.right - tile.left, tile.width);
      if (top == bottom || left == right) continue;
      const Window x(part.operand, tile.plane, tile.top - part.top, tile.left - part.left);
      walk.run([&](int slot, int line, int position) {
        if (line >= top && line < bottom && position >= left && position < right) request(slot, x.at(line, position));
      });
    }
  }
  __pipeline_commit();
  if (job.skip.step_bytes != 0) {
    const Window skip(job.skip, tile);
    walk.run([&](int, int line, int position) { prefetch(skip.at(line, position)); });
  }
}

// Waits for this thread's packs, adds the addends to them and writes Sum.
template <class T, int N>
ORTNORM_DEVICE void complete_tile(const Job& job, const Tile& tile, const Walk<N>& walk, Pack<T, N>* slots) {
  using R = Real<T>;
  __pipeline_wait_prior(0);
  if (job.skip.data == nullptr && job.skip_bias.data == nullptr && job.sum.data == nullptr) return;
  const Window skip(job.skip, tile);
  const Window skip_bias(job.skip_bias, tile);
  const Window sum(job.sum, tile);
  walk.run([&](int slot, int line, int position) {
    Pack<R, N> values = convert_pack<R>(slots[slot]);
    const auto add = [&](const Window& addend) {
      if (!addend) return;
      if (addend.varies()) {
        const Pack<R, N> pack = convert_pack<R>(pack_at<T, N>(addend.at(line, position)));
        each<N>([&](int i) { values.at[i] += pack.at[i]; });
      } else {
        const R value = convert<R>(pack_at<T, 1>(addend.at(line, 0)).at[0]);
        each<N>([&](int i) { values.at[i] += value; });
      }
    };
    add(skip);
    add(skip_bias);
    const Pack<T, N> rounded = convert_pack<T>(values);
    slots[slot] = rounded;
    if (sum) pack_at<T, N>(sum.at(line, position)) = rounded;
  });
}

// (x - center) * factor + offset standardizes x. The center is the mean rounded to R, and the offset makes up for that
// rounding, which would otherwise cost three digits at a mean of 10,000 standard deviations.
// A double needs no offset, and keeps in its place a power of two that x is multiplied by first: see ranges.cuh.
template <class R, int N>
struct Scaling {
  Pack<R, N> center, factor, offset;

  ORTNORM_DEVICE R standardize(R x, int i) const {
    if constexpr (std::is_same_v<R, double>) {
      return (x * offset.at[i] - center.at[i]) * factor.at[i];
    } else {
      return (x - center.at[i]) * factor.at[i] + offset.at[i];
    }
  }
};

// At the ends of float's range, x - center or the factor would overflow. Such a set is first multiplied by a power of
// two, and its Scaling describes the result. That has a negative factor as a mark, whose size tells which power it is.
template <class T>
inline constexpr bool kMayLeaveRange = std::is_same_v<T, float> || std::is_same_v<T, BFloat16>;
inline constexpr float kShrink = 0x1p-4F;  // leaves a factor below 2^24
inline constexpr float kGrow = 0x1p64F;    // leaves a factor above 2^36

ORTNORM_DEVICE double prescale_for(double mean, double factor) {
  if (factor > 0x1p100) return ::fabs(mean) < 1 ? kGrow : 1;
  return factor < 0x1p-100 || (::fabs(mean) > 0x1p100 && factor < 0x1p20) ? kShrink : 1;
}

// Multiplies this thread's packs where the scaling is marked, and takes the marks off.
template <class T, int N, int M>
ORTNORM_DEVICE void prescale(const Walk<N>& walk, Pack<T, N>* slots, Scaling<float, M>& scaling) {
  bool marked = false;
  each<M>([&](int i) { marked |= scaling.factor.at[i] < 0; });
  if (!marked) return;
  walk.run([&](int slot, int, int) {
    each<N>([&](int i) {
      const float factor = scaling.factor.at[i % M];
      T& element = slots[slot].at[i];
      if (factor < 0) element = convert<T>(convert<float>(element) * (factor < -0x1p30F ? kGrow : kShrink));
    });
  });
  each<M>([&](int i) { scaling.factor.at[i] = ::fabsf(scaling.factor.at[i]); });
}

// values = f(values, parameter), for a parameter of any type.
template <class T, int N, class F>
ORTNORM_DEVICE void combine(Pack<Real<T>, N>& values, const Window& parameter, int line, int position, F f) {
  using R = Real<T>;
  if (!parameter) return;
  char* address = parameter.at(line, position);
  if (N > 1 && parameter.varies()) {
    with_type<T>(parameter.type(), [&](auto like) {
      const Pack<R, N> pack = convert_pack<R>(pack_at<decltype(like), N>(address));
      each<N>([&](int i) { values.at[i] = f(values.at[i], pack.at[i]); });
    });
  } else {
    const R value = read<R>(address, parameter.type());
    each<N>([&](int i) { values.at[i] = f(values.at[i], value); });
  }
}

// Writes this thread's packs of Y. The scaling has a value for each element of a pack, or one for all.
template <class T, int N, int M>
ORTNORM_DEVICE void write_tile(const Job& job, const Tile& tile, const Walk<N>& walk, Pack<T, N>* slots,
                               Scaling<Real<T>, M> scaling) {
  using R = Real<T>;
  if constexpr (kMayLeaveRange<T>) prescale(walk, slots, scaling);
  const Window scale(job.scale, tile);
  const Window bias(job.bias, tile);
  const Window mod_scale(job.mod_scale, tile);
  const Window mod_bias(job.mod_bias, tile);
  const Window y(job.y, tile);
  const auto alpha = static_cast<R>(job.alpha);
  const auto times = [](R a, R b) { return a * b; };
  const auto plus = [](R a, R b) { return a + b; };
  walk.run([&](int slot, int line, int position) {
    Pack<R, N> values = convert_pack<R>(slots[slot]);
    each<N>([&](int i) { values.at[i] = scaling.standardize(values.at[i], i % M); });
    combine<T>(values, scale, line, position, times);
    combine<T>(values, bias, line, position, plus);
    combine<T>(values, mod_scale, line, position, times);
    combine<T>(values, mod_bias, line, position, plus);
    activate(values, job.activation, alpha);
    char* address = y.at(line, position);
    with_type<T>(y.type(), [&](auto like) {
      using Y = decltype(like);
      pack_at<Y, N>(address) = convert_pack<Y>(values);
    });
  });
}

}  // namespace ortnorm::cuda
