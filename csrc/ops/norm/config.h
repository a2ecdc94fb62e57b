// A node's attributes, validated.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>

#include "core/schema.h"
#include "core/types.h"
#include "ops/activation.h"

namespace ortnorm {

struct Config {
  const Schema* schema = nullptr;
  double epsilon = 0;
  Activation activation = Activation::kNone;
  double alpha = 0;
  std::int64_t groups = 0;
  bool channels_last = false;
  std::int64_t axis = -1;
  bool single_axis = false;
  DType stash_type = DType::kFloat32;
  bool training = false;
  double momentum = 0;
  bool spatial = true;     // false: BatchNormalization-7 with parameters for every element of a sample
  std::int64_t block = 0;  // if not 0, the data is really laid out [N, C / block, spatial..., block]
  std::int64_t start = 0;
  std::int64_t end = std::numeric_limits<std::int64_t>::max();

  const char* op() const { return schema->name; }
  Kind kind() const { return schema->kind; }
};

// The attribute of that name, if the node has it.
using AttributeSource = std::function<std::optional<AttributeValue>(const char* name)>;

// `outputs` is how many outputs the node lists.
Config parse_config(const Schema& schema, const AttributeSource& source, std::size_t outputs = 1);

struct AxisRange {
  std::int64_t first;
  std::int64_t count;
};

// The axes that Shape reports.
AxisRange shape_slice(const Config& config, std::int64_t rank);

}  // namespace ortnorm
