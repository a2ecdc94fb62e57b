#include "core/schema.h"

#include "core/error.h"

namespace ortnorm {
namespace {

template <class T>
std::vector<T> operator+(std::vector<T> head, const std::vector<T>& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

Attribute integer(const char* name, std::int64_t fallback) { return {name, fallback}; }

std::vector<Schema> make_schemas() {
  using Inputs = std::vector<Slot<In>>;
  using Outputs = std::vector<Slot<Out>>;
  using Attributes = std::vector<Attribute>;

  const Inputs x = {{"X", In::kX, false}};
  const Inputs scaled = x + Inputs{{"scale", In::kScale, false}};
  const Inputs affine = scaled + Inputs{{"bias", In::kBias, false}};
  const Inputs batch = affine + Inputs{{"mean", In::kMean, false}, {"var", In::kVar, false}};
  const Inputs fused = {{"skip", In::kSkip, true},
                        {"skip_bias", In::kSkipBias, true},
                        {"mod_scale", In::kModScale, true},
                        {"mod_bias", In::kModBias, true}};
  const Inputs norm = x + Inputs{{"scale", In::kScale, true}, {"bias", In::kBias, true}} + fused;
  const Inputs more = {{"more", In::kMore, false}};
  const Inputs power = x + Inputs{{"Y", In::kExponent, false}};
  const Inputs skipped = affine + Inputs{{"skip", In::kSkip, false}, {"bias", In::kSkipBias, true}};

  const Outputs y = {{"Y", Out::kY, false}};
  const Outputs z = {{"Z", Out::kY, false}};
  const Outputs sum = {{"Sum", Out::kSum, true}};
  const Outputs statistics = {{"Mean", Out::kMean, true}, {"InvStdDev", Out::kInvStdDev, true}};
  const Outputs running = {{"running_mean", Out::kRunningMean, true}, {"running_var", Out::kRunningVar, true}};

  const Attributes epsilon = {{"epsilon", 1e-5}};
  const Attributes common = epsilon + Attributes{{"activation", std::string("none")}, {"alpha", 0.01}};
  const Attributes channels = common + Attributes{integer("channels_last", 0)};
  const Attributes groups = {{"num_groups", std::nullopt}};
  const Attributes training = {{"momentum", 0.9}, integer("training_mode", 0)};
  const Attributes axis = {integer("axis", -1), integer("stash_type", 1)};
  const Attributes axes = common + axis + Attributes{integer("single_axis", 0)};
  const Attributes contrib =
      epsilon + Attributes{{"groups", std::nullopt}, {"activation", std::string("none")}, integer("channels_last", 1)};

  constexpr Dialect kOwn = Dialect::kOwn;
  constexpr Dialect kOnnx = Dialect::kOnnx;
  return {
      {kDomain, "GroupNorm", Kind::kGroup, kOwn, norm, y + sum, channels + groups},
      {kDomain, "ConcatGroupNorm", Kind::kGroup, kOwn, norm + more, y + sum, channels + groups},
      {kDomain, "InstanceNorm", Kind::kInstance, kOwn, norm, y + sum, channels},
      {kDomain, "LayerNorm", Kind::kLayer, kOwn, norm, y + statistics + sum, axes},
      {kDomain, "RMSNorm", Kind::kRms, kOwn, norm, y + sum, axes},
      {kDomain, "BatchNorm", Kind::kBatch, kOwn, batch + fused, y + running + sum, channels + training},
      {kDomain, "ConcatBatchNorm", Kind::kBatch, kOwn, batch + fused + more, y + running + sum, channels + training},
      {kDomain, "Pow", Kind::kPow, kOwn, power, z, {}},
      {kDomain,
       "Shape",
       Kind::kShape,
       kOwn,
       {{"data", In::kX, false}},
       {{"shape", Out::kY, false}},
       {integer("start", 0), {"end", std::nullopt}}},

      {"", "GroupNormalization", Kind::kGroup, kOnnx, affine, y, epsilon + groups},
      {"", "InstanceNormalization", Kind::kInstance, kOnnx, affine, y, epsilon},
      {"", "LayerNormalization", Kind::kLayer, kOnnx, scaled + Inputs{{"B", In::kBias, true}}, y + statistics,
       epsilon + axis},
      {"", "RMSNormalization", Kind::kRms, kOnnx, scaled, y, epsilon + axis},
      // Before opset 14 it had `spatial`, and two more outputs with the batch's own statistics.
      {"", "BatchNormalization", Kind::kBatch, kOnnx, batch, y + running + statistics,
       epsilon + training + Attributes{integer("spatial", 1)}},
      {"", "Pow", Kind::kPow, kOnnx, power, z, {}},
      {"com.microsoft", "GroupNorm", Kind::kGroup, Dialect::kContrib, affine, y, contrib},
      {"com.microsoft", "SkipGroupNorm", Kind::kGroup, Dialect::kContrib, skipped, y + sum, contrib},
  };
}

}  // namespace

const std::vector<Schema>& schemas() {
  // Never destroyed: sessions that outlive static destruction still point into it.
  static const auto* const kSchemas = new std::vector<Schema>(make_schemas());
  return *kSchemas;
}

const Schema& own_schema(const std::string& name) {
  for (const Schema& schema : schemas()) {
    if (schema.dialect == Dialect::kOwn && name == schema.name) return schema;
  }
  fail(kDomain, "there is no operator '", name, "'");
}

}  // namespace ortnorm
