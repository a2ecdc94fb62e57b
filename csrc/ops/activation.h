// The activations that an op can apply.
#pragma once

#include <cstdint>

// X(enumerator, name). An entry does not compile until cpu/simd/activations.h and cuda/runtime/activation.cuh each have
// its Formula.
#define ORTNORM_ACTIVATIONS(X)    \
  X(kNone, "none")                \
  X(kRelu, "relu")                \
  X(kLeakyRelu, "leaky_relu")     \
  X(kSilu, "silu")                \
  X(kGelu, "gelu")                \
  X(kGeluTanh, "gelu_tanh")       \
  X(kMish, "mish")                \
  X(kRelu6, "relu6")              \
  X(kSigmoid, "sigmoid")          \
  X(kHardSigmoid, "hard_sigmoid") \
  X(kHardSwish, "hard_swish")

namespace ortnorm {

#define ORTNORM_ENUMERATOR(enumerator, name) enumerator,
enum class Activation : std::uint8_t { ORTNORM_ACTIVATIONS(ORTNORM_ENUMERATOR) };
#undef ORTNORM_ENUMERATOR

#define ORTNORM_NAME(enumerator, name) name,
inline constexpr const char* kActivationNames[] = {ORTNORM_ACTIVATIONS(ORTNORM_NAME)};
#undef ORTNORM_NAME

}  // namespace ortnorm
