#include "cpu/conv/reader.h"

#include <algorithm>

#include "cpu/gemm/packed_b.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu::conv {

void prefetch_extent(const void* plane, std::int64_t element_bytes, const std::array<std::int64_t, 3>& sizes,
                     const Extent& extent, std::vector<gemm::Span>& spans) {
  const auto& [depth, rows, columns] = extent;
  const std::int64_t row = sizes[kWidth] * element_bytes;
  for (std::int64_t z = depth.first; z < depth.end(); ++z) {
    const void* begin = advance(plane, (z * sizes[kHeight] + rows.first) * row + columns.first * element_bytes);
    spans.push_back(columns.count == sizes[kWidth]
                        ? gemm::span_of(begin, rows.count * row)
                        : gemm::span_of(begin, columns.count * element_bytes, rows.count, row));
  }
}

Reader::Reader(const Geometry& geometry, const Prologue& input, const Isa& isa)
    : geometry_(geometry),
      input_(input),
      loops_(loops_for<Loops>(isa)),
      lanes_(loops_for<gemm::Kernels>(isa).lanes),
      interleave_(gemm::interleave_for(loops_for<gemm::Kernels>(isa), input.type())) {}

Reader::ChannelBlock::ChannelBlock(const Reader& reader, std::int64_t sample, std::int64_t block)
    : reader_(reader),
      sample_(sample),
      channels_(reader.geometry_.channels - block * reader.lanes_),
      map_(reader.input_.by_channel(sample, block * reader.lanes_)) {
  for (std::int64_t lane = 0; lane < reader.lanes_; ++lane) {
    planes_[lane] = reader.input_.plane(sample, block * reader.lanes_ + std::min(lane, channels_ - 1));
  }
}

void Reader::ChannelBlock::read(std::int64_t z, Range rows, Range columns, float* to) const {
  const auto& axes = reader_.geometry_.axes;
  const Prologue& input = reader_.input_;
  const std::int64_t width = axes[kWidth].input;
  const std::int64_t count = rows.count * columns.count;
  const std::int64_t run = columns.count == width ? count : columns.count;  // Whole rows are one run.
  std::int64_t place = (z * axes[kHeight].input + rows.first) * width + columns.first;
  for (std::int64_t done = 0; done < count; done += run, place += width) {
    float* const vectors = to + done * reader_.lanes_;
    reader_.interleave_(planes_, place, run, vectors);
    if (const PlaceMap map = input.by_place(sample_, place); map.inv_std != nullptr) {
      input.loops().map_places(vectors, run, map);
    }
  }
  if (map_.gain != nullptr) input.loops().map_channels(to, count, map_);
  // The spare lanes hold copies of the last channel. Their weights are zero, but zero times an infinity is NaN.
  if (channels_ < reader_.lanes_) reader_.loops_.zero_lanes_from(to, count, channels_);
}

void Reader::read_planar(std::int64_t sample, Range places, float* to, std::int64_t stride) const {
  Scratch<const void*> planes(geometry_.channels);
  for (std::int64_t channel = 0; channel < geometry_.channels; ++channel) {
    planes[channel] = advance(input_.plane(sample, channel), places.first * size_of(input_.type()));
  }
  input_.copy({planes.data(), geometry_.channels, places.count, input_.by_channel(sample, 0),
               input_.by_place(sample, places.first), to, stride});
}

void Reader::prefetch(std::int64_t sample, Range channels, const Extent& extent, std::vector<gemm::Span>& spans) const {
  const auto& [depth, height, width] = geometry_.axes;
  for (std::int64_t channel = channels.first; channel < std::min(channels.end(), geometry_.channels); ++channel) {
    prefetch_extent(input_.plane(sample, channel), size_of(input_.type()), {depth.input, height.input, width.input},
                    extent, spans);
  }
}

}  // namespace ortnorm::cpu::conv
