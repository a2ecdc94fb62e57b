// The descriptor of an op family: all that a host may assume about its ops, apart from which devices run them.
#pragma once

#include <vector>

#include "core/call.h"
#include "core/inference.h"
#include "core/schema.h"

namespace ortnorm {

// A Config is a node's attributes, validated. A Plan is one run's inputs, validated and reduced to what kernels need;
// its `OutputSpec output(Code role) const` describes an output, or refuses one that this run does not have.
template <class ItsConfig, class ItsPlan>
struct Family {
  using Config = ItsConfig;
  using Plan = ItsPlan;

  std::vector<Schema> (*schemas)();
  // The combinations of types that have a kernel. Where inputs fit several, the first names the outputs' types.
  std::vector<Types> (*types)(const Schema& schema, bool on_host);
  // Whether the first output may be the very memory of the first input.
  bool (*in_place)(const Schema& schema);
  Config (*configure)(const Node& node);
  // Sets the shapes that can be known, and throws or says nothing for the others.
  void (*infer)(const Config& config, const Inference& node);
  // Fills in a new plan, which is too large to return.
  void (*plan)(const Config& config, Call& call, Plan& plan);
};

}  // namespace ortnorm
