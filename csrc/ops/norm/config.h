// A norm's attributes, validated.
#pragma once

#include <cstdint>
#include <vector>

#include "core/call.h"
#include "ops/activation.h"
#include "ops/norm/deviation.h"

namespace ortnorm {

// The last three are for ops of other families, which have a norm's channels and parameters. kNone takes no statistics,
// kPlace takes them over the channels at each place, and kResponse is the global response norm.
enum class Kind : std::uint8_t { kGroup, kInstance, kLayer, kRms, kBatch, kNone, kPlace, kResponse };

// The roles of the slots.
enum class In : std::uint8_t { kX, kScale, kBias, kMean, kVar, kSkip, kSkipBias, kModScale, kModBias, kMore };
enum class Out : std::uint8_t { kY, kSum, kMean, kInvStdDev, kRunningMean, kRunningVar };

struct Config {
  const Schema* schema = nullptr;
  Kind sets = Kind::kNone;  // the schema's, unless an attribute chooses
  double epsilon = 0;
  Deviation deviation;
  Activation activation = Activation::kNone;
  double alpha = 0;
  std::int64_t groups = 0;
  bool channels_last = false;
  std::int64_t axis = -1;
  std::int64_t axis_count = 0;  // 0: all from `axis` on
  DType stash_type = DType::kFloat32;
  bool training = false;
  double momentum = 0;
  bool spatial = true;  // false: BatchNormalization-7 with parameters for every element of a sample

  const char* op() const { return schema->name; }
  Kind kind() const { return sets; }
  bool has_textbook_deviation() const {
    return deviation.statistic == Statistic::kCentered && deviation.average == Average::kMean && deviation.floor == 0 &&
           deviation.outer_epsilon == 0 && !deviation.keeps_zero;
  }
};

// Y takes the scale's type in opset 23's RMS norm, and in the LayerNormalization that onnxruntime's fusions make.
inline bool y_follows_scale(const Schema& schema) {
  return schema.outputs[0].type == TypeVariable::kSecond && schema.inputs[1].role == In::kScale;
}

// Whether an input meets the normalized data as the other operand of a Mul or an Add does.
inline bool broadcasts(const Config& config, In role) {
  const bool by_axes = config.kind() == Kind::kLayer || config.kind() == Kind::kRms || config.kind() == Kind::kPlace;
  const bool affine = by_axes && (role == In::kScale || role == In::kBias);
  return config.schema->dialect == Dialect::kOwn && (affine || role == In::kModScale || role == In::kModBias);
}

// For the ops that choose their kind, and their deviation.
Attribute sets_attribute();
std::vector<Attribute> deviation_attributes();

// Validates all of the schema's attributes, and keeps those that a norm has.
Config configure_norm(const Node& node);

}  // namespace ortnorm
