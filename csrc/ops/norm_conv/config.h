// The attributes of a convolution and of the norm before it, validated.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/call.h"
#include "ops/norm/config.h"

namespace ortnorm {

inline constexpr int kMaxSpatialAxes = 3;

enum class PadMode : std::uint8_t { kConstant, kReflect, kEdge, kWrap };

// What is done along one spatial axis, in this order.
struct Window {
  std::int64_t upsample = 1;
  std::int64_t before = 0;  // padding, or for a transposed convolution what is cropped from the output
  std::int64_t after = 0;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t output_padding = 0;
};

struct ConvConfig {
  Config norm;  // its kind is Kind::kNone for the plain Conv
  Activation output_activation = Activation::kNone;
  double output_alpha = 0;
  PadMode pad_mode = PadMode::kConstant;
  bool transposed = false;
  bool may_round = false;
  std::int64_t groups = 1;  // the convolution's; the norm has its own
  // Depth, height and width. With fewer spatial axes the leading ones keep their defaults.
  std::array<Window, kMaxSpatialAxes> windows;
  int listed_axes = 0;         // how many spatial axes the lists among the attributes describe; 0 if there is no list
  const char* listed_by = "";  // one of those lists
  const char* prefix = "";     // of the names of W and B, in an op that has several

  const char* op() const { return norm.op(); }
};

// Those that all of the family's ops have.
std::vector<Attribute> conv_attributes();

ConvConfig configure_conv(const Node& node);

}  // namespace ortnorm
