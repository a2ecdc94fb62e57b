// Runs a block's stages together, so that a part of its wide tensors is written and read by one core.
//
// How they are cut depends on the thread count, and changes no bit.
#pragma once

#include <functional>
#include <optional>

#include "cpu/conv/algorithm.h"

namespace ortnorm::cpu::block {

// A stage whose algorithm is pointwise, or the depthwise one.
struct Link {
  conv::Convolution convolution;
  bool rounds;
};

// From the means of the depthwise result to the projection's gains, both [samples][channels]. It may be empty.
using Gate = std::function<const float*(const float* means)>;

// Only the first link's input is read.
struct Chain {
  std::optional<Link> expand;
  std::optional<Link> depthwise;
  std::optional<Link> project;
  Gate gate;
};

// Whether a depthwise convolution can be a link.
bool suits_a_chain(const conv::Geometry& depthwise);

// A task takes some places from X to Y. Returns false, having done nothing, if there are too few for the threads.
// With a gate, the depthwise convolution's Y serves as scratch.
bool run_whole(const Chain& chain);

// A task takes some channels from X to the depthwise convolution's Y. Returns what the gate does, or null.
const float* run_up_to_projection(const std::optional<Link>& expand, const Link& depthwise, const Gate& gate);

}  // namespace ortnorm::cpu::block
