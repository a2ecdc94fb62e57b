// The tasks of a 1x1 convolution whose vectors run along the planes.
//
// Pixels are numbered through all samples. Each sum runs over the channels in order, so no cut has a say in its bits.
#include <algorithm>

#include "cpu/norm_conv/job.h"
#include "cpu/norm_conv/spans.h"

namespace ortnorm::cpu::conv {
namespace {

// A block's input stays in the second-level cache, unless that leaves too few vectors to pay for reading the weights.
constexpr std::int64_t kBlockBytes = 256 << 10;
constexpr std::int64_t kFewestVectors = 9;
constexpr std::int64_t kMostVectors = 48;

std::int64_t plane_of(const Geometry& geometry) {
  return geometry.axes[kDepth].input * geometry.axes[kHeight].input * geometry.axes[kWidth].input;
}

class Planar {
 public:
  Planar(const Geometry& geometry, const PackedWeights& weights, const Input& input, const Output& output,
         const Loops& loops, std::int64_t processors)
      : geometry_(geometry), weights_(weights), input_(input), output_(output), loops_(loops) {
    const std::int64_t fitting = kBlockBytes / (channels_ * lanes_ * 4);
    const std::int64_t wanted = std::clamp(fitting, kFewestVectors, kMostVectors);
    blocks_ = ceil_div(vectors_, wanted);
    if (const std::int64_t more = ceil_div(blocks_, processors) * processors;
        !balanced(blocks_, processors) && vectors_ >= more * kFewestVectors) {
      blocks_ = more;
    }
    while (parts_ < groups_ && !balanced(blocks_ * parts_, processors)) ++parts_;
  }

  std::int64_t tasks() const { return blocks_ * parts_; }

  // Some outputs of one block. Tasks that share a block each copy it, which costs little more than reading a copy that
  // another core has made.
  void run(std::int64_t task) const {
    const Range pixels = block(task / parts_);
    const Range groups = part_of(groups_, parts_, task % parts_);
    const std::int64_t vectors = ceil_div(pixels.count, lanes_);
    const std::int64_t stride = staggered((vectors + 1) * lanes_);
    float* const x = workspace(Room::kInputs, (channels_ + loops_.slice) * stride);
    float* const sums = x + channels_ * stride;
    copy_inputs(pixels, x, stride);

    const std::int64_t first = groups.first * lanes_;
    const std::int64_t end = std::min(groups.end() * lanes_, geometry_.outputs);
    const std::int64_t work = channels_ * loops_.slice * vectors;
    const std::int64_t slices = ceil_div(end - first, loops_.slice);
    std::vector<Span> soon;
    const bool moves_on = (task + 1) % parts_ == 0 && task + 1 < tasks();
    const Range next = moves_on ? block((task + 1) / parts_) : Range{0, 0};
    PlanarProduct product{x, stride, channels_, vectors, nullptr, 0, sums, stride, {}};
    for (std::int64_t output = first; output < end; output += loops_.slice) {
      const std::int64_t band = output / (loops_.band * lanes_);
      const std::int64_t within = output % (loops_.band * lanes_);
      const Range outputs{output, std::min(loops_.slice, end - output)};
      product.w = weights_.at(band, 0, 0) + within;
      product.w_stride = weights_.floats(band);
      soon.clear();
      list_outputs(pixels, outputs, soon);
      if ((band + 1) * loops_.band < groups.end()) {  // each slice fetches its share of the next band's weights
        const std::int64_t share = weights_.floats(band + 1) * channels_ / (loops_.band * lanes_);
        const float* ahead = weights_.at(band + 1, 0, 0) + within * share;
        soon.push_back({reinterpret_cast<const char*>(ahead), loops_.slice * share * 4, 1, 0});
      }
      list_inputs(next, part_of(geometry_.channels, slices, (output - first) / loops_.slice), soon);
      product.ahead = spread(soon.data(), soon.data() + soon.size(), work * 3 / 4);
      loops_.multiply_planar(product);
      write(pixels, outputs, sums, stride);
    }
  }

 private:
  Range block(std::int64_t index) const {
    const Range vectors = part_of(vectors_, blocks_, index);
    return {vectors.first * lanes_,
            std::min(vectors.end() * lanes_, geometry_.samples * plane_) - vectors.first * lanes_};
  }

  // Calls f(sample, its pixels, where they are in the block).
  template <class F>
  void for_samples(Range pixels, const F& f) const {
    for (std::int64_t at = pixels.first; at < pixels.end();) {
      const Range run{at % plane_, std::min(plane_ - at % plane_, pixels.end() - at)};
      f(at / plane_, run, at - pixels.first);
      at += run.count;
    }
  }

  const char* source(std::int64_t sample, std::int64_t channel, std::int64_t pixel) const {
    const Input::Channel& from = input_.channels[channel];
    return from.data + sample * from.sample_bytes + pixel * size_of(input_.type);
  }

  void copy_inputs(Range pixels, float* x, std::int64_t stride) const {
    std::vector<const void*> planes(geometry_.channels);
    for_samples(pixels, [&](std::int64_t sample, Range run, std::int64_t at) {
      for (std::int64_t channel = 0; channel < geometry_.channels; ++channel) {
        planes[channel] = source(sample, channel, run.first);
      }
      planes_of(loops_, input_.type)
          .copy({planes.data(), geometry_.channels, run.count, input_.map(sample, 0),
                 input_.places_at(sample, run.first), x + at, stride});
    });
    std::fill_n(x + geometry_.channels * stride, (channels_ - geometry_.channels) * stride, 0.0F);
    // Stale numbers could be denormal, and slow.
    if (const std::int64_t spare = -pixels.count & (lanes_ - 1); spare != 0) {
      for (std::int64_t channel = 0; channel < geometry_.channels; ++channel) {
        std::fill_n(x + channel * stride + pixels.count, spare, 0.0F);
      }
    }
  }

  void list_inputs(Range pixels, Range channels, std::vector<Span>& spans) const {
    for_samples(pixels, [&](std::int64_t sample, Range run, std::int64_t) {
      for (std::int64_t channel = channels.first; channel < channels.end(); ++channel) {
        spans.push_back({source(sample, channel, run.first), run.count * size_of(input_.type) + kLineBytes - 1, 1, 0});
      }
    });
  }

  // In bytes, from the start of Y.
  std::int64_t place(std::int64_t sample, std::int64_t output, std::int64_t pixel) const {
    return ((sample * geometry_.outputs + output) * plane_ + pixel) * element_;
  }

  void list_outputs(Range pixels, Range outputs, std::vector<Span>& spans) const {
    for_samples(pixels, [&](std::int64_t sample, Range run, std::int64_t) {
      for (const void* tensor : {output_.residual, static_cast<const void*>(output_.y)}) {
        if (tensor == nullptr) continue;
        spans.push_back({static_cast<const char*>(tensor) + place(sample, outputs.first, run.first),
                         run.count * element_ + kLineBytes - 1, outputs.count, plane_ * element_});
      }
    });
  }

  void write(Range pixels, Range outputs, const float* sums, std::int64_t stride) const {
    for_samples(pixels, [&](std::int64_t sample, Range run, std::int64_t at) {
      const Runs runs =
          output_.runs(place(sample, outputs.first, run.first), sample, outputs, plane_, {1, run.count, 0});
      planes_of(loops_, output_.type).finish(sums + at, stride, runs);
    });
  }

  const Geometry& geometry_;
  const PackedWeights& weights_;
  const Input& input_;
  const Output& output_;
  const Loops& loops_;
  const std::int64_t lanes_ = loops_.lanes;
  const std::int64_t element_ = size_of(output_.type);
  const std::int64_t plane_ = plane_of(geometry_);
  const std::int64_t channels_ = ceil_div(geometry_.channels, kPlanarTurn) * kPlanarTurn;
  const std::int64_t groups_ = ceil_div(geometry_.outputs, lanes_);
  const std::int64_t vectors_ = ceil_div(geometry_.samples * plane_, lanes_);
  std::int64_t blocks_;
  std::int64_t parts_ = 1;  // of the outputs
};

}  // namespace

// With narrower vectors than AVX-512's, a register tile reads more for each multiply-add than the second-level cache
// gives, which only pays for a few outputs. On small planes, too many lanes would be idle.
bool suits_planes(const Geometry& geometry, const Loops& loops) {
  const std::int64_t plane = plane_of(geometry);
  const std::int64_t pixels = geometry.samples * plane;
  return geometry.pointwise() && (loops.lanes == kMaxLanes || geometry.outputs <= loops.slice) &&
         plane >= loops.lanes && pixels * 8 >= ceil_div(pixels, loops.lanes) * loops.lanes * 7;
}

void convolve_planes(const Geometry& geometry, const PackedWeights& weights, const Input& input, const Output& output,
                     const Loops& loops, const Pool& pool, std::int64_t processors) {
  const Planar planar(geometry, weights, input, output, loops, processors);
  pool.for_each(planar.tasks(), [&](std::int64_t task) { planar.run(task); });
}

}  // namespace ortnorm::cpu::conv
