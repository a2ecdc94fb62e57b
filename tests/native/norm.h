// The inputs of a norm, for the families that have one.
#pragma once

#include "ops/norm/config.h"
#include "ops/norm_conv/plan.h"
#include "trial.h"

namespace ortnorm::test {

// Appends an input for each of the schema's slots, for a Sum of that shape. Those that a norm does not have are absent.
void choose_norm_inputs(Trial& trial, const Config& config, const Dims& shape, DType type);

// Y, from the result of the norm.
std::vector<double> reference_conv(const ConvPlan& plan, const std::vector<double>& input);

}  // namespace ortnorm::test
