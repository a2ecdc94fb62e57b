#include "cpu/conv/pointwise/box.h"

#include <algorithm>

#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

// Row by row, for a few channels at a time.
void stage_strided(const Convolution& convolution, std::int64_t sample, const Box& box, float* to) {
  constexpr std::int64_t kChannels = 16;
  const auto& [depth, height, width] = convolution.geometry.axes;
  const Loops& loops = loops_for<Loops>(convolution.isa);
  for (std::int64_t first = 0; first < box.channels; first += kChannels) {
    const std::int64_t channels = std::min(kChannels, box.channels - first);
    const float* planes[kChannels];
    for (std::int64_t i = 0; i < channels; ++i)
      planes[i] = static_cast<const float*>(convolution.input.plane(sample, first + i));
    std::int64_t column = box.places.first % width.output;
    for (std::int64_t row = box.places.first / width.output, done = 0; done < box.places.count; ++row, column = 0) {
      const std::int64_t count = std::min(width.output - column, box.places.count - done);
      const std::int64_t source =
          row / height.output * depth.stride * height.input + row % height.output * height.stride;
      loops.copy_rectangle({planes, source * width.input + column * width.stride, 0, width.stride,
                            to + first * box.stride + done, box.stride, 0, channels, 1, count});
      done += count;
    }
  }
}

}  // namespace

Box::Box(const Convolution& convolution, Range its_places)
    : places(its_places),
      channels(convolution.geometry.channels),
      stride(staggered(places.count + loops_for<gemm::Kernels>(convolution.isa).lanes)),
      offsets(channels) {}

Box::Box(const Convolution& convolution, const float* planes, Range its_places, const float* its_gains)
    : Box(convolution, its_places) {
  set_rows(planes, places.count);
  gains = its_gains;
}

Box::Box(const Convolution& convolution, const Reader& reader, std::int64_t sample, Range its_places)
    : Box(convolution, its_places) {
  const Prologue& input = convolution.input;
  const auto plane = [&](std::int64_t channel) { return static_cast<const float*>(input.plane(sample, channel)); };
  const bool is_strided = !convolution.geometry.is_pointwise();
  if (is_strided || (!input.is_plain() && !input.is_scaled())) {
    float* const staged = workspace(Workspace::kA, channels * stride);
    is_strided ? stage_strided(convolution, sample, *this, staged)
               : reader.read_planar(sample, {0, channels}, places, staged, stride);
    set_rows(staged, stride);
    return;
  }
  set_rows(plane(0) + places.first, convolution.geometry.input_plane());
  gains = input.by_channel(sample, 0).gain;
  looks_ahead = convolution.geometry.is_far(loops_for<gemm::Kernels>(convolution.isa).lanes) &&
                places.end() + places.count <= step;
  for (std::int64_t i = 0; input.is_joined() && i < channels; ++i) offsets[i] = plane(i) - plane(0);
}

void Box::set_rows(const float* first, std::int64_t its_step) {
  x = first;
  step = its_step;
  std::int64_t* const table = offsets.data();
  for (std::int64_t i = 0, end = channels; i < end; ++i) table[i] = i * its_step;
}

}  // namespace ortnorm::cpu::conv
