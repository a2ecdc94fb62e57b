#include "ops/norm/config.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <iterator>
#include <string_view>

#include "core/error.h"

namespace ortnorm {
namespace {

// One attribute's value, read as the type that the attribute must have.
struct Value {
  const char* op;
  const char* name;
  const AttributeValue& value;

  template <class Error = InvalidArgument, class... Rule>
  [[noreturn]] void refuse(const Rule&... rule) const {
    if (const auto* text = std::get_if<std::string>(&value)) fail<Error>(op, name, " is '", *text, "', but ", rule...);
    if (const auto* real = std::get_if<double>(&value)) fail<Error>(op, name, " is ", *real, ", but ", rule...);
    fail<Error>(op, name, " is ", std::get<std::int64_t>(value), ", but ", rule...);
  }

  std::int64_t integer() const {
    if (!std::holds_alternative<std::int64_t>(value)) refuse<InvalidType>("it must be an integer");
    return std::get<std::int64_t>(value);
  }

  double real() const {
    if (std::holds_alternative<std::string>(value)) refuse<InvalidType>("it must be a number");
    const double number =
        std::holds_alternative<double>(value) ? std::get<double>(value) : static_cast<double>(integer());
    if (!std::isfinite(number)) refuse("it must be finite");
    return number;
  }

  bool flag() const {
    if (integer() != 0 && integer() != 1) refuse("it must be 0 or 1");
    return integer() == 1;
  }
};

std::string plain(std::string_view text) {
  std::string letters;
  for (const unsigned char letter : text) {
    if (letter != '_') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

Activation parse_activation(const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value.value)) {
    const std::string name = plain(*text);
    if (name.empty()) return Activation::kNone;
    if (name == "swish") return Activation::kSilu;
    for (std::size_t index = 0; index < std::size(kActivationNames); ++index) {
      if (name == plain(kActivationNames[index])) return static_cast<Activation>(index);
    }
  }
  // The numbers of com.microsoft.GroupNorm.
  if (value.value == AttributeValue(std::int64_t{0})) return Activation::kNone;
  if (value.value == AttributeValue(std::int64_t{1})) return Activation::kSilu;
  value.refuse("it must be none (0), silu (1), relu, leaky_relu, gelu or gelu_tanh");
}

void assign(Config& config, const Value& value) {
  const std::string_view name = value.name;
  const bool own = config.schema->dialect == Dialect::kOwn;
  if (name == "epsilon") {
    config.epsilon = value.real();
    if (own && config.epsilon < 0) value.refuse("it must not be negative");
  } else if (name == "activation") {
    config.activation = parse_activation(value);
  } else if (name == "alpha") {
    config.alpha = value.real();
  } else if (name == "num_groups" || name == "groups") {
    config.groups = value.integer();
    if (config.groups < 1) value.refuse("it must be positive");
  } else if (name == "channels_last") {
    config.channels_last = value.flag();
  } else if (name == "axis") {
    config.axis = value.integer();
  } else if (name == "single_axis") {
    config.single_axis = value.flag();
  } else if (name == "stash_type") {
    const auto is = [&](DType type) { return value.integer() == static_cast<std::int64_t>(type); };
    const auto* type = std::find_if(std::begin(kFloatTypes), std::end(kFloatTypes), is);
    if (type == std::end(kFloatTypes)) value.refuse("it must be a float type: 1, 10, 11 or 16");
    config.stash_type = *type;
  } else if (name == "training_mode") {
    config.training = value.flag();
  } else if (name == "momentum") {
    config.momentum = value.real();
  } else if (name == "spatial") {
    config.spatial = value.flag();
  } else if (name == "start") {
    config.start = value.integer();
  } else if (name == "end") {
    config.end = value.integer();
  }
}

}  // namespace

Config parse_config(const Schema& schema, const AttributeSource& source, std::size_t outputs) {
  Config config;
  config.schema = &schema;
  for (const Attribute& attribute : schema.attributes) {
    std::optional<AttributeValue> value = source(attribute.name);
    if (!value) value = attribute.fallback;
    if (value) {
      assign(config, {schema.name, attribute.name, *value});
    } else if (schema.kind == Kind::kGroup) {
      fail(schema.name, attribute.name, " is missing, but it is required");
    }
  }
  // Not in the schema: ortnorm.InferenceSession sets it in the graph that it holds in memory, and no file has it.
  if (const auto block = schema.kind == Kind::kBatch ? source("__block") : std::nullopt) {
    const Value value{schema.name, "__block", *block};
    config.block = value.integer();
    if (config.block < 1 || config.training || config.channels_last) {
      value.refuse("it must be positive, and is for channels-first inference alone");
    }
  }
  // Before opset 14, further outputs were what asked for training.
  if (schema.kind == Kind::kBatch && schema.dialect == Dialect::kOnnx && outputs > 1 && !source("training_mode")) {
    config.training = true;
  }
  return config;
}

AxisRange shape_slice(const Config& config, std::int64_t rank) {
  const auto clamped = [rank](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  const std::int64_t first = clamped(config.start);
  return {first, std::max<std::int64_t>(clamped(config.end) - first, 0)};
}

}  // namespace ortnorm
