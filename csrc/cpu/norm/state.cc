#include "cpu/norm/state.h"

#include "cpu/runtime/convert.h"

namespace ortnorm::cpu {

NormState::NormState(const Config& config, const Node& node, const Context& context) {
  const std::vector<Slot>& slots = config.schema->inputs;
  for (std::size_t index = 0; index < slots.size(); ++index) {
    if (slots[index].role != In::kScale && slots[index].role != In::kBias) continue;
    const Tensor given = node.constant(index);
    if (given.type != DType::kFloat16 && given.type != DType::kBFloat16) continue;
    std::vector<float>& values = slots[index].role == In::kScale ? scale : bias;
    values.resize(given.shape.count());
    if (!values.empty()) read_as(context.isa, given.data, given.type, values.data(), given.shape.count());
  }
}

}  // namespace ortnorm::cpu
