// A family's descriptor and its code for one device, joined behind an interface that names neither.
#pragma once

#include <memory>
#include <type_traits>

#include "core/family.h"

namespace ortnorm {

// One node on one device. It never changes once it is made, so any number of threads may run it at once.
template <class Context>
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(Call& call, const Context& context) const = 0;
};

// Both are null if the family has no kernel for that device.
template <class Context>
struct KernelMaker {
  std::unique_ptr<Kernel<Context>> (*create)(const Node& node, const Context& context) = nullptr;
  // The same as create and then run, without the heap.
  void (*run_once)(const Node& node, Call& call, const Context& context) = nullptr;

  explicit operator bool() const { return create != nullptr; }
};

struct NoState {
  template <class Config, class Context>
  NoState(const Config& /*config*/, const Node& /*node*/, const Context& /*context*/) {}
};

// Without a State, Run is called as Run(plan, outputs, context). With one, State(config, node, context) is built once,
// from the node's constant inputs, and Run is called as Run(plan, outputs, state, context).
template <class Context, const auto& kFamily, auto Run, class State = NoState>
class FamilyKernel final : public Kernel<Context> {
 public:
  FamilyKernel(const Node& node, const Context& context)
      : schema_(node.schema), config_(kFamily.configure(node)), state_(config_, node, context) {}

  void run(Call& call, const Context& context) const override {
    typename Descriptor::Plan plan;
    kFamily.plan(config_, call, plan);
    Outputs outputs;
    for (const std::size_t index : call.wanted()) {
      const Code role = schema_.outputs.at(index).role;
      outputs[role] = call.output(index, plan.output(role));
    }
    call.start();
    if constexpr (std::is_same_v<State, NoState>) {
      Run(plan, outputs, context);
    } else {
      Run(plan, outputs, state_, context);
    }
  }

  static KernelMaker<Context> maker() {
    return {
        [](const Node& node, const Context& context) -> std::unique_ptr<Kernel<Context>> {
          return std::make_unique<FamilyKernel>(node, context);
        },
        [](const Node& node, Call& call, const Context& context) { FamilyKernel(node, context).run(call, context); }};
  }

 private:
  using Descriptor = std::decay_t<decltype(kFamily)>;

  const Schema& schema_;
  const typename Descriptor::Config config_;
  const State state_;
};

}  // namespace ortnorm
