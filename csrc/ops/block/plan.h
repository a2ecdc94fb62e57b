// One call of InvertedResidual: up to five convolutions, each planned as a node of the norm_conv family is.
//
//   D = depthwise(expand(X))
//   Y = project(D * excite(squeeze(mean of each plane of D)), residual)
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "ops/norm_conv/plan.h"

namespace ortnorm {

// In the order in which they run. All but the depthwise one are 1x1.
enum Stage : std::uint8_t { kExpand, kFilter, kSqueeze, kExcite, kProject };
inline constexpr std::array kStages = {kExpand, kFilter, kSqueeze, kExcite, kProject};

// Slot 0 is X, each stage then has a W and a B, and the last slot is the residual.
constexpr std::size_t weights_slot(Stage stage) { return 1 + 2 * std::size_t{stage}; }
inline constexpr std::size_t kResidualSlot = weights_slot(kProject) + 2;

using BlockConfig = std::array<ConvConfig, kStages.size()>;

struct BlockPlan {
  const BlockConfig* config = nullptr;
  std::array<Tensor, kResidualSlot + 1> inputs;
  // Those that have weights. What one reads of another's result has a shape, but no data.
  std::array<std::optional<ConvPlan>, kStages.size()> stages;
  Dims wide;   // D
  Dims shape;  // Y

  OutputSpec output(Code /*role*/) const { return {DType::kFloat32, shape}; }
};

// Checks the inputs that the plan holds against its config, and fills in the rest.
void plan_stages(BlockPlan& plan);

}  // namespace ortnorm
