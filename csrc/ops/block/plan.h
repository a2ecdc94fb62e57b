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
enum Stage : std::uint8_t { kExpand, kDepthwise, kSqueeze, kExcite, kProject };
inline constexpr std::array kStages = {kExpand, kDepthwise, kSqueeze, kExcite, kProject};

// Slot 0 is X, each stage then has a W and a B, and the last slot is the residual.
constexpr std::size_t weights_slot(Stage stage) { return 1 + 2 * std::size_t{stage}; }
inline constexpr std::size_t kResidualSlot = weights_slot(kProject) + 2;

using BlockConfig = std::array<ConvConfig, kStages.size()>;

// GCC would clear all of an array of plain optionals, which is tens of kilobytes for each call.
template <class T>
struct Uncleared : std::optional<T> {
  Uncleared() {}  // NOLINT(modernize-use-equals-default)
};
template <class T>
using ForStages = std::array<Uncleared<T>, kStages.size()>;

struct BlockPlan {
  // Those that have weights. What one reads of another's result has a shape, but no data.
  ForStages<ConvPlan> stages;
  Dims wide;                       // D
  Dims shape;                      // Y
  DType type = DType::kUndefined;  // of every tensor

  OutputSpec output(Code /*role*/) const { return {type, shape}; }
};

void plan_block(const BlockConfig& config, Call& call, BlockPlan& plan);

}  // namespace ortnorm
