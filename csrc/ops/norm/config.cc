#include "ops/norm/config.h"

#include <string_view>

#include "core/choice.h"
#include "ops/activation_rule.h"

namespace ortnorm {
namespace {

constexpr const char* kSets[] = {"layer", "group", "instance", "batch"};
constexpr Kind kKinds[] = {Kind::kLayer, Kind::kGroup, Kind::kInstance, Kind::kBatch};
constexpr const char* kStatistics[] = {"centered", "uncentered", "square"};
constexpr const char* kAverages[] = {"mean", "unbiased", "sum"};

void assign(Config& config, std::string_view name, const AttributeValue& value) {
  const auto integer = [&] { return std::get<std::int64_t>(value); };
  if (name == "epsilon") config.epsilon = std::get<double>(value);
  if (name == "activation") config.activation = activation_named(value);
  if (name == "alpha") config.alpha = std::get<double>(value);
  if (name == "num_groups" || name == "groups") config.groups = integer();
  if (name == "channels_last") config.channels_last = integer() != 0;
  if (name == "axis") config.axis = integer();
  if (name == "single_axis" || name == "axis_count") config.axis_count = integer();
  if (name == "sets") config.sets = kKinds[Choice<kSets>::value<int>(value)];
  if (name == "statistic") config.deviation.statistic = Choice<kStatistics>::value<Statistic>(value);
  if (name == "average") config.deviation.average = Choice<kAverages>::value<Average>(value);
  if (name == "floor") config.deviation.floor = std::get<double>(value);
  if (name == "outer_epsilon") config.deviation.outer_epsilon = std::get<double>(value);
  if (name == "keep_zero") config.deviation.keeps_zero = integer() != 0;
  if (name == "stash_type") config.stash_type = static_cast<DType>(integer());
  if (name == "training_mode") config.training = integer() != 0;
  if (name == "momentum") config.momentum = std::get<double>(value);
  if (name == "spatial") config.spatial = integer() != 0;
}

}  // namespace

Attribute sets_attribute() { return Choice<kSets>::attribute("sets"); }

std::vector<Attribute> deviation_attributes() {
  return {Choice<kStatistics>::attribute("statistic"),
          Choice<kAverages>::attribute("average"),
          {"floor", kNonNegativeReal, 0.0},
          {"outer_epsilon", kNonNegativeReal, 0.0},
          {"keep_zero", kFlag, std::int64_t{0}}};
}

Config configure_norm(const Node& node) {
  const Schema& schema = node.schema;
  Config config;
  config.schema = &schema;
  config.sets = schema.kind.as<Kind>();
  if (config.sets == Kind::kRms || config.sets == Kind::kResponse) config.deviation.statistic = Statistic::kSquare;
  for (const Attribute& attribute : schema.attributes) {
    if (const auto value = attribute.read(schema.name, node.attributes)) assign(config, attribute.name, *value);
  }
  if (schema.kind != Kind::kBatch) return config;
  // Before opset 14, further outputs were what asked for training.
  if (schema.dialect == Dialect::kOnnx && node.outputs > 1 && !node.attributes("training_mode")) config.training = true;
  return config;
}

}  // namespace ortnorm
