// One call of a norm with a convolution: its inputs validated, and reduced to the sizes that kernels work with.
//
//   A = the norm's Y, kept in float32
//   Y = output_activation(conv(pad(upsample(A)), W) + B + embedding + residual)
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "ops/norm/plan.h"
#include "ops/norm_conv/config.h"

namespace ortnorm {

// The roles of the slots that a norm does not have. The data has the role In::kMore.
enum class ConvIn : std::uint8_t { kWeights = static_cast<int>(In::kMore) + 1, kBias, kEmbedding, kResidual };

// W: float32 or float16, and [filters, channels / group, kernel...], or [channels, filters, kernel...] if it is
// transposed. No size is 0.
struct ConvWeights {
  Tensor tensor;
  std::int64_t filters = 0;
  std::int64_t channels = 0;                           // of all groups
  std::array<std::int64_t, kMaxSpatialAxes> kernel{};  // depth, height and width, with ones for missing leading axes

  std::int64_t taps() const { return kernel[0] * kernel[1] * kernel[2]; }
};

// One spatial axis. Its upsampled and padded size, and every index into that, fit in 60 bits.
struct ConvAxis : Window {
  std::int64_t input = 1;  // before upsampling; 0 is possible only with constant padding, and not when transposed
  std::int64_t kernel = 1;
  std::int64_t output = 1;  // at least 1
};

struct ConvPlan {
  ConvPlan() {}  // NOLINT(modernize-use-equals-default): "= default" would let "{}" clear kilobytes

  ConvConfig config;
  NormPlan norm;  // channels first: [outer, middle, inner] is [samples, channels, spatial]
  ConvWeights weights;
  Tensor bias;                 // absent, or [filters]
  Tensor embedding, residual;  // absent, or of Y's rank and broadcasting to it
  // Depth, height and width. With fewer spatial axes the leading ones have size 1 throughout.
  std::array<ConvAxis, kMaxSpatialAxes> axes;
  Dims conv_shape;  // the convolution's own result: [samples, filters, spatial...]
  Dims shape;       // Y: `conv_shape` broadcast with the addends, which seldom changes it

  DType type() const { return norm.in.x.type; }  // of X, W, B, the addends and the outputs
  OutputSpec output(Code role) const { return {type(), role == Out::kSum ? norm.output(role).shape : shape}; }
};

ConvWeights check_weights(const ConvConfig& config, const Tensor& tensor);

// The size of the convolution's result along an axis; refuses sizes that give none. `axis` is its index in X.
std::int64_t output_size(const ConvConfig& config, const ConvAxis& sizes, int axis);

// Checks the config and the inputs that the plan holds, and fills in the rest.
void plan_given_conv(ConvPlan& plan);

void plan_conv(const ConvConfig& config, Call& call, ConvPlan& plan);

}  // namespace ortnorm
