// Attention: two products and the Softmax between them.
#pragma once

#include "core/family.h"
#include "ops/attention/plan.h"

namespace ortnorm {

extern const Family<AttentionConfig, AttentionPlan> kAttentionFamily;

}  // namespace ortnorm
