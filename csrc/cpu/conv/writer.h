// Writes a convolution's sums as plain NCHW, and applies the epilogue on the way.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/conv/geometry.h"
#include "cpu/epilogue/loops.h"
#include "cpu/gemm/kernels.h"

namespace ortnorm::cpu::conv {

// y = activation(sum + offset + residual)
struct Output {
  DType type;
  void* y;               // It overlaps no input: an algorithm may write an element twice.
  const void* residual;  // laid out as y, or null
  const float* offsets;  // [samples][filters]
  Activation activation;
  double alpha;
};

inline bool suits_a_target(Activation activation) {
  return activation == Activation::kNone || activation == Activation::kRelu || activation == Activation::kRelu6 ||
         activation == Activation::kHardSwish;
}

// A target for the sums alone, of up to three panels of filters.
inline gemm::Target bare_target(float* sums, std::int64_t stride) {
  static constexpr float kNothing[12 * kMaxLanes] = {};
  return {sums, stride, nullptr, kNothing, Activation::kNone};
}

// The same target from that row and place on.
inline gemm::Target shifted(const gemm::Target& target, std::int64_t row, std::int64_t place) {
  const std::int64_t at = row * target.stride + place;
  return {target.y + at, target.stride, target.addend != nullptr ? target.addend + at : nullptr, target.offsets + row,
          target.activation};
}

// Ranges of filters may reach past the last one.
class Writer {
 public:
  Writer(const Geometry& geometry, const Output& output, const Isa& isa);

  // From [rows][columns] vectors of one channel block, to the slice at depth z. `vectors` must be readable for `lanes`
  // vectors more than that, and `scratch` must hold 2 * `lanes` more.
  void write(std::int64_t sample, std::int64_t block, std::int64_t z, Range rows, Range columns, const float* vectors,
             float* scratch) const;
  // From [filters][rows][pitch] sums, whose filters are `stride` apart. `places` are those of the first row.
  void write_planar(std::int64_t sample, Range filters, Range places, std::int64_t rows, const float* sums,
                    std::int64_t stride, std::int64_t pitch) const;

  // From [channel blocks][places] vectors, whose blocks are `block_stride` floats apart. The geometry must be
  // flattened.
  void write_blocks(std::int64_t sample, Range blocks, Range places, const float* sums,
                    std::int64_t block_stride) const;

  // For a kernel that stores its sums itself, from that filter and place on. Y must be float32, and each part of it
  // must be followed by `complete`.
  bool has_target() const { return output_.type == DType::kFloat32; }
  gemm::Target target(std::int64_t sample, std::int64_t filter, std::int64_t place) const;
  // Applies an activation that a target does not, to `rows` rows of which `places` are the first.
  void complete(std::int64_t sample, Range filters, Range places, std::int64_t rows) const;

  // `target` and `complete` for consecutive planes outside Y. Without addends, every sample has the same offsets.
  gemm::Target target(float* planes, std::int64_t places, std::int64_t filter) const {
    return {planes, places, nullptr, output_.offsets + filter, early_activation_};
  }
  void complete(float* sums, std::int64_t count) const;

  // Appends the memory that writing this will need.
  void prefetch(std::int64_t sample, Range filters, const Extent& extent, std::vector<gemm::Span>& spans) const;

 private:
  // Whether runs of that many places can go to Y straight from their transposition.
  bool finishes_blocks(Range blocks, std::int64_t places) const;
  std::int64_t bytes_to(std::int64_t sample, std::int64_t filter, std::int64_t place) const;

  const Geometry& geometry_;
  const Output& output_;
  const gemm::Kernels& kernels_;
  const Loops& loops_;
  const AllEpilogueLoops& epilogue_;
  void (*store_)(const Store& store) = has_target() ? epilogue_.store_float32 : epilogue_.store_float16;
  Activation early_activation_ = suits_a_target(output_.activation) ? output_.activation : Activation::kNone;
  std::int64_t plane_ = geometry_.output_plane();
  std::int64_t element_bytes_ = size_of(output_.type);
};

}  // namespace ortnorm::cpu::conv
