// Telling a Lookahead what to fetch.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/norm_conv/cut.h"

namespace ortnorm::cpu::conv {

inline constexpr std::int64_t kLineBytes = 64;

// A box within one channel of one sample, whose spatial sizes are `sizes`.
inline void list_box(const void* plane, std::int64_t element, const std::array<std::int64_t, 3>& sizes,
                     const std::array<Range, 3>& box, std::vector<Span>& spans) {
  const std::int64_t row = sizes[kWidth] * element;
  const bool whole_rows = box[kWidth].count == sizes[kWidth];
  for (std::int64_t z = box[kDepth].first; z < box[kDepth].end(); ++z) {
    const char* begin =
        static_cast<const char*>(plane) + (z * sizes[kHeight] + box[kHeight].first) * row + box[kWidth].first * element;
    const auto lead = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(begin) % kLineBytes);
    if (whole_rows) {
      spans.push_back({begin, box[kHeight].count * row + lead, 1, 0});
    } else {
      spans.push_back({begin, box[kWidth].count * element + lead, box[kHeight].count, row});
    }
  }
}

// Fetches the spans in the course of that many vector multiply-adds.
inline Lookahead spread(Span* begin, Span* end, std::int64_t work) {
  std::int64_t bytes = 0;
  for (const Span* span = begin; span != end; ++span) bytes += span->rows * span->bytes;
  return {begin, end, 0, ceil_div(bytes << 16, work), 0};
}

}  // namespace ortnorm::cpu::conv
