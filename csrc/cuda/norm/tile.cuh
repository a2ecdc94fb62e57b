// Where a tile lies, and which of its packs a thread takes.
#pragma once

#include "cuda/norm/job.h"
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

// The packs that one thread takes: a stretch along one line of the tile, or down one column of packs. In shared memory,
// where the tile lies line by line, they are the slots first, first + stride, ... before `end`.
template <int N>
struct Walk {
  int first, stride, end;
  std::int64_t plane, line, position;  // of the first, in the tensor

  ORTNORM_DEVICE Walk(const Tiling& tiling, const Tile& tile, unsigned lane) : plane(tile.plane) {
    const auto column = static_cast<int>(take_digit(lane, tiling.columns));
    const auto row = static_cast<int>(lane);
    const auto pitch = static_cast<int>(static_cast<unsigned>(tiling.width) / N);
    const auto across = static_cast<int>(static_cast<unsigned>(tile.width) / N);
    first = row * pitch + column;
    stride = tiling.slot_step;
    end = tiling.line_step == 0 ? row * pitch + across : tile.height * pitch;
    if (row >= tiling.rows || row >= tile.height || column >= across) end = 0;
    line = tile.top + row;
    position = tile.left + std::int64_t{column} * N;
  }

  ORTNORM_DEVICE bool idle() const { return end == 0; }

  // Calls f with each slot.
  template <int Unroll = 1, class F>
  ORTNORM_DEVICE void run(F f) const {
#pragma unroll Unroll
    for (int slot = first; slot < end; slot += stride) f(slot);
  }
};

// An operand, at the packs of a walk in turn.
class Cursor {
 public:
  // `top` and `left` are where the operand's own coordinates start.
  template <int N>
  ORTNORM_DEVICE Cursor(const Operand& operand, const Walk<N>& walk, std::int64_t top = 0, std::int64_t left = 0)
      : operand_(operand) {
    if (operand.data == nullptr) return;
    std::int64_t plane = walk.plane;
    if (!operand.plain) {
      plane /= operand.repeat;
      if (operand.period != 0) plane %= operand.period;
    }
    at_ = operand.data + (plane * operand.plane_bytes + (walk.line - top) * operand.line_bytes +
                          (walk.position - left) * static_cast<unsigned>(operand.step_bytes));
  }

  ORTNORM_DEVICE explicit operator bool() const { return operand_.data != nullptr; }
  ORTNORM_DEVICE bool varies() const { return operand_.step_bytes != 0; }
  ORTNORM_DEVICE DType type() const { return operand_.type; }

  ORTNORM_DEVICE char* next() {
    char* address = at_;
    at_ += operand_.walk_bytes;
    return address;
  }

 private:
  const Operand& operand_;
  char* at_ = nullptr;
};

}  // namespace ortnorm::cuda
