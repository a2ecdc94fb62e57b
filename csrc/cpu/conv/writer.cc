#include "cpu/conv/writer.h"

#include <algorithm>
#include <utility>

#include "cpu/conv/reader.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu::conv {

Writer::Writer(const Geometry& geometry, const Output& output, const Isa& isa)
    : geometry_(geometry),
      output_(output),
      kernels_(loops_for<gemm::Kernels>(isa)),
      loops_(loops_for<Loops>(isa)),
      epilogue_(loops_for<AllEpilogueLoops>(isa)) {}

void Writer::write(std::int64_t sample, std::int64_t block, std::int64_t z, Range rows, Range columns,
                   const float* vectors, float* scratch) const {
  const std::int64_t lanes = kernels_.lanes;
  const std::int64_t width = geometry_.axes[kWidth].output;
  const std::int64_t count = rows.count * columns.count;
  const std::int64_t place = (z * geometry_.axes[kHeight].output + rows.first) * width + columns.first;
  if (const std::int64_t run = columns.count == width ? count : columns.count; finishes_blocks({block, 1}, run)) {
    const gemm::Target to = target(sample, block * lanes, place);
    for (std::int64_t done = 0, first = 0; done < count; done += run, first += width)
      loops_.finish_blocks({vectors + done * lanes, 1, 0, run, lanes, first}, to);
    return;
  }
  const std::int64_t stride = (ceil_div(count, lanes) | 1) * lanes;  // An odd number of vectors spreads over the cache.
  kernels_.deinterleave(vectors, count, scratch, stride);
  write_planar(sample, {block * lanes, lanes}, {place, columns.count}, rows.count, scratch, stride, columns.count);
}

void Writer::write_planar(std::int64_t sample, Range filters, Range places, std::int64_t rows, const float* sums,
                          std::int64_t stride, std::int64_t pitch) const {
  if (places.count == pitch && pitch == geometry_.axes[kWidth].output) places.count *= std::exchange(rows, 1);
  const std::int64_t at = bytes_to(sample, filters.first, places.first);
  store_({sums, stride, pitch, advance(output_.y, at), output_.residual ? advance(output_.residual, at) : nullptr,
          output_.offsets + sample * geometry_.filters + filters.first,
          std::min(filters.count, geometry_.filters - filters.first), plane_, rows, places.count,
          geometry_.axes[kWidth].output, output_.activation, output_.alpha, filters.end() >= geometry_.filters});
}

void Writer::write_blocks(std::int64_t sample, Range blocks, Range places, const float* sums,
                          std::int64_t block_stride) const {
  constexpr std::int64_t kBatch = 64;  // vectors
  alignas(64) float scratch[(kBatch + 2 * kMaxLanes) * kMaxLanes];
  const std::int64_t lanes = kernels_.lanes;
  if (finishes_blocks(blocks, places.count)) {
    return loops_.finish_blocks({sums, blocks.count, block_stride, places.count, lanes},
                                target(sample, blocks.first * lanes, places.first));
  }
  if (places.count < plane_ || plane_ >= lanes) {
    for (std::int64_t block = 0; block < blocks.count; ++block) {
      for (std::int64_t done = 0; done < places.count; done += kBatch) {
        write(sample, blocks.first + block, 0, {0, 1}, {places.first + done, std::min(kBatch, places.count - done)},
              sums + block * block_stride + done * lanes, scratch);
      }
    }
    return;
  }
  // Planes that are shorter than a vector are joined into one run.
  const float nothing = -0.0F;
  const std::int64_t most = kBatch / plane_;
  for (std::int64_t done = 0; done < blocks.count; done += most) {
    const std::int64_t first = (blocks.first + done) * lanes;
    const std::int64_t count = std::min(std::min(most, blocks.count - done) * lanes, geometry_.filters - first);
    const float* const offsets = output_.offsets + sample * geometry_.filters + first;
    loops_.to_planes({count, plane_, block_stride}, sums + done * block_stride, offsets, scratch);
    const std::int64_t at = bytes_to(sample, first, 0);
    store_({scratch, 0, 0, advance(output_.y, at), output_.residual ? advance(output_.residual, at) : nullptr, &nothing,
            1, 0, 1, count * plane_, 0, output_.activation, output_.alpha});
  }
}

gemm::Target Writer::target(std::int64_t sample, std::int64_t filter, std::int64_t place) const {
  const std::int64_t at = bytes_to(sample, filter, place);
  return {static_cast<float*>(advance(output_.y, at)), plane_,
          static_cast<const float*>(output_.residual ? advance(output_.residual, at) : nullptr),
          output_.offsets + sample * geometry_.filters + filter, early_activation_};
}

void Writer::complete(std::int64_t sample, Range filters, Range places, std::int64_t rows) const {
  if (suits_a_target(output_.activation)) return;
  const std::int64_t width = geometry_.axes[kWidth].output;
  if (places.count == width) places.count *= std::exchange(rows, 1);
  if (places.count == plane_) places.count *= std::exchange(filters.count, 1);
  float* const first = static_cast<float*>(advance(output_.y, bytes_to(sample, filters.first, places.first)));
  for (std::int64_t filter = 0; filter < filters.count; ++filter) {
    for (std::int64_t row = 0; row < rows; ++row) complete(first + filter * plane_ + row * width, places.count);
  }
}

void Writer::complete(float* sums, std::int64_t count) const {
  if (!suits_a_target(output_.activation))
    epilogue_.float32.activate(sums, output_.activation, output_.alpha, sums, count);
}

void Writer::prefetch(std::int64_t sample, Range filters, const Extent& extent, std::vector<gemm::Span>& spans) const {
  const auto& [depth, height, width] = geometry_.axes;
  const std::int64_t count = std::min(filters.count, geometry_.filters - filters.first);
  for (const void* tensor : {output_.residual, static_cast<const void*>(output_.y)}) {
    if (tensor == nullptr) continue;
    prefetch_planes(advance(tensor, bytes_to(sample, filters.first, 0)), count, element_bytes_,
                    {depth.output, height.output, width.output}, extent, spans);
  }
}

bool Writer::finishes_blocks(Range blocks, std::int64_t places) const {
  return has_target() && suits_a_target(output_.activation) && places >= kernels_.lanes &&
         blocks.end() * kernels_.lanes <= geometry_.filters;
}

std::int64_t Writer::bytes_to(std::int64_t sample, std::int64_t filter, std::int64_t place) const {
  return ((sample * geometry_.filters + filter) * plane_ + place) * element_bytes_;
}

}  // namespace ortnorm::cpu::conv
