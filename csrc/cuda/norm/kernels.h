// Launches of the kernels that every norm is made of.
#pragma once

#include "cuda/norm/job.h"
#include "cuda/runtime/device.h"

namespace ortnorm::cuda {

// Runs every tile of the job.
void launch_tiles(Job job, const Context& context);

// Pools the job's partials into one for each set.
Partials launch_pooling(const Job& job, const Context& context);

}  // namespace ortnorm::cuda
