#include "cpu/conv/writer.h"

#include <algorithm>

#include "cpu/conv/reader.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu::conv {

Writer::Writer(const Geometry& geometry, const Output& output, const Isa& isa)
    : geometry_(geometry), output_(output), kernels_(loops_for<gemm::Kernels>(isa)) {
  const auto& loops = loops_for<AllEpilogueLoops>(isa);
  store_ = output.type == DType::kFloat16 ? loops.store_float16 : loops.store_float32;
}

void Writer::write(std::int64_t sample, std::int64_t block, std::int64_t z, Range rows, Range columns,
                   const float* vectors, float* scratch) const {
  const std::int64_t lanes = kernels_.lanes;
  const std::int64_t width = geometry_.axes[kWidth].output;
  const std::int64_t count = rows.count * columns.count;
  const std::int64_t stride = (ceil_div(count, lanes) | 1) * lanes;  // An odd number of vectors spreads over the cache.
  kernels_.deinterleave(vectors, count, scratch, stride);
  const std::int64_t place = (z * geometry_.axes[kHeight].output + rows.first) * width + columns.first;
  const bool is_one_run = columns.count == width;
  store(sample, {block * lanes, lanes}, {place, is_one_run ? count : columns.count}, is_one_run ? 1 : rows.count,
        scratch, stride);
}

void Writer::write_planar(std::int64_t sample, Range filters, Range places, const float* sums,
                          std::int64_t stride) const {
  store(sample, filters, places, 1, sums, stride);
}

// `places` are those of the first row.
void Writer::store(std::int64_t sample, Range filters, Range places, std::int64_t rows, const float* sums,
                   std::int64_t stride) const {
  const std::int64_t at = bytes_to(sample, filters.first, places.first);
  store_({sums, stride, advance(output_.y, at), output_.residual ? advance(output_.residual, at) : nullptr,
          output_.offsets + sample * geometry_.filters + filters.first,
          std::min(filters.count, geometry_.filters - filters.first), plane_, rows, places.count,
          geometry_.axes[kWidth].output, output_.activation, output_.alpha});
}

void Writer::prefetch(std::int64_t sample, Range filters, const Extent& extent, std::vector<gemm::Span>& spans) const {
  const auto& [depth, height, width] = geometry_.axes;
  const std::int64_t end = std::min(filters.end(), geometry_.filters);
  for (const void* tensor : {output_.residual, static_cast<const void*>(output_.y)}) {
    for (std::int64_t filter = filters.first; tensor != nullptr && filter < end; ++filter) {
      prefetch_extent(advance(tensor, bytes_to(sample, filter, 0)), element_bytes_,
                      {depth.output, height.output, width.output}, extent, spans);
    }
  }
}

void Writer::prefetch_planar(std::int64_t sample, Range filters, Range places, std::vector<gemm::Span>& spans) const {
  constexpr std::int64_t kMostLead = 63;  // Each plane starts elsewhere in its cache line.
  for (const void* tensor : {output_.residual, static_cast<const void*>(output_.y)}) {
    if (tensor == nullptr) continue;
    spans.push_back({static_cast<const char*>(tensor) + bytes_to(sample, filters.first, places.first),
                     places.count * element_bytes_ + kMostLead,
                     std::min(filters.count, geometry_.filters - filters.first), plane_ * element_bytes_});
  }
}

std::int64_t Writer::bytes_to(std::int64_t sample, std::int64_t filter, std::int64_t place) const {
  return ((sample * geometry_.filters + filter) * plane_ + place) * element_bytes_;
}

}  // namespace ortnorm::cpu::conv
