// An epilogue: elementwise steps that follow a norm or lead into one, or that make an op of their own.
//
//   V = activation(X), or one of
//         X < 0 ? X * slope : X
//         X + amplitude * sin(frequency * X)^2
//         one half of X along an axis, times a function of the other half
//   Y = output_activation(V * (output_scale + scale_offset) + output_bias + residual)
//
// X and Y may be 8-bit, as DequantizeLinear reads and QuantizeLinear writes them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/call.h"
#include "core/inference.h"
#include "ops/activation.h"

namespace ortnorm {

// The roles of the slots. They lie above those of a norm, which an op may have as well.
enum class EpilogueIn : std::uint8_t { kSlope = 32, kFrequency, kAmplitude, kScale, kBias, kResidual };
inline constexpr int kEpilogueOperands = 6;

// kActivation is the config's `activation`, which may be none.
enum class Gate : std::uint8_t { kAbsent, kSigmoid, kActivation };

struct EpilogueConfig {
  const char* op = "";
  Activation activation = Activation::kNone;
  double alpha = 0;
  Gate gate = Gate::kAbsent;
  std::int64_t gate_axis = 1;
  bool gate_first = false;  // the first half is the gate
  double scale_offset = 0;
  Activation output_activation = Activation::kNone;
  double output_alpha = 0;
};

// value = (stored - zero_point) * scale. Each is one element, on the op's device.
struct Quantization {
  const float* scale = nullptr;  // null for float data
  const void* zero_point = nullptr;
};

struct EpiloguePlan {
  EpilogueConfig config;
  Tensor x;  // a norm that makes X piece by piece leaves its data null
  std::array<Tensor, kEpilogueOperands> operands;
  Quantization x_quantization, y_quantization;
  DType y_type = DType::kUndefined;
  Dims halved;            // V: X's shape, but for the gate's axis
  std::int64_t half = 0;  // with a gate, the halves take turns in runs of this many elements
  Dims shape;             // Y: `halved` broadcast with the operands

  static constexpr int index(EpilogueIn role) { return static_cast<int>(role) - static_cast<int>(EpilogueIn::kSlope); }
  Tensor& operator[](EpilogueIn role) { return operands[index(role)]; }
  const Tensor& operator[](EpilogueIn role) const { return operands[index(role)]; }

  bool combines() const {
    return (*this)[EpilogueIn::kScale] || (*this)[EpilogueIn::kBias] || (*this)[EpilogueIn::kResidual];
  }
  // Whether Y is X, but for rounding.
  bool is_empty() const;
  // Whether each element of X makes the element of Y at its own index.
  bool keeps_places() const { return config.gate == Gate::kAbsent && shape == x.shape; }
  OutputSpec output(Code /*role*/) const { return {y_type, shape}; }
};

// Those that follow V's activation.
std::vector<Slot> epilogue_slots();
std::vector<Attribute> epilogue_attributes();
EpilogueConfig configure_epilogue(const Node& node);

// Checks x and the operands against the config, and fills in the shapes.
void plan_epilogue(EpiloguePlan& plan);

// The shape of Y, given that of X.
std::optional<Sizes> infer_epilogue(const EpilogueConfig& config, const Inference& node, Sizes shape);

}  // namespace ortnorm
