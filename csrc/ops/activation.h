// The activations that a norm can end with.
#pragma once

#include <cstdint>

namespace ortnorm {

enum class Activation : std::uint8_t { kNone, kRelu, kLeakyRelu, kSilu, kGelu, kGeluTanh };

// In the order of the enumerators.
inline constexpr const char* kActivationNames[] = {"none", "relu", "leaky_relu", "silu", "gelu", "gelu_tanh"};

}  // namespace ortnorm
