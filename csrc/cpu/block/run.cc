#include "cpu/block/run.h"

#include <memory>
#include <optional>

#include "cpu/block/chain.h"
#include "cpu/pool/run.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu {
namespace {

// A tensor between two stages. A small one stays with the calling thread, in whose cache it then is.
class Between {
 public:
  float* get(const Dims& shape, Workspace which, const Allocator& allocator) {
    constexpr std::int64_t kSmall = 256 << 10;
    if (shape.count() <= kSmall) return workspace(which, shape.count());
    if (!large_) large_ = allocator.floats(shape.count());
    return large_.get();
  }

 private:
  std::shared_ptr<float> large_;
};

// One call, whose Y is not empty.
class Block {
 public:
  Block(const BlockPlan& plan, const BlockState& state, const Context& context, std::int64_t threads)
      : plan_(plan), context_(context) {
    for (const Stage stage : kStages) {
      if (const auto& its = plan.stages[stage]) layers_[stage].emplace(*its, state.stages[stage], context, threads);
    }
  }

  void run(void* y) {
    const bool is_chain = (!has(kExpand) || is_link(kExpand)) && (!has(kDepthwise) || is_link(kDepthwise));
    if (!is_chain || !run_together(y)) run_apart(y);
  }

 private:
  // Returns false if it has done nothing.
  bool run_together(void* y) {
    const Prologue input(first().norm, nullptr, context_);
    const auto link = [&](Stage stage, void* to) -> std::optional<block::Link> {
      if (!is_link(stage)) return std::nullopt;
      return block::Link{layer(stage).convolution(input, to), layer(stage).algorithm().unrounded != nullptr};
    };
    block::Chain chain{link(kExpand, nullptr), link(kDepthwise, has(kSqueeze) ? wide(y) : nullptr), link(kProject, y),
                       nullptr};
    if (has(kSqueeze)) chain.gate = [this](const float* means) { return static_cast<const float*>(gate(means)); };
    if (block::run_whole(chain)) return true;
    const auto depthwise = link(kDepthwise, has(kDepthwise) ? wide(y) : nullptr);
    if (!depthwise) return false;
    const float* const gains = block::run_up_to_projection(chain.expand, *depthwise, chain.gate);
    if (has(kProject)) run_alone(kProject, wide(y), y, gains);
    return true;
  }

  void run_apart(void* y) {
    const void* x = first().norm.in.x.data;
    Between expanded;
    if (has(kExpand))
      x = run_alone(kExpand, x, expanded.get(plan_of(kExpand).shape, Workspace::kBand, context_.allocator));
    if (has(kDepthwise)) x = run_alone(kDepthwise, x, wide(y));
    const void* gains = nullptr;
    if (has(kSqueeze)) {
      const Dims& shape = plan_of(kSqueeze).norm.shape;
      Scratch<float> means(shape.count());
      run_pool({{plan_.type, x, plan_.wide}, shape}, {{means.data()}}, context_);
      gains = gate(means.data());
    }
    if (has(kProject)) run_alone(kProject, x, y, gains);
  }

  // The memory for the depthwise result.
  void* wide(void* y) { return has(kProject) ? wide_.get(plan_.wide, Workspace::kWide, context_.allocator) : y; }

  bool has(Stage stage) const { return plan_.stages[stage].has_value(); }
  // NOLINTBEGIN(bugprone-unchecked-optional-access): the plan has each stage that the others need
  const ConvPlan& plan_of(Stage stage) const { return *plan_.stages[stage]; }
  conv::Layer& layer(Stage stage) { return *layers_[stage]; }
  // NOLINTEND(bugprone-unchecked-optional-access)
  const ConvPlan& first() const { return plan_of(has(kExpand) ? kExpand : kDepthwise); }

  bool is_link(Stage stage) const {
    const auto& its = layers_[stage];
    if (!its || plan_.type != DType::kFloat32 || !its->suits_a_writer()) return false;
    const conv::Algorithm* const algorithm = &its->algorithm();
    if (stage == kDepthwise) return algorithm == &conv::kDepthwise && block::suits_a_chain(its->geometry());
    return algorithm == &conv::kPointwise || algorithm == &conv::kRoundedPointwise;
  }

  void* run_alone(Stage stage, const void* x, void* y, const void* gains = nullptr) {
    NormPlan input = plan_of(stage).norm;
    input.in.x.data = x;
    input.in.mod_scale.data = gains;
    layer(stage).run(Prologue(input, nullptr, context_), y);
    return y;
  }

  const void* gate(const void* means) {
    Scratch<float> squeezed(plan_of(kSqueeze).shape.count());
    return run_alone(kExcite, run_alone(kSqueeze, means, squeezed.data()),
                     gains_.reserve(plan_of(kExcite).shape.count()));
  }

  const BlockPlan& plan_;
  const Context& context_;
  ForStages<conv::Layer> layers_;
  Between wide_;
  Scratch<float> gains_;
};

conv::LayerState state_of(const BlockConfig& config, Stage stage, const Node& node, const Context& context) {
  return {config[stage], node.constant(weights_slot(stage)), context};
}

}  // namespace

BlockState::BlockState(const BlockConfig& config, const Node& node, const Context& context)
    : stages{state_of(config, kExpand, node, context), state_of(config, kDepthwise, node, context),
             state_of(config, kSqueeze, node, context), state_of(config, kExcite, node, context),
             state_of(config, kProject, node, context)} {}

void run_block(const BlockPlan& plan, const Outputs& outputs, const BlockState& state, const Context& context) {
  if (plan.shape.count() == 0) return;
  const Census::Count count(state.census, context);
  Block(plan, state, count.context(), count.threads()).run(outputs[Out::kY]);
}

}  // namespace ortnorm::cpu
