// The operators that the library serves: their slots and attributes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace ortnorm {

inline constexpr const char* kDomain = "ai.ortnorm";

enum class Kind : std::uint8_t { kGroup, kInstance, kLayer, kRms, kBatch, kPow, kShape };

// What a slot means. Ops of different domains put the same roles in different places, under different names.
enum class In : std::uint8_t {
  kX,
  kScale,
  kBias,
  kMean,
  kVar,
  kSkip,
  kSkipBias,
  kModScale,
  kModBias,
  kExponent,
  kMore
};
enum class Out : std::uint8_t { kY, kSum, kMean, kInvStdDev, kRunningMean, kRunningVar };
inline constexpr int kOutRoles = 6;

// Whose conventions an op follows where they differ from ours.
enum class Dialect : std::uint8_t { kOwn, kOnnx, kContrib };

template <class Role>
struct Slot {
  const char* name;
  Role role;
  bool optional;
};

using AttributeValue = std::variant<std::int64_t, double, std::string>;

struct Attribute {
  const char* name;
  std::optional<AttributeValue> fallback;
};

struct Schema {
  const char* domain;
  const char* name;
  Kind kind;
  Dialect dialect;
  std::vector<Slot<In>> inputs;
  std::vector<Slot<Out>> outputs;
  std::vector<Attribute> attributes;

  bool variadic() const { return inputs.back().role == In::kMore; }
  // Y takes the scale's type in opset 23's RMS norm, and in the LayerNormalization that onnxruntime's fusions make.
  bool y_follows_scale() const { return kind == Kind::kRms || (kind == Kind::kLayer && dialect == Dialect::kOnnx); }
  // The role of a node's input; those past the last slot are variadic.
  const Slot<In>& input(std::size_t index) const { return inputs[index < inputs.size() ? index : inputs.size() - 1]; }
};

// Ours first, then the standard and contrib ops that we can stand in for.
const std::vector<Schema>& schemas();

// The op of that name in our own domain; refuses an unknown name.
const Schema& own_schema(const std::string& name);

}  // namespace ortnorm
