#include "cpu/conv/run.h"

#include <algorithm>
#include <functional>

#include "cpu/epilogue/epilogue.h"
#include "cpu/norm/maps/table.h"
#include "cpu/norm/run.h"

namespace ortnorm::cpu {
namespace {

// For each sample and filter, the sum of some tensors of [samples or 1, filters or 1].
class Offsets {
 public:
  Offsets(const ConvPlan& plan, const Isa& isa) : shape_{plan.conv_shape[0], plan.weights.filters}, isa_(isa) {}

  void add(Tensor addend, std::int64_t samples) {
    addend.shape = {samples, addend.shape.count() / samples};
    if (values_ == nullptr) {
      values_ = expand(isa_, addend, shape_, own_);
      return;
    }
    Scratch<float> scratch;
    const float* const more = expand(isa_, addend, shape_, scratch);
    const std::int64_t count = shape_.count();
    float* const sums = own_.reserve(count);
    values_ = std::transform(values_, values_ + count, more, sums, std::plus<>()) - count;
  }

  const float* values() {
    const std::int64_t count = shape_.count();
    return values_ != nullptr ? values_ : std::fill_n(own_.reserve(count), count, 0.0F) - count;
  }

 private:
  Dims shape_;
  const Isa& isa_;
  const float* values_ = nullptr;
  Scratch<float> own_;
};

conv::Input input_of(const ConvPlan& plan, const Prologue& prologue) {
  const Activation activation = plan.config.norm.activation;
  if (!prologue.is_scaled())
    return {conv::Input::kMapped, activation == Activation::kRelu || activation == Activation::kRelu6};
  return {plan.norm.in.mod_scale ? conv::Input::kScaled : conv::Input::kPlain, false};
}

bool is_per_filter(const Tensor& addend) { return addend.shape.count(2, addend.shape.rank()) == 1; }

// Whether a Writer can apply the whole epilogue: any addends that are per filter, and one of Y's own shape.
bool suits_the_writer(const ConvPlan& plan) {
  int full_size = 0;
  for (const Tensor* addend : {&plan.embedding, &plan.residual}) {
    if (!*addend || is_per_filter(*addend)) continue;
    if (addend->shape != plan.shape) return false;
    ++full_size;
  }
  return plan.shape == plan.conv_shape && full_size <= 1;
}

// The epilogue as a pass of its own, over the convolution's result in float32.
void run_epilogue_after(const ConvPlan& plan, const float* sums, void* y, const Context& context) {
  EpiloguePlan epilogue;
  epilogue.config.output_activation = plan.config.output_activation;
  epilogue.config.output_alpha = plan.config.output_alpha;
  epilogue.x = {DType::kFloat32, sums, plan.conv_shape};
  epilogue[EpilogueIn::kBias] = plan.embedding;
  epilogue[EpilogueIn::kResidual] = plan.residual;
  epilogue.y_type = plan.type();
  plan_epilogue(epilogue);
  Epilogue<float>(epilogue, context.isa).run(y, context.pool);
}

}  // namespace

ConvState::ConvState(const ConvConfig& config, const Node& node, const Context& context) {
  if (const auto constant = constant_weights(config, node)) {
    weights.emplace(conv::Geometry(config, *constant), constant->tensor, context.isa, context.pool, config.may_round);
  }
}

void run_norm_conv(const ConvPlan& plan, const Outputs& outputs, const ConvState& state, const Context& context) {
  const Isa& isa = context.isa;
  const Outputs remaining = plan.norm.narrow ? write_narrow_outputs(plan.norm, outputs, context) : outputs;
  const Prologue prologue(plan.norm, remaining[Out::kSum], context);
  if (plan.shape.count() == 0) return;

  const conv::Geometry geometry(plan.config, plan.weights, plan.conv_shape[0], plan.axes);
  std::optional<conv::Weights> own;
  const conv::Weights& weights =
      state.weights ? *state.weights : own.emplace(geometry, plan.weights.tensor, isa, context.pool, false);
  const auto convolve = [&](const conv::Output& output) {
    Census::Count count(state.census, context.pool);
    state.chooser.choose(geometry, weights, input_of(plan, prologue), isa, state.weights.has_value())
        .run({geometry, weights, prologue, output, isa, count.pool(), count.threads()});
  };

  Offsets offsets(plan, isa);
  if (plan.bias) offsets.add(plan.bias, 1);
  if (!suits_the_writer(plan)) {
    Scratch<float, 64> sums(plan.conv_shape.count());
    convolve({DType::kFloat32, sums.data(), nullptr, offsets.values(), Activation::kNone, 0});
    return run_epilogue_after(plan, sums.data(), outputs[Out::kY], context);
  }
  const void* residual = nullptr;
  for (const Tensor* addend : {&plan.embedding, &plan.residual}) {
    if (*addend && is_per_filter(*addend)) {
      offsets.add(*addend, addend->shape[0]);
    } else if (*addend) {
      residual = addend->data;
    }
  }
  convolve({plan.type(), outputs[Out::kY], residual, offsets.values(), plan.config.output_activation,
            plan.config.output_alpha});
}

}  // namespace ortnorm::cpu
