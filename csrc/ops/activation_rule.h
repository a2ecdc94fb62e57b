// Attributes that name an activation.
#pragma once

#include "core/attribute.h"
#include "ops/activation.h"

namespace ortnorm {

// Case and underscores do not count, "swish" is silu, "" is none, and 0 and 1 are as in com.microsoft.GroupNorm.
extern const Rule kActivationRule;

// For a value that the rule has made canonical.
Activation activation_named(const AttributeValue& name);

}  // namespace ortnorm
