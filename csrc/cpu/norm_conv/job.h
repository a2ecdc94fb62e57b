// One convolution, and the three steps that make a block of it: inputs, products, outputs.
#pragma once

#include <cstdint>
#include <vector>

#include "core/types.h"
#include "cpu/norm_conv/cut.h"
#include "cpu/norm_conv/screen.h"
#include "cpu/norm_conv/weights.h"
#include "cpu/norm_conv/workspace.h"
#include "cpu/runtime/pool.h"

namespace ortnorm::cpu::conv {

// A float for each channel, filled up to whole groups. `sample_step` is 0 if all samples share them.
struct PerChannel {
  const float* values = nullptr;
  std::int64_t sample_step = 0;

  const float* at(std::int64_t sample, std::int64_t channel) const { return values + sample * sample_step + channel; }
};

// activation((x - center) * gain + offset), or x itself if there is no gain. `places` may standardize x first.
struct Input {
  struct Channel {
    const char* data;
    std::int64_t sample_bytes;
  };

  DType type;
  std::vector<Channel> channels;
  PerChannel center, gain, offset;
  Activation activation;
  double alpha;
  Places places{};
  std::int64_t plane = 0;  // places in a sample

  // From that place on.
  Places places_at(std::int64_t sample, std::int64_t place) const {
    if (places.inv_std == nullptr) return {};
    const std::int64_t at = sample * plane + place;
    return {places.center + at, places.rest + at, places.inv_std + at};
  }

  // From that channel on.
  Map map(std::int64_t sample, std::int64_t channel) const {
    if (gain.values == nullptr) return {};
    return {center.at(sample, channel), gain.at(sample, channel), offset.at(sample, channel), activation, alpha};
  }
};

// y = activation(convolution + offset + residual)
struct Output {
  DType type;
  void* y;
  const void* residual;  // or null
  PerChannel offset;
  Activation activation;
  double alpha;

  // For those channels, from `at` bytes into y on. `rows` is their number, width and stride.
  Runs runs(std::int64_t at, std::int64_t sample, Range channels, std::int64_t plane,
            const std::array<std::int64_t, 3>& rows) const {
    return {static_cast<char*>(y) + at,
            residual == nullptr ? nullptr : static_cast<const char*>(residual) + at,
            offset.at(sample, channels.first),
            channels.count,
            plane,
            rows[0],
            rows[1],
            rows[2],
            activation,
            alpha};
  }
};

inline const Planes& planes_of(const Loops& loops, DType type) {
  return type == DType::kFloat16 ? loops.float16 : loops.float32;
}

struct Job {
  const Loops& loops;
  const Tiling& tiling;
  const Cut& cut;
  const PackedWeights& weights;
  const Input& input;
  const Output& output;

  const Transforms& transforms() const { return loops.transforms[static_cast<int>(tiling.geometry.method)]; }
};

// A block's products for one band: [positions][groups][tiles] pixels.
struct Products {
  Products(const Job& job, const Block& block)
      : group_stride(staggered((block.count() + job.loops.lanes) * job.loops.lanes)),
        position_stride(staggered(job.weights.band(0).count * group_stride)),
        floats(job.tiling.output_positions * position_stride) {}

  std::int64_t group_stride;
  std::int64_t position_stride;
  std::int64_t floats;
};

// For Winograd's algorithm, it also writes the Field of those channels.
void transform_inputs(const Job& job, const Block& block, Range groups, float* inputs, Magnitude* field);
// The memory that this reads.
void list_inputs(const Job& job, const Block& block, Range groups, std::vector<Span>& spans);

// `products` are those of the first group. `room` takes output_room() floats.
void write_outputs(const Job& job, const Block& block, const Verdict& verdict, Range groups, const float* products,
                   float* room);
std::int64_t output_room(const Job& job, const Block& block);
void list_outputs(const Job& job, const Block& block, Range groups, std::vector<Span>& spans);

// All weights, transformed, in the calling thread's workspace.
const float* share_weights(const Job& job, const Pool& pool);

// The products and then the outputs, for those bands. `next` is the block to fetch meanwhile, or null.
void make_outputs(const Job& job, const Block& block, const Verdict& verdict, Range bands, const float* inputs,
                  const float* shared, const Block* next);

// Only the products, of one row of positions.
void multiply_row(const Job& job, const Block& block, std::int64_t band, std::int64_t row, const float* inputs,
                  const float* shared, float* products);

// The other way to run a 1x1 convolution, with vectors along the planes.
bool suits_planes(const Geometry& geometry, const Loops& loops);
void convolve_planes(const Geometry& geometry, const PackedWeights& weights, const Input& input, const Output& output,
                     const Loops& loops, const Pool& pool, std::int64_t processors);

// `processors` is the most threads that the pool is likely to have.
void convolve(const Geometry& geometry, const PackedWeights& weights, const Input& input, const Output& output,
              const Loops& loops, const Pool& pool, std::int64_t processors);

}  // namespace ortnorm::cpu::conv
