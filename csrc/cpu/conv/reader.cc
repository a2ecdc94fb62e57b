#include "cpu/conv/reader.h"

#include <algorithm>

#include "cpu/gemm/packed_b.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu::conv {

void prefetch_planes(const void* first, std::int64_t planes, std::int64_t element_bytes,
                     const std::array<std::int64_t, 3>& sizes, const Extent& extent, std::vector<gemm::Span>& spans) {
  const auto& [depth, rows, columns] = extent;
  const std::int64_t row = sizes[kWidth] * element_bytes;
  const std::int64_t plane = sizes[kDepth] * sizes[kHeight] * row;
  const bool is_one_run = rows.count == 1 || columns.count == sizes[kWidth];
  for (std::int64_t z = depth.first; z < depth.end() && rows.count * columns.count > 0; ++z) {
    const void* begin = advance(first, (z * sizes[kHeight] + rows.first) * row + columns.first * element_bytes);
    if (is_one_run) spans.push_back(gemm::span_of(begin, rows.count * columns.count * element_bytes, planes, plane));
    for (std::int64_t index = 0; !is_one_run && index < planes; ++index) {
      spans.push_back(gemm::span_of(advance(begin, index * plane), columns.count * element_bytes, rows.count, row));
    }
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

void Reader::read_blocks(std::int64_t sample, Range blocks, float* to, std::int64_t block_stride) const {
  const std::int64_t plane = geometry_.input_plane();
  std::int64_t block = blocks.first;
  if (plane > 0 && plane < lanes_ && input_.is_plain() && !input_.is_joined()) {
    // The last planes of all go the longer way, since nothing past them may be read.
    const std::int64_t end = std::min(blocks.end(), (geometry_.channels - ceil_div(lanes_, plane) + 1) / lanes_);
    if (const std::int64_t count = end - block; count > 0) {
      loops_.to_blocks({count * lanes_, plane, block_stride},
                       static_cast<const float*>(input_.plane(sample, block * lanes_)), to);
      block = end;
      to += count * block_stride;
    }
  }
  for (; block < blocks.end(); ++block, to += block_stride)
    ChannelBlock(*this, sample, block).read(0, {0, 1}, {0, plane}, to);
}

void Reader::read_planar(std::int64_t sample, Range channels, Range places, float* to, std::int64_t stride) const {
  Scratch<const void*> planes(channels.count);
  const std::int64_t skipped = places.first * size_of(input_.type());
  for (std::int64_t index = 0; index < channels.count; ++index) {
    planes[index] = advance(input_.plane(sample, channels.first + index), skipped);
  }
  input_.copy({planes.data(), channels.count, places.count, input_.by_channel(sample, channels.first),
               input_.by_place(sample, places.first), to, stride});
}

const float* Reader::plain_planes(std::int64_t sample, Range channels, std::int64_t margin) const {
  const std::int64_t beside = planes_beside(margin);
  if (!input_.is_plain() || channels.first < beside || channels.end() + beside > geometry_.channels) return nullptr;
  const std::int64_t bytes = geometry_.input_plane() * std::int64_t{sizeof(float)};
  for (std::int64_t channel = channels.first - beside + 1; input_.is_joined() && channel < channels.end() + beside;
       ++channel) {
    if (input_.plane(sample, channel) != advance(input_.plane(sample, channel - 1), bytes)) return nullptr;
  }
  return static_cast<const float*>(input_.plane(sample, channels.first));
}

std::int64_t Reader::alike_planes(Range channels, std::int64_t margin) const {
  const std::int64_t beside = input_.is_plain() ? planes_beside(margin) : 0;
  for (const std::int64_t end : {beside, geometry_.channels - beside}) {
    if (channels.first < end) return std::min(channels.count, end - channels.first);
  }
  return channels.count;
}

void Reader::prefetch(std::int64_t sample, Range channels, const Extent& extent, std::vector<gemm::Span>& spans) const {
  const auto& [depth, height, width] = geometry_.axes;
  const std::int64_t element = size_of(input_.type());
  const std::int64_t end = std::min(channels.end(), geometry_.channels);
  const std::int64_t stride = geometry_.input_plane() * element;
  for (std::int64_t channel = channels.first, count = 0; channel < end; channel += count) {  // each joined input
    const void* const first = input_.plane(sample, channel);
    for (count = 1; channel + count < end && input_.plane(sample, channel + count) == advance(first, count * stride);)
      ++count;
    prefetch_planes(first, count, element, {depth.input, height.input, width.input}, extent, spans);
  }
}

}  // namespace ortnorm::cpu::conv
