// The two sides of a launch that overlaps the one before it: see Grid::overlaps. Before sm_90, launches never do.
#pragma once

#include "cuda/runtime/pack.cuh"

namespace ortnorm::cuda {

// The next launch may start once every block has called this.
ORTNORM_DEVICE void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns when the previous launch has ended and all that it wrote can be read.
ORTNORM_DEVICE void wait_for_previous_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace ortnorm::cuda
