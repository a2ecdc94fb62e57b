#include "cpu/block/run.h"

#include <algorithm>
#include <optional>

#include "cpu/block/chain.h"
#include "cpu/pool/run.h"
#include "cpu/runtime/convert.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu {
namespace {

constexpr std::int64_t kWideFloats = 4 << 20;  // A batch goes in parts of about this much scratch.

// One call, whose Y is not empty.
class Block {
 public:
  Block(const BlockPlan& plan, const BlockState& state, const Context& context) : plan_(plan), context_(context) {
    for (const Stage stage : kStages) {
      if (const auto& its = plan.stages[stage]) layers_[stage].emplace(*its, state.stages[stage], context);
    }
  }

  void run(float* y, Census& census) {
    const auto* x = static_cast<const float*>(plan_.inputs[0].data);
    const auto wide = [&] { return has(kProject) ? workspace(Workspace::kFiltered, plan_.wide.count()) : y; };
    const float* gains = nullptr;
    if ((!has(kExpand) || is_link(kExpand)) && (!has(kFilter) || is_link(kFilter))) {
      Census::Count count(census, context_.pool);
      const Pool pool = count.pool();
      const Prologue input(plan_of(has(kExpand) ? kExpand : kFilter).norm, nullptr, context_);
      const auto link = [&](Stage stage, float* to) -> std::optional<block::Link> {
        if (!is_link(stage)) return std::nullopt;
        return block::Link{layer(stage).convolution(input, to, pool, count.threads()),
                           layer(stage).algorithm().unrounded != nullptr};
      };
      block::Chain chain{link(kExpand, nullptr), link(kFilter, nullptr), link(kProject, y), nullptr};
      if (has(kSqueeze)) chain.gate = [this](const float* means) { return gate(means); };
      if (block::run_whole(chain)) return;
      if (has(kFilter)) {
        x = wide();
        gains = block::run_up_to_projection({chain.expand, link(kFilter, wide()), std::nullopt, chain.gate});
        if (has(kProject)) run_alone(kProject, x, y, gains);
        return;
      }
    }
    if (has(kExpand)) x = run_alone(kExpand, x, workspace(Workspace::kBand, plan_of(kExpand).shape.count()));
    if (has(kFilter)) x = run_alone(kFilter, x, wide());
    if (has(kSqueeze)) {
      const Dims& shape = plan_of(kSqueeze).norm.shape;
      Scratch<float> means(shape.count());
      run_pool({{DType::kFloat32, x, plan_.wide}, shape}, {{means.data()}}, context_);
      gains = gate(means.data());
    }
    if (has(kProject)) run_alone(kProject, x, y, gains);
  }

 private:
  bool has(Stage stage) const { return plan_.stages[stage].has_value(); }
  const ConvPlan& plan_of(Stage stage) const { return plan_.stages[stage].value(); }
  conv::Layer& layer(Stage stage) { return layers_[stage].value(); }

  bool is_link(Stage stage) const {
    const auto& its = layers_[stage];
    if (!its || !its->suits_the_writer()) return false;
    const conv::Algorithm* const algorithm = &its->algorithm();
    if (stage == kFilter) return algorithm == &conv::kDepthwise && block::suits_a_chain(its->geometry());
    return algorithm == &conv::kPointwise || algorithm == &conv::kRoundedPointwise;
  }

  float* run_alone(Stage stage, const float* x, float* y, const float* gains = nullptr) {
    NormPlan input = plan_of(stage).norm;
    input.in.x.data = x;
    input.in.mod_scale.data = gains;
    layer(stage).run(Prologue(input, nullptr, context_), y);
    return y;
  }

  const float* gate(const float* means) {
    Scratch<float> squeezed(plan_of(kSqueeze).shape.count());
    return run_alone(kExcite, run_alone(kSqueeze, means, squeezed.data()),
                     gains_.reserve(plan_of(kExcite).shape.count()));
  }

  const BlockPlan& plan_;
  const Context& context_;
  std::array<std::optional<conv::Layer>, kStages.size()> layers_;
  Scratch<float> gains_;
};

Tensor samples_of(Tensor tensor, Range samples) {
  tensor.data = advance(tensor.data, samples.first * tensor.shape.count(1, tensor.shape.rank()) * size_of(tensor.type));
  tensor.shape[0] = samples.count;
  return tensor;
}

conv::LayerState state_of(const BlockConfig& config, Stage stage, const Node& node, const Context& context) {
  return {config[stage], node.constant(weights_slot(stage)), context};
}

}  // namespace

BlockState::BlockState(const BlockConfig& config, const Node& node, const Context& context)
    : stages{state_of(config, kExpand, node, context), state_of(config, kFilter, node, context),
             state_of(config, kSqueeze, node, context), state_of(config, kExcite, node, context),
             state_of(config, kProject, node, context)} {}

void run_block(const BlockPlan& plan, const Outputs& outputs, const BlockState& state, const Context& context) {
  if (plan.shape.count() == 0) return;
  auto* const y = static_cast<float*>(outputs[Out::kY]);
  const std::int64_t samples = plan.wide[0];
  const std::int64_t parts = std::min(samples, plan.wide.count() / kWideFloats);
  if (parts <= 1) return Block(plan, state, context).run(y, state.census);
  for (std::int64_t index = 0; index < parts; ++index) {
    const Range own = part_of(samples, parts, index);
    BlockPlan part;
    part.config = plan.config;
    part.inputs = plan.inputs;
    part.inputs[0] = samples_of(plan.inputs[0], own);
    Tensor& residual = part.inputs[kResidualSlot];
    if (residual && residual.shape.rank() == plan.shape.rank() && residual.shape[0] > 1)
      residual = samples_of(residual, own);
    plan_stages(part);
    Block(part, state, context).run(y + own.first * plan.shape.count(1, plan.shape.rank()), state.census);
  }
}

}  // namespace ortnorm::cpu
